// Made from the declarations by ops/client_types.py. Do not edit.
import type { Options, Reply, Request, Session } from "./index.js";

export interface About { name?: string; folder?: string; doing?: string }
export interface Agent { name: string | null; id: string; kind: string; folder: string; project?: string; job?: string | null; branch?: string | null; base?: string | null; model?: string | null; mode?: string | null; state?: "idle" | "queued" | "running" | "waiting"; doing?: string; hold?: "budget" | "environment" | "failure" | "limit" | "login" | "restart" | "visit" | null; cause?: "full_context" | "login" | "max_silence" | "max_time" | "other" | "overload" | "token_budget" | "usage_limit" | null; until?: number | null; held?: number; last_activity?: number | null; conversation?: string | null; live?: boolean; queued?: number; last_turn?: "cut" | "done" | "failed" | "interrupted" | "queued" | "running" | "stopped" | "waiting" | null; last_mishap?: Mishap | null; created_at?: number; profile?: string | null; permissions?: "allow" | "ask" | "refuse"; token_budget?: number | null; tokens_used?: number | null; rules?: Rules; sandbox?: "off" | "read-only" | "workspace"; notices?: Array<string> }
export interface AgentsAnswerRequest { turn: string; timeout?: number | null }
export interface AgentsAskRequest { name: string; text?: string | null; steer?: boolean; command?: boolean; request_id?: string | null; timeout?: number | null }
export interface AgentsCreateRequest { name: string; kind?: string; model?: string | null; worktree?: string | null; profile?: string | null; permissions?: "allow" | "ask" | "refuse"; token_budget?: number | null; base?: string | null; max_wait?: string | number | null; max_time?: string | number | null; max_silence?: string | number | null; on_failure?: "continue" | "hold" | null; keep_env?: boolean; sandbox?: "off" | "read-only" | "workspace" | null; request_id?: string | null; timeout?: number | null }
export interface AgentsDeleteRequest { name: string; force?: boolean; request_id?: string | null; timeout?: number | null }
export interface AgentsDiffRequest { name: string; stat?: boolean; timeout?: number | null }
export interface AgentsFollowRequest { positions: { [key: string]: number | null }; timeout?: number | null }
export interface AgentsListRequest { everywhere?: boolean; timeout?: number | null }
export interface AgentsReadRequest { name: string; limit?: number; timeout?: number | null }
export interface AgentsResumeRequest { name: string; request_id?: string | null; timeout?: number | null }
export interface AgentsSendRequest { name: string; text?: string | null; steer?: boolean; command?: boolean; request_id?: string | null }
export interface AgentsStopRequest { name: string; request_id?: string | null; timeout?: number | null }
export interface AgentsTurnRequest { id: string }
export interface AgentsWaitRequest { names: Array<string>; any?: boolean; timeout?: number | null }
export interface Answer { text: string; turn: Turn }
export interface Answered { id: string; caller: string; target: string; kind: "budget" | "dialog" | "hook" | "permission" | "rule" | "standing"; effect?: string }
export interface Approval { arguments?: unknown; command?: string; paths?: Array<string>; diff?: string; choices?: Array<string>; default?: string; needs_answer?: boolean; always?: string; id: string; kind: "budget" | "dialog" | "hook" | "permission" | "rule"; caller: string; session: string; target: string; reason: string; folder: string; asked_at: number; expires_at: number; shortened?: boolean }
export interface ApprovalsApproveRequest { id: string; always?: boolean; answer?: string | null }
export interface ApprovalsDenyRequest { id: string; reason?: string }
export interface ApprovalsListRequest { id?: string }
export interface ApprovalsStandingRequest { timeout?: number | null }
export interface BalanceSheet { total: Totals; by_pipe: { [key: string]: Totals }; by_tool: { [key: string]: Totals }; by_agent: { [key: string]: Totals }; note: string }
export interface CallRequest { server: string; tool: string; arguments?: { [key: string]: unknown } | null; pairs?: Array<[string, string]> | null; request_id?: string | null; timeout?: number | null }
export interface Catalog { version: string; info: { [key: string]: unknown }; capabilities: { [key: string]: unknown }; instructions: string | null; lists: { [key: string]: Array<{ [key: string]: unknown }> }; failed?: { [key: string]: string }; fetched?: number; lifetime?: number; program?: { [key: string]: [number, number, number] | null } }
export interface ChangedFile { path: string; added: number | null; removed: number | null; renamed_from?: string | null }
export interface Changes { base: string; files?: Array<ChangedFile>; patch?: string; notices?: Array<string>; commits?: number }
export interface Daemon { pid: number; program: string; started_by: string }
export interface Deleted { agent: Agent; withdrawn: Array<Turn>; notices: Array<string> }
export interface DeletedJob { notices: Array<string> }
export interface DeliverRequest { to: string; text?: string | null; sender?: string | null; task?: string; focus?: string; budget?: number | null; verbatim?: boolean; brief?: boolean; pipe?: string | null; request_id?: string | null; timeout?: number | null }
export interface Delivered { status?: "delivered"; from: string | null; to: string; ref: string; characters: number; via: "agent" | "fifo" | "pi"; message?: number; disposition?: string | null; turn?: string; notices?: Array<string> }
export interface Ended { type: "end"; result: TurnResult; unread?: boolean; provisional?: boolean }
export interface Entry { time: number; turn: string; event: Prompted | Text | ToolUse | Notice | UsedSoFar | Ended }
export interface Event { time: number; epoch: number; name: string; kind: string; generation: number; state: string; reason: string; failure: boolean }
export interface ExpandRequest { ref: string; lines?: string; search?: string; pointer?: string | null }
export interface Failure { code: string; message: string }
export interface Field { key: string; types: Array<string>; required: boolean; description: string; choices: Array<string>; default: string | null }
export interface FifoState { name: string; messages?: number; bytes?: number; leased?: number; oldest?: number | null; bound_to?: string | null; problem?: string | null }
export interface FifosGetRequest { name: string; wait?: number; request_id?: string | null }
export interface FifosListRequest { timeout?: number | null }
export interface FifosPutRequest { name: string; text: string; request_id?: string | null; timeout?: number | null }
export interface Form { description: string; fields: Array<Field> }
export interface Gained { entries: { [key: string]: Array<Entry> }; positions: { [key: string]: number | null } }
export interface Handed { text: string; replayed?: boolean; ref: string }
export interface HandedOver { ref: string; characters: number; sender?: string | null }
export interface HandoffRequest { text?: string | null; sender?: string | null; task?: string; focus?: string; budget?: number | null; verbatim?: boolean; brief?: boolean; pipe?: string | null; request_id?: string | null; timeout?: number | null }
export interface Health { status: "degraded" | "down" | "ok"; summary: string }
export interface HealthRequest { timeout?: number | null }
export interface HistoryFollowRequest { since?: number | null; caller?: string | null; target?: string | null; failed?: boolean; kinds?: Array<"approval" | "command" | "fifo" | "gap" | "handoff" | "job" | "pipe" | "script" | "send" | "session" | "step" | "tool" | "turn" | "worker">; after?: number; limit?: number; wait?: number; timeout?: number | null }
export interface HistoryQueryRequest { since?: number | null; caller?: string | null; target?: string | null; failed?: boolean; kinds?: Array<"approval" | "command" | "fifo" | "gap" | "handoff" | "job" | "pipe" | "script" | "send" | "session" | "step" | "tool" | "turn" | "worker">; before?: number | null; limit?: number; timeout?: number | null }
export interface HistorySavingsRequest { since?: number | null; bucket?: number; timeout?: number | null }
export interface HistoryTreeRequest { id: string; timeout?: number | null }
export interface HistoryUsageRequest { since?: number | null; caller?: string | null; by?: "caller" | "job" | "model" | "session" | "session_id"; bucket?: number | null; timeout?: number | null }
export interface Inventory { pipes: Array<PipeSummary>; mappings: Array<MappingSummary>; servers: Array<ServerSummary>; programs: Array<string>; notices: Array<string> }
export interface Job { name: string; id: string; state: "done" | "failed" | "planned" | "running" | "stopped" | "waiting"; reason: string; folder: string; temporal?: string | null; into: string; base: string; tip: string; started_at: number; ended_at: number | null; counts: { [key: string]: number }; tokens: number; cost: { [key: string]: number }; waits_for_checkout?: boolean; notices: Array<string>; tasks: Array<Task>; steps?: Array<Step> }
export interface JobReport { name: string; id: string; state: "done" | "failed" | "planned" | "running" | "stopped" | "waiting"; reason: string; folder: string; temporal?: string | null; into: string; base: string; tip: string; started_at: number; ended_at: number | null; counts: { [key: string]: number }; tokens: number; cost: { [key: string]: number }; waits_for_checkout?: boolean; title: string; size: Size | null; checked: number; unchecked: number; accepted: number; failed_checks: number; rejections: number; turns_without_tokens: number; turns_without_cost: number; notices: Array<string> }
export interface JobTally { jobs: { [key: string]: number }; tasks: { [key: string]: number } }
export interface JobsDeleteRequest { name: string; request_id?: string | null; timeout?: number | null }
export interface JobsDiffRequest { name: string; task?: string | null; stat?: boolean; timeout?: number | null }
export interface JobsListRequest { everywhere?: boolean; timeout?: number | null }
export interface JobsReadRequest { name: string; task: string; timeout?: number | null }
export interface JobsResumeRequest { name: string; request_id?: string | null; timeout?: number | null }
export interface JobsRetryRequest { name: string; task: string; advice?: string | null; request_id?: string | null; timeout?: number | null }
export interface JobsShowRequest { name: string; task?: string | null; timeout?: number | null }
export interface JobsSkipRequest { name: string; task: string; request_id?: string | null; timeout?: number | null }
export interface JobsStartRequest { plan: string | { [key: string]: unknown }; name?: string | null; dry_run?: boolean; request_id?: string | null; timeout?: number | null }
export interface JobsStopRequest { name: string; request_id?: string | null; timeout?: number | null }
export interface JobsWaitRequest { name: string; seconds?: number | null; timeout?: number | null }
export interface Machine { id: string; name: string; labels: Array<string>; slots: number; allow_unconfined: boolean; version: string; seen_at?: number; is_present?: boolean }
export interface MachinesListRequest { timeout?: number | null }
export interface MappingSummary { trigger: string; pipe: string }
export interface Mishap { turn: string; state: "cut" | "done" | "failed" | "interrupted" | "queued" | "running" | "stopped" | "waiting"; reason: string; ended_at: number }
export interface Need { kind: "approval" | "broken" | "expired" | "failed" | "held" | "limit" | "stopped" | "unread"; subject: string; why: string; commands: Array<string>; job?: string | null; task?: string | null; session?: string | null; turn?: string | null; worker?: string | null }
export interface Notice { type: "notice"; text: string; passing?: boolean; visit?: boolean }
export interface Output { text: string; replayed?: boolean }
export interface Page { records: Array<Record>; older: number | null; newer: number; notices: Array<string> }
export interface PeekRequest { ref: string }
export interface PipeSummary { name: string; description: string; nodes: Array<string>; origin: string; problem: string | null }
export interface PipesListRequest { timeout?: number | null }
export interface PipesRunNodesRequest { nodes: Array<{ [key: string]: unknown }>; text?: string | null; request_id?: string | null; timeout?: number | null }
export interface PipesRunRequest { pipe: string; text?: string | null; vars?: { [key: string]: string } | null; request_id?: string | null; timeout?: number | null }
export interface PipesStatsRequest { session_id?: string | null; last_hours?: number | null; timeout?: number | null }
export interface Prompted { type: "prompt"; sender: string; text: string }
export interface Queued { fifo: string; message: number }
export interface Receipt { id: string; state: "queued" | "running" | "waiting" | "cut" | "done" | "failed" | "interrupted" | "stopped" | "cancelled" | "deadline" | "denied" | "empty" | "replayed" | "unknown" | "approved" | "expired" | "refused" | "withdrawn"; target?: string; op?: string; created?: number; digest?: string; error?: Failure | null; kind?: string; key?: string; handle?: string; outcome?: unknown; turn?: Turn }
export interface ReceiptRequest { request_id: string }
export interface Record { id: string; number?: number; time: number; kind: "approval" | "command" | "fifo" | "gap" | "handoff" | "job" | "pipe" | "script" | "send" | "session" | "step" | "tool" | "turn" | "worker"; caller?: string; session?: string | null; parent?: string | null; target?: string; outcome: "queued" | "running" | "waiting" | "cut" | "done" | "failed" | "interrupted" | "stopped" | "cancelled" | "deadline" | "denied" | "empty" | "replayed" | "unknown" | "approved" | "expired" | "refused" | "withdrawn"; code?: string | null; reason?: string; duration_ms?: number | null; bytes_in?: number | null; bytes_out?: number | null; refs?: Array<string>; request_id?: string | null; arguments?: unknown; sender?: string | null; receiver?: string | null; task?: string | null; usage?: Usage | null }
export interface Report { since: number; until: number; needs?: Array<Need>; jobs?: Array<JobReport>; sessions?: Array<SessionReport>; total?: Spent; gaps?: Array<string> }
export interface ReportRequest { since?: number | null }
export interface Rested { session: string; turn: Turn | null; worst?: Turn | null }
export interface Resumed { released: number; notices: Array<string> }
export interface Rules { max_wait?: number | null; max_time?: number | null; max_silence?: number | null; on_failure?: "continue" | "hold"; keep_env?: boolean }
export interface Savings { start: number; totals: Totals }
export interface ServerListing { servers: Array<ServerRow>; notices: Array<string>; passed_over?: Array<string> }
export interface ServerRow { name: string; origin: string; transport: string; enabled: boolean; problem: string | null; tools: { [key: string]: string } | null; key?: string | null; state?: string; reason?: string | null; tool_reasons?: { [key: string]: string }; shadows?: Array<string>; notes?: Array<string> }
export interface ServerSummary { name: string; origin: string }
export interface ServersCatalogRequest { server: string; fresh?: boolean; timeout?: number | null }
export interface ServersFormRequest { server: string; tool: string; timeout?: number | null }
export interface ServersListRequest {  }
export interface ServersToggleRequest { server: string; tool?: string | null; enabled: boolean; request_id?: string | null }
export interface SessionReport { title: string; id: string; kind: string; outcome: string; turns: { [key: string]: number }; branch: string | null; size: Size | null; seconds: number; spent: Spent; lacks_tokens: boolean; lacks_cost: boolean }
export interface Size { commits: number; files: number; added: number; removed: number }
export interface Spent { name: string; start?: number | null; turns?: number; input_tokens?: number | null; output_tokens?: number | null; cost?: { [key: string]: number }; turns_without_tokens?: number; turns_without_cost?: number }
export interface Standing { id: string; caller: string; target: string; folder: string; covers?: string; session_id?: string }
export interface Status { supervisor: SupervisorStatus | null; workers: Array<WorkerStatus>; recent_errors: Array<Event>; reason?: string; left_running?: Array<Daemon>; config_problems?: Array<string> }
export interface StatusRequest { usage?: boolean }
export interface Step { step: string; attempt: number; ended_at: number; result: string; reason?: string; output?: string; commit?: string; seconds?: number; machine?: string | null }
export interface Story { turn: Turn; activities: Array<Text | ToolUse | Notice> }
export interface Summary { name: string; id: string; state: "done" | "failed" | "planned" | "running" | "stopped" | "waiting"; reason: string; folder: string; temporal?: string | null; into: string; base: string; tip: string; started_at: number; ended_at: number | null; counts: { [key: string]: number }; tokens: number; cost: { [key: string]: number }; waits_for_checkout?: boolean }
export interface SupervisorStatus { pid: number; epoch: number; uptime_s: number; version: string; draining: boolean; clients: number; last_error: string | null; denials?: number; waiting_approvals?: number; turns?: { [key: string]: number }; image_pid?: number | null; resumed?: boolean }
export interface Task { name: string; state: "answered" | "blocked" | "failed" | "merged" | "merging" | "queued" | "running" | "skipped" | "stopped" | "waiting"; attempts: number; reason: string; commit: string | null; merged_as: string | null; step: string | null; needs: Array<string>; agent: string; check: string | null; reviewer: string | null; session: string | null; branch: string | null; folder: string | null; machine: string | null; needs_person: boolean; seconds: number; tokens: number; cost: { [key: string]: number }; turns_without_tokens: number; turns_without_cost: number; failed_checks: number; rejections: number; prompt?: string | null; answer?: string | null; steps?: Array<Step> | null }
export interface Text { type: "text"; text: string; thought?: boolean }
export interface Toggled { origin: string; commands: Array<string> }
export interface ToolResult { text: string; content: Array<{ [key: string]: unknown }>; structured?: unknown; replayed?: boolean }
export interface ToolUse { type: "tool"; id: string; title: string; status: "done" | "failed" | "refused" | "running" | "stopped" | "unknown"; input?: { [key: string]: unknown } | null; output?: string }
export interface Totals { runs: number; failed: number; chars_in: number; chars_out: number; chars_expanded: number; chars_saved: number; tokens_saved: number; mean_ms: number }
export interface Tree { record: Record; causes: Array<Record>; effects: Array<Record>; complete?: boolean }
export interface Turn { id: string; session_id: string; session: string; state?: "cut" | "done" | "failed" | "interrupted" | "queued" | "running" | "stopped" | "waiting"; reason?: string; cause?: "full_context" | "login" | "max_silence" | "max_time" | "other" | "overload" | "token_budget" | "usage_limit" | null; hold?: "budget" | "environment" | "failure" | "limit" | "login" | "restart" | "visit" | null; until?: number | null; needs_person?: boolean; sender: string; request_id?: string | null; text: string; answer?: string; queued_at: number; started_at?: number | null; ended_at?: number | null; usage?: Usage | null; notices?: Array<string>; hops?: number; handoff?: HandedOver | null; at_risk?: Array<string> }
export interface TurnResult { ending: "cut" | "done" | "failed" | "interrupted" | "stopped"; answer?: string; reason?: string; usage?: Usage | null; cause?: "full_context" | "login" | "max_silence" | "max_time" | "other" | "overload" | "token_budget" | "usage_limit" | null; resets_at?: number | null }
export interface UpRequest { timeout?: number | null }
export interface Usage { input_tokens?: number | null; output_tokens?: number | null; cost?: number | null; currency?: string | null; model?: string | null }
export interface UsageReport { rows: Array<Spent>; total: Spent; notices: Array<string> }
export interface UsedSoFar { type: "spent"; usage: Usage }
export interface Withdrawal { stopped: Array<Turn>; withdrawn: Array<Turn>; background?: Array<string> }
export interface WorkerStatus { name: string; kind: string; key: string; scope: string | null; state: string; generation: number; pid: number | null; started: number | null; child_pid: number | null; restarts: number; failures: number; inflight: number; queued: number; busy: boolean; claimed_by: number | null; calls: number; errors: number; call_seconds: number; p50_ms: number | null; p95_ms: number | null; next_try_s: number | null; last_error: string | null; rss_bytes?: number; cpu_s?: number; session?: About | null; stuck?: Array<string>; entry?: string; jobs?: JobTally | null }
export interface WorkersLogRequest { worker?: string; lines?: number }
export interface WorkersRestartRequest { worker: string; timeout?: number | null }
export interface WorkersStopRequest { worker: string; grace?: number }

export interface Endpoints {
  "agents.answer": { request: AgentsAnswerRequest; reply: Answer };
  "agents.ask": { request: AgentsAskRequest; reply: Answer };
  "agents.create": { request: AgentsCreateRequest; reply: Agent };
  "agents.delete": { request: AgentsDeleteRequest; reply: Deleted };
  "agents.diff": { request: AgentsDiffRequest; reply: Changes };
  "agents.follow": { request: AgentsFollowRequest; reply: Gained };
  "agents.list": { request: AgentsListRequest; reply: Array<Agent> };
  "agents.read": { request: AgentsReadRequest; reply: Array<Story> };
  "agents.resume": { request: AgentsResumeRequest; reply: Resumed };
  "agents.send": { request: AgentsSendRequest; reply: Turn };
  "agents.stop": { request: AgentsStopRequest; reply: Withdrawal };
  "agents.turn": { request: AgentsTurnRequest; reply: Turn };
  "agents.wait": { request: AgentsWaitRequest; reply: Array<Rested> };
  "approvals.approve": { request: ApprovalsApproveRequest; reply: Answered };
  "approvals.deny": { request: ApprovalsDenyRequest; reply: Answered };
  "approvals.list": { request: ApprovalsListRequest; reply: Array<Approval> };
  "approvals.standing": { request: ApprovalsStandingRequest; reply: Array<Standing> };
  "call": { request: CallRequest; reply: ToolResult };
  "deliver": { request: DeliverRequest; reply: Delivered };
  "expand": { request: ExpandRequest; reply: string };
  "fifos.get": { request: FifosGetRequest; reply: Output };
  "fifos.list": { request: FifosListRequest; reply: Array<FifoState> };
  "fifos.put": { request: FifosPutRequest; reply: Queued };
  "handoff": { request: HandoffRequest; reply: Handed };
  "health": { request: HealthRequest; reply: Health };
  "history.follow": { request: HistoryFollowRequest; reply: Page };
  "history.query": { request: HistoryQueryRequest; reply: Page };
  "history.savings": { request: HistorySavingsRequest; reply: Array<Savings> };
  "history.tree": { request: HistoryTreeRequest; reply: Tree };
  "history.usage": { request: HistoryUsageRequest; reply: UsageReport };
  "jobs.delete": { request: JobsDeleteRequest; reply: DeletedJob };
  "jobs.diff": { request: JobsDiffRequest; reply: Changes };
  "jobs.list": { request: JobsListRequest; reply: Array<Summary> };
  "jobs.read": { request: JobsReadRequest; reply: Array<Story> };
  "jobs.resume": { request: JobsResumeRequest; reply: Job };
  "jobs.retry": { request: JobsRetryRequest; reply: Job };
  "jobs.show": { request: JobsShowRequest; reply: Job };
  "jobs.skip": { request: JobsSkipRequest; reply: Job };
  "jobs.start": { request: JobsStartRequest; reply: Job };
  "jobs.stop": { request: JobsStopRequest; reply: Job };
  "jobs.wait": { request: JobsWaitRequest; reply: Job };
  "machines.list": { request: MachinesListRequest; reply: Array<Machine> };
  "peek": { request: PeekRequest; reply: string };
  "pipes.list": { request: PipesListRequest; reply: Inventory };
  "pipes.run": { request: PipesRunRequest; reply: Output };
  "pipes.run_nodes": { request: PipesRunNodesRequest; reply: Output };
  "pipes.stats": { request: PipesStatsRequest; reply: BalanceSheet };
  "receipt": { request: ReceiptRequest; reply: Receipt };
  "report": { request: ReportRequest; reply: Report };
  "servers.catalog": { request: ServersCatalogRequest; reply: Catalog };
  "servers.form": { request: ServersFormRequest; reply: Form };
  "servers.list": { request: ServersListRequest; reply: ServerListing };
  "servers.toggle": { request: ServersToggleRequest; reply: Toggled };
  "status": { request: StatusRequest; reply: Status };
  "up": { request: UpRequest; reply: Status };
  "workers.log": { request: WorkersLogRequest; reply: string };
  "workers.restart": { request: WorkersRestartRequest; reply: Array<string> };
  "workers.stop": { request: WorkersStopRequest; reply: null };
}
export interface AgentsMethods {
  /** Wait for the answer of the turn with this ID. After a timeout the turn goes on. */ answer(turn: Request<"agents.answer">["turn"], options?: Options<"agents.answer", "turn">): Reply<"agents.answer">;
  /** Send a prompt, and wait for its answer. A turn that is not done, or is held, is an error. */ ask(name: Request<"agents.ask">["name"], text?: Request<"agents.ask">["text"], options?: Options<"agents.ask", "name" | "text">): Reply<"agents.ask">;
  /** Create a session of pi, claude, codex, gemini, opencode or qwen. `worktree` is a git branch. */ create(name: Request<"agents.create">["name"], options?: Options<"agents.create", "name">): Promise<Session>;
  /** Stop a session, and delete it. A worktree that holds uncommitted or ignored files is kept. */ delete(name: Request<"agents.delete">["name"], options?: Options<"agents.delete", "name">): Reply<"agents.delete">;
  /** Show all that a session has changed, committed or not. New files count, unless git ignores them. */ diff(name: Request<"agents.diff">["name"], options?: Options<"agents.diff", "name">): Reply<"agents.diff">;
  /** What transcripts have gained, waiting up to 30 seconds for it. Begin with no position for each session's name, which stands for its running turn or else its end, and go on with the positions that come back. */ follow(positions: Request<"agents.follow">["positions"], options?: Options<"agents.follow", "positions">): Reply<"agents.follow">;
  /** List this repository's sessions. */ list(options?: Options<"agents.list", never>): Reply<"agents.list">;
  /** Read a session's latest turns. They come oldest first, each with what the agent said and did. */ read(name: Request<"agents.read">["name"], options?: Options<"agents.read", "name">): Reply<"agents.read">;
  /** Release a session's held prompts. One that waits for a limit is tried now. */ resume(name: Request<"agents.resume">["name"], options?: Options<"agents.resume", "name">): Reply<"agents.resume">;
  /** Put a prompt in a session's inbox, on disk. With a request ID and no text, come back to that turn. */ send(name: Request<"agents.send">["name"], text?: Request<"agents.send">["text"], options?: Options<"agents.send", "name" | "text">): Reply<"agents.send">;
  /** Stop a session's turn, and take back what is queued. */ stop(name: Request<"agents.stop">["name"], options?: Options<"agents.stop", "name">): Reply<"agents.stop">;
  /** A turn as it is now. */ turn(id: Request<"agents.turn">["id"], options?: Options<"agents.turn", "id">): Reply<"agents.turn">;
  /** Wait until sessions have finished, or need a person. Gives each one's last turn, in whatever state. */ wait(names: Request<"agents.wait">["names"], options?: Options<"agents.wait", "names">): Reply<"agents.wait">;
}
export interface FifosMethods {
  /** Take the oldest message out of a FIFO; the error is EMPTY if none comes within `wait` seconds. Under a request ID, a reader that dies can ask for the same message again. */ get(name: Request<"fifos.get">["name"], options?: Options<"fifos.get", "name">): Reply<"fifos.get">;
  /** List this project's FIFOs. */ list(options?: Options<"fifos.list", never>): Reply<"fifos.list">;
  /** Leave a message in a FIFO. It is on disk when this returns. */ put(name: Request<"fifos.put">["name"], text: Request<"fifos.put">["text"], options?: Options<"fifos.put", "name" | "text">): Reply<"fifos.put">;
}
export interface HistoryMethods {
  /** The pipes' balance sheet over time. */ savings(options?: Options<"history.savings", never>): Reply<"history.savings">;
}
export interface JobsMethods {
  /** Stop a job, and delete it with its sessions and worktrees. `into` stays, and so do branches with unmerged work. */ delete(name: Request<"jobs.delete">["name"], options?: Options<"jobs.delete", "name">): Reply<"jobs.delete">;
  /** Show what a job has merged, or what one task has changed. */ diff(name: Request<"jobs.diff">["name"], options?: Options<"jobs.diff", "name">): Reply<"jobs.diff">;
  /** List this repository's jobs. */ list(options?: Options<"jobs.list", never>): Reply<"jobs.list">;
  /** Read what a task's agent and its reviewers said and did. */ read(name: Request<"jobs.read">["name"], task: Request<"jobs.read">["task"], options?: Options<"jobs.read", "name" | "task">): Reply<"jobs.read">;
  /** Let a job's stopped and held tasks go on. */ resume(name: Request<"jobs.resume">["name"], options?: Options<"jobs.resume", "name">): Reply<"jobs.resume">;
  /** Give a failed or stopped task its attempts, time and tokens anew. It goes on in the same session. */ retry(name: Request<"jobs.retry">["name"], task: Request<"jobs.retry">["task"], options?: Options<"jobs.retry", "name" | "task">): Reply<"jobs.retry">;
  /** Show how a job and its tasks stand. For one task, show each step with its output. */ show(name: Request<"jobs.show">["name"], options?: Options<"jobs.show", "name">): Reply<"jobs.show">;
  /** Give up a task. Those that need it go on without it. */ skip(name: Request<"jobs.skip">["name"], task: Request<"jobs.skip">["task"], options?: Options<"jobs.skip", "name" | "task">): Reply<"jobs.skip">;
  /** Start a job, which turns a plan into checked commits on a branch. `plan` is a TOML file's path, or an object like {agent, check, tasks: {NAME: {prompt, needs}}}. */ start(plan: Request<"jobs.start">["plan"], options?: Options<"jobs.start", "plan">): Reply<"jobs.start">;
  /** Stop a job's agents and checks. All their work is kept. */ stop(name: Request<"jobs.stop">["name"], options?: Options<"jobs.stop", "name">): Reply<"jobs.stop">;
  /** Wait until a job has ended or the time is up, and give it as it then is. */ wait(name: Request<"jobs.wait">["name"], options?: Options<"jobs.wait", "name">): Reply<"jobs.wait">;
}
export interface MachinesMethods {
  /** List the machines that serve this repository, or did in the last five minutes. */ list(options?: Options<"machines.list", never>): Reply<"machines.list">;
}
export interface PipesMethods {
  /** List the pipes, mappings and servers. */ list(options?: Options<"pipes.list", never>): Reply<"pipes.list">;
  /** Run text through a named pipe. Empty text runs nothing; with no text at all, the pipe runs without input. */ run(pipe: Request<"pipes.run">["pipe"], text?: Request<"pipes.run">["text"], options?: Options<"pipes.run", "pipe" | "text">): Reply<"pipes.run">;
  /** Run text through a list of nodes, as a pipe would. */ runNodes(nodes: Request<"pipes.run_nodes">["nodes"], text?: Request<"pipes.run_nodes">["text"], options?: Options<"pipes.run_nodes", "nodes" | "text">): Reply<"pipes.run_nodes">;
  /** Show what the pipes have saved. */ stats(options?: Options<"pipes.stats", never>): Reply<"pipes.stats">;
}
export interface ServersMethods {
  /** A server's tools, prompts and resources. `fresh` asks the server, not the cache. */ catalog(server: Request<"servers.catalog">["server"], options?: Options<"servers.catalog", "server">): Reply<"servers.catalog">;
  /** A tool's arguments, as `pairs` of `call` name them. Its server starts only if they are not known. */ form(server: Request<"servers.form">["server"], tool: Request<"servers.form">["tool"], options?: Options<"servers.form", "server" | "tool">): Reply<"servers.form">;
  /** The servers, each with its origin, state and known tools. This starts none of them. */ list(options?: Options<"servers.list", never>): Reply<"servers.list">;
}
export interface YardMethods {
  /** Call a tool of an MCP server. `pairs` are typed by its schema, as `--arg` is. Its error is TOOL_FAILED. */ call(server: Request<"call">["server"], tool: Request<"call">["tool"], args?: Request<"call">["arguments"], options?: Options<"call", "server" | "tool" | "arguments">): Reply<"call">;
  /** Make a handoff, and put it in the inbox of a session, or else in a FIFO, with `task` as its instruction. */ deliver(to: Request<"deliver">["to"], text?: Request<"deliver">["text"], options?: Options<"deliver", "to" | "text">): Reply<"deliver">;
  /** The original of distilled text: all of it, some lines (`120-160`), a search, or a JSON pointer's value. */ expand(ref: Request<"expand">["ref"], options?: Options<"expand", "ref">): Reply<"expand">;
  /** Shorten one agent's output for the next, to `budget` characters, keeping what bears on `focus` or `task`. With no text, `sender` is a session, and the text is its answer, or with `brief` a note that it first writes. */ handoff(text?: Request<"handoff">["text"], options?: Options<"handoff", "text">): Reply<"handoff">;
  /** Whether all is well, and if not, why. This starts no supervisor, server or agent. */ health(options?: Options<"health", never>): Reply<"health">;
  /** What became of a request ID. A prompt or a handoff is followed to its turn. */ receipt(requestId: Request<"receipt">["request_id"], options?: Options<"receipt", "request_id">): Reply<"receipt">;
  /** The supervisor and its workers. `usage` adds memory and processor time. This starts no supervisor. */ status(options?: Options<"status", never>): Reply<"status">;
  readonly agents: AgentsMethods;
  readonly fifos: FifosMethods;
  readonly history: HistoryMethods;
  readonly jobs: JobsMethods;
  readonly machines: MachinesMethods;
  readonly pipes: PipesMethods;
  readonly servers: ServersMethods;
}
export interface SessionMethods {
  /** Send a prompt, and wait for its answer. A turn that is not done, or is held, is an error. */ ask(text?: Request<"agents.ask">["text"], options?: Options<"agents.ask", "name" | "text">): Reply<"agents.ask">;
  /** Stop a session, and delete it. A worktree that holds uncommitted or ignored files is kept. */ delete(options?: Options<"agents.delete", "name">): Reply<"agents.delete">;
  /** Show all that a session has changed, committed or not. New files count, unless git ignores them. */ diff(options?: Options<"agents.diff", "name">): Reply<"agents.diff">;
  /** Read a session's latest turns. They come oldest first, each with what the agent said and did. */ read(options?: Options<"agents.read", "name">): Reply<"agents.read">;
  /** Release a session's held prompts. One that waits for a limit is tried now. */ resume(options?: Options<"agents.resume", "name">): Reply<"agents.resume">;
  /** Put a prompt in a session's inbox, on disk. With a request ID and no text, come back to that turn. */ send(text?: Request<"agents.send">["text"], options?: Options<"agents.send", "name" | "text">): Reply<"agents.send">;
  /** Stop a session's turn, and take back what is queued. */ stop(options?: Options<"agents.stop", "name">): Reply<"agents.stop">;
}

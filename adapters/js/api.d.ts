// Made from the OpenAPI document by ops/api_types.py. Do not edit.

export interface About { name?: string; folder?: string; doing?: string }
export interface Agent { name: string | null; id: string; kind: string; folder: string; branch?: string | null; model?: string | null; mode?: string | null; state?: "idle" | "queued" | "running" | "waiting"; doing?: string; live?: boolean; queued?: number; last_turn?: "queued" | "running" | "waiting" | "cut" | "done" | "failed" | "interrupted" | "stopped" | null; created_at?: number; profile?: string | null; permissions?: "allow" | "ask" | "refuse"; token_budget?: number | null; tokens_used?: number | null }
export interface AgentsAnswerRequest { turn: string; timeout?: number | null }
export interface AgentsAskRequest { name: string; text?: string | null; steer?: boolean; request_id?: string | null; timeout?: number | null }
export interface AgentsCreateRequest { name: string; kind?: string; model?: string | null; worktree?: string | null; request_id?: string | null; timeout?: number | null }
export interface AgentsDeleteRequest { name: string; request_id?: string | null }
export interface AgentsFollowRequest { positions: { [key: string]: number | null }; timeout?: number | null }
export interface AgentsListRequest { everywhere?: boolean }
export interface AgentsReadRequest { name: string; limit?: number }
export interface AgentsSendRequest { name: string; text?: string | null; steer?: boolean; request_id?: string | null }
export interface AgentsStopRequest { name: string; request_id?: string | null }
export interface AgentsTurnRequest { id: string }
export interface AgentsWaitRequest { names: Array<string>; any?: boolean; timeout?: number | null }
export interface Answer { text: string; turn: Turn }
export interface Answered { id: string; caller: string; target: string; kind: "budget" | "dialog" | "hook" | "permission" | "rule" | "standing" }
export interface Approval { id: string; kind: "budget" | "dialog" | "hook" | "permission" | "rule"; caller: string; target: string; arguments: unknown; reason: string; folder: string; asked_at: number; expires_at: number; choices?: Array<string>; needs_answer?: boolean; shortened?: boolean }
export interface ApprovalsApproveRequest { id: string; always?: boolean; answer?: string | null }
export interface ApprovalsDenyRequest { id: string; reason?: string }
export interface ApprovalsListRequest { id?: string }
export interface ApprovalsStandingRequest {  }
export interface BalanceSheet { total: Totals; by_pipe: { [key: string]: Totals }; by_tool: { [key: string]: Totals }; by_agent: { [key: string]: Totals }; note: string }
export interface CallRequest { server: string; tool: string; arguments?: { [key: string]: unknown } | null; request_id?: string | null; timeout?: number | null }
export interface Catalog { version: string; info: { [key: string]: unknown }; capabilities: { [key: string]: unknown }; instructions: string | null; lists: { [key: string]: Array<{ [key: string]: unknown }> }; failed?: { [key: string]: string }; fetched?: number; lifetime?: number; program?: { [key: string]: [number, number, number] | null } }
export interface Deleted { agent: Agent; withdrawn: Array<Turn>; notices: Array<string> }
export interface DeliverRequest { to: string; text?: string | null; sender?: string | null; task?: string; focus?: string; budget?: number | null; verbatim?: boolean; pipe?: string | null; request_id?: string | null; timeout?: number | null }
export interface Delivered { status?: "delivered"; from: string | null; to: string; ref: string; characters: number; via: "agent" | "fifo" | "pi"; message?: number; disposition?: string | null; turn?: string; notices?: Array<string> }
export interface Ended { type: "end"; result: TurnResult; unread?: boolean }
export interface Entry { time: number; turn: string; event: Prompted | Text | ToolUse | Notice | Ended }
export interface Event { time: number; epoch: number; name: string; kind: string; generation: number; state: string; reason: string; failure: boolean }
export interface ExpandRequest { ref: string; lines?: string; search?: string; pointer?: string | null }
export interface Failure { code: string; message: string }
export interface FifoState { name: string; messages?: number; bytes?: number; leased?: number; oldest?: number | null; bound_to?: string | null; problem?: string | null }
export interface FifosGetRequest { name: string; wait?: number; request_id?: string | null }
export interface FifosListRequest {  }
export interface FifosPutRequest { name: string; text: string; request_id?: string | null; timeout?: number | null }
export interface Handed { text: string; replayed?: boolean; ref: string }
export interface Handoff { ref: string; characters: number; sender?: string | null }
export interface HandoffRequest { text?: string | null; sender?: string | null; task?: string; focus?: string; budget?: number | null; verbatim?: boolean; pipe?: string | null; request_id?: string | null; timeout?: number | null }
export interface Health { status: "degraded" | "down" | "ok"; summary: string }
export interface HealthRequest { timeout?: number | null }
export interface HistoryFollowRequest { since?: number | null; caller?: string | null; target?: string | null; failed?: boolean; kinds?: Array<"approval" | "command" | "fifo" | "gap" | "handoff" | "pipe" | "script" | "send" | "session" | "tool" | "turn" | "worker">; after?: number; limit?: number; wait?: number }
export interface HistoryQueryRequest { since?: number | null; caller?: string | null; target?: string | null; failed?: boolean; kinds?: Array<"approval" | "command" | "fifo" | "gap" | "handoff" | "pipe" | "script" | "send" | "session" | "tool" | "turn" | "worker">; before?: number | null; limit?: number }
export interface HistorySavingsRequest { since?: number | null; bucket?: number }
export interface HistoryTreeRequest { id: string }
export interface HistoryUsageRequest { since?: number | null; by?: "caller" | "model" | "session"; bucket?: number | null }
export interface Inventory { pipes: Array<PipeSummary>; mappings: Array<MappingSummary>; servers: Array<ServerSummary>; programs: Array<string>; notices: Array<string> }
export interface MappingSummary { trigger: string; pipe: string }
export interface News { entries: { [key: string]: Array<Entry> }; positions: { [key: string]: number | null } }
export interface Notice { type: "notice"; text: string }
export interface Output { text: string; replayed?: boolean }
export interface Page { records: Array<Record>; older: number | null; newer: number; notices: Array<string> }
export interface PeekRequest { ref: string }
export interface PipeSummary { name: string; description: string; nodes: Array<string>; origin: string; problem: string | null }
export interface PipesListRequest {  }
export interface PipesRunNodesRequest { nodes: Array<{ [key: string]: unknown }>; text?: string | null; request_id?: string | null; timeout?: number | null }
export interface PipesRunRequest { pipe: string; text?: string | null; vars?: { [key: string]: string } | null; request_id?: string | null; timeout?: number | null }
export interface PipesStatsRequest { session_id?: string | null; last_hours?: number | null }
export interface Prompted { type: "prompt"; sender: string; text: string }
export interface Queued { fifo: string; message: number }
export interface Receipt { id: string; state: string; target?: string; op?: string; created?: number; digest?: string; error?: Failure | null; outcome?: unknown; turn?: Turn }
export interface ReceiptRequest { request_id: string }
export interface Record { id: string; number?: number; time: number; kind: "approval" | "command" | "fifo" | "gap" | "handoff" | "pipe" | "script" | "send" | "session" | "tool" | "turn" | "worker"; caller?: string; session?: string | null; parent?: string | null; target?: string; outcome: "queued" | "running" | "waiting" | "approved" | "empty" | "ok" | "replayed" | "cancelled" | "cut" | "deadline" | "denied" | "expired" | "failed" | "interrupted" | "refused" | "stopped" | "unknown" | "withdrawn"; code?: string | null; reason?: string; duration_ms?: number | null; bytes_in?: number | null; bytes_out?: number | null; refs?: Array<string>; request_id?: string | null; arguments?: unknown; sender?: string | null; receiver?: string | null; task?: string | null; usage?: Usage | null }
export interface Rested { session: string; turn: Turn | null }
export interface Savings { start: number; totals: Totals }
export interface ServerListing { servers: Array<ServerRow>; notices: Array<string>; passed_over?: Array<string> }
export interface ServerRow { name: string; origin: string; transport: string; enabled: boolean; problem: string | null; tools: { [key: string]: string } | null; key?: string | null; state?: string; reason?: string | null; tool_reasons?: { [key: string]: string }; shadows?: Array<string>; notes?: Array<string> }
export interface ServerSummary { name: string; origin: string }
export interface ServersCatalogRequest { server: string; fresh?: boolean; timeout?: number | null }
export interface ServersListRequest {  }
export interface ServersToggleRequest { server: string; tool?: string | null; enabled: boolean }
export interface Spent { name: string; start?: number | null; turns?: number; input_tokens?: number | null; output_tokens?: number | null; cost?: { [key: string]: number }; turns_without_tokens?: number; turns_without_cost?: number }
export interface Standing { id: string; caller: string; target: string; folder: string }
export interface Status { supervisor: SupervisorStatus | null; workers: Array<WorkerStatus>; recent_errors: Array<Event>; reason?: string }
export interface StatusRequest { usage?: boolean }
export interface Story { turn: Turn; activities: Array<Text | ToolUse | Notice> }
export interface SupervisorStatus { pid: number; epoch: number; uptime_s: number; version: string; draining: boolean; clients: number; last_error: string | null; denials?: number; waiting_approvals?: number; turns?: { [key: string]: number } }
export interface Text { type: "text"; text: string; thought?: boolean }
export interface Toggled { origin: string; commands: Array<string> }
export interface ToolResult { text: string; content: Array<{ [key: string]: unknown }>; structured?: unknown; replayed?: boolean }
export interface ToolUse { type: "tool"; id: string; title: string; status: "done" | "failed" | "refused" | "running" | "stopped"; input?: { [key: string]: unknown } | null; output?: string }
export interface Totals { runs: number; failed: number; chars_in: number; chars_out: number; chars_expanded: number; chars_saved: number; tokens_saved: number; mean_ms: number }
export interface Tree { record: Record; causes: Array<Record>; effects: Array<Record>; complete?: boolean }
export interface Turn { id: string; session_id: string; session: string; state?: "queued" | "running" | "waiting" | "cut" | "done" | "failed" | "interrupted" | "stopped"; reason?: string; sender: string; request_id?: string | null; text: string; answer?: string; queued_at: number; started_at?: number | null; ended_at?: number | null; usage?: Usage | null; notices?: Array<string>; hops?: number; handoff?: Handoff | null }
export interface TurnResult { ending: "cut" | "done" | "failed" | "interrupted" | "stopped"; answer?: string; reason?: string; usage?: Usage | null }
export interface UpRequest { timeout?: number | null }
export interface Usage { input_tokens?: number | null; output_tokens?: number | null; cost?: number | null; currency?: string | null; model?: string | null }
export interface UsageReport { rows: Array<Spent>; total: Spent; notices: Array<string> }
export interface Withdrawal { stopped: Array<Turn>; withdrawn: Array<Turn> }
export interface WorkerStatus { name: string; kind: string; key: string; scope: string | null; state: string; generation: number; pid: number | null; started: number | null; child_pid: number | null; restarts: number; failures: number; inflight: number; queued: number; busy: boolean; claimed_by: number | null; calls: number; errors: number; call_seconds: number; p50_ms: number | null; p95_ms: number | null; next_try_s: number | null; last_error: string | null; rss_bytes?: number; cpu_s?: number; session?: About | null }
export interface WorkersLogRequest { worker?: string; lines?: number }
export interface WorkersRestartRequest { worker: string; timeout?: number | null }
export interface WorkersStopRequest { worker: string; grace?: number }

export interface Endpoints {
  "status": { request: StatusRequest; reply: Status };
  "health": { request: HealthRequest; reply: Health };
  "up": { request: UpRequest; reply: Status };
  "receipt": { request: ReceiptRequest; reply: Receipt };
  "workers.restart": { request: WorkersRestartRequest; reply: Array<string> };
  "workers.stop": { request: WorkersStopRequest; reply: null };
  "workers.log": { request: WorkersLogRequest; reply: string };
  "call": { request: CallRequest; reply: ToolResult };
  "servers.list": { request: ServersListRequest; reply: ServerListing };
  "servers.catalog": { request: ServersCatalogRequest; reply: Catalog };
  "servers.toggle": { request: ServersToggleRequest; reply: Toggled };
  "handoff": { request: HandoffRequest; reply: Handed };
  "deliver": { request: DeliverRequest; reply: Delivered };
  "expand": { request: ExpandRequest; reply: string };
  "peek": { request: PeekRequest; reply: string };
  "pipes.list": { request: PipesListRequest; reply: Inventory };
  "pipes.run": { request: PipesRunRequest; reply: Output };
  "pipes.run_nodes": { request: PipesRunNodesRequest; reply: Output };
  "pipes.stats": { request: PipesStatsRequest; reply: BalanceSheet };
  "fifos.list": { request: FifosListRequest; reply: Array<FifoState> };
  "fifos.put": { request: FifosPutRequest; reply: Queued };
  "fifos.get": { request: FifosGetRequest; reply: Output };
  "agents.list": { request: AgentsListRequest; reply: Array<Agent> };
  "agents.create": { request: AgentsCreateRequest; reply: Agent };
  "agents.send": { request: AgentsSendRequest; reply: Turn };
  "agents.ask": { request: AgentsAskRequest; reply: Answer };
  "agents.answer": { request: AgentsAnswerRequest; reply: Answer };
  "agents.turn": { request: AgentsTurnRequest; reply: Turn };
  "agents.wait": { request: AgentsWaitRequest; reply: Array<Rested> };
  "agents.read": { request: AgentsReadRequest; reply: Array<Story> };
  "agents.follow": { request: AgentsFollowRequest; reply: News };
  "agents.stop": { request: AgentsStopRequest; reply: Withdrawal };
  "agents.delete": { request: AgentsDeleteRequest; reply: Deleted };
  "approvals.list": { request: ApprovalsListRequest; reply: Array<Approval> };
  "approvals.standing": { request: ApprovalsStandingRequest; reply: Array<Standing> };
  "approvals.approve": { request: ApprovalsApproveRequest; reply: Answered };
  "approvals.deny": { request: ApprovalsDenyRequest; reply: Answered };
  "history.query": { request: HistoryQueryRequest; reply: Page };
  "history.follow": { request: HistoryFollowRequest; reply: Page };
  "history.tree": { request: HistoryTreeRequest; reply: Tree };
  "history.usage": { request: HistoryUsageRequest; reply: UsageReport };
  "history.savings": { request: HistorySavingsRequest; reply: Array<Savings> };
}

// Pipeyard's bridge for Pi. `pipeyard pi install` writes this file, and overwrites it.
// It only does what needs Pi's API; a Python child decides. The protocol is in doc/reference/pi-host-protocol.md.

import { AsyncLocalStorage } from "node:async_hooks";
import { type ChildProcess, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type ExtensionAPI, type ExtensionContext, VERSION } from "@earendil-works/pi-coding-agent";

type Json = Record<string, any>;
type Delivery = "steer" | "followUp";
type Level = "info" | "warning" | "error";

const EVIDENCE_MS = 3000;
const FIRST_WORD_MS = 10_000;
const MAX_STARTS = 5;

/** The Python child: JSON lines, with commands coming in and requests going out. */
class Host {
  readonly ended: Promise<string>;
  private readonly child: ChildProcess;
  private readonly open = new Map<number, (reply: Json) => void>();
  private lastId = 0;
  private gone = false;

  constructor(onCommand: (command: Json) => unknown) {
    const [program, ...args] = JSON.parse(readFileSync(new URL("host.json", import.meta.url), "utf8")).command;
    // Detached, so that keys which signal Pi's terminal do not reach it. It ends with its input.
    this.child = spawn(program, args, { detached: true });
    let partial = "";
    let stderr = "";
    this.child.stdin?.on("error", () => {});
    this.child.stderr?.on("data", (chunk) => (stderr = (stderr + chunk).slice(-300)));
    this.child.stdout?.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = chunk.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) void this.receive(line, onCommand);
    });
    this.ended = new Promise<string>((resolve) => {
      this.child.on("error", (error) => resolve(error.message));
      this.child.on("close", (code, signal) => resolve(stderr.trim() || `it ended with ${signal ?? code}`));
    }).then((cause) => {
      this.gone = true;
      for (const answer of this.open.values()) answer({ error: `Pipeyard's bridge stopped: ${cause}` });
      return cause;
    });
  }

  private async receive(line: string, onCommand: (command: Json) => unknown): Promise<void> {
    let id: unknown;
    try {
      const message = JSON.parse(line);
      if (message.type === "reply") return this.open.get(message.id)?.(message);
      id = message.id;
      const result = onCommand(message);
      // Not awaited needlessly: a state must go out before any event that follows it.
      const data = result instanceof Promise ? await result : result;
      if (id) this.send({ id, type: "response", success: true, data });
    } catch (error) {
      if (id) this.send({ id, type: "response", success: false, error: (error as Error).message });
    }
  }

  send(message: Json): void {
    if (this.child.stdin?.writable) this.child.stdin.write(`${JSON.stringify(message)}\n`);
  }

  async request(method: string, params: Json = {}, signal?: AbortSignal): Promise<Json> {
    if (this.gone) throw new Error("Pipeyard's bridge is not running. /reload starts it again.");
    signal?.throwIfAborted();
    const id = ++this.lastId;
    const cancel = () => {
      this.send({ type: "cancel", id });
      this.open.get(id)?.({ error: "Cancelled." });
    };
    signal?.addEventListener("abort", cancel);
    const reply = await new Promise<Json>((resolve) => {
      this.open.set(id, resolve);
      this.send({ type: "request", id, method, params });
    });
    signal?.removeEventListener("abort", cancel);
    this.open.delete(id);
    if (reply.error) throw new Error(reply.error);
    return reply.data ?? {};
  }

  close(): Promise<unknown> {
    this.child.stdin?.end();
    return Promise.race([this.ended, sleep(1500, undefined, { ref: false })]);
  }
}

/** Prompts from outside. Pi returns nothing for an injected message, so its hooks are the evidence. */
class Inbox {
  private readonly tags = new AsyncLocalStorage<{ text: string; input?: string; verdict?: string }>();
  private readonly watched = new Set<{ text: string; verdict?: string }>();
  private readonly pi: ExtensionAPI;
  /** Outside the TUI, Pi's queue can be neither read nor emptied, so texts are held until they are due. */
  waiting: { text: string; delivery: Delivery; held: boolean }[] = [];
  obstacles = 0; // open dialogs and compactions, which delay the evidence

  constructor(pi: ExtensionAPI) {
    this.pi = pi;
    pi.on("before_agent_start", (event) => {
      const tag = this.tags.getStore();
      if (tag?.input && event.messageType === "user") tag.verdict ??= "started";
    });
    pi.on("message_start", ({ message }) => {
      if (message.role !== "user") return;
      const { content } = message;
      const text = typeof content === "string" ? content : content.map((b) => ("text" in b ? b.text : "")).join("");
      for (const tag of this.watched) if (tag.text === text) tag.verdict ??= "queued";
      const at = this.waiting.findIndex((item) => !item.held && item.text === text);
      if (at >= 0) this.waiting.splice(at, 1);
    });
    pi.on("turn_end", async (_, ctx) => void (ctx.signal?.aborted || (await this.release(ctx, "steer"))));
    pi.on("agent_before_settle", (_, ctx) => this.release(ctx));
    pi.on("agent_settled", (event, ctx) => {
      this.waiting = this.waiting.filter((item) => item.held);
      if (!event.aborted) void this.release(ctx).catch(() => {});
    });
  }

  /** Whether this `input` event is one of ours. */
  recognise(behaviour?: Delivery): boolean {
    const tag = this.tags.getStore();
    if (!tag || tag.input) return false; // a whole run inherits the tag of its prompt
    tag.input = behaviour ?? "idle";
    return true;
  }

  async prompt(ctx: ExtensionContext, text: string, delivery?: Delivery): Promise<string> {
    const busy = !ctx.isIdle();
    if (busy && !delivery) throw new Error("Agent is already processing. Specify streamingBehavior.");
    if (!busy && !(ctx.model && (await ctx.modelRegistry.getApiKeyAndHeaders(ctx.model)).ok)) {
      throw new Error("No model is selected, or its provider has no key.");
    }
    if (!busy || !delivery) return this.inject(ctx, text, delivery);
    const item = { text, delivery, held: ctx.mode !== "tui" };
    this.waiting.push(item);
    return item.held ? "queued" : this.inject(ctx, text, delivery);
  }

  private async release(ctx: ExtensionContext, only?: Delivery): Promise<void> {
    const held = (delivery: Delivery) => this.waiting.find((item) => item.held && item.delivery === delivery);
    const next = held("steer") ?? (only ? undefined : held("followUp"));
    if (!next) return;
    next.held = false;
    await this.inject(ctx, next.text, next.delivery);
  }

  private async inject(ctx: ExtensionContext, text: string, deliverAs?: Delivery): Promise<string> {
    const tag: { text: string; input?: string; verdict?: string } = { text };
    this.watched.add(tag);
    try {
      this.tags.run(tag, () => this.pi.sendUserMessage(text, { deliverAs }));
      for (let left = EVIDENCE_MS; left > 0 && !tag.verdict; left -= this.obstacles ? 0 : 2) {
        await sleep(2);
        if (tag.input && deliverAs && !ctx.isIdle() && ctx.hasPendingMessages()) tag.verdict ??= "queued";
      }
      return tag.verdict ?? "unknown";
    } finally {
      this.watched.delete(tag);
    }
  }

  /** In the TUI this aborts the run as well, which is the only way to get at the queue. */
  withdraw(ctx: ExtensionContext): Json {
    const held = this.waiting.filter((item) => item.held);
    this.waiting = [];
    const texts = (delivery: Delivery) => held.filter((i) => i.delivery === delivery).map((i) => i.text);
    if (ctx.mode !== "tui") {
      return { steering: texts("steer"), followUp: texts("followUp"), complete: !ctx.hasPendingMessages() };
    }
    const draft = ctx.ui.getEditorText();
    ctx.ui.setEditorText("");
    ctx.abort();
    const queued = ctx.ui.getEditorText();
    ctx.ui.setEditorText(draft);
    return { steering: queued ? [queued] : [], followUp: [] };
  }
}

export default function (pi: ExtensionAPI): void {
  const inbox = new Inbox(pi);
  const registered = new Map<string, Json>();
  let host: Host | undefined;
  let closed = false;
  let compacting = false;
  let joining: AbortController | undefined;
  let choosing: AbortController | undefined;
  let wants: Json = {}; // what the host has asked to be consulted on

  const ask = (method: string, params?: Json, signal?: AbortSignal): Promise<Json> =>
    host?.request(method, params, signal) ?? Promise.reject(new Error("Pipeyard's bridge is not running."));

  function notify(ctx: ExtensionContext, text: string, level: Level): void {
    if (closed) return;
    if (ctx.hasUI) ctx.ui.notify(text, level);
    else if (level !== "info") console.error(`pipeyard: ${text}`);
  }

  function setTools(tools: Json[]): void {
    const withdrawn = [...registered.values()].filter((old) => !tools.some((tool) => tool.name === old.name));
    const inactive = new Set<string>();
    const active: string[] = [];
    for (const tool of [...tools, ...withdrawn.map((old): Json => ({ ...old, exposure: "hidden" }))]) {
      if (JSON.stringify(registered.get(tool.name)) === JSON.stringify(tool)) continue;
      if (tool.exposure === "direct") active.push(tool.name);
      else if (registered.has(tool.name)) inactive.add(tool.name);
      if (tool.exposure === "deferred") active.push("tool_search");
      registered.set(tool.name, tool);
      pi.registerTool({
        ...(tool as any),
        execute: (_id, input, signal) => ask("call", { name: tool.name, input }, signal) as Promise<any>,
      });
    }
    if (active.length || inactive.size) {
      pi.setActiveTools([...new Set([...pi.getActiveTools(), ...active])].filter((name) => !inactive.has(name)));
    }
  }

  function perform(ctx: ExtensionContext, command: Json): unknown {
    switch (command.type) {
      case "get_state":
        return {
          isStreaming: !ctx.isIdle() && !compacting,
          isCompacting: compacting,
          hasPendingMessages: ctx.hasPendingMessages() || inbox.waiting.some((item) => item.held),
          sessionFile: ctx.sessionManager.getSessionFile(),
        };
      case "get_entries": {
        const ids = ctx.sessionManager.getEntries().map((entry) => entry.id);
        const at = command.since ? ids.lastIndexOf(command.since) : -1;
        if (command.since && at < 0) throw new Error(`Entry not found: ${command.since}`);
        return { entries: ids.slice(at + 1).map((id) => ({ id })), leafId: ctx.sessionManager.getLeafId() };
      }
      case "prompt":
        if (compacting) throw new Error("Compaction is in progress.");
        return inbox.prompt(ctx, command.message, command.streamingBehavior).then((disposition) => {
          const texts = (as: Delivery) => inbox.waiting.filter((i) => i.delivery === as).map((i) => i.text);
          host?.send({ type: "queue_update", steering: texts("steer"), followUp: texts("followUp") });
          return { disposition };
        });
      case "clear_queue":
        return inbox.withdraw(ctx);
      case "abort":
        if (ctx.mode !== "tui") ctx.abort();
        return (async () => {
          while (!ctx.isIdle()) await sleep(10);
        })();
      case "reopen": {
        const lasting = globalThis as { pipeyardReopens?: number[] }; // each reopening replaces this extension
        const recent = (lasting.pipeyardReopens ?? []).filter((time) => Date.now() - time < 30_000);
        if (recent.length >= 3) throw new Error("Reopening does not help.");
        lasting.pipeyardReopens = [...recent, Date.now()];
        return pi.sendUserMessage(`/bridge-join ${command.session}`, { expandPromptTemplates: true });
      }
      case "configure":
        wants = command;
        return setTools(command.tools);
      case "status":
        return ctx.ui.setStatus(command.key, command.text || undefined);
      case "notify":
        return notify(ctx, command.text, command.level);
      case "select":
        choosing = new AbortController();
        return ctx.ui.select(command.title, command.options, { signal: choosing.signal }).then((choice) => ({ choice }));
      case "dismiss":
        return choosing?.abort();
      case "terminal":
        return void process.stdout.write(command.data);
      default:
        throw new Error(`An attached Pi does not offer ${command.type}.`);
    }
  }

  async function keepHost(ctx: ExtensionContext, reason: string): Promise<void> {
    let cause = "";
    for (let starts = 1; starts <= MAX_STARTS && !closed; starts++) {
      const began = Date.now();
      try {
        host = new Host((command) => perform(ctx, command));
        host.send({
          type: "hello",
          protocol: 1,
          version: VERSION,
          pid: process.pid,
          mode: ctx.mode,
          cwd: ctx.cwd,
          file: ctx.sessionManager.getSessionFile(),
          id: ctx.sessionManager.getSessionId(),
          reason,
          trusted: ctx.isProjectTrusted(),
          ownMcp: pi.getCommands().some((command) => command.name === "mcp"),
          ownServers: pi.getMcpServers().map((server) => server.name),
        });
        cause = await host.ended;
      } catch (error) {
        cause = (error as Error).message;
      }
      if (closed) return;
      ctx.ui.setStatus("pipeyard", "pipeyard offline");
      if (Date.now() - began > 10_000) starts = 0;
      await sleep(100 * 2 ** starts, undefined, { ref: false });
    }
    notify(ctx, `Pipeyard's bridge does not start (${cause}). Run \`pipeyard pi install\`, then /reload.`, "warning");
  }

  pi.on("session_start", (event, ctx) => void keepHost(ctx, event.reason).catch(() => {}));
  pi.on("session_shutdown", async (event) => {
    closed = true;
    host?.send({ type: "session_shutdown", reason: event.reason, target: event.targetSessionFile });
    await host?.close();
  });

  pi.on("agent_start", () => host?.send({ type: "agent_start" }));
  pi.on("agent_settled", ({ aborted }) => host?.send({ type: "agent_settled", aborted }));
  pi.on("message_update", ({ type, assistantMessageEvent: update }) => {
    if ("delta" in update) host?.send({ type, assistantMessageEvent: { type: update.type, delta: update.delta } });
  });
  pi.on("tool_execution_start", (event) => host?.send(event));
  pi.on("tool_execution_end", (event) => host?.send(event));
  pi.on("ui_prompt_start", (event) => void (inbox.obstacles++, host?.send(event)));
  pi.on("ui_prompt_end", (event) => void (inbox.obstacles--, host?.send(event)));
  function setCompacting(value: boolean): void {
    inbox.obstacles += Number(value) - Number(compacting);
    compacting = value;
    host?.send({ type: value ? "compaction_start" : "compaction_end" });
  }
  pi.on("session_before_compact", () => setCompacting(true));
  pi.on("session_compact", () => setCompacting(false));
  pi.on("session_compact_failed", () => setCompacting(false));

  /** A host that is down or stuck must not keep a person from their Pi. */
  const consult = (method: string): Promise<Json> =>
    ask(method, {}, AbortSignal.timeout(wants.patienceMs ?? FIRST_WORD_MS)).catch(() => ({}));

  pi.on("input", async (event, ctx) => {
    if (inbox.recognise(event.streamingBehavior)) return;
    const { refusal } = await consult("input");
    if (!refusal || closed) return;
    notify(ctx, refusal, "warning");
    if (ctx.mode === "tui" && !ctx.ui.getEditorText()) ctx.ui.setEditorText(event.text);
    return { action: "handled" };
  });

  pi.on("before_agent_start", async (event) => {
    await consult("greet"); // once this is answered, `wants` says how long the rest may take
    const { context } = await consult("prepare");
    if (context) event.systemPromptOptions.sections.session_start_hooks = context;
  });

  pi.on("tool_call", async ({ toolName, toolCallId, input }, ctx) => {
    if (!wants.toolCalls) return;
    const { refusal } = await ask("tool_call", { name: toolName, id: toolCallId, input }, ctx.signal).catch(
      (error): Json => ({ refusal: `The PreToolUse hooks could not be run. ${error.message}` }),
    );
    return refusal ? { block: true, reason: refusal } : undefined;
  });

  pi.on("tool_result", async ({ toolName, input, content, parentToolCallId }, ctx) => {
    const size = content.reduce((sum, block) => sum + ("text" in block ? Buffer.byteLength(block.text) : 0), 0);
    if (parentToolCallId || !(size > wants.resultsOver)) return; // a script gets its data whole
    const params = { name: toolName, input, content, canExpand: pi.getActiveTools().includes("pipe_expand") };
    const signal = AbortSignal.any([AbortSignal.timeout(60_000), ...(ctx.signal ? [ctx.signal] : [])]);
    const shaped = await ask("tool_result", params, signal).catch((error): Json => {
      const text = `The tool ran, but its result was withheld. ${error.message}`;
      return wants.withhold ? { content: [{ type: "text", text }] } : {};
    });
    return shaped.content ? { content: shaped.content } : undefined;
  });

  const menu = (method: string) => (ctx: ExtensionContext) =>
    ask(method).then(
      () => {},
      (error) => notify(ctx, error.message, "error"),
    );
  const access = { description: "Allow or block agents' access to this session", handler: menu("access") };
  pi.registerShortcut("ctrl+alt+p", access);
  pi.registerCommand("bridge-access", { ...access, handler: (_, ctx) => access.handler(ctx) });
  pi.registerCommand("mcp-status", {
    description: "Show Pipeyard's MCP servers, toggle their tools, or reconnect",
    handler: (_, ctx) => menu("servers")(ctx),
  });
  pi.registerShortcut("ctrl+alt+j", { description: "Cancel /bridge-join", handler: () => joining?.abort() });
  pi.registerCommand("bridge-join", {
    description: "Take over a session by its Pipeyard ID, once it is idle",
    handler: async (id, ctx) => {
      joining?.abort();
      if (id.trim() === "cancel") return;
      joining = new AbortController();
      try {
        const { path } = await ask("join", { session: id.trim() }, joining.signal);
        const draft = ctx.ui.getEditorText();
        await ctx.waitForIdle();
        await ctx.switchSession(path, { withSession: async (next) => void (draft && next.ui.setEditorText(draft)) });
      } catch (error) {
        notify(ctx, (error as Error).message, "warning");
      } finally {
        if (!closed) host?.send({ type: "join_ended" });
      }
    },
  });
}

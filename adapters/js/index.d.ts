import type * as Api from "./api.js";

export type * as Api from "./api.js";

export interface Abortable {
  /** Aborting cancels the work, unless it has a request ID or is an agent's turn. */
  signal?: AbortSignal;
}

type Request<Name extends keyof Api.Endpoints> = Api.Endpoints[Name]["request"];
type Reply<Name extends keyof Api.Endpoints> = Promise<Api.Endpoints[Name]["reply"]>;
/** An endpoint's arguments, less those that a method takes by position. */
type Options<Name extends keyof Api.Endpoints, Given extends string = never> = Omit<Request<Name>, Given> & Abortable;

/** An error with one of Pipeyard's codes, or NO_ANSWER if the connection failed. */
export class Fault extends Error {
  constructor(code: string, message: string, options?: { status?: number; cause?: unknown });
  readonly code: string;
  /** The HTTP status, if there was an answer. */
  readonly status?: number;
}

export interface YardOptions {
  /** Where `pipeyard serve --http` listens, such as http://127.0.0.1:8765. */
  url: string | URL;
  token?: string;
  fetch?: typeof fetch;
  /** Hears warnings, which are no part of a result. By default, console.warn. */
  onNotice?: (notice: string) => void;
}

export type YardEvent =
  | { type: "ready"; data: object }
  | { type: "worker"; data: Api.Event }
  | { type: "record"; data: Api.Record };

export class Yard {
  constructor(options: YardOptions);

  /** Any endpoint of the JSON API, by its name. */
  request<Name extends keyof Api.Endpoints>(name: Name, args?: Request<Name>, options?: Abortable): Reply<Name>;

  status(options?: Options<"status">): Reply<"status">;
  health(options?: Options<"health">): Reply<"health">;
  /** What became of a request ID. */
  receipt(requestId: string, options?: Abortable): Reply<"receipt">;
  /** Calls a tool of an MCP server. If the tool reports an error, that is TOOL_FAILED. */
  call(server: string, tool: string, args?: object, options?: Options<"call", "server" | "tool" | "arguments">): Reply<"call">;
  /** Shortens one agent's output for the next. With no text, `sender` is a session whose answer is taken. */
  handoff(text: string | null, options?: Options<"handoff", "text">): Reply<"handoff">;
  /** Makes a handoff, and puts it in the inbox of a session, or else in a FIFO. */
  deliver(to: string, text: string | null, options?: Options<"deliver", "to" | "text">): Reply<"deliver">;
  /** The original of distilled text. */
  expand(ref: string, options?: Options<"expand", "ref">): Reply<"expand">;
  /** `ready`, and then workers' changes as they happen. */
  events(options?: Abortable): AsyncGenerator<YardEvent, void>;

  readonly pipes: {
    list(options?: Abortable): Reply<"pipes.list">;
    run(pipe: string, text: string | null, options?: Options<"pipes.run", "pipe" | "text">): Reply<"pipes.run">;
    runNodes(nodes: PipeNode[], text: string | null, options?: Options<"pipes.run_nodes", "nodes" | "text">): Reply<"pipes.run_nodes">;
    stats(options?: Options<"pipes.stats">): Reply<"pipes.stats">;
  };

  readonly fifos: {
    list(options?: Abortable): Reply<"fifos.list">;
    put(name: string, text: string, options?: Options<"fifos.put", "name" | "text">): Reply<"fifos.put">;
    get(name: string, options?: Options<"fifos.get", "name">): Reply<"fifos.get">;
  };

  readonly servers: {
    list(options?: Abortable): Reply<"servers.list">;
    catalog(server: string, options?: Options<"servers.catalog", "server">): Reply<"servers.catalog">;
  };

  readonly agents: {
    list(options?: Options<"agents.list">): Reply<"agents.list">;
    /** A session that exists already. */
    get(name: string): Session;
    create(name: string, options?: Options<"agents.create", "name">): Promise<Session>;
    /** Waits for the answer of the turn with this ID. */
    answer(turn: string, options?: Options<"agents.answer", "turn">): Reply<"agents.answer">;
    /** Waits until these sessions, or any one, have nothing to do. */
    wait(names: string[], options?: Options<"agents.wait", "names">): Reply<"agents.wait">;
  };
}

export class Session {
  constructor(yard: Yard, name: string);
  readonly name: string;

  /** Sends a prompt, and waits for its answer. A turn that was cut, failed, stopped or interrupted is a Fault. */
  ask(text: string | null, options?: Options<"agents.ask", "name" | "text">): Reply<"agents.ask">;
  /** Puts a prompt in the session's inbox. */
  send(text: string | null, options?: Options<"agents.send", "name" | "text">): Reply<"agents.send">;
  read(options?: Options<"agents.read", "name">): Reply<"agents.read">;
  stop(options?: Options<"agents.stop", "name">): Reply<"agents.stop">;
  delete(options?: Options<"agents.delete", "name">): Reply<"agents.delete">;
  /** What the session says and does, from the beginning of its running turn. */
  watch(options?: Abortable): AsyncGenerator<Api.Entry, void>;
}

export interface PipeNode {
  cmd?: string;
  args?: string[] | Record<string, unknown>;
  type?: string;
  /** Its failure is passed over, even with `failFast`. */
  optional?: boolean;
  server?: string;
  tool?: string;
  input_key?: string | null;
  timeout?: number;
  ok_exit_codes?: number[];
}

export interface PipeConfig {
  name?: string;
  description?: string;
  /** `fail` is `failFast` for this pipe, as one that redacts should have it. */
  on_error?: string;
  nodes: PipeNode[];
}

export interface PipesJson {
  pipes: PipeConfig[];
}

export type NodeExecutor = (input: string, args: string[], signal?: AbortSignal) => string | Promise<string>;

export interface EngineOptions {
  /** Throw when a node fails. By default its input goes on to the next node, with a warning. */
  failFast?: boolean;
  /** Runs the nodes that are neither built in nor registered. */
  client?: Yard;
  onWarning?: (warning: string) => void;
}

/** Runs `grep`, `replace` or `sed`, `passthrough` and registered nodes in memory. */
export class PipelineEngine {
  constructor(options?: EngineOptions);
  registerNode(cmd: string, executor: NodeExecutor): void;
  runPipe(pipe: PipeConfig, text: string, signal?: AbortSignal): Promise<string>;
}

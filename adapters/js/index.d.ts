import type * as Api from "./api.js";

export type * as Api from "./api.js";

export interface Abortable {
  /** Aborting cancels the work, unless it has a request ID or is an agent's turn. */
  signal?: AbortSignal;
}

export type Request<Name extends keyof Api.Endpoints> = Api.Endpoints[Name]["request"];
export type Reply<Name extends keyof Api.Endpoints> = Promise<Api.Endpoints[Name]["reply"]>;
/** An endpoint's arguments, less those that a method takes by position. */
export type Options<Name extends keyof Api.Endpoints, Given extends string = never> = Omit<Request<Name>, Given> & Abortable;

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

export interface Yard extends Api.YardMethods {
  readonly agents: Api.AgentsMethods & {
    /** A session that exists already. */
    get(name: string): Session;
  };
}

export class Yard {
  constructor(options: YardOptions);

  /** Any endpoint of the JSON API, by its name. */
  request<Name extends keyof Api.Endpoints>(name: Name, args?: Request<Name>, options?: Abortable): Reply<Name>;

  /** `ready`, and then workers' changes as they happen. */
  events(options?: Abortable): AsyncGenerator<YardEvent, void>;

}

export interface Session extends Api.SessionMethods {}

export class Session {
  constructor(yard: Yard, name: string);
  readonly name: string;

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

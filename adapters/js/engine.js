// Pipes in memory, with the interface of Context-Pipe's engine for JavaScript.

const GREP_FLAGS = /^-[ivE]+$/;
const FLOW_KEYS = ["condition", "next", "branches", "tee"];

// Each gives the function for a node's arguments, or nothing if only the real filter understands them.
const BUILT_IN = new Map([
  ["passthrough", () => (text) => text],
  ["grep", grep],
  ["replace", replace],
  ["sed", replace],
]);

function grep(args) {
  const flags = args.filter((arg) => GREP_FLAGS.test(arg)).join("");
  const rest = args.filter((arg) => !GREP_FLAGS.test(arg));
  if (rest.length !== 1 || rest[0].startsWith("-")) return undefined;
  return (text) => {
    const pattern = new RegExp(rest[0], flags.includes("i") ? "i" : "");
    const lines = text.replace(/\r?\n$/, "").split(/\r?\n/);
    return lines.filter((line) => pattern.test(line) !== flags.includes("v")).join("\n");
  };
}

function replace(args, cmd) {
  const isRealSed = cmd === "sed" && /^(-[Eenr]+|--[a-z-]+)$/.test(args[0]);
  if (args.length !== 2 || isRealSed) return undefined;
  return (text) => text.replace(new RegExp(args[0], "g"), args[1]);
}

export class PipelineEngine {
  #registered = new Map();
  #failFast;
  #client;
  #onWarning;

  constructor({ failFast = false, client, onWarning = console.warn } = {}) {
    this.#failFast = failFast;
    this.#client = client;
    this.#onWarning = onWarning;
  }

  registerNode(cmd, executor) {
    this.#registered.set(cmd.toLowerCase(), executor);
  }

  async runPipe(pipe, input, signal) {
    const failFast = this.#failFast || pipe.on_error === "fail";
    let text = input;
    signal?.throwIfAborted();
    for (const node of pipe.nodes) {
      try {
        text = await this.#run(node, text, signal, failFast);
      } catch (error) {
        signal?.throwIfAborted();
        if (error?.name === "AbortError" || (failFast && !node.optional)) throw error;
        this.#onWarning(`The node ${labelOf(node)} was passed over. ${error?.message ?? error}`);
      }
      signal?.throwIfAborted();
    }
    return text;
  }

  async #run(node, text, signal, failFast) {
    const flowKey = FLOW_KEYS.find((key) => node[key] != null);
    if (flowKey) {
      const problem = `The node ${labelOf(node)} has \`${flowKey}\`, which only a supervisor's pipes follow.`;
      if (failFast) throw new Error(problem);
      this.#onWarning(problem);
    }
    const { cmd = "", args = [], type } = node;
    const name = type === "mcp" || type === "pipe" ? "" : cmd.toLowerCase();
    const executor = this.#registered.get(name) ?? (Array.isArray(args) && BUILT_IN.get(name)?.(args.map(String), name));
    if (executor) {
      const output = await executor(text, args, signal);
      if (typeof output !== "string") throw new TypeError(`The node ${cmd} gave ${typeof output}, not a string.`);
      return output;
    }
    if (!this.#client) {
      const why = BUILT_IN.has(name) ? "does not take these arguments in memory" : "is not registered";
      throw new Error(`The node ${labelOf(node)} ${why}, and the engine has no client to send it to.`);
    }
    const alone = Object.fromEntries(Object.entries(node).filter(([key]) => !FLOW_KEYS.includes(key)));
    return (await this.#client.pipes.runNodes([alone], text, { signal })).text;
  }
}

function labelOf(node) {
  return node.cmd ?? `${node.server}.${node.tool}`;
}

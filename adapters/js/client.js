// A client of the JSON API. Its types, and what each method does, are in index.d.ts and api.d.ts.

import { METHODS } from "./methods.js";

// Node's fetch gives up on an answer after five minutes, so a long wait is made of shorter ones.
const WAIT_SECONDS = 120;
const OPEN_STATES = ["queued", "running", "waiting"];

export class Fault extends Error {
  constructor(code, message, { status, cause } = {}) {
    super(message, { cause });
    this.name = "Fault";
    this.code = code;
    this.status = status;
  }
}

export class Yard {
  #base;
  #headers;
  #fetch;
  #onNotice;

  constructor({ url, token, fetch = globalThis.fetch, onNotice = console.warn }) {
    this.#base = new URL("/api/v1/", url);
    this.#headers = token ? { authorization: `Bearer ${token.trim()}` } : {};
    this.#fetch = (...given) => fetch(...given); // a browser's fetch refuses to be called as our method
    this.#onNotice = onNotice;
    for (const [endpoint, leading] of Object.entries(METHODS)) {
      const [name, group] = endpoint.split(".").reverse();
      const holder = group ? (this[group] ??= {}) : this;
      holder[camel(name)] ??= (...given) => {
        const { signal, ...args } = given[leading.length] ?? {};
        leading.forEach((key, position) => (args[key] = given[position]));
        return this.request(endpoint, args, { signal });
      };
    }
  }

  async request(name, args = {}, { signal } = {}) {
    const headers = { ...this.#headers, "content-type": "application/json" };
    const response = await this.#send(name, { method: "POST", headers, body: JSON.stringify(args), signal });
    return response.json().catch((error) => this.#lost(error, signal));
  }

  async #send(name, init) {
    const lost = (error) => this.#lost(error, init.signal);
    const response = await this.#fetch(new URL(name, this.#base), init).catch(lost);
    for (const notice of JSON.parse(response.headers.get("pipeyard-notices") ?? "[]")) this.#onNotice(notice);
    if (response.ok) return response;
    const { code, message } = await response.json().catch(() => ({}));
    const { status } = response;
    if (typeof code === "string") throw new Fault(code, message, { status });
    const what = `${this.#base.origin} answered with status ${status}, and not as Pipeyard's API does.`;
    throw new Fault(status === 503 ? "BUSY" : "BAD_MESSAGE", what, { status });
  }

  #lost(cause, signal) {
    signal?.throwIfAborted();
    const fix = "Is `pipeyard serve --http` running? For a web page it needs --allow-origin.";
    const what = `No answer came from ${this.#base.origin}, so the request may or may not have run.`;
    throw new Fault("NO_ANSWER", `${what} ${fix}`, { cause });
  }

  // These take more than one request. The constructor adds the rest.
  agents = {
    get: (name) => new Session(this, name),
    create: async (name, { signal, ...args } = {}) => {
      await this.request("agents.create", { ...args, name }, { signal });
      return new Session(this, name);
    },
    ask: async (name, text, { timeout, ...options } = {}) => {
      const turn = await this.agents.send(name, text, options);
      return this.agents.answer(turn.id, { timeout, signal: options.signal });
    },
    answer: async (turn, { timeout, signal } = {}) => {
      for (const slice of slices(timeout)) {
        try {
          return await this.request("agents.answer", { turn, timeout: slice.seconds }, { signal });
        } catch (error) {
          if (error?.code !== "DEADLINE" || slice.isLast) throw error;
        }
      }
    },
    wait: async (names, { timeout, signal, any = false } = {}) => {
      for (const slice of slices(timeout)) {
        const rested = await this.request("agents.wait", { names, any, timeout: slice.seconds }, { signal });
        const isIdle = ({ turn }) => !OPEN_STATES.includes(turn?.state);
        if (slice.isLast || (any ? rested.some(isIdle) : rested.every(isIdle))) return rested;
      }
    },
  };

  async *events({ signal } = {}) {
    const response = await this.#send("events", { headers: this.#headers, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    try {
      for (let unread = ""; ; ) {
        const { value, done } = await reader.read().catch((error) => this.#lost(error, signal));
        if (done) throw new Fault("NO_ANSWER", `${this.#base.origin} ended the stream of events.`);
        const blocks = (unread + value).split("\n\n");
        unread = blocks.pop();
        for (const block of blocks) {
          const [, type, json] = /^event: (\w+)\n(?:id: \d+\n)?data: (.*)$/s.exec(block) ?? [];
          const data = json && JSON.parse(json);
          if (type === "error") throw new Fault(data.code, data.message);
          if (type) yield { type, data };
        }
      }
    } finally {
      await reader.cancel().catch(() => {}); // a stream that has failed cannot be cancelled
    }
  }
}

function camel(name) {
  return name.replace(/_(\w)/g, (_, letter) => letter.toUpperCase());
}

function* slices(timeout = Infinity) {
  let left = timeout ?? Infinity;
  for (; left > WAIT_SECONDS; left -= WAIT_SECONDS) yield { seconds: WAIT_SECONDS, isLast: false };
  yield { seconds: left, isLast: true };
}

export class Session {
  #yard;

  constructor(yard, name) {
    this.#yard = yard;
    this.name = name;
    for (const [endpoint, [first]] of Object.entries(METHODS)) {
      const [group, method] = endpoint.split(".").map(camel);
      if (group === "agents" && first === "name" && method !== "create") {
        this[method] = (...given) => yard.agents[method](name, ...given);
      }
    }
  }

  async *watch({ signal } = {}) {
    for (let positions = { [this.name]: null }; ; ) {
      const news = await this.#yard.request("agents.follow", { positions }, { signal });
      positions = news.positions;
      yield* news.entries[this.name] ?? [];
    }
  }
}

// What the JavaScript client must do, wherever it runs. Each check gets the package and a front's address.

function same(actual, expected) {
  const [a, b] = [JSON.stringify(actual), JSON.stringify(expected)];
  if (a !== b) throw new Error(`expected ${b?.slice(0, 300)}, got ${a?.slice(0, 300)}`);
}

const failureOf = (promise) => promise.then(() => ({ name: "no error" }), (error) => error);
const pipe = (...nodes) => ({ name: "test", nodes });
const node = (cmd, ...args) => ({ cmd, args });
const LOG = "ok: one\r\nERROR: two\nerror: three\n";
const REPORT = `${Array.from({ length: 4000 }, (_, n) => `step ${n} went well`).join("\n")}\nERROR: no disk 💾\n`;

const checks = {
  async "built-in nodes run in memory"({ PipelineEngine }) {
    const nodes = [node("GREP", "-i", "error"), node("passthrough"), node("sed", "(\\w+): ", "$1=")];
    same(await new PipelineEngine().runPipe(pipe(...nodes), LOG), "ERROR=two\nerror=three");
    same(await new PipelineEngine().runPipe(pipe(node("grep", "-iv", "error")), LOG), "ok: one");
    same(await new PipelineEngine().runPipe(pipe(node("replace", "o", "0")), "foo"), "f00");
  },

  async "a registered node gets its arguments and replaces a built-in one"({ PipelineEngine }) {
    const engine = new PipelineEngine();
    engine.registerNode("Grep", async (text, args) => text + args.join("+"));
    same(await engine.runPipe(pipe(node("grep", "a", "b")), "x"), "xa+b");
  },

  async "a failed node is passed over with a warning"({ PipelineEngine }) {
    const warnings = [];
    const engine = new PipelineEngine({ onWarning: (warning) => warnings.push(warning) });
    const nodes = [node("unknown"), node("grep", "("), node("grep", "-c", "x"), node("replace", "x", "y")];
    same([await engine.runPipe(pipe(...nodes), "x"), warnings.length], ["y", 3]);
  },

  async "failFast and on_error throw, unless the node is optional"({ PipelineEngine }) {
    const onWarning = () => {};
    const strict = new PipelineEngine({ failFast: true, onWarning });
    same((await failureOf(strict.runPipe(pipe(node("unknown")), "x"))).message.includes("not registered"), true);
    same(await strict.runPipe(pipe({ cmd: "unknown", optional: true }), "x"), "x");
    const redacting = { ...pipe(node("replace", "(", "")), on_error: "fail" };
    same((await failureOf(new PipelineEngine({ onWarning }).runPipe(redacting, "x"))).name, "SyntaxError");
  },

  async "an abort stops the pipe"({ PipelineEngine }) {
    const [engine, control, ran] = [new PipelineEngine(), new AbortController(), []];
    engine.registerNode("step", (text, [name]) => (ran.push(name), control.abort(), text));
    const error = await failureOf(engine.runPipe(pipe(node("step", "a"), node("step", "b")), "x", control.signal));
    same([error.name, ran], ["AbortError", ["a"]]);
  },

  async "other nodes go to the supervisor"({ PipelineEngine }, yard) {
    const engine = new PipelineEngine({ client: yard, failFast: true });
    const echo = { type: "mcp", server: "fx", tool: "echo", input_key: "text" };
    const nodes = [node("grep", "-i", "error"), node("sed", "s/: /=/"), node("upper"), node("sort"), echo];
    same(await engine.runPipe(pipe(...nodes), LOG), "ERROR=THREE\nERROR=TWO\n");
    same((await failureOf(engine.runPipe(pipe(node("sh", "-c", "touch ran")), "x"))).code, "DENIED");
  },

  async "a tool is called once for a request ID"(_, yard, own) {
    const call = () => yard.call("fx", "echo", { text: "héllo 💾" }, { request_id: own });
    const [first, second] = [await call(), await call()];
    same([first.text, first.replayed, second.replayed], ["héllo 💾", false, true]);
  },

  async "errors are Faults with a code"({ Fault, Yard }, yard, own, { url }) {
    const failed = await failureOf(yard.call("fx", "fail", { text: "no" }));
    same([failed instanceof Fault, failed.code, failed.status], [true, "TOOL_FAILED", 422]);
    same((await failureOf(new Yard({ url, token: "wrong" }).health())).code, "UNKNOWN_TOKEN");
  },

  async "a handoff can be expanded"(_, yard) {
    const handed = await yard.handoff(REPORT, { budget: 600 });
    same([handed.text.length <= 600, handed.text.includes("no disk")], [true, true]);
    same(await yard.expand(handed.ref), REPORT);
  },

  async "a warning reaches onNotice"({ Yard }, yard, own, front) {
    const notices = [];
    await yard.fifos.put(`${own}-reviews`, "x");
    await new Yard({ ...front, onNotice: (notice) => notices.push(notice) }).deliver(`${own}-reveiws`, "x");
    same(notices.map((notice) => notice.includes("Did you mean")), [true]);
  },

  async "an aborted wait takes no message"(_, yard, own) {
    const error = await failureOf(yard.fifos.get(own, { wait: 60, signal: AbortSignal.timeout(200) }));
    same(error.name, "TimeoutError");
    const isWaiting = ({ name, inflight }) => name === "fifo" && inflight;
    while ((await yard.status({ usage: false })).workers.some(isWaiting));
    await yard.fifos.put(own, "kept");
    same((await yard.fifos.get(own)).text, "kept");
  },

  async "an agent answers, and its worker's start is an event"(_, yard, own) {
    const events = yard.events();
    same((await events.next()).value.type, "ready");
    const agent = await yard.agents.create(own, { kind: "plain" });
    same((await agent.ask("[[say: hello]]")).text, "hello");
    for await (const { type, data } of events) if (type === "worker" && data.state === "ready") break;
  },

  async "a running turn is watched and stopped"(_, yard, own) {
    const agent = yard.agents.get(own);
    const turn = await agent.send("[[say: so far]] [[hang]]");
    for await (const { event } of agent.watch()) if (event.type === "text") break;
    same((await failureOf(yard.agents.answer(turn.id, { timeout: 0.5 }))).code, "DEADLINE");
    await agent.stop();
    same((await yard.agents.wait([own]))[0].turn.state, "stopped");
  },
};

/** Each check's name, with "ok" or its error. `own` keeps this run's names apart from another's. */
export async function runChecks(library, front, own) {
  const results = {};
  for (const [name, check] of Object.entries(checks)) {
    results[name] = await check(library, new library.Yard(front), own, front).then(() => "ok", String);
  }
  return results;
}

// The types as a user meets them. Each line that is marked must be an error.
import { type Api, Fault, PipelineEngine, Yard } from "pipeyard";

const yard = new Yard({ url: "http://127.0.0.1:8765", token: "secret" });
const handed = await yard.handoff("report", { focus: "risks", signal: AbortSignal.timeout(1000) });
const original: string = await yard.expand(handed.ref, { lines: "1-5" });
const writer = await yard.agents.create("writer", { kind: "claude" });
const turn: Api.Turn = (await writer.ask(original, { request_id: "draft" })).turn;
const page: Api.Page = await yard.request("history.query", { kinds: ["tool"] });
for await (const { event } of writer.watch()) if (event.type === "text") console.log(event.text, turn, page);

const engine = new PipelineEngine({ failFast: true, client: yard });
engine.registerNode("shout", (text, args) => text.toUpperCase() + args.join(""));
await engine.runPipe({ nodes: [{ cmd: "shout" }] }, "x").catch((error) => error instanceof Fault && error.code);

// @ts-expect-error
await yard.agents.create("writer", { folder: "/" });
// @ts-expect-error
await yard.request("agent.list");
// @ts-expect-error
(await yard.call("files", "read_text_file")).texts;

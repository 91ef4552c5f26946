// Trying a tool: a field for each of its arguments, and the result.

import { busy, outcomeOf, submitting } from "../actions.js";
import { call, parse } from "../api.js";
import { h } from "../dom.js";
import { clipped, clock, now } from "../format.js";
import { badge, notes } from "../parts.js";

const results = new Map(); // the latest of each tool

export function trial(server, tool) {
  if (!tool) return notes(["The server no longer lists this tool."]);
  const key = `${server}.${tool.name}`;
  const properties = Object.entries(tool.inputSchema?.properties ?? {});
  const required = [tool.inputSchema?.required].flat();
  const run = async (form) => {
    const texts = new FormData(form);
    const given = properties.map(([name, schema], index) => [name, schema, texts.get(`argument-${index}`)]).filter(([, , text]) => text);
    const args = texts.get("all")
      ? valueOf("The arguments", { type: "object" }, texts.get("all"))
      : Object.fromEntries(given.map(([name, schema, text]) => [name, valueOf(name, schema, text)]));
    results.set(key, { outcome: "running", time: now() });
    dispatchEvent(new Event("redraw"));
    const result = await call("call", { server, tool: tool.name, arguments: args }).then(
      ({ text, content }) => ({ outcome: "done", text: text || `No text. Blocks: ${content.map((block) => block.type).join(", ") || "none"}.` }),
      (fault) => ({ outcome: outcomeOf(fault), text: fault.message }),
    );
    results.set(key, { ...result, time: now() });
  };
  const field = ([name, schema], index) =>
    h("label.field", { key: name },
      h("span", h("code", name), " ", h("small", [schema?.type, required.includes(name) && "required", schema?.description].filter(Boolean).join(" · "))),
      h("textarea", { name: `argument-${index}`, rows: 1, required: required.includes(name), placeholder: isText(schema) ? "" : "JSON" }),
    );
  const result = results.get(key);
  return h("form.trial.stack", { onsubmit: submitting(key, run) },
    tool.description && h("p.said.quiet", String(tool.description)),
    properties.length ? properties.map(field) : h("textarea", { name: "all", rows: 1, "aria-label": "Arguments", placeholder: "It names no arguments. Any go here, as a JSON object." }),
    h("div.row", h("button.primary", busy(key), "Call"), h("small", "This is a real call, in your name.")),
    result && h("section.stack", { "aria-label": "Result" }, h("div.row", badge(result.outcome), h("small", clock(result.time))), result.text && h("pre.block", clipped(result.text))),
  );
}

const typesOf = (schema) => [schema?.type, ...[schema?.anyOf].flat().map((one) => one?.type)].flat().filter(Boolean);
const isText = (schema) => typesOf(schema).includes("string");

function valueOf(name, schema, text) {
  if (isText(schema)) return text;
  try {
    return parse(text);
  } catch {
    if (!typesOf(schema).length) return text;
    throw new Error(`${name} must be JSON of the type ${typesOf(schema).join(" or ")}. The tool was not called.`);
  }
}

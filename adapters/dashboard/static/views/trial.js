// Trying a tool: a field for each of its arguments, and the result. The supervisor reads the schema, as for `--arg`.

import { busy, outcomeOf, redraw, submitting } from "../actions.js";
import { call, parse } from "../api.js";
import { h } from "../dom.js";
import { clock, now } from "../format.js";
import { badge } from "../parts.js";
import { longText } from "../reading.js";

const results = new Map(); // the latest of each tool

const mayBeText = ({ types }) => !types.length || types.includes("string");

/** `form` is the reply of `servers.form`. */
export function trial(server, tool, { description, fields }) {
  const key = `${server}.${tool}`;
  const attempt = async (given) => {
    const pairs = fields.flatMap((field, index) => {
      const text = given.get(`argument-${index}`);
      return text || given.has(`empty-${index}`) || (field.required && mayBeText(field)) ? [[field.key, text]] : [];
    });
    return call("call", { server, tool, pairs, arguments: objectIn(given.get("all")) });
  };
  const run = async (form) => {
    results.set(key, { outcome: "running", time: now() });
    redraw();
    const result = await attempt(new FormData(form)).then(
      ({ text, content }) => ({ outcome: "done", text, content }),
      (fault) => ({ outcome: outcomeOf(fault), text: fault.message }),
    );
    results.set(key, { ...result, time: now() });
  };
  return h("div.trial.stack", { "data-reveal": true },
    description && h("p.said.quiet", description),
    h("form.stack", { onsubmit: submitting(key, run) },
      fields.length ? fields.map(field) : h("textarea", { name: "all", rows: 1, "aria-label": "Arguments", placeholder: "It names no arguments. Any go here, as a JSON object." }),
      h("div.row", h("button.primary", busy(key), "Call"), h("small", "This is a real call, in your name.")),
    ),
    results.has(key) && result(key, results.get(key)),
  );
}

function objectIn(text) {
  try {
    return text ? parse(text) : null;
  } catch {
    throw new Error("The arguments are not JSON. The tool was not called.");
  }
}

function field(one, index) {
  const { key, types, required, description, choices } = one;
  const hints = [types.join(" or "), required && "required", choices.length > 0 && `one of ${choices.join(", ")}`, one.default !== null && `default ${one.default || "empty"}`, description];
  const isJson = types.length > 0 && types.every((type) => ["object", "array", "null"].includes(type));
  return h("div.field", { key },
    h("div.row.spread",
      h("span", h("code", key), " ", h("small", hints.filter(Boolean).join(" · "))),
      !required && mayBeText(one) && !choices.length && h("label.row", h("input", { type: "checkbox", name: `empty-${index}`, "aria-label": `Send ${key} even if empty` }), h("small", "send even if empty")),
    ),
    h("textarea", { name: `argument-${index}`, rows: 1, "aria-label": key, required: required && !mayBeText(one), placeholder: isJson && "JSON" }),
  );
}

function result(key, { outcome, time, text, content = [] }) {
  const { true: images = [], false: others = [] } = Object.groupBy(content, ({ type, mimeType }) => type === "image" && /^image\/[\w+.-]+$/.test(mimeType));
  const unshown = others.filter(({ type }) => type !== "text").map(({ type }) => type);
  return h("section.stack", { "aria-label": "Result" },
    h("div.row", badge(outcome), h("small", clock(time))),
    text && longText(key, text),
    images.map(({ mimeType, data }) => h("img.result", { src: `data:${mimeType};base64,${data}`, alt: "An image that the tool gave" })),
    unshown.length > 0 && h("small", `It also gave: ${unshown.join(", ")}. \`pipeyard tool --save FOLDER\` keeps those.`),
  );
}

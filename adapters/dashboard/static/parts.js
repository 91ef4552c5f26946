// What several views are made of.

import { h } from "./dom.js";

// Every outcome keeps its own word. Those of a turn differ in colour and shape too.
const TONES = {
  good: ["ok", "done", "ready", "approved"],
  busy: ["running", "starting", "stopping", "queued"],
  waiting: ["waiting", "backoff", "degraded"],
  cut: ["cut", "deadline", "expired", "gap"],
  bad: ["failed", "denied", "refused", "invalid", "unresponsive", "unreachable", "down"],
  stopped: ["stopped", "cancelled", "withdrawn", "disabled"],
  interrupted: ["interrupted"],
  unknown: ["unknown"],
};
const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";

export const badge = (state, words = state) => h(`span.badge.${toneOf(state)}`, words);
export const empty = (title, ...help) => h("div.empty", h("strong", title), h("p", help));
export const code = (text) => h("code", text);
export const notes = (texts) => texts.filter(Boolean).map((text) => h("p.note", text));
export const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([name, value]) => value && [h("dt", name), h("dd", value)]));

export const card = (title, tools, ...body) =>
  h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), tools), body);

export const tile = (label, value, ...below) =>
  h("section.card.tile", { "aria-label": label }, h("h2", label), h("div.figure", value), below);

/** A column is "Heading" or "Heading.class", and its cells get those classes too. A row is {key, cells}. */
export function table(columns, rows) {
  const parts = columns.map((column) => column.split("."));
  const cell = (tag, index, content) => h([tag, ...parts[index].slice(1)].join("."), content);
  return h("table",
    h("thead", h("tr", parts.map(([heading], index) => cell("th", index, heading)))),
    h("tbody", rows.map(({ key, cells, chosen }) =>
      h("tr", { key, class: chosen && "chosen" }, cells.map((content, index) => cell("td", index, content))),
    )),
  );
}

/** The address of a view. Empty parameters are left out. */
export function href(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${view}${query && "?"}${query}`;
}

/** One entry of the list at a view's side. */
export const choice = (key, address, chosen, title, state, detail) =>
  h("a.choice", { key, href: address, "aria-current": chosen && "true" }, h("strong", title), state, h("small", detail));

// What several views are made of.

import { h } from "./dom.js";
import { gist, plain } from "./format.js";

// Every outcome keeps its own word. Those of a turn differ in colour and shape too.
const TONES = {
  good: ["ok", "done", "ready", "approved", "merged", "answered", "accepted"],
  busy: ["running", "starting", "stopping", "merging"],
  waiting: ["waiting", "backoff", "degraded", "held", "approval", "limit"],
  cut: ["cut", "deadline", "expired", "gap", "blocked", "conflict"],
  bad: ["failed", "denied", "refused", "invalid", "unresponsive", "unreachable", "down", "broken", "rejected", "fault", "lost"],
  stopped: ["stopped", "cancelled", "withdrawn", "disabled", "skipped"],
  interrupted: ["interrupted"],
  unknown: ["unknown", "unread"],
};
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";

export const badge = (state, words = state) => h(`span.badge.${toneOf(state)}`, words);
export const empty = (title, ...help) => h("div.empty", h("strong", title), h("p", help));
export const code = (text) => h("code", text);
/** Pipeyard's messages put commands between backticks. */
export const sentence = (text) => plain(text).split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? code(part) : part));
export const why = (text, tone) => text && h("small.why", { class: tone }, sentence(gist(text)));
export const notes = (texts) => texts.filter(Boolean).map((text) => h("p.note.said", sentence(text)));
export const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([name, value]) => Boolean(value) && [h("dt", name), h("dd", value)]));

export const card = (title, tools, ...body) =>
  h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), tools), body);

/** A card that the address has opened, and that is therefore brought into sight. */
export function panel(...parts) {
  const element = card(...parts);
  element.dataset.reveal = "";
  return element;
}

export const tile = (label, value, ...below) =>
  h("section.card.tile", { "aria-label": label }, h("h2", label), h("div.figure", value), below);

/** A column is "Heading" or "Heading.class", and its cells get those classes too. A row is {key, cells}. */
export function table(columns, rows) {
  const parts = columns.map((column) => column.split("."));
  const cell = (tag, index, content) => h([tag, ...parts[index].slice(1)].join("."), content);
  return h("table",
    h("thead", h("tr", parts.map(([heading], index) => cell("th", index, heading)))),
    h("tbody", rows.map(({ key, cells, chosen, gone }) =>
      h("tr", { key, class: chosen ? "chosen" : gone && "gone", inert: gone }, cells.map((content, index) => cell("td", index, content))),
    )),
  );
}

/** The address of a view. Empty parameters are left out. */
export function href(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${view}${query && "?"}${query}`;
}

/** Puts what a view has chosen by itself into the address, unless the reader has moved on. */
export function pin(view, params) {
  const [path, query] = location.hash.split("?");
  const isStill = [...new URLSearchParams(query)].every(([name, value]) => params[name] === value);
  if (path === href(view) && isStill) history.replaceState(null, "", href(view, params));
}

/** `labels` has each tab's label by its name, which is empty for the first. */
export const tabs = (labels, chosen, addressOf) =>
  h("nav.tabs", Object.entries(labels).map(([name, label]) => h("a", { href: addressOf(name), "aria-current": name === (chosen ?? "") && "true" }, label)));

/** One entry of the list at a view's side. */
export const choice = (key, address, chosen, title, state, detail, ...more) =>
  h("a.choice", { key, href: address, "aria-current": chosen && "true", "data-reveal": chosen }, h("strong", title), state, h("small", detail), more);

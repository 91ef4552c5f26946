// The records, a page at a time, and the tree of one request.

import { ask, orFault } from "../api.js";
import { h } from "../dom.js";
import { bytes, clock, json, milliseconds, now, plain } from "../format.js";
import { badge, card, empty, facts, href, notes, panel, table, why } from "../parts.js";
import * as usage from "./usage.js";

const PAGE = 50;
const KINDS = ["tool", "pipe", "script", "fifo", "handoff", "send", "turn", "session", "command", "approval", "worker"];
const PERIODS = [["", "All time"], ["3600", "Last hour"], ["86400", "Last 24 hours"], ["604800", "Last 7 days"]];
const COLUMNS = ["Time.time", "Kind.wide", "Caller.wide", "Target.grow", "Outcome", "Took.num.wide"];

export async function load(params) {
  const { kind, failed, period, before, id } = params;
  const caller = params.caller?.trim() || null;
  const query = {
    caller,
    target: patternOf(params.target?.trim()),
    kinds: kind ? [kind] : [],
    failed: Boolean(failed),
    since: period && now() - period,
    before: before && Number(before),
    limit: PAGE,
  };
  const [page, tree, spent] = await Promise.all([
    ask("history.query", query),
    id && orFault(ask("history.tree", { id })),
    usage.load(Number(period), caller),
  ]);
  return { page, tree, spent };
}

/** Words match anywhere, in either case. A pattern is taken as it is. */
function patternOf(target) {
  if (!target || /[*?[]/.test(target)) return target || null;
  return `*${target.replace(/\p{L}/gu, (letter) => `[${letter.toLowerCase()}${letter.toUpperCase()}]`)}*`;
}

export function render({ page, tree, spent }, params) {
  const at = (changes) => href("history", { ...params, ...changes });
  const row = (record) => ({
    key: record.id,
    chosen: record.id === params.id,
    cells: [clock(record.time), record.kind, record.caller, [h("a", { href: at({ id: record.id }) }, record.target || record.kind), h("small.narrow", [record.kind, record.caller].filter(Boolean).join(" · ")), why(record.reason)], outcome(record), milliseconds(record.duration_ms)],
  });
  const isFiltered = ["caller", "target", "kind", "failed", "period"].some((name) => params[name]);
  const none = isFiltered
    ? empty("No record matches", h("a", { href: href("history") }, "Clear the filters"))
    : empty("Nothing has been recorded yet", "Tool calls, turns, handoffs and approvals appear here as they happen.");
  const paging = h("span.row", params.before && h("a", { href: at({ before: "" }) }, "Newest"), page.older !== null && h("a", { href: at({ before: page.older }) }, "Older"));
  return [
    usage.render(spent),
    h("div.records", { class: tree && "with-tree" },
      card("Records", paging, filters(params), notes(page.notices), page.records.length ? table(COLUMNS, page.records.toReversed().map(row)) : none),
      tree && panel("Request", h("a", { href: at({ id: "" }) }, "Close"), tree.fault ? notes([tree.fault.message]) : details(tree, at)),
    ),
  ];
}

function outcome(record) {
  return record.outcome === "replayed" && record.code ? badge("failed", "replayed failure") : badge(record.outcome);
}

function filters(params) {
  const { caller, target, failed } = params;
  const apply = (event) => {
    event.preventDefault();
    location.hash = href("history", Object.fromEntries(new FormData(event.target.form ?? event.target)));
  };
  const select = (name, label, options) =>
    h("select", { name, "aria-label": label }, options.map(([value, text]) => h("option", { value, selected: value === params[name] }, text)));
  return h("form.filters.row", { onchange: apply, onsubmit: apply },
    h("input", { name: "target", value: target, type: "search", "aria-label": "Target", placeholder: "Target, such as git.*" }),
    h("input", { name: "caller", value: caller, type: "search", "aria-label": "Caller", placeholder: "Caller or session" }),
    select("kind", "Kind", [["", "All kinds"], ...KINDS.map((one) => [one, one])]),
    select("period", "Period", PERIODS),
    h("label.row", h("input", { name: "failed", value: "yes", type: "checkbox", checked: Boolean(failed) }), "Only failures"),
  );
}

function details({ record, causes, effects, complete }, at) {
  const chain = [...causes.toReversed(), record];
  const children = Map.groupBy([...chain.slice(1), ...effects], (one) => one.parent);
  const branch = (one) =>
    h("li", { key: one.id },
      h("a.node", { href: at({ id: one.id }), "aria-current": one === record && "true" }, h("small", one.kind), h("span", one.target), outcome(one)),
      children.has(one.id) && h("ul", children.get(one.id).map(branch)),
    );
  return h("div.pad.stack",
    h("ul.tree", branch(chain[0])),
    notes([!complete && "It caused more than can be shown.", chain[0].parent && "What caused this is not on record."]),
    facts({
      Began: clock(record.time),
      Took: record.duration_ms !== null && milliseconds(record.duration_ms),
      Caller: record.caller,
      Session: record.session,
      From: record.sender,
      To: record.receiver,
      Task: record.task,
      Error: record.code,
      Reason: record.reason && h("div.said", plain(record.reason)),
      Size: (record.bytes_in ?? record.bytes_out) !== null && `${bytes(record.bytes_in)} in, ${bytes(record.bytes_out)} out`,
      Originals: record.refs.join(", "),
      "Request ID": record.request_id,
      ID: record.id,
    }),
    record.kind === "turn" && h("a", { href: href("agents", { turn: record.id }) }, "Show this turn"),
    record.arguments !== null && h("pre.block", json(record.arguments)),
  );
}

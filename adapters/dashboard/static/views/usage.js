// What agents have used, and what pipes have saved, over time. The figures are those of `pipeyard usage`.

import { ask } from "../api.js";
import { bars } from "../charts.js";
import { h } from "../dom.js";
import { clock, compact, count, money, now, plural, span } from "../format.js";
import { tile } from "../parts.js";

const BARS = 24;
const HOUR = 3600;

/** With no `period`, in seconds, it is for all time. */
export async function load(period, caller) {
  const [since, bucket] = period ? [now() - period, Math.ceil(period / BARS)] : [null, HOUR];
  const [usage, savings] = await Promise.all([ask("history.usage", { since, bucket, caller, by: "caller" }), ask("history.savings", { since, bucket })]);
  return { period, caller, since, bucket, usage, savings };
}

const sum = (rows, value) => rows.reduce((total, row) => total + (value(row) ?? 0), 0);
const tokens = (row) => (row.input_tokens ?? row.output_tokens) === null ? null : row.input_tokens + row.output_tokens;
const saved = (row) => row.totals.tokens_saved;

export function render({ period, caller, since, bucket, usage, savings }) {
  const { total } = usage;
  const earliest = since ?? Math.min(now() - BARS * HOUR, usage.rows[0]?.start ?? Infinity, savings[0]?.start ?? Infinity);
  const first = Math.floor(earliest / bucket) * bucket;
  const width = Math.ceil((now() - first) / bucket / (BARS + 1)) * bucket;
  const chart = (label, figure, rows, value, ...remarks) => {
    const byBar = Object.groupBy(rows, (row) => Math.floor((row.start - first) / width));
    const items = Array.from({ length: Math.floor((now() - first) / width) + 1 }, (_, index) => {
      const amount = sum(byBar[index] ?? [], value);
      return { value: amount, title: `${count(amount)} from ${clock(first + index * width)}` };
    });
    return tile(`${label}, ${period ? `last ${span(period)}` : "all time"}`, figure, bars(items, label), h("small", remarks.filter(Boolean).join(" · ")));
  };
  const silent = (turns, what) => turns > 0 && `${plural(turns, "turn")} reported no ${what}`;
  const whose = caller && `Sent by ${caller}`;
  const cost = money(total.cost) && `Cost ${money(total.cost)}`;
  const tiles = h("div.tiles.usage",
    chart("Turns", count(total.turns), usage.rows, (row) => row.turns, whose, cost, silent(total.turns_without_cost, "cost"), !total.turns && "No turn has ended"),
    chart("Tokens used", count(tokens(total)), usage.rows, tokens, whose, "As agents report them", silent(total.turns_without_tokens, "tokens")),
    chart("Tokens saved", compact(sum(savings, saved)), savings, saved, caller && "For all callers", `Estimated, over ${plural(sum(savings, (row) => row.totals.runs), "run")} of pipes`),
  );
  return [tiles, usage.notices.length > 0 && h("small", usage.notices.join(" "))];
}

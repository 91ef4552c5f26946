// What agents have used, and what pipes have saved, over time.

import { ask } from "../api.js";
import { bars } from "../charts.js";
import { h } from "../dom.js";
import { clock, compact, count, money, now, plural, span } from "../format.js";
import { tile } from "../parts.js";

const BARS = 24;
const DAY = 86400;

export async function load(period) {
  const bucket = Math.ceil((period || DAY) / BARS);
  const since = (Math.floor(now() / bucket) - BARS + 1) * bucket;
  const [usage, savings] = await Promise.all([ask("history.usage", { since, bucket }), ask("history.savings", { since, bucket })]);
  return { since, bucket, usage, savings };
}

const sum = (rows, value) => rows.reduce((total, row) => total + (value(row) ?? 0), 0);
const tokens = (row) => (row.input_tokens ?? row.output_tokens) === null ? null : row.input_tokens + row.output_tokens;
const saved = (row) => row.totals.tokens_saved;

export function render({ since, bucket, usage, savings }) {
  const { total } = usage;
  const chart = (label, figure, rows, value, ...remarks) => {
    const items = Array.from({ length: BARS }, (_, index) => {
      const start = since + index * bucket;
      const amount = sum(rows.filter((row) => row.start === start), value);
      return { value: amount, title: `${count(amount)} from ${clock(start)}` };
    });
    return tile(`${label}, last ${span(bucket * BARS)}`, figure, bars(items, label), h("small", remarks.filter(Boolean).join(" · ")));
  };
  const silent = (turns, what) => turns > 0 && `${plural(turns, "turn")} reported no ${what}`;
  const cost = Object.keys(total.cost).length > 0 && `Cost ${money(total.cost)}`;
  const tiles = h("div.tiles.usage",
    chart("Turns", count(total.turns), usage.rows, (row) => row.turns, cost, silent(total.turns_without_cost, "cost"), !total.turns && "No turn has ended"),
    chart("Tokens used", compact(tokens(total)), usage.rows, tokens, "As agents report them", silent(total.turns_without_tokens, "tokens")),
    chart("Tokens saved", compact(sum(savings, saved)), savings, saved, `Estimated, over ${plural(sum(savings, (row) => row.totals.runs), "run")} of pipes`),
  );
  return [tiles, usage.notices.length > 0 && h("small", usage.notices.join(" "))];
}

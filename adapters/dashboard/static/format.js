// Figures and other people's text, for reading. A figure that is not known is a dash, never a zero.

export const UNKNOWN = "–";
const known = (format) => (value) => (value == null ? UNKNOWN : format(value));

export const count = known((value) => value.toLocaleString("en"));
export const compact = known((value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const bytes = known((size) => {
  if (size >= 1e9) return `${(size / 1e9).toFixed(1)} GB`;
  if (size >= 1e6) return `${Math.round(size / 1e6)} MB`;
  return size >= 1e3 ? `${Math.round(size / 1e3)} kB` : `${size} B`;
});

export const span = known((seconds) => {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.max(0, Math.round(seconds))} s`;
});

export const milliseconds = known((ms) => {
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return ms < 60_000 ? `${(ms / 1000).toFixed(1)} s` : span(ms / 1000);
});

/** Empty if no cost is known. */
export const money = (byCurrency) =>
  Object.entries(byCurrency)
    .map(([currency, sum]) => `${sum.toFixed(sum > 0 && sum < 0.01 ? 6 : 4)} ${currency}`.trim())
    .join(" + ");

/** What agents reported, and what they did not. */
export function spending({ tokens, cost, turns_without_tokens, turns_without_cost }) {
  const known = [(tokens > 0 || !turns_without_tokens) && plural(tokens, "token"), money(cost)].filter(Boolean).join(", ");
  const gaps = Object.entries({ tokens: turns_without_tokens, cost: turns_without_cost })
    .filter(([, turns]) => turns > 0)
    .map(([what, turns]) => `no ${what} for ${plural(turns, "turn")}`);
  return [known, gaps.length > 0 && `agents reported ${gaps.join(", ")}`].filter(Boolean).join("; ");
}

export const tally = (counts) =>
  Object.entries(counts).filter(([, number]) => number > 0).map(([what, number]) => `${count(number)} ${what}`).join(", ") || "none";

export const size = ({ files, added, removed }) => (files ? `+${count(added)} −${count(removed)} in ${plural(files, "file")}` : "none");

export const now = () => Date.now() / 1000;

export function clock(seconds) {
  const date = new Date(seconds * 1000);
  const time = date.toTimeString().slice(0, 8);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? time : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} ${time}`;
}

/** Characters that cannot be seen, or that reorder their neighbours, are spelt out. */
export const visible = (text) =>
  text.replace(/(?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

export const json = (value) => visible(JSON.stringify(value, null, 2));

/** Without the codes by which a program colours a terminal or moves its cursor. What would reverse it is spelt out. */
export const plain = (text) =>
  text.replace(/\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))/g, "").replace(/[\x80-\x9f\u202a-\u202e\u2066-\u2069]/g, visible);

/** For a list. Of a long reason, such as a traceback, the first and the last line say most. */
export function gist(text) {
  const lines = plain(text).trim().split("\n");
  const short = lines.length > 2 && text.length > 240 ? `${lines[0]} […] ${lines.at(-1)}` : lines.join(" ");
  return short.length > 300 ? `${short.slice(0, 100)} […] ${short.slice(-200)}` : short;
}

/** The last two parts of a path. */
export const shortPath = (path) => path.replace(/^.+?(\/[^/]+\/[^/]+)$/, "…$1");

// Figures and other people's text, for reading. A figure that is not known is a dash, never a zero.

export const UNKNOWN = "–";
const MOST_CHARACTERS = 200_000;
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

export const money = (byCurrency) =>
  Object.entries(byCurrency)
    .map(([currency, sum]) => `${sum.toFixed(sum > 0 && sum < 0.01 ? 4 : 2)} ${currency}`.trim())
    .join(" + ") || UNKNOWN;

export const now = () => Date.now() / 1000;

export function clock(seconds) {
  const date = new Date(seconds * 1000);
  const time = date.toTimeString().slice(0, 8);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? time : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} ${time}`;
}

/** Characters that cannot be seen, or that reorder their neighbours, are spelt out. */
export const visible = (text) =>
  text.replace(/(?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

export const json = (value) => visible(JSON.stringify(value, null, 2));

export function clipped(text) {
  const more = text.length - MOST_CHARACTERS;
  return more > 0 ? `${text.slice(0, MOST_CHARACTERS)}\n… and ${count(more)} more characters` : text;
}

/** The last two parts of a path. */
export const shortPath = (path) => path.replace(/^.+?(\/[^/]+\/[^/]+)$/, "…$1");

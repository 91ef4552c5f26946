// Other people's long texts, diffs and Markdown. All of each can be reached, and all of it stays text.

import { redraw } from "./actions.js";
import { readMarkdown } from "./api.js";
import { h } from "./dom.js";
import { count, plain, plural, size, visible } from "./format.js";
import { notes } from "./parts.js";

const PAGE = 500; // rows
const PIECES = /[^]{1,2000}/gu; // a long line takes several rows
const LONGEST_MARKDOWN = 50_000;

const positions = new Map(); // by a text's key: the row at which its page starts, and the one that was searched for
let trees = new Map(); // the Markdown in use, by its text

function rowsOf(text, kindsOf) {
  const lines = text.match(/[^\n]*\n|[^\n]+/g) ?? [];
  const kinds = kindsOf?.(lines) ?? [];
  return lines.flatMap((line, index) =>
    line.match(PIECES).map((piece, part) => ({ piece, line: index + 1, isFirst: !part, kind: kinds[index] })),
  );
}

function goTo(key, position) {
  positions.set(key, position);
  redraw();
}

function show(key, rows, isWanted) {
  const { found = -1, start = 0 } = positions.get(key) ?? {};
  const next = rows.findIndex((row, index) => index > found && isWanted(row));
  const index = next < 0 ? rows.findIndex(isWanted) : next;
  goTo(key, index < 0 ? { start, isMissing: true } : { start: Math.max(0, index - 3), found: index });
}

function pager(key, rows, start, isMissing) {
  const end = Math.min(start + PAGE, rows.length);
  const find = (event) => {
    event.preventDefault();
    const words = event.target.elements.words.value.trim().toLowerCase();
    show(key, rows, /^\d+$/.test(words) ? (row) => row.line === Number(words) : (row) => row.piece.toLowerCase().includes(words));
  };
  const turn = (label, to, disabled) => h("button", { type: "button", disabled, onclick: () => goTo(key, { start: Math.max(0, to) }) }, label);
  return h("form.row.pager", { onsubmit: find },
    turn("Earlier", start - PAGE, !start), turn("Later", end, end === rows.length), turn("End", rows.length - 10, end === rows.length),
    h("input", { name: "words", type: "search", "aria-label": "Find", placeholder: "Words, or a line number" }),
    h("small", isMissing ? "Not found" : `Lines ${count(rows[start].line)} to ${count(rows[end - 1].line)} of ${count(rows.at(-1).line)}`),
  );
}

function paged(key, rows, numbered) {
  const position = positions.get(key) ?? { start: 0 };
  const start = Math.max(0, Math.min(position.start, rows.length - 1));
  const drawn = ({ piece, line, isFirst, kind }, index) =>
    h("span", { class: start + index === position.found ? "found" : kind, "data-line": numbered && isFirst && line }, piece);
  return h("div.paged",
    (rows.length > PAGE || start > 0) && pager(key, rows, start, position.isMissing),
    h("pre.lines", { key: start, tabindex: 0, class: numbered && "numbered" }, rows.slice(start, start + PAGE).map(drawn)),
  );
}

/** `key` tells it from every other text, so that it keeps its page. */
export const longText = (key, text, { numbered = false } = {}) => paged(key, rowsOf(plain(text)), numbered);

/** A line that begins with +++ is a file's name only before the file's first hunk. */
function kindsInDiff(lines) {
  let inHunk = false;
  return lines.map((line) => {
    if (line.startsWith("diff --git ")) {
      inHunk = false;
      return "file";
    }
    inHunk ||= line.startsWith("@@");
    return inHunk ? { "+": "added", "-": "removed", "@": "hunk" }[line[0]] : "hunk";
  });
}

/** Whole and on one page, for one who approves it. */
export function wholeDiff(patch) {
  const rows = rowsOf(visible(patch), kindsInDiff);
  return h("pre.lines", rows.map(({ piece, kind }) => h("span", { class: kind }, piece)));
}

/** The reply of `agents.diff` or `jobs.diff`, or the `fault` that came in its place. */
export function changes(key, { fault, files, patch, notices, commits }) {
  if (fault) return notes([fault.message]);
  if (!files.length) return [h("p.quiet", "Nothing has changed."), notes(notices)];
  const readable = patch.replace(/^GIT binary patch\n(?:(?:literal|delta) \d+\n(?:.+\n)+\n)+/gm, "Binary files differ\n");
  const rows = rowsOf(visible(readable.replaceAll("\r\n", "\n")), kindsInDiff);
  const total = (field) => files.reduce((sum, file) => sum + file[field], 0);
  const entry = ({ path, added, removed }) =>
    h("li", h("button.link-like", { type: "button", onclick: () => show(key, rows, (row) => row.kind === "file" && row.piece.includes(path)) }, visible(path)),
      h("small", added === null ? "binary" : `+${count(added)} −${count(removed)}`),
    );
  return [
    h("details.files", h("summary", `${plural(commits, "commit")}, ${size({ files: files.length, added: total("added"), removed: total("removed") })}`), h("ul", files.map(entry))),
    notes(notices),
    h("section.diff", { "aria-label": "Diff" }, paged(key, rows, false)),
  ];
}

/** A view's `load` calls this with all that it will give to `markdown`. */
export async function prepareMarkdown(texts) {
  const wanted = [...new Set(texts)].filter((text) => text.length <= LONGEST_MARKDOWN);
  const unread = wanted.filter((text) => !trees.has(text));
  const known = [...trees].filter(([text]) => wanted.includes(text));
  const read = unread.length ? await readMarkdown(unread.map((text) => plain(text).toWellFormed())) : [];
  trees = new Map([...known, ...unread.map((text, index) => [text, read[index]])]);
}

const built = (element) => (Array.isArray(element) ? h(element[0], ...element.slice(1).map(built)) : element);

export const markdown = (key, text) => (trees.has(text) ? h("div.said.markdown", trees.get(text).map(built)) : longText(key, text));

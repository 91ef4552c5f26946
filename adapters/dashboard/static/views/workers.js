// Whether all is well, and the workers.

import { button, confirmed } from "../actions.js";
import { ask, call, orFault } from "../api.js";
import { sparkline } from "../charts.js";
import { h } from "../dom.js";
import { bytes, clock, count, milliseconds, now, plain, plural, shortPath, span } from "../format.js";
import { badge, card, code, empty, href, panel, sentence, table, tile, why } from "../parts.js";
import { pulse, series } from "../pulse.js";
import { steady } from "../steady.js";

const DAY = 86400;
const COLUMNS = ["Worker.grow", "State", "Calls.num.calls", "Faults.num.wide", "Latency p50.num.wide", "Memory.num.wide", "Restarts.num.wide", ".num"];

const titleOf = (worker) => worker.session?.name || worker.name;
const rankOf = ({ state }) => ({ ready: 1, stopped: 2 })[state] ?? 0; // those in trouble come first
const isUsers = (worker) => worker.kind === "mcp" || Boolean(worker.session);

export async function load({ log }) {
  const text = log && ask("workers.log", { worker: log }).catch((fault) => (fault.code === "NOT_FOUND" ? "" : fault.message));
  // The verdict must be shown even if the history is what is broken.
  const failures = orFault(ask("history.query", { failed: true, since: now() - DAY, limit: 5 }));
  return { log, text: await text, failures: await failures };
}

export function render({ log, text, failures }) {
  const workers = steady("workers", pulse.status.workers.toSorted((a, b) => rankOf(a) - rankOf(b) || titleOf(a).localeCompare(titleOf(b))), ({ key }) => key);
  const users = workers.filter(isUsers);
  const none = empty("No server or agent has run yet", "Each starts when it is first needed. Try a tool under ", h("a", { href: href("servers") }, "Servers"), ", or run ", code("pipeyard agent create NAME"), ".");
  return [
    verdict(),
    tiles(),
    log && logCard(log, text),
    card("Servers and agents", null, users.length ? table(COLUMNS, users.map(row)) : none),
    card("Pipeyard's own workers", h("a", { href: href("workers", { log: "supervisor" }) }, "Supervisor's log"),
      table(COLUMNS, workers.filter((worker) => !isUsers(worker)).map(row)),
    ),
    card("Latest failures", h("a", { href: href("history", { failed: "yes" }) }, "All failures"), failureList(failures)),
  ];
}

function verdict() {
  const { supervisor } = pulse.status;
  const state = pulse.link === "live" ? pulse.health.status : "unknown";
  const headline = { ok: "All workers are well", degraded: "Something needs attention", unknown: "The present state is not known" }[state];
  const cause = state === "degraded" ? pulse.health.summary.replace(/^\w+: /, "") : `Supervisor ${supervisor.version}, up ${span(supervisor.uptime_s)}`;
  const waiting = supervisor.waiting_approvals;
  return h("section.verdict", { class: state, "aria-label": "Health" },
    h("div", h("h2", headline), state !== "unknown" && h("p", sentence(cause))),
    state !== "unknown" && waiting > 0 && h("a.call", { href: href("approvals") }, `${plural(waiting, "request")} waiting for you`),
  );
}

function tiles() {
  const { rate, latency } = series(isUsers);
  const { memory } = series(() => true);
  const period = `last ${span(now() - pulse.samples[0].time)}`;
  const chart = (label, value, values, whose) => tile(label, value, sparkline(values, label), h("small", `${whose}, ${period}`));
  return h("div.tiles",
    chart("Calls a second", count(rate.at(-1) && Number(rate.at(-1).toFixed(1))), rate, "Servers and agents"),
    chart("Mean latency", milliseconds(latency.at(-1)), latency, "Servers and agents"),
    chart("Memory", bytes(memory.at(-1)), memory, "All workers"),
  );
}

function row(worker) {
  const title = titleOf(worker);
  const { rate, latency, memory } = series(({ key }) => key === worker.key);
  const charted = (values, label, figure) => h("span.charted", sparkline(values, `${label} of ${title}`), h("span", figure));
  const kind = worker.session ? "agent" : worker.kind === "mcp" && "server";
  const hasNamesake = pulse.status.workers.some((other) => other !== worker && titleOf(other) === title);
  const detail = [kind, hasNamesake && worker.scope && shortPath(worker.scope), worker.session?.doing];
  const cells = [
    [h("strong", title), " ", h("small", detail.filter(Boolean).join(" · ")), worker.state !== "ready" && why(worker.last_error, "problem")],
    badge(worker.state === "ready" && worker.busy ? "running" : worker.state),
    charted(rate, "Calls", count(worker.calls)),
    count(worker.errors),
    charted(latency, "Latency", milliseconds(worker.p50_ms)),
    charted(memory, "Memory", bytes(worker.rss_bytes || null)),
    count(worker.restarts),
    h("span.row.end",
      h("a", { href: href("workers", { log: worker.name }), "aria-label": `Log of ${title}` }, "Log"),
      button("Restart", `Restart ${title}`, () => restart(worker.key, title)),
    ),
  ];
  return { key: worker.key, cells, gone: worker.gone };
}

async function restart(key, title) {
  // Asked afresh, since a turn may have begun after the row was drawn.
  const worker = (await ask("status", { usage: false })).workers.find((found) => found.key === key);
  if (worker?.session && worker.busy) {
    const consequence = `It is at work (${worker.session.doing}). A restart ends that turn before it is done.`;
    if (!(await confirmed(`Restart ${title}?`, consequence, "Restart"))) return;
  }
  await call("workers.restart", { worker: key });
  return worker?.session ? `Ended the agent of ${title}. Its next prompt starts it anew.` : `Restarted ${title}.`;
}

function logCard(name, text) {
  const worker = pulse.status.workers.find((found) => found.name === name);
  return panel(`Log of ${worker ? titleOf(worker) : name}`, h("a", { href: href("workers") }, "Close"),
    text ? h("div.tail.log", { tabindex: 0 }, h("pre", plain(text))) : empty("Nothing has been logged", "What it writes to standard error appears here."),
  );
}

function failureList({ fault, records, notices }) {
  if (fault) return h("p.note", `The history cannot be read. ${fault.message}`);
  if (!records.length) return h("p.pad.quiet", "No failure is on record for the last 24 hours. ", notices.join(" "));
  return table(["Time.time", "What.grow", "Outcome"], records.toReversed().map((record) => ({
    key: record.id,
    cells: [clock(record.time), [h("a", { href: href("history", { failed: "yes", id: record.id }) }, record.target || record.kind), why(record.reason)], badge(record.outcome)],
  })));
}

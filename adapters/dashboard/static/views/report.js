// What needs a person, and what each job and session has done. It shows what `pipeyard report` prints.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { clock, count, money, now, plural, size, span, spending, tally, UNKNOWN } from "../format.js";
import { badge, card, code, empty, facts, href, notes, sentence, table } from "../parts.js";
import { clearing, steady } from "../steady.js";

const PERIODS = new Map([["12", "Last 12 hours"], ["", "Last 24 hours"], ["72", "Last 3 days"], ["168", "Last 7 days"]]);
const COLUMNS = ["Session.grow", "Outcome", "Turns.wide", "Commits.num.wide", "Changes.wide", "Time.num.wide", "Tokens.num.wide", "Cost.num"];

const periodIn = ({ hours }) => (PERIODS.has(hours) ? hours : "");

export async function load(params) {
  const hours = periodIn(params);
  return { hours, ...(await ask("report", { since: hours ? now() - hours * 3600 : null })) };
}

/** An entry stays the same one while its reason changes, as the time that an approval has left does. */
function keyed(needs) {
  const alike = Map.groupBy(needs, ({ kind, subject, commands }) => `${kind} ${subject} ${commands[0]}`);
  return [...alike].flatMap(([key, group]) => group.map((one, index) => ({ ...one, key: `${key} ${index}` })));
}

export function render({ hours, since, needs, jobs, sessions, total, gaps }, params) {
  const entries = steady(`needs ${hours}`, keyed(needs), ({ key }) => key);
  const verdict = needs.length ? `${plural(needs.length, "thing")} need${needs.length === 1 ? "s" : ""} you` : "Nothing needs you";
  const choose = ({ target }) => (location.hash = href("report", { hours: target.value }));
  const used = total.turns > 0 && `: ${plural(total.turns, "turn")}, ${spending({ ...total, tokens: total.input_tokens + total.output_tokens })}`;
  const quiet = empty("No job or session has been at work", "Start a job with ", code("pipeyard job start PLAN"), ", or a session with ", code("pipeyard agent create NAME"), ".");
  return [
    h("section.verdict", { class: needs.length ? "degraded" : "ok", "aria-label": "Verdict" },
      h("div", h("h2", verdict), h("p", `Since ${clock(since)}`, used)),
      h("select", { "aria-label": "Period", onchange: choose }, [...PERIODS].map(([value, text]) => h("option", { value, selected: value === periodIn(params) }, text))),
    ),
    entries.length > 0 && h("section.card", { key: "needs", "aria-label": "What needs you" },
      h("ul", entries.map(need)),
      entries.length > needs.length && h("p.pad.legend", clearing(entries)),
    ),
    jobs.length > 0 && h("div.jobs", jobs.map(job)),
    sessions.length > 0 && card("Sessions", h("small", "They are neither checked nor reviewed"), table(COLUMNS, sessions.map(session)),
      h("p.pad.legend", h("small", `A ${UNKNOWN} means no worktree. A ? is not known.`)),
    ),
    !jobs.length && !sessions.length && h("section.card", quiet),
    notes(gaps),
  ];
}

function placeOf({ kind, job, task, session, turn, worker }) {
  if (job) return href("jobs", { job, task });
  if (session) return href("agents", { session, turn });
  if (worker) return href("workers", { log: worker });
  return { approval: href("approvals"), expired: href("history", { kind: "approval", failed: "yes" }) }[kind];
}

function need(one) {
  const place = placeOf(one);
  return h("li.need", { key: one.key, class: one.gone && "gone", inert: one.gone }, badge(one.gone ? "over" : one.kind),
    h("p", h(place ? "a" : "span", { href: place }, h("strong", one.subject)), ": ", sentence(one.why)),
    h("p.row.commands", one.commands.map(code)),
  );
}

function job(one) {
  const listed = (...parts) => parts.filter(Boolean).join(", ") || "none";
  const branch = `${one.into}${one.temporal ? " on origin" : ""}`;
  const merged = one.size ? (one.size.commits ? `${plural(one.size.commits, "commit")}, ${size(one.size)}` : "No commit") : "Not known";
  const unreviewed = one.accepted && one.checked + one.unchecked - one.accepted;
  return h("section.card", { key: one.id, "aria-label": `Job ${one.title}` },
    h("header", h("h2", h("a", { href: href("jobs", { job: one.id }) }, `Job ${one.title}`)), badge(one.state)),
    h("div.pad.stack",
      facts({
        Tasks: tally(one.counts),
        Merged: `${merged} on ${branch}`,
        Checks: listed(one.checked && `${plural(one.checked, "task")} passed`, one.unchecked && `${plural(one.unchecked, "task")} merged unchecked`, one.failed_checks && `${plural(one.failed_checks, "run")} failed`),
        Reviews: tally({ accepted: one.accepted, rejected: one.rejections, "not reviewed": unreviewed }),
        [one.ended_at ? "Used" : "So far"]: `${span((one.ended_at ?? now()) - one.started_at)}, ${spending(one)}`,
      }),
      one.notices.map((text) => h("small", sentence(text))),
    ),
  );
}

function session({ id, title, outcome, turns, branch, size: changed, seconds, spent, lacks_tokens, lacks_cost }) {
  const sum = (known, lacks) => [known, lacks && "?"].filter(Boolean).join(" + ") || "0";
  const [unseen, tokens] = [branch ? "?" : UNKNOWN, spent.input_tokens + spent.output_tokens];
  const cells = [
    [h("a", { href: href("agents", { session: id }) }, title), h("small.narrow", [tally(turns), changed && size(changed)].filter(Boolean).join(" · "))],
    badge(outcome),
    tally(turns),
    changed ? count(changed.commits) : unseen,
    changed ? size(changed) : unseen,
    span(seconds),
    sum(tokens && count(tokens), lacks_tokens),
    sum(money(spent.cost), lacks_cost),
  ];
  return { key: id, cells };
}

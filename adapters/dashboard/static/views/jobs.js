// Jobs: the graph of one as it runs, its tasks, and what it has merged.

import { button } from "../actions.js";
import { ask, call, orFault } from "../api.js";
import { h } from "../dom.js";
import { clock, count, money, now, shortPath, span, spending, tally, UNKNOWN } from "../format.js";
import { badge, card, choice, code, empty, href, notes, pin, table, tabs, why } from "../parts.js";
import { changes } from "../reading.js";
import { graph } from "./graph.js";
import * as taskPanel from "./task.js";

const MOST_DRAWN = 300; // tasks. More make no picture
const PAGE = 100;

export async function load(params) {
  // A Temporal that is away fails the list, and this machine's own jobs can still be shown.
  const listing = await orFault(ask("jobs.list", { everywhere: true }));
  const jobs = listing.fault ? [] : listing.toReversed();
  const name = params.job ?? jobs[0]?.id;
  const job = name && (await orFault(ask("jobs.show", { name })));
  if (!job?.id) return { params, jobs, listing, job };
  if (!params.job) pin("jobs", { job: job.id });
  const task = params.task && (await orFault(taskPanel.load(job, params)));
  const diff = !params.task && params.tab === "diff" && (await orFault(ask("jobs.diff", { name: job.id })));
  return { params, jobs, listing, job, task, diff };
}

export function render(data, params) {
  const { jobs, listing, job } = data;
  if (!job && !listing.fault) {
    return h("section.card", empty("No jobs yet", "Start one with ", code("pipeyard job start PLAN"), ". Its graph appears here as it runs."));
  }
  const entry = (one) =>
    choice(one.id, href("jobs", { job: one.id }), [one.id, one.name].includes(params.job), one.name, badge(one.state), `${shortPath(one.folder)} · ${clock(one.started_at)}`, h("small", tally(one.counts)));
  const isCurrent = job && (!params.job || [data.params.job, job.id].includes(params.job));
  return h("div.split",
    h("div.side", card("Jobs", null, notes([listing.fault?.message]), h("div.list", jobs.map(entry)))),
    !isCurrent ? h("p.empty", job && "Loading…") : job.fault ? h("section.card", empty("This job cannot be shown", job.fault.message)) : details(data, params),
  );
}

function details({ job, task, diff, params: loaded }, params) {
  const at = (changed) => href("jobs", { job: job.id, ...changed });
  const addressOf = ({ name }) => at({ task: name });
  const steer = (verb, label, disabled) =>
    button(label, `${label} ${job.name}`, () => call(`jobs.${verb}`, { name: job.id }).then(({ state, reason }) => `${job.name} is ${state}. ${reason}`), { disabled });
  const isOpen = job.ended_at === null;
  const isHeld = (["waiting", "stopped"].includes(job.state) && !job.waits_for_checkout) || job.counts.stopped > 0 || job.counts.waiting > 0;
  const lacking = (field) => job.tasks.reduce((sum, one) => sum + one[field], 0);
  const used = spending({ ...job, turns_without_tokens: lacking("turns_without_tokens"), turns_without_cost: lacking("turns_without_cost") });
  const about = [tally(job.counts), `into ${job.into}${job.temporal ? " on origin" : ""}`, span((job.ended_at ?? now()) - job.started_at), isOpen ? `so far ${used}` : used];
  const ownSteps = job.steps.filter((step) => step.step === "after" || step.result !== "done");
  return h("div.stack", { key: job.id },
    h("section.card", { "aria-label": `Job ${job.name}`, "data-reveal": Boolean(loaded.job && !loaded.task) },
      h("header",
        h("div", h("h2", job.name, " ", badge(job.state)), h("small", about.join(" · "))),
        h("div.row.end", steer("resume", "Resume", !isHeld), steer("stop", "Stop", !isOpen)),
      ),
      notes([job.reason, ...job.notices]),
      job.tasks.length <= MOST_DRAWN && graph(job.tasks, params.task, addressOf),
    ),
    params.task
      ? loaded.task === params.task ? taskPanel.render(job, task, params) : h("p.empty", "Loading…")
      : h("section.card", { key: "whole", "aria-label": "Tasks" },
          tabs({ "": "Tasks", diff: "What was merged" }, params.tab, (tab) => at({ tab })),
          params.tab === "diff" ? h("div.pad.stack", diff ? changes(job.id, diff) : "Loading…") : taskTable(job, Number(params.from) || 0, at),
          params.tab !== "diff" && ownSteps.length > 0 && h("div.pad.stack.legend", ownSteps.map((step, index) => taskPanel.step(`${job.id} ${index}`, step, true))),
        ),
  );
}

function taskTable({ tasks, temporal }, from, at) {
  const columns = ["Task.grow", "State", "Agent.wide", ...(temporal ? ["Machine.wide"] : []), "Attempts.num", "Time.num.wide", "Cost.num.wide"];
  const row = (task) => {
    const judged = task.state === "merged" && `${task.check ? "checked" : "not checked"}${task.reviewer ? ", reviewed" : ""}`;
    const cells = [
      [h("a", { href: at({ task: task.name }) }, task.name), " ", h("small", judged), why(task.reason)],
      badge(task.state),
      task.agent,
      ...(temporal ? [task.machine ?? UNKNOWN] : []),
      count(task.attempts),
      span(task.seconds),
      [money(task.cost), task.turns_without_cost > 0 && "?"].filter(Boolean).join(" + ") || "0",
    ];
    return { key: task.name, cells };
  };
  const more = from + PAGE < tasks.length && h("a", { href: at({ from: from + PAGE }) }, "More tasks");
  return [
    table(columns, tasks.slice(from, from + PAGE).map(row)),
    (from > 0 || more) && h("p.pad.row.legend", from > 0 && h("a", { href: at({ from: Math.max(0, from - PAGE) }) }, "Earlier tasks"), more),
  ];
}

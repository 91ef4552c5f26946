// One task of a job: its attempts with their checks and reviews, its transcript and its diff.

import { busy, button, confirmed, submitting } from "../actions.js";
import { ask, call, orFault } from "../api.js";
import { h } from "../dom.js";
import { clock, plain, span, spending } from "../format.js";
import { badge, code, empty, facts, href, notes, tabs } from "../parts.js";
import { changes, longText, markdown, prepareMarkdown } from "../reading.js";
import { story, textsIn, withOriginal } from "./transcript.js";

const STEPS = { setup: "Set-up", work: "Agent", commit: "Commit", check: "Check", review: "Review", update: "Update", merge: "Merge", baseline: "Check of base", after: "After" };
const isSpoken = ({ step }) => step === "work" || step === "review";

export async function load(job, { task: name, tab }) {
  const named = { name: job.id, task: name };
  const [task] = (await ask("jobs.show", named)).tasks;
  const stories = tab === "transcript" && (await ask("jobs.read", named));
  const diff = tab === "diff" && (await orFault(ask("jobs.diff", named)));
  await prepareMarkdown(stories ? textsIn(stories) : task.steps.filter(isSpoken).map(({ output }) => output));
  return { task, stories, diff };
}

export function render(job, { fault, task, stories, diff }, { tab }) {
  const close = h("a", { href: href("jobs", { job: job.id }) }, "Close");
  if (fault) return h("section.card", empty("This task cannot be shown", fault.message, " ", close));
  const key = `${job.id} ${task.name}`;
  const bodies = {
    transcript: () => stories && (stories.length ? stories.map((one) => story(one, { showsSession: true })) : empty("It has had no turn yet")),
    diff: () => diff && h("div.pad.stack", changes(key, diff)),
  };
  return h("section.card", { key: task.name, "aria-label": `Task ${task.name}`, "data-reveal": true },
    h("header", h("h2", task.name, " ", badge(task.state)), close),
    controls(job, task),
    notes([task.reason]),
    tabs({ "": "Attempts", transcript: "Transcript", diff: "Diff" }, tab, (chosen) => href("jobs", { job: job.id, task: task.name, tab: chosen })),
    (bodies[tab] ?? (() => attempts(key, task)))() || h("p.empty", "Loading…"),
  );
}

function controls(job, { name, state, attempts }) {
  const [named, action, place] = [{ name: job.id, task: name }, `Retry ${job.id} ${name}`, `advice ${job.id} ${name}`];
  const retry = async (form) => {
    await call("jobs.retry", { ...named, advice: form.elements.advice.value });
    sessionStorage.removeItem(place);
    form.elements.advice.value = "";
    return `${name} is tried again.`;
  };
  const skip = async () => {
    if (!(await confirmed(`Skip ${name}?`, "It is given up for good, and the tasks that need it go on without it.", "Skip"))) return;
    const [latest] = (await ask("jobs.show", named)).tasks;
    if (latest.state !== state || latest.attempts !== attempts) return `${name} was not skipped, since it has changed meanwhile. It is ${latest.state}.`;
    await call("jobs.skip", named);
    return `Skipped ${name}.`;
  };
  const cannotRetry = !["failed", "stopped"].includes(state);
  return !["merged", "answered", "skipped"].includes(state) && h("form.pad.row.controls", { onsubmit: submitting(action, retry) },
    h("input", {
      name: "advice", "aria-label": "Advice", placeholder: "Advice for its agent", disabled: cannotRetry,
      value: sessionStorage.getItem(place), oninput: ({ target }) => sessionStorage.setItem(place, target.value),
    }),
    h("button.primary", { ...busy(action), disabled: cannotRetry }, "Retry"),
    button("Skip", `Skip ${name}`, skip),
  );
}

function attempts(key, task) {
  const attempt = ([number, steps]) =>
    h("section.stack.attempt", { key: number, "aria-label": number ? `Attempt ${number}` : "Before its work" },
      h("h2", number ? `Attempt ${number}` : "Before its work"),
      steps.map((one, index) => step(`${key} ${number} ${index}`, one, number === task.attempts)),
    );
  return h("div.pad.stack",
    facts({
      Prompt: h("div.said.bounded", plain(task.prompt)),
      Agent: [task.agent, task.machine && ` on ${task.machine}`, task.reviewer && `, reviewed by ${task.reviewer}`],
      Needs: task.needs.join(", "),
      Check: task.check ? code(task.check) : "not checked",
      Commit: task.commit && [code(task.commit.slice(0, 9)), task.merged_as && [", merged as ", code(task.merged_as.slice(0, 9))]],
      Worktree: task.folder,
      Used: `${span(task.seconds)}, ${spending(task)}`,
    }),
    [...Map.groupBy(task.steps, (one) => one.attempt)].map(attempt),
    task.step && h("p.row", badge(task.state), `${STEPS[task.step] ?? task.step}, in attempt ${task.attempts || 1}`),
  );
}

/** What a check printed and what a reviewer said are open if they are of the latest attempt. */
export function step(key, one, isLatest) {
  const figures = [one.commit.slice(0, 9), one.machine, one.seconds >= 1 && span(one.seconds), clock(one.ended_at)];
  return h("details.tool", { key, "data-open": isLatest && Boolean(one.output) && one.step !== "commit" },
    h("summary", h("strong", STEPS[one.step] ?? one.step), " ", badge(one.result), " ", h("small", figures.filter(Boolean).join(" · "))),
    h("div.stack", notes([one.reason]), one.output ? withOriginal(key, one.output, (isSpoken(one) ? markdown : longText)(key, one.output)) : h("small", "It printed nothing.")),
  );
}

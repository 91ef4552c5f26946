// What waits for the owner's word, in full, and what has been approved for always.

import { button } from "../actions.js";
import { ask, call } from "../api.js";
import { h } from "../dom.js";
import { now, plural, span, visible } from "../format.js";
import { badge, card, code, empty, facts, table } from "../parts.js";
import { wholeDiff } from "../reading.js";
import { clearing, steady } from "../steady.js";

const KINDS = {
  rule: "A profile's ask rule",
  permission: "The agent asks to use a tool of its own",
  dialog: "A dialog of a Pi extension",
  hook: "A hook",
  budget: "The session has spent its tokens",
};

const WANTED = { permission: "permission", dialog: "an answer", budget: "more tokens" };
const answers = new Map(); // that were given here, by ID

export async function load() {
  const [listed, standing] = await Promise.all([ask("approvals.list"), ask("approvals.standing")]);
  const whole = (approval) =>
    ask("approvals.list", { id: approval.id }).catch((fault) => {
      if (fault.code !== "NOT_FOUND") throw fault;
      return []; // it was answered meanwhile
    });
  return { waiting: (await Promise.all(listed.map((one) => (one.shortened ? whole(one) : one)))).flat(), standing };
}

export function render({ waiting, standing }) {
  const requests = steady("requests", waiting, ({ id }) => id);
  const none = empty("Nothing waits for approval", "When an agent asks for permission, or a profile has an ", code("ask"), " rule, the request waits here.");
  const summary = h("div.row.spread",
    h("strong", waiting.length ? `${plural(waiting.length, "request")} waiting` : "Nothing waits for approval"),
    clearing(requests),
  );
  const row = ({ id, caller, target, folder, covers, gone }) => ({
    key: id,
    gone,
    cells: [[h("strong.said", visible(covers || target)), h("small.why", `${caller} · ${folder}`)], button("End", `End the approval of ${target}`, () => call("approvals.deny", { id }).then(() => `${caller} needs approval for ${target} again.`))],
  });
  const always = steady("standing", standing, ({ id }) => id);
  // Side by side, so that neither list moves the other.
  return h("div.approvals",
    h("div.stack", requests.length ? [summary, requests.map(request)] : h("section.card", none)),
    card("Approved for always", null, always.length ? table(["What.grow", ".num"], always.map(row)) : h("p.pad.quiet", "Nothing is.")),
  );
}

const indented = (text, margin) => margin + text.replace(/\n$/, "").replaceAll("\n", `\n${margin}`);
const hasMembers = (value) => value?.constructor === Object && Object.keys(value).length > 0;

/** An object has a line for each member, and a text of several lines is shown as those lines. */
function readable(value) {
  if (!hasMembers(value)) return JSON.stringify(value);
  const shown = (member) => {
    if (typeof member === "string" && member.includes("\n")) return `\n${indented(member, "  | ")}`;
    return hasMembers(member) ? `\n${indented(readable(member), "  ")}` : ` ${readable(member)}`;
  };
  return Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}:${shown(member)}`).join("\n");
}

const part = (label, text, shown = h("pre.block", visible(text))) => text && h("div", h("small", label), h("div", { role: "group", "aria-label": label }, shown));

/** One that is over keeps its place and its size, and can no longer be answered. */
function request(approval) {
  const { id, caller, session, target, choices } = approval;
  const asker = session && session !== caller ? `${session} (${caller})` : caller;
  const over = answers.get(id) ?? (approval.gone && "over");
  const approve = (always) => async (form) => {
    if (!form.reportValidity()) return;
    const { effect } = await call("approvals.approve", { id, always, answer: form.elements.answer?.value });
    answers.set(id, "approved");
    return `Approved ${target} for ${asker}. ${visible(effect)}`.trim();
  };
  const deny = async (form) => {
    await call("approvals.deny", { id, reason: form.elements.reason.value });
    answers.set(id, "refused");
    return `Denied ${target} to ${asker}.`;
  };
  const answering = (label, decide, kind) => button(label, id, decide, { class: kind, "aria-label": null });
  const field = { name: "answer", required: true, "aria-label": "Answer" };
  const option = (text) => h("option", { value: text, selected: text === approval.default }, visible(text));
  const answer = choices.length > (approval.default ? 1 : 0)
    ? h("select", field, !approval.default && h("option", { value: "" }, "Choose an answer"), choices.map(option))
    : approval.needs_answer && h("input", { ...field, placeholder: "Your answer" });
  return h("fieldset.card.approval", { key: id, role: "region", disabled: Boolean(over), "aria-label": `Request of ${session || caller}` },
    h("header",
      h("h2", `${visible(asker)} asks for `, WANTED[approval.kind] ?? code(visible(target))),
      h("span.row.end.left", over ? badge(over) : badge("waiting", `${span(approval.expires_at - now())} left`)),
    ),
    // Enter in a field answers nothing: only the buttons do.
    h("form.pad.stack", { onsubmit: (event) => event.preventDefault() },
      facts({ Why: visible(approval.reason) || KINDS[approval.kind], Target: approval.kind in WANTED && visible(target), Project: approval.folder, ID: id }),
      part("Command", approval.command),
      part("Paths", approval.paths.join("\n")),
      part("Diff", approval.diff, wholeDiff(approval.diff)),
      approval.arguments != null && part("Arguments", readable(approval.arguments)),
      approval.always && h("small", `Always would cover ${visible(approval.always)}.`),
      h("div.row", answer,
        answering("Approve", approve(false), "primary"),
        approval.always && answering("Always approve", approve(true)),
        h("span.row.denial",
          h("input", { name: "reason", "aria-label": "Reason", placeholder: "Reason, told to the caller" }),
          answering("Deny", deny, "danger"),
        ),
      ),
    ),
  );
}

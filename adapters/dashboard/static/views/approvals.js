// What waits for the owner's word, in full, and what has been approved for always.

import { busy, button, perform } from "../actions.js";
import { ask, call } from "../api.js";
import { h } from "../dom.js";
import { now, span, visible } from "../format.js";
import { badge, card, code, empty, facts, table } from "../parts.js";

const KINDS = {
  rule: "A profile's ask rule",
  permission: "The agent asks to use a tool of its own",
  dialog: "A dialog of a Pi extension",
  hook: "A hook",
  budget: "The session has spent its tokens",
};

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
  const none = empty("Nothing waits for approval", "When an agent asks for permission, or a profile has an ", code("ask"), " rule, the request waits here.");
  const row = ({ id, caller, target, folder, covers }) => ({
    key: id,
    cells: [[h("strong", visible(covers || target)), " ", h("small", folder)], caller, button("End", `End the approval of ${target}`, () => call("approvals.deny", { id }).then(() => `${caller} needs approval for ${target} again.`))],
  });
  return [
    waiting.length ? waiting.map(request) : h("section.card", none),
    standing.length > 0 && card("Approved for always", null, table(["Target.grow", "Caller", ".num"], standing.map(row))),
  ];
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

const part = (label, text) => text && h("div", h("small", label), h("pre.block", { "aria-label": label }, visible(text)));

function request(approval) {
  const { id, caller, session, target, choices } = approval;
  const asker = session && session !== caller ? `${session} (${caller})` : caller;
  const answering = (decide) => ({ type: "button", ...busy(id), onclick: ({ target: { form } }) => perform(id, () => decide(form)) });
  const approve = (always) => async (form) => {
    if (!form.reportValidity()) return;
    const { effect } = await call("approvals.approve", { id, always, answer: form.elements.answer?.value });
    return `Approved ${target} for ${caller}. ${visible(effect)}`.trim();
  };
  const deny = (form) => call("approvals.deny", { id, reason: form.elements.reason.value }).then(() => `Denied ${target} to ${caller}.`);
  const field = { name: "answer", required: true, "aria-label": "Answer" };
  const option = (text) => h("option", { value: text, selected: text === approval.default }, visible(text));
  const answer = choices.length
    ? h("select", field, !approval.default && h("option", { value: "" }, "Choose an answer"), choices.map(option))
    : approval.needs_answer && h("input", { ...field, placeholder: "Your answer" });
  return h("section.card.approval", { key: id, "aria-label": `Request of ${caller}` },
    h("header", h("h2", `${visible(asker)} asks for `, code(visible(target))), badge("waiting", `${span(approval.expires_at - now())} left`)),
    // Enter in a field answers nothing: only the buttons do.
    h("form.pad.stack", { onsubmit: (event) => event.preventDefault() },
      facts({ Why: visible(approval.reason) || KINDS[approval.kind], Project: approval.folder, ID: id }),
      part("Command", approval.command),
      part("Paths", approval.paths.join("\n")),
      part("Diff", approval.diff),
      approval.arguments != null && part("Arguments", readable(approval.arguments)),
      approval.always && h("small", `Always would cover ${visible(approval.always)}.`),
      h("div.row", answer,
        h("button.primary", answering(approve(false)), "Approve"),
        approval.always && h("button", answering(approve(true)), "Always approve"),
        h("span.row.denial",
          h("input", { name: "reason", "aria-label": "Reason", placeholder: "Reason, told to the caller" }),
          h("button.danger", answering(deny), "Deny"),
        ),
      ),
    ),
  );
}

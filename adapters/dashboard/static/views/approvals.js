// What waits for the owner's word, in full, and what has been approved for always.

import { busy, button, perform } from "../actions.js";
import { ask, call } from "../api.js";
import { h } from "../dom.js";
import { json, now, span, visible } from "../format.js";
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
  const row = ({ id, caller, target, folder }) => ({
    key: id,
    cells: [[h("strong", visible(target)), " ", h("small", folder)], caller, button("End", `End the approval of ${target}`, () => call("approvals.deny", { id }).then(() => `${caller} needs approval for ${target} again.`))],
  });
  return [
    waiting.length ? waiting.map(request) : h("section.card", none),
    standing.length > 0 && card("Approved for always", null, table(["Target.grow", "Caller", ".num"], standing.map(row))),
  ];
}

function request(approval) {
  const { id, caller, target, choices } = approval;
  const answering = (decide) => ({ type: "button", ...busy(id), onclick: ({ target: { form } }) => perform(id, () => decide(form)) });
  const approve = (always) => async (form) => {
    if (!form.reportValidity()) return;
    await call("approvals.approve", { id, always, answer: form.elements.answer?.value });
    return `Approved ${target} for ${caller}${always ? ", from now on" : ""}.`;
  };
  const deny = (form) => call("approvals.deny", { id, reason: form.elements.reason.value }).then(() => `Denied ${target} to ${caller}.`);
  const field = { name: "answer", required: true, "aria-label": "Answer" };
  const answer = choices.length
    ? h("select", field, h("option", { value: "" }, "Choose an answer"), choices.map((text) => h("option", { value: text }, visible(text))))
    : approval.needs_answer && h("input", { ...field, placeholder: "Your answer" });
  return h("section.card.approval", { key: id, "aria-label": `Request of ${caller}` },
    h("header", h("h2", `${visible(caller)} asks for `, code(visible(target))), badge("waiting", `${span(approval.expires_at - now())} left`)),
    // Enter in a field answers nothing: only the buttons do.
    h("form.pad.stack", { onsubmit: (event) => event.preventDefault() },
      facts({ Why: visible(approval.reason) || KINDS[approval.kind], Project: approval.folder, ID: id }),
      approval.arguments != null && h("pre.block", json(approval.arguments)),
      h("div.row", answer,
        h("button.primary", answering(approve(false)), "Approve"),
        ["rule", "permission"].includes(approval.kind) && h("button", answering(approve(true)), "Always approve"),
        h("span.row.denial",
          h("input", { name: "reason", "aria-label": "Reason", placeholder: "Reason, told to the caller" }),
          h("button.danger", answering(deny), "Deny"),
        ),
      ),
    ),
  );
}

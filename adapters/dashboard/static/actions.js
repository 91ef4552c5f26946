// Buttons and forms that change something, and how their outcomes are told.

import { h } from "./dom.js";
import { badge } from "./parts.js";

const OUTCOMES = { OUTCOME_UNKNOWN: "unknown", NO_ANSWER: "unknown", DEADLINE: "deadline", DENIED: "denied", CANCELLED: "cancelled" };
const underWay = new Set();

export const outcomeOf = (fault) => OUTCOMES[fault.code] ?? "failed";
export const refresh = () => dispatchEvent(new Event("refresh"));

/** News goes by itself. A failure stays until it is dismissed. */
function toast(text, outcome) {
  const dismiss = () => element.remove();
  const element = h("div.toast", outcome && badge(outcome), h("span", text), h("button", { onclick: dismiss }, "Dismiss"));
  document.getElementById("toasts").append(element);
  if (!outcome) setTimeout(dismiss, 5000);
}

/** Runs `work`, unless that of the same name is still under way, and shows the sentence that it returns. */
export async function perform(name, work) {
  if (underWay.has(name)) return;
  underWay.add(name);
  dispatchEvent(new Event("redraw"));
  try {
    const news = await work();
    if (news) toast(news);
  } catch (fault) {
    toast(fault.message, outcomeOf(fault));
  } finally {
    underWay.delete(name);
    refresh();
  }
}

export const busy = (name) => ({ "aria-busy": underWay.has(name) && "true" });

/** `name` says what the button acts on, for screen readers too. */
export const button = (label, name, work, attributes = {}) =>
  h("button", { type: "button", "aria-label": name, onclick: () => perform(name, work), ...busy(name), ...attributes }, label);

export const submitting = (name, work) => (event) => {
  event.preventDefault();
  perform(name, () => work(event.target, event.submitter));
};

export function confirmed(question, consequence, verb) {
  return new Promise((resolve) => {
    const close = (answer) => () => dialog.close(answer);
    const dialog = h("dialog", { "aria-label": question }, h("h2", question), h("p", consequence),
      h("div.row.end", h("button", { onclick: close(""), autofocus: true }, "Cancel"), h("button.danger", { onclick: close("yes") }, verb)),
    );
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
    document.body.append(dialog);
    dialog.showModal();
  });
}

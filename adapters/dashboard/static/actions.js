// Buttons and forms that change something, and how their outcomes are told.

import { h } from "./dom.js";
import { plain } from "./format.js";
import { badge } from "./parts.js";

const OUTCOMES = { OUTCOME_UNKNOWN: "unknown", NO_ANSWER: "unknown", DEADLINE: "deadline", DENIED: "denied", CANCELLED: "cancelled" };
const underWay = new Set();

export const outcomeOf = (fault) => OUTCOMES[fault.code] ?? "failed";
const refresh = () => dispatchEvent(new Event("refresh"));
export const redraw = () => dispatchEvent(new Event("redraw"));

/** Below the page, where it covers nothing. News goes by itself, and a failure stays until it is dismissed. */
function tell(text, outcome) {
  const dismiss = () => element.remove();
  const element = h("div.message", outcome && badge(outcome), h("span", plain(text)), h("button", { onclick: dismiss }, "Dismiss"));
  document.getElementById("messages").append(element);
  if (!outcome) setTimeout(dismiss, 5000);
}

/** Runs `work`, unless that of the same name is still under way, and shows the sentence that it returns. */
async function perform(name, work) {
  if (underWay.has(name)) return;
  underWay.add(name);
  redraw();
  try {
    const news = await work();
    if (news) tell(news);
  } catch (fault) {
    tell(fault.message, outcomeOf(fault));
  } finally {
    underWay.delete(name);
    refresh();
  }
}

export const busy = (name) => ({ "aria-busy": underWay.has(name) && "true" });

/** `name` says what the button acts on, for screen readers too. */
export const button = (label, name, work, attributes = {}) =>
  h("button", { type: "button", "aria-label": name, onclick: ({ target }) => perform(name, () => work(target.form)), ...busy(name), ...attributes }, label);

export const submitting = (name, work) => (event) => {
  event.preventDefault();
  perform(name, () => work(event.target));
};

// The second click of a double click is no second wish, whatever has come under the pointer by then.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button:not(.pager *)")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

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

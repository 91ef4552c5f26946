// One session: why it waits, its transcript or its diff, and the ways to send it work, resume it and stop it.

import { busy, button, submitting } from "../actions.js";
import { ask, call, orFault } from "../api.js";
import { h } from "../dom.js";
import { count, gist, plural, shortPath } from "../format.js";
import { badge, empty, href, sentence, tabs } from "../parts.js";
import { changes, prepareMarkdown } from "../reading.js";
import { mishapOf, nameOf, stateOf, waitOf } from "./standing.js";
import { story, textsIn } from "./transcript.js";

const TURNS = 20;
const withdrawn = new Map(); // by session

export async function load(agent, { session, turn, turns, tab }) {
  const panel = { id: agent.id, wasChosen: Boolean(session || turn) };
  if (tab === "diff") return { ...panel, diff: await orFault(ask("agents.diff", { name: agent.id })) };
  for (let limit = (Number(turns) || TURNS) + agent.queued; ; limit *= 4) {
    const stories = await ask("agents.read", { name: agent.id, limit });
    const hasMore = stories.length === limit;
    if (!turn || !hasMore || stories.some((one) => one.turn.id === turn)) {
      await prepareMarkdown(textsIn(stories));
      return { ...panel, stories, hasMore };
    }
  }
}

/** `panel` is empty until it is loaded, and a prompt can be written meanwhile. */
export function render(agent, panel, params) {
  const name = nameOf(agent);
  const at = (changed) => href("agents", { session: agent.id, ...changed });
  const budget = agent.token_budget && `${count(agent.tokens_used)} of ${count(agent.token_budget)} tokens`;
  const about = [agent.kind, agent.model, `project ${shortPath(agent.project)}`, agent.branch && `branch ${agent.branch}`, agent.profile && `profile ${agent.profile}`, budget];
  const mishap = mishapOf(agent);
  return h("section.card.session", { key: agent.id, "aria-label": `Session ${name}`, "data-reveal": panel.wasChosen },
    h("header",
      h("div", h("h2", name, " ", badge(stateOf(agent))), h("small", { title: agent.folder }, about.filter(Boolean).join(" · "), agent.job && [" · ", h("a", { href: href("jobs", { job: agent.job }) }, "its job")])),
      button("Stop", `Stop ${name}`, () => stop(agent), { disabled: agent.state === "idle" }),
    ),
    waiting(agent),
    mishap && h("p.note.bad", gist(mishap), " ", h("a", { href: at({ turn: agent.last_mishap.turn }) }, "Show it")),
    tabs({ "": "Transcript", diff: "Diff" }, params.tab, (tab) => at({ tab })),
    params.tab === "diff" ? h("div.pad.stack.changes", panel.diff ? changes(agent.id, panel.diff) : "Loading…") : transcript(agent, panel, params.turn, at),
    composer(agent),
  );
}

function waiting(agent) {
  const why = waitOf(agent);
  const isAsking = agent.hold === "budget" || (!agent.hold && !agent.held);
  const way = isAsking ? h("a", { href: href("approvals") }, "Approvals") : agent.hold !== "visit" && button("Resume", `Resume ${nameOf(agent)}`, () => resume(agent));
  return why && h("section.note.row.spread.waits", { "aria-label": "Why it waits" }, h("span", sentence(why)), way);
}

/** What is queued stands apart, so that the running turn is always at the transcript's end. */
function transcript(agent, { stories, hasMore }, chosen, at) {
  if (!stories) return h("div.transcript", h("p.empty", "Loading…"));
  const isQueued = ({ turn }) => !turn.started_at && !turn.ended_at && turn.id !== chosen;
  const { true: queued = [], false: begun = [] } = Object.groupBy(stories, isQueued);
  const earlier = hasMore && h("a.pad", { href: at({ turns: stories.length + TURNS }) }, "Earlier turns");
  const none = !stories.length && empty("Nothing has been sent yet", "Write the first prompt below.");
  const aside = (key, summary, turns) =>
    turns.length > 0 && h("details.aside", { key }, h("summary", summary), h("div", turns.map(({ text }) => h("p.prompt.said.bounded", text))));
  const back = withdrawn.get(agent.id) ?? [];
  return [
    h("div.tail.transcript", { tabindex: 0, role: "log", "aria-label": "Transcript" },
      h("div", earlier, none, begun.map((one) => story(one, { isChosen: one.turn.id === chosen }))),
    ),
    aside("queued", `${plural(queued.length, "prompt")} queued`, queued.map(({ turn }) => turn)),
    aside("withdrawn", `${plural(back.length, "queued prompt")} taken back, and never sent`, back),
  ];
}

/** A draft outlasts a reload. So does its request ID, so a prompt that is sent again after a lost answer arrives once. */
function composer(agent) {
  const [action, place] = [`Send to ${agent.id}`, `draft ${agent.id}`];
  const draft = () => JSON.parse(sessionStorage.getItem(place));
  const send = async (form) => {
    const { text, id } = draft();
    const turn = await call("agents.send", { name: agent.id, text, request_id: id });
    if (draft()?.id === id) {
      sessionStorage.removeItem(place);
      form.elements.text.value = "";
    }
    return turn.notices.join(" ");
  };
  return h("form.composer", { onsubmit: submitting(action, send) },
    h("textarea", {
      name: "text", rows: 2, required: true, "aria-label": "Prompt",
      placeholder: `${agent.state === "idle" ? "Send" : "Queue"} a prompt for ${nameOf(agent)} (Ctrl+Enter)`,
      oninput: ({ target }) => {
        sessionStorage.removeItem(place); // if the new text is too large to store, the old one must not be sent
        sessionStorage.setItem(place, JSON.stringify({ text: target.value, id: `ui-${crypto.randomUUID()}` }));
      },
      onkeydown: (event) => {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
      },
    }, draft()?.text),
    h("button.primary", busy(action), "Send"),
  );
}

async function resume(agent) {
  const { released, notices } = await call("agents.resume", { name: agent.id });
  return [`Released ${plural(released, "prompt")} of ${nameOf(agent)}.`, ...notices].join(" ");
}

async function stop(agent) {
  const result = await call("agents.stop", { name: agent.id });
  withdrawn.set(agent.id, result.withdrawn);
  return `Stopped ${plural(result.stopped.length, "turn")} of ${nameOf(agent)}, and took back ${plural(result.withdrawn.length, "prompt")}.`;
}

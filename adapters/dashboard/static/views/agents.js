// Sessions: their state, the transcript of one, and the way to send it work or stop it.

import { busy, button, submitting } from "../actions.js";
import { ask, call } from "../api.js";
import { h } from "../dom.js";
import { clock, count, plural, shortPath } from "../format.js";
import { badge, card, choice, code, empty, href } from "../parts.js";
import { story } from "./transcript.js";

const TURNS = 20;
const nameOf = (agent) => agent.name ?? agent.id;

// By session. A prompt that is sent again after a lost answer keeps its request ID, so it arrives once.
const drafts = new Map();
const withdrawn = new Map();

export async function load({ session, turns = TURNS }) {
  const [agents, handoffs] = await Promise.all([
    ask("agents.list", { everywhere: true }),
    ask("history.query", { kinds: ["handoff"], limit: 8 }).catch(() => ({ records: [] })),
  ]);
  const agent = session ? agents.find(({ id, name }) => [id, name].includes(session)) : agents[0];
  // Pinned in the address, so that a prompt never goes to a session that has since come first.
  if (agent && !session && location.hash.startsWith("#/agents")) history.replaceState(null, "", href("agents", { session: agent.id }));
  const stories = agent ? await ask("agents.read", { name: agent.id, limit: Number(turns) }) : [];
  return { agents, agent, stories, limit: Number(turns), handoffs: handoffs.records.filter((record) => record.receiver) };
}

export function render({ agents, agent, stories, limit, handoffs }) {
  if (!agents.length) {
    return h("section.card", empty("No agent sessions yet", "Create one with ", code("pipeyard agent create NAME --kind claude"), ". Its transcript appears here as it works."));
  }
  const entry = (one) =>
    choice(one.id, href("agents", { session: one.id }), one === agent, nameOf(one), badge(one.state),
      [one.kind, one.queued > 0 && `${one.queued} queued`, one.state === "idle" ? one.last_turn && `last turn ${one.last_turn}` : one.doing].filter(Boolean).join(" · "),
    );
  const handoff = (record) => {
    const receiver = agents.find((one) => [one.name, one.id].includes(record.receiver));
    const address = receiver ? href("agents", { session: receiver.id }) : href("history", { id: record.id });
    return choice(record.id, address, false, `${record.sender ?? record.caller} → ${record.receiver}`, badge(record.outcome), [clock(record.time), record.task].filter(Boolean).join(" · "));
  };
  return h("div.split",
    h("div.stack", card("Sessions", null, agents.map(entry)), handoffs.length > 0 && card("Handoffs", null, handoffs.toReversed().map(handoff))),
    agent ? sessionCard(agent, stories, limit) : h("section.card", empty("There is no such session", "It may have been deleted. Choose another.")),
  );
}

function sessionCard(agent, stories, limit) {
  const name = nameOf(agent);
  const budget = agent.token_budget && `${count(agent.tokens_used)} of ${count(agent.token_budget)} tokens`;
  const about = [agent.kind, agent.model, agent.profile && `profile ${agent.profile}`, budget, agent.branch, shortPath(agent.folder)];
  const earlier = stories.length >= limit && h("a.pad", { href: href("agents", { session: agent.id, turns: limit + TURNS }) }, "Earlier turns");
  const back = withdrawn.get(agent.id) ?? [];
  return h("section.card.session", { key: agent.id, "aria-label": `Session ${name}` },
    h("header",
      h("div", h("h2", name, " ", badge(agent.state)), h("small", { title: agent.folder }, about.filter(Boolean).join(" · "))),
      h("div.row",
        (agent.held > 0 || agent.hold === "limit") && button("Resume", `Resume ${name}`, () => resume(agent)),
        button("Stop", `Stop ${name}`, () => stop(agent), { disabled: agent.state === "idle" }),
      ),
    ),
    h("div.tail.transcript", { tabindex: 0, role: "log", "aria-label": "Transcript" },
      h("div", earlier, stories.length ? stories.map(story) : empty("Nothing has been sent yet", "Write the first prompt below.")),
    ),
    back.length > 0 && h("details.note", h("summary", `${plural(back.length, "queued prompt")} taken back, and never sent`), back.map(({ text }) => h("pre", text))),
    composer(agent),
  );
}

function composer(agent) {
  const action = `Send to ${agent.id}`;
  const send = async (form) => {
    const draft = drafts.get(agent.id);
    const turn = await call("agents.send", { name: agent.id, text: draft.text, request_id: draft.id });
    if (drafts.get(agent.id) === draft) {
      drafts.delete(agent.id);
      form.elements.text.value = "";
    }
    return turn.notices.join(" ");
  };
  return h("form.composer", { onsubmit: submitting(action, send) },
    h("textarea", {
      name: "text", rows: 2, required: true, "aria-label": "Prompt",
      placeholder: `${agent.state === "idle" ? "Send" : "Queue"} a prompt (Ctrl+Enter)`,
      oninput: ({ target }) => drafts.set(agent.id, { text: target.value, id: `ui-${crypto.randomUUID()}` }),
      onkeydown: (event) => {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
      },
    }, drafts.get(agent.id)?.text),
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

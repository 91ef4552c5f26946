// The list of sessions, and of the latest handoffs between them.

import { ask, orFault } from "../api.js";
import { h } from "../dom.js";
import { clock, shortPath } from "../format.js";
import { badge, card, choice, code, empty, href, pin, why } from "../parts.js";
import { steady } from "../steady.js";
import * as sessionPanel from "./session.js";
import { mishapOf, nameOf, stateOf, waitOf } from "./standing.js";

const HANDOFFS = 8;
const turnsOfHandoffs = new Map(); // by a handoff's ID: the record of the turn that it became

const urgencyOf = (agent) => 2 * Boolean(waitOf(agent)) + Boolean(mishapOf(agent));
const chosenAmong = (agents, session) => agents.find(({ id }) => id === session) ?? agents.find(({ name }) => name === session);

export async function load(params) {
  const [listed, handoffs] = await Promise.all([ask("agents.list", { everywhere: true }), latestHandoffs().catch(() => [])]);
  const agents = listed.toSorted((a, b) => urgencyOf(b) - urgencyOf(a) || b.last_activity - a.last_activity);
  // A name may stand for sessions of several projects, so a turn says for itself whose it is.
  const session = params.session ?? (params.turn ? (await orFault(ask("agents.turn", { id: params.turn }))).session_id : agents[0]?.id);
  const agent = chosenAmong(agents, session);
  // Pinned in the address, so that a prompt never goes to a session that has since come first.
  if (agent && !params.session) pin("agents", { ...params, session: agent.id });
  return { params, agents, handoffs, panel: agent && (await sessionPanel.load(agent, params)) };
}

/** Those that went to a session, each with the outcome of its turn. */
async function latestHandoffs() {
  const { records } = await ask("history.query", { kinds: ["handoff"], target: "agent:*", limit: HANDOFFS });
  const withTurn = async (record) => {
    if (turnsOfHandoffs.get(record.id)?.duration_ms == null) {
      const { effects } = await ask("history.tree", { id: record.id });
      turnsOfHandoffs.set(record.id, effects.find(({ kind, refs }) => kind === "turn" && refs.some((ref) => record.refs.includes(ref))));
    }
    return { record, turn: turnsOfHandoffs.get(record.id) };
  };
  return Promise.all(records.filter(({ kind }) => kind === "handoff").toReversed().map(withTurn));
}

export function render({ agents, handoffs, panel, params: loaded }, params) {
  if (!agents.length) {
    return h("section.card", empty("No agent sessions yet", "Create one with ", code("pipeyard agent create NAME --kind claude"), ". Its transcript appears here as it works."));
  }
  const agent = chosenAmong(agents, params.session);
  const entry = (one) => {
    const about = [one.kind, shortPath(one.project), one.queued > 0 && `${one.queued} queued`, one.state === "running" && one.doing];
    const troubles = [why(mishapOf(one), "problem"), why(waitOf(one), "wait")];
    return choice(one.id, href("agents", { session: one.id }), one.id === agent?.id, nameOf(one), badge(stateOf(one)), about.filter(Boolean).join(" · "), troubles);
  };
  const handoff = ({ record, turn }) => {
    const address = turn ? href("agents", { turn: turn.id }) : href("history", { id: record.id });
    const title = `${record.sender ?? record.caller} → ${turn?.receiver ?? record.receiver}`;
    return choice(record.id, address, turn && turn.id === params.turn, title, badge((turn ?? record).outcome), [clock(record.time), record.task].filter(Boolean).join(" · "));
  };
  const isLoaded = loaded.session === params.session && loaded.turn === params.turn;
  const missing = isLoaded ? h("section.card", empty("There is no such session", "It may have been deleted. Choose another.")) : h("p.empty", "Loading…");
  return h("div.split",
    h("div.side",
      card("Sessions", null, h("div.list", steady("sessions", agents, ({ id }) => id).filter(({ gone }) => !gone).map(entry))),
      handoffs.length > 0 && card("Handoffs", h("a", { href: href("history", { kind: "handoff" }) }, "All"), h("div.list", handoffs.map(handoff))),
    ),
    agent ? sessionPanel.render(agent, panel?.id === agent.id ? panel : {}, params) : missing,
  );
}

// How a session stands, in a word and in sentences.

import { clock, now, plural } from "../format.js";

const VERBS = { cut: "was cut short", failed: "failed", interrupted: "was interrupted" };
const DAY = 86400;

export const nameOf = (agent) => agent.name ?? agent.id;

/** An idle session goes by its last turn, if that did not end well. */
export function stateOf({ state, held, last_turn }) {
  if (held > 0 && state !== "running") return "held";
  return state === "idle" && last_turn in VERBS ? last_turn : state;
}

/** Why it waits, if it does. */
export function waitOf({ state, hold, held, doing }) {
  if (hold === "failure" || (state === "running" && held > 0)) return `It has ${plural(held, "prompt")} held, so that nothing builds on a failure.`;
  return (state === "waiting" || Boolean(hold)) && doing;
}

/** Its latest turn that did not end well. A later good one hides it only after a day. */
export function mishapOf({ last_mishap: mishap, last_turn }) {
  const isLast = last_turn in VERBS;
  if (!mishap || (!isLast && mishap.ended_at < now() - DAY)) return null;
  return `${isLast ? "Its last" : "An earlier"} turn ${VERBS[mishap.state]} at ${clock(mishap.ended_at)}: ${mishap.reason}`;
}

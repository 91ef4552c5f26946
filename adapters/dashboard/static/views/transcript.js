// One turn of a transcript: its prompt or handoff, what the agent did, and how it ended.

import { button } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { clock, count, json, milliseconds, money, plain, plural } from "../format.js";
import { badge } from "../parts.js";
import { longText, markdown } from "../reading.js";

const originals = new Map(); // by reference; one may be large, so it is fetched when it is wanted

const spoken = ({ turn, activities }) =>
  activities.some(({ type }) => type === "text") || !turn.answer ? activities : [...activities, { type: "text", text: turn.answer }];

/** What `story` shows as Markdown. */
export const textsIn = (stories) => stories.flatMap(spoken).filter(({ type }) => type === "text").map(({ text }) => text);

export function story(one, { isChosen = false, showsSession = false }) {
  const { turn } = one;
  const heading = [`${turn.handoff ? `Handoff from ${turn.handoff.sender ?? turn.sender}` : turn.sender}${showsSession ? ` to ${turn.session}` : ""}`, clock(turn.queued_at)].join(" · ");
  return h("article.turn", { key: turn.id, "aria-current": isChosen && "true", "data-reveal": isChosen },
    turn.handoff ? handoff(turn, heading) : h("div.prompt", h("small", heading), longText(turn.id, turn.text)),
    spoken(one).map((item, index) => activity(`${turn.id} ${index}`, item)),
    ending(turn),
  );
}

function activity(key, item) {
  if (item.type === "notice") return h("p.note", plain(item.text));
  if (item.type === "text") return markdown(key, item.text);
  return h("details.tool", { key: item.id },
    h("summary", h("code", plain(item.title)), " ", badge(item.status)),
    h("div.stack", item.input && longText(`${key} input`, json(item.input)), item.output && longText(`${key} output`, item.output)),
  );
}

function ending({ state, reason, started_at, ended_at, usage }) {
  const figures = [
    ended_at && clock(ended_at),
    started_at && ended_at && milliseconds((ended_at - started_at) * 1000),
    usage?.input_tokens != null && `${count(usage.input_tokens)} tokens in, ${count(usage.output_tokens)} out`,
    usage?.cost != null && money({ [usage.currency ?? ""]: usage.cost }),
  ];
  return h("footer",
    h("div.row", badge(state), h("small", figures.filter(Boolean).join(" · "))),
    reason && h("div.tail.bounded", h("p.said", plain(reason))),
  );
}

const fetching = (label, ref) => button(label, label, async () => void originals.set(ref, await call("peek", { ref })));

const side = (title, key, text, numbered) =>
  h("section", { "aria-label": title }, h("small", h("strong", title), ` · ${plural(text.length, "character")}`), longText(key, text, { numbered }));

function handoff({ id, text, handoff: { ref } }, heading) {
  const original = originals.get(ref);
  return h("div.prompt.handoff",
    h("div.row.spread", h("small", heading), original === undefined && fetching("Compare with the original", ref)),
    h("div.sides", side("As delivered", id, text, false), original !== undefined && side("Original", ref, original, true)),
  );
}

/** `shown` is `text`, which may be a shortened one that names its original. */
export function withOriginal(key, text, shown) {
  const ref = text.match(/`pipeyard expand (\w+)`/)?.[1];
  const original = originals.get(ref);
  return [shown, ref && (original === undefined ? h("div", fetching("Show all of it", ref)) : side("Original", `${key} ${ref}`, original, true))];
}

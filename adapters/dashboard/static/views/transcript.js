// One turn of a transcript: its prompt or handoff, what the agent did, and how it ended.

import { button } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { clipped, clock, count, json, milliseconds, money, plural } from "../format.js";
import { badge, href } from "../parts.js";

const originals = new Map(); // by reference; one may be large, so it is fetched when it is wanted

export function story({ turn, activities }) {
  const hasSpoken = activities.some(({ type, thought }) => type === "text" && !thought);
  return h("article.turn", { key: turn.id },
    turn.handoff ? handoff(turn) : h("div.prompt", h("small", `${turn.sender} · ${clock(turn.queued_at)}`), h("p.said", clipped(turn.text))),
    activities.map(activity),
    !hasSpoken && turn.answer && h("p.said", clipped(turn.answer)),
    ending(turn),
  );
}

function activity(item) {
  if (item.type === "notice") return h("p.note", item.text);
  if (item.type === "text") return h(item.thought ? "p.said.thought" : "p.said", clipped(item.text));
  return h("details.tool", { key: item.id },
    h("summary", h("code", item.title), " ", badge(item.status)),
    item.input && h("pre", clipped(json(item.input))),
    item.output && h("pre", item.output),
  );
}

function ending({ state, reason, hold, started_at, ended_at, usage }) {
  const figures = [
    started_at && ended_at && milliseconds((ended_at - started_at) * 1000),
    usage?.input_tokens != null && `${count(usage.input_tokens)} tokens in, ${count(usage.output_tokens)} out`,
    usage?.cost != null && money({ [usage.currency ?? ""]: usage.cost }),
  ];
  return h("footer.row", badge(state), reason && h("span", reason),
    state === "waiting" && (!hold || hold === "budget") && h("a", { href: href("approvals") }, "Approvals"),
    h("small", figures.filter(Boolean).join(" · ")),
  );
}

function handoff(turn) {
  const { ref, sender } = turn.handoff;
  const original = originals.get(ref);
  const fetchOriginal = async () => void originals.set(ref, await call("peek", { ref }));
  const side = (title, text) =>
    h("section", { "aria-label": title }, h("small", h("strong", title), ` · ${plural([...text].length, "character")}`), h("pre", { tabindex: 0 }, clipped(text)));
  return h("div.prompt.handoff",
    h("div.row.spread", h("small", `Handoff from ${sender ?? turn.sender} · ${clock(turn.queued_at)}`),
      original === undefined && button("Compare with the original", "Compare with the original", fetchOriginal),
    ),
    h("div.sides", side("As delivered", turn.text), original !== undefined && side("Original", original)),
  );
}

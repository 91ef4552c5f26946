// The shell of the page. A view has `load(params, before)`, which asks for its data, and `render(data, params)`.
// `before` is the data that it last loaded for the same address. Until new data has come, `render` gets
// the new address's parameters with the old data, and must not offer to act on what the address has left.

import { button } from "./actions.js";
import { call, logIn } from "./api.js";
import { h, patch } from "./dom.js";
import { clock, now } from "./format.js";
import { badge, code, empty, href } from "./parts.js";
import { beat, pulse } from "./pulse.js";
import { forgetPlaces } from "./steady.js";
import * as agents from "./views/agents.js";
import * as approvals from "./views/approvals.js";
import * as history from "./views/history.js";
import * as jobs from "./views/jobs.js";
import * as report from "./views/report.js";
import * as servers from "./views/servers.js";
import * as workers from "./views/workers.js";

const VIEWS = new Map(Object.entries({ report, jobs, agents, approvals, history, servers, workers }));
const POLL_MS = 1000;
const LONGEST_REST = 10; // seconds. A view that is slow to load rests for five times as long before it asks again

let shown = {}; // the view's name, its data with the address and time of that, and why it could not be loaded since
let loading = null; // the address whose data is on its way, and whether it was asked for again meanwhile
const scrolled = new Map(); // by address: how far down the reader was on leaving for another view
let hasMoved = true; // what the new address opens has yet to be brought into sight
let isNewView = false;

function route() {
  const [name, query] = location.hash.slice(2).split("?");
  return { name: VIEWS.has(name) ? name : "report", params: Object.fromEntries(new URLSearchParams(query)) };
}

async function load() {
  const { name, params } = route();
  const address = location.hash;
  if (shown.name !== name) {
    if (shown.address != null) scrolled.set(shown.address, document.querySelector(".page")?.scrollTop);
    shown = { name };
    isNewView = true;
    forgetPlaces();
  }
  draw();
  if (pulse.link !== "live") return;
  if (loading?.address === address) {
    loading.again = true;
    return;
  }
  const [mine, began] = [(loading = { address }), now()];
  const news = await VIEWS.get(name).load(params, shown.address === address ? shown.data : undefined)
    .then((data) => ({ data, address, fault: null, at: pulse.seen }), (fault) => ({ fault }));
  if (loading !== mine) return;
  loading = null;
  if (shown.name === name) Object.assign(shown, news, { due: now() + Math.min(LONGEST_REST, 5 * (now() - began)) });
  draw();
  if (hasMoved && news.data) reveal();
  if (mine.again) load();
}

/** A view marks the panels that its address has opened. */
function reveal() {
  hasMoved = false;
  if (document.activeElement.closest("body > :not(#app), .top") || document.activeElement === document.body) {
    document.querySelector(".page").focus(); // so that the keyboard scrolls it
  }
  if (isNewView) document.querySelector(".page").scrollTop = scrolled.get(location.hash) ?? 0;
  isNewView = false;
  for (const panel of document.querySelectorAll("[data-reveal]")) panel.scrollIntoView({ block: "nearest" });
}

function banner() {
  const age = shown.data && ` What you see is from ${clock(shown.at)}.`;
  const say = (title, rest, action) => h("div.banner", { role: "alert" }, h("p", h("strong", title), " ", rest, age), action);
  if (pulse.link === "lost") return say("The dashboard has been closed.", ["Run ", code("pipeyard ui"), " for a new one."]);
  if (pulse.link === "down") {
    const start = button("Start it", "Start the supervisor", () => call("up").then(() => "The supervisor is running."));
    return say(`The supervisor is not ${pulse.reason ? "available" : "running"}.`, pulse.reason && `Cause: ${pulse.reason}.`, start);
  }
  return shown.fault && say("This view could not be loaded.", shown.fault.message);
}

function header(waiting) {
  const tab = (name, index) =>
    h("a", { href: href(name), "aria-current": name === shown.name && "page", title: `Key ${index + 1}` },
      name, name === "approvals" && waiting > 0 && h("span.count", waiting),
    );
  const states = { live: badge("ok", "live"), connecting: badge("starting", "connecting") };
  return h("header.top",
    h("span.brand", h("img", { src: "icon.svg", alt: "" }), "Pipeyard"),
    h("nav", { "aria-label": "Views" }, [...VIEWS.keys()].map(tab)),
    h("span.link", { role: "status" }, states[pulse.link] ?? badge("down", "not live")),
  );
}

function draw() {
  const root = document.getElementById("app");
  const isLive = pulse.link === "live";
  const waiting = isLive ? pulse.status.supervisor.waiting_approvals : 0;
  document.title = isLive ? `${waiting ? `(${waiting}) ` : ""}Pipeyard` : "Pipeyard (not live)";
  if (pulse.link === "locked") {
    const help = ["Each address works once. Run ", code("pipeyard ui"), " in a terminal, and open the address that it prints."];
    return patch(root, h("main.locked", empty("This browser is not logged in", help)));
  }
  const { name, params } = route();
  const hasData = shown.data && shown.name === name;
  const content = hasData ? VIEWS.get(name).render(shown.data, params) : isLive && !shown.fault && h("p.empty", "Loading…");
  // A disabled fieldset switches off every control in it, and leaves the last state readable.
  const isStale = !isLive || Boolean(shown.fault);
  const view = h("fieldset.view", { key: name, disabled: isStale, class: isStale && "stale" }, content);
  patch(root, header(waiting), h("div.page", { key: name, tabindex: -1 }, h("main", h("h1.unseen", name), banner(), view)));
}

function onKey(event) {
  const name = [...VIEWS.keys()][Number(event.key) - 1];
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (name && !isTyping && !(event.ctrlKey || event.metaKey || event.altKey)) location.hash = href(name);
}

async function update({ isRoutine }) {
  await logIn();
  await beat();
  if (document.hidden || (isRoutine && (loading || now() < shown.due))) draw();
  else load();
}

addEventListener("hashchange", (event) => {
  hasMoved = true;
  if (location.hash.startsWith("#code=")) update(event);
  else load();
});
addEventListener("refresh", update);
addEventListener("redraw", draw);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", update);
for (;;) {
  await update({ isRoutine: true }).catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

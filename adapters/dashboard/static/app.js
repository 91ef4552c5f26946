// The shell of the page. A view has `load(params)`, which asks for its data, and `render(data)`.

import { button } from "./actions.js";
import { call, logIn } from "./api.js";
import { h, patch } from "./dom.js";
import { clock } from "./format.js";
import { badge, code, empty, href } from "./parts.js";
import { beat, pulse } from "./pulse.js";
import * as agents from "./views/agents.js";
import * as approvals from "./views/approvals.js";
import * as history from "./views/history.js";
import * as overview from "./views/overview.js";
import * as servers from "./views/servers.js";

const VIEWS = new Map(Object.entries({ overview, agents, approvals, history, servers }));
const POLL_MS = 1000;

let shown = {}; // the view's name, its data, when that was loaded, and why it could not be loaded since
let loading = null; // the address whose data is on its way, and whether it was asked for again meanwhile

function route() {
  const [name, query] = location.hash.slice(2).split("?");
  return { name: VIEWS.has(name) ? name : "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

async function load() {
  const { name, params } = route();
  if (shown.name !== name) shown = { name };
  draw();
  if (pulse.link !== "live") return;
  if (loading?.address === location.hash) {
    loading.again = true;
    return;
  }
  const mine = (loading = { address: location.hash });
  const news = await VIEWS.get(name).load(params).then((data) => ({ data, fault: null, at: pulse.seen }), (fault) => ({ fault }));
  if (loading !== mine) return;
  loading = null;
  if (shown.name === name) Object.assign(shown, news);
  if (mine.again) load();
  else draw();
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
  const content = shown.data ? VIEWS.get(shown.name).render(shown.data) : isLive && !shown.fault && h("p.empty", "Loading…");
  // A disabled fieldset switches off every control in it, and leaves the last state readable.
  const view = h("fieldset.view", { key: shown.name, disabled: !isLive, class: (!isLive || shown.fault) && "stale" }, content);
  patch(root, header(waiting), h("main", h("h1.unseen", shown.name), banner(), view));
}

function onKey(event) {
  const name = [...VIEWS.keys()][Number(event.key) - 1];
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (name && !isTyping && !(event.ctrlKey || event.metaKey || event.altKey)) location.hash = href(name);
}

async function update() {
  await logIn();
  await beat();
  if (document.hidden) draw();
  else load();
}

addEventListener("hashchange", () => (location.hash.startsWith("#code=") ? update() : load()));
addEventListener("refresh", update);
addEventListener("redraw", draw);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", update);
for (;;) {
  await update().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

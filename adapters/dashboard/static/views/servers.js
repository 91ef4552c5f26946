// The MCP servers of this folder's config: their origin, state, tools and switches.

import { button } from "../actions.js";
import { ask, call, orFault } from "../api.js";
import { h } from "../dom.js";
import { plural, shortPath, visible } from "../format.js";
import { badge, card, choice, code, empty, facts, href, notes } from "../parts.js";
import { trial } from "./trial.js";

const EXPOSURES = { direct: "listed", deferred: "found by search", hidden: "off" };

export async function load({ server: name, tool }, before) {
  const listing = await ask("servers.list");
  const server = name ? listing.servers.find((one) => one.name === name) : listing.servers[0];
  // Asking for a form may start the server, so only choosing a tool does it, and only once.
  const form = tool && server?.enabled && (before?.form || (await orFault(ask("servers.form", { server: server.name, tool }))));
  return { listing, server, tool, form, wasChosen: Boolean(name) };
}

export function render({ listing, server, tool, form, wasChosen }) {
  const remarks = notes([...listing.notices, ...listing.passed_over]);
  const welcome = listing.servers.every((one) => one.origin === "built in") &&
    h("section.card", empty("You have no MCP servers here yet", "Add one under ", code("servers"), " in ", code("pipes.json"), ". Those of Claude Code, Cursor and other hosts are found by themselves."));
  const entry = (one) =>
    choice(one.name, href("servers", { server: one.name }), one === server, one.name, badge(one.state),
      [one.tools && plural(Object.keys(one.tools).length, "tool"), shortPath(one.origin)].filter(Boolean).join(" · "),
    );
  return [remarks, welcome, h("div.split",
    h("div.side", card("Servers", null, h("div.list", listing.servers.map(entry)))),
    server ? serverCard(server, tool, form, wasChosen) : h("section.card", empty("There is no such server", "Choose another.")),
  )];
}

function toggle(server, tool, enabled) {
  const name = tool ? `${server}.${tool}` : server;
  const flip = () => call("servers.toggle", { server, tool, enabled: !enabled }).then(() => `Switched ${name} ${enabled ? "off" : "on"}.`);
  return button("", `Enable ${name}`, flip, { class: "switch", role: "switch", "aria-checked": String(enabled) });
}

function serverCard(server, chosen, form, wasChosen) {
  const { name, tools, enabled } = server;
  const list = () => call("servers.catalog", { server: name, fresh: true }).then(() => `Listed the tools of ${name}.`);
  const toolRow = ([tool, exposure]) => {
    const isOpen = tool === chosen;
    const rule = server.tool_reasons[tool];
    return h("li", { key: tool },
      h("div.row.spread",
        h("a", { href: href("servers", { server: name, tool: !isOpen && tool }), "aria-expanded": String(isOpen) }, code(visible(tool))),
        h("span.row", h("small", rule ? `disabled by ${rule}` : (EXPOSURES[exposure] ?? exposure)), toggle(name, tool, exposure !== "hidden")),
      ),
      isOpen && form && (form.fault ? notes([form.fault.message]) : trial(name, tool, form)),
    );
  };
  return h("section.card", { key: name, "aria-label": `Server ${name}`, "data-reveal": wasChosen && !chosen },
    h("header", h("h2", name, " ", badge(server.state)),
      h("span.row", button("List tools", `List the tools of ${name}`, list, { disabled: !enabled }), toggle(name, null, enabled)),
    ),
    h("div.pad.stack",
      facts({ Origin: server.origin, Transport: server.transport, Shadows: server.shadows.join(", ") }),
      notes([server.problem, server.reason, ...server.notes]),
    ),
    tools ? h("ul.tools", Object.entries(tools).map(toolRow)) : empty("Its tools are not known yet", enabled ? "List tools starts the server and asks it." : "Switch it on to list them."),
  );
}

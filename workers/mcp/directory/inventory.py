"""What a caller has to work with: pipes, programs and servers' tools."""

from ....bus.codec import Json
from ....bus.contracts.directory import Inventory, MappingSummary, PipeSummary, ServerRow, ServerSummary
from ....bus.contracts.mcp import Catalog, is_for_models
from ....bus.contracts.servers import Server
from ....bus.rules import is_denied, named_target, permitted_servers, permitted_tools
from ...config.loader import Config
from ...runtime import child
from ...servers import clipboard
from .. import catalog_cache

_PROGRAMS = {
    "jq": "Filters and transforms JSON.",
    "yq": "Filters and transforms YAML.",
    "markitdown": "Converts PDF, Office and HTML documents to Markdown.",
    "pandoc": "Converts between document formats.",
    "rg": "Searches text with regular expressions.",
    "fd": "Finds files by name.",
    "bat": "Prints files with line numbers.",
}
_SHOWN = ("name", "title", "description", "inputSchema", "annotations")


def listing(config: Config) -> Inventory:
    pipes = [
        PipeSummary(
            name=name,
            description=entry.pipe.description if entry.pipe else "",
            nodes=[node.label for node in entry.pipe.nodes] if entry.pipe else [],
            origin=entry.document.path if entry.document else "built in",
            problem=next((str(problem) for problem in entry.problems if problem.fatal), None),
        )
        for name, entry in config.pipes.items()
        if not is_denied(named_target("pipe", name))
    ]
    mappings = (mapping for mapping in config.mappings if not is_denied(named_target("pipe", mapping.pipe)))
    return Inventory(
        pipes,
        [MappingSummary(mapping.trigger, mapping.pipe) for mapping in mappings],
        [ServerSummary(name, entry.source.path) for name, entry in permitted_servers(config.servers).items()],
        [name for name in _PROGRAMS if child.find_program(name, config.context.cwd, config.env)],
        config.notices,
    )


def server_row(config: Config, server: Server) -> ServerRow:
    row = ServerRow(server.name, server.origin, server.transport, server.enabled, server.problem, None, None)
    declared = config.servers[server.name]
    row.shadows, row.notes = declared.shadows, declared.reading.notes
    # The clipboard is off by default, and needs no excuse.
    if not server.enabled and server.origin != clipboard.ORIGIN:
        row.reason = server.reason
    if server.route:
        row.key = server.route.key
        if catalog := catalog_cache.load(server.catalog_key):
            names = (str(tool.get("name")) for tool in permitted_tools(server.name, catalog.tools))
            row.tools = {name: server.exposure_of(name) for name in names}
            row.tool_reasons = {name: ban.where for name in row.tools if (ban := server.ban_of(name))}
    return row


def tool_entries(server: Server, catalog: Catalog) -> list[Json]:
    visible = (
        tool
        for tool in filter(is_for_models, permitted_tools(server.name, catalog.tools))
        if server.exposure_of(str(tool.get("name"))) != "hidden"
    )
    return [
        {"server": server.name, "name": ""} | {k: tool[k] for k in _SHOWN if k in tool} for tool in visible
    ]


def other_entries(config: Config) -> list[Json]:
    found = listing(config)
    pipes: list[Json] = [{"kind": "pipe", "name": p.name, "description": p.description} for p in found.pipes]
    return pipes + [
        {
            "kind": "program",
            "name": name,
            "description": _PROGRAMS[name],
            "allowed": name in config.allow_commands,
        }
        for name in found.programs
    ]


def overview(entries: list[Json]) -> Json:
    groups: dict[str, list[str]] = {}
    for entry in entries:
        group = f"server {entry['server']}" if "server" in entry else f"{entry['kind']}s"
        groups.setdefault(group, []).append(entry["name"])
    return {"names": groups, "hint": "Give a query to get schemas."}

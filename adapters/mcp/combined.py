"""Everything on one endpoint: Pipeyard's own tools, and every server's tools, prompts and resources."""

import asyncio
import copy
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec import Raw, structs

from ...bus import codec, errors, rules
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_list, as_object
from ...bus.context import ONLY_TOOLS_VARIABLE, Context
from ...bus.contracts import mcp, pipe
from ...bus.contracts.directory import INVENTORY, MENU, OFFERS, Lookup, Offers
from ...bus.contracts.mcp import Asker, Catalog, RpcError
from ...bus.contracts.servers import Server
from ...bus.contracts.toolspec import OWN_SERVER, Tool
from ...bus.errors import Fault
from ...bus.operation import OWNERS, Empty, Note, target_from
from . import handles, protocol_versions
from .exchange import Exchange, OnNote, Outcome
from .shared_lookups import changed_note, method_of
from .view import Say, View, request_id_of, say

_CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}},
    "extensions": {mcp.TASKS: {}},
}
_INSTRUCTIONS = (
    "Pipeyard shares the user's MCP servers and shortens large text. Find a tool with "
    "pipe_list_shadow_tools and call it with pipe_call_tool. Shortened text names a reference, "
    "and pipe_expand fetches the rest."
)
_DASHBOARD = {"name": "pipe_dashboard", "description": "The configured pipes, and what they have saved."}
_KEPT_LINKS = 1000
_FILE_TOOLS = ("pipe_read_file", "pipe_analyze_file")


def _under_alias(prompt: Json) -> Json:
    return {key: value for key, value in prompt.items() if key != "alias"} | {"name": prompt["alias"]}


def _definition(tool: Tool) -> Json:
    if not (names := list(rules.permitted_servers(dict.fromkeys(tool.searches)))):
        return tool.definition
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    return tool.definition | {"description": f"{tool.definition['description']} Servers: {listed}."}


def _permitted(tools: list[Tool]) -> list[Json]:
    """The definitions, without what the current caller's profiles deny. The tools are shared, and stay whole."""
    if not rules.current_profiles():
        return list(map(_definition, tools))
    shown: list[Json] = []
    for tool in tools:
        target = (
            rules.tool_target(tool.server, tool.name) if tool.server else target_from(tool.permission, {})
        )
        if tool.permission == OWNERS or (target and rules.is_denied(target)):
            continue
        shown.append(copy.deepcopy(_definition(tool)))
        if tool.kind and (choice := shown[-1]["inputSchema"]["properties"].get("pipe_name")):
            denied = {
                name for name in choice["enum"] if name and rules.is_denied(rules.named_target("pipe", name))
            }
            choice["enum"] = [name for name in choice["enum"] if name not in denied]
            if not choice["enum"]:  # providers refuse an empty one
                del choice["enum"]
    return shown


class CombinedView(View):
    def __init__(self, bus: AsyncClient, context: Context, say: Say = say) -> None:
        super().__init__(bus, context, say=say)
        self._menu = self.shared.resolved(MENU, context)
        self._links: dict[str, str] = {}  # the server that gave each link to a resource that nobody lists

    async def describe(self) -> Catalog:
        try:
            notices = (await self.config(thorough=True)).notices
        except Fault as fault:
            notices = [str(fault)]
        return Catalog(
            protocol_versions.EITHER, self.info, _CAPABILITIES, "\n\n".join([_INSTRUCTIONS, *notices]), {}
        )

    async def schema_of(self, tool: str, *, fresh: bool = False) -> object:
        tools = (await self._menu.get(thorough=fresh)).tools
        return next((t.definition["inputSchema"] for t in tools if t.definition["name"] == tool), None)

    async def handle(self, exchange: Exchange) -> Outcome:
        match exchange.method:
            case "tools/call":
                return await self._call(exchange)
            case method if method in mcp.LISTS:
                if exchange.param("cursor"):
                    raise RpcError(mcp.INVALID_PARAMS, "Unknown cursor: this list has one page.")
                return Outcome.of({mcp.LISTS[method][0]: await self._list(method)})
            case "prompts/get" if exchange.text("name") == _DASHBOARD["name"]:
                return await self._dashboard()
            case "prompts/get":
                server, name = await self._prompt(exchange.text("name"))
                exchange.params["name"] = Raw(codec.dumps(name))
                return await self._relay(exchange, server)
            case "resources/read":
                return await self._read(exchange)
            case "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel":
                name, own_id = handles.split(exchange.text("taskId"))
                if name is None:
                    raise RpcError(mcp.INVALID_PARAMS, "Unknown task: this endpoint gave out no such ID.")
                exchange.params["taskId"] = Raw(codec.dumps(own_id))
                return await self._relay(exchange, await self._server(name))
            case "completion/complete":
                return await self._complete(exchange)
            case _:
                raise RpcError(mcp.METHOD_NOT_FOUND, "Method not found")

    async def _server(self, name: str) -> Server:
        directory = await self.config()
        if name not in directory.servers:
            directory = await self.config(thorough=True)
        if name not in directory.servers:
            raise errors.unknown(
                "server", name, rules.permitted_servers(directory.servers), directory.notices
            )
        return await self.own(directory.servers[name])

    async def _relay(self, exchange: Exchange, server: Server) -> Outcome:
        """Forward a request, and make the handles in its answer lead back to this server."""

        def qualify(name: str) -> str:
            return handles.qualified(server.name, name)

        def on_note(note: Note[bytes]) -> None:
            if b'"taskId"' in note.value:
                message = as_object(codec.loads(note.value))
                handles.rename_tasks(as_object(message.get("params")), qualify)
                note.value = codec.dumps(message)
            exchange.on_note(note)

        outcome = await self.forward(exchange, server, on_note=on_note)
        if outcome.error or not (b'"taskId"' in outcome.data or b'"resource_link"' in outcome.data):
            return outcome
        result = as_object(codec.loads(outcome.data))
        handles.rename_tasks(result, qualify)
        if links := handles.links_in(result):
            offers = (await self.bus.ask(OFFERS(Lookup(start=False), self.context))).value
            for link in links:
                uri = str(link.get("uri"))
                if (
                    handles.lister_of(offers, uri) or self._links.setdefault(uri, server.name)
                ) != server.name:
                    link["uri"] = qualify(uri)
            self._links = dict(list(self._links.items())[-_KEPT_LINKS:])
        outcome.data = codec.dumps(result) if result else outcome.data
        return outcome

    # Tools

    def _served(self, tools: list[Tool]) -> list[Tool]:
        only = self.context.env.get(ONLY_TOOLS_VARIABLE)
        return [tool for tool in tools if tool.definition["name"] in only.split(",")] if only else tools

    async def _call(self, exchange: Exchange) -> Outcome:
        name = exchange.text("name")
        for thorough in (False, True):
            tools = self._served((await self._menu.get(thorough=thorough)).tools)
            if tool := next((tool for tool in tools if tool.definition["name"] == name), None):
                break
        else:
            known = (definition["name"] for definition in _permitted(tools))
            raise RpcError(mcp.INVALID_PARAMS, f"Unknown tool: {name}.{errors.suggestion(name, known)}")
        if tool.kind:
            return await self._call_own(exchange, tool)
        if tool.server:
            return await self._call_server(exchange, tool.server, tool.name)
        given = as_object(exchange.param("arguments"))
        server, target = given.get("server"), given.get("tool")
        arguments: object = given.get("arguments") or as_object(None)
        if isinstance(arguments, str):  # models often send an object as its JSON text
            with suppress(ValueError):
                arguments = codec.loads(codec.to_bytes(arguments))
        if not (isinstance(server, str) and isinstance(target, str) and codec.is_object(arguments)):
            raise Fault(
                errors.INVALID_ARGUMENT,
                f"{name} needs the strings server and tool, and an object as arguments.",
            )
        if (request_id := request_id_of(exchange, given)) is not None:
            exchange.request_id, exchange.asker = request_id, exchange.asker.under(request_id)
        exchange.params["arguments"] = Raw(codec.dumps(arguments))
        if server == OWN_SERVER and (
            own := next((t for t in tools if t.name == target and not t.listed), None)
        ):
            return await self._call_own(exchange, own)
        outcome = await self._call_server(exchange, server, target)
        if outcome.error and (error := codec.loads(outcome.data))["code"] != mcp.MISSING_CAPABILITY:
            # To the model this is a failed call of our tool, which it can read and correct.
            raise Fault(errors.TOOL_FAILED, f"{server}.{target} answered {mcp.error_text(error)}")
        return outcome

    async def _call_own(self, exchange: Exchange, tool: Tool) -> Outcome:
        if tool.name in _FILE_TOOLS:
            await self._learn_roots(exchange)
        await self._expect_private_servers()
        return await self.call_own_tool(exchange, tool)

    async def _call_server(self, exchange: Exchange, server: str, tool: str) -> Outcome:
        exchange.params["name"] = Raw(codec.dumps(tool))
        if mcp.shows_apps(exchange.asker.capabilities):
            exchange.asker = structs.replace(exchange.asker, by_model=True)
        found = await self._server(server)
        has_mappings = (await self.directory.get()).has_mappings
        return await self.shaped(
            await self._relay(exchange, found), f"{server}__{tool}", has_mappings=has_mappings
        )

    async def _expect_private_servers(self) -> None:
        """A pipe, a script or a listing may start any of them for this client."""
        with suppress(Fault):
            self.private_names.update(s.name for s in (await self.config()).servers.values() if s.is_private)

    async def _learn_roots(self, exchange: Exchange) -> None:
        if "roots" in exchange.asker.capabilities and not exchange.modern:
            with suppress(TimeoutError):
                async with asyncio.timeout(3):
                    answer: Json = await exchange.ask("roots/list", None)
                uris = (
                    str(as_object(root).get("uri"))
                    for root in as_list(as_object(answer.get("result")).get("roots"))
                )
                self.context.roots = tuple(
                    unquote(urlsplit(uri).path) for uri in uris if uri.startswith("file:///")
                )

    # Prompts and resources

    async def _offers(self) -> Offers:
        await self._expect_private_servers()
        return (
            await self.bus.ask(OFFERS(Lookup(), self.context), lambda notice: self.say(notice.value))
        ).value

    async def _list(self, method: str) -> list[Json]:
        if method == "tools/list":
            menu = await self._menu.get(thorough=True)
            for notice in menu.notices:
                self.say(notice)
            return _permitted([tool for tool in self._served(menu.tools) if tool.listed])
        offers = await self._offers()
        if method in handles.RESOURCE_LISTS:
            return handles.listed_resources(offers, method)
        return [_DASHBOARD, *(_under_alias(p) for lists in offers.values() for p in lists.get(method, []))]

    async def _prompt(self, alias: str) -> tuple[Server, str]:
        for server, lists in (await self._offers()).items():
            for prompt in lists.get("prompts/list", []):
                if prompt["alias"] == alias:
                    return await self._server(server), prompt["name"]
        raise RpcError(mcp.INVALID_PARAMS, f"Unknown prompt: {alias}")

    async def locate(self, uri: str) -> tuple[Server, str]:
        name, own_uri = handles.split(uri)
        if name is None:
            offers = await self._offers()
            name = (
                handles.lister_of(offers, uri)
                or self._links.get(uri)
                or handles.sole_user_of_scheme(offers, uri)
            )
        return await super().locate(uri) if name is None else (await self._server(name), own_uri)

    async def _read(self, exchange: Exchange) -> Outcome:
        server, own_uri = await self.locate(uri := exchange.text("uri"))
        exchange.params["uri"] = Raw(codec.dumps(own_uri))
        outcome = await self.forward(exchange, server)
        if own_uri != uri and not outcome.error:
            result = as_object(codec.loads(outcome.data))
            for part in map(as_object, as_list(result.get("contents"))):
                part["uri"] = handles.qualified(server.name, str(part.get("uri")))
            outcome.data = codec.dumps(result)
        return outcome

    async def _complete(self, exchange: Exchange) -> Outcome:
        ref = as_object(exchange.param("ref"))
        if ref.get("type") == "ref/prompt":
            server, ref["name"] = await self._prompt(str(ref.get("name")))
        else:
            server, ref["uri"] = await self.locate(str(ref.get("uri")))
        exchange.params["ref"] = Raw(codec.dumps(ref))
        return await self.forward(exchange, server)

    async def _dashboard(self) -> Outcome:
        listing = (await self.bus.ask(INVENTORY(Empty(), self.context))).value
        sheet = (await self.bus.ask(pipe.STATS(pipe.Stats()))).value
        text = f"{listing.text()}\n\n{sheet.text()}"
        return Outcome.of({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]})

    def on_server_change(self, on_note: OnNote) -> OnNote:
        def from_server(note: Note[bytes]) -> None:
            if method_of(note) != "notifications/tools/list_changed":  # the menu says if that matters
                on_note(note)

        return from_server

    async def shared_changes(self, on_note: OnNote) -> Outcome:
        last: list[Json] | None = None
        from_server = self.on_server_change(on_note)
        while True:
            async with asyncio.TaskGroup() as tasks:
                watches: list[asyncio.Task[None]] = []
                with suppress(Fault):
                    for server in (await self.directory.get(thorough=True)).servers.values():
                        if not server.is_private:
                            watches.append(
                                tasks.create_task(self.shared.watch_lists(server, Asker(), from_server))
                            )
                with suppress(Fault):
                    tools = [t.definition for t in (await self._menu.get(thorough=True)).tools if t.listed]
                    if last is not None and tools != last:
                        on_note(changed_note("tools"))
                    last = tools
                await self._menu.changed()
                for watch in watches:
                    watch.cancel()

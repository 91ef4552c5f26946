"""One server under its own names. Nothing is changed unless the config asks for it."""

import asyncio
from contextlib import suppress

from ...bus import codec, errors, rules
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_list, as_object
from ...bus.context import Context
from ...bus.contracts import mcp
from ...bus.contracts.directory import CATALOG, Lookup
from ...bus.contracts.mcp import Asker, Catalog
from ...bus.contracts.servers import Server, permitted_items
from ...bus.errors import Fault
from .exchange import Exchange, OnNote, Outcome
from .shared_lookups import changed_note
from .view import Say, View, say


class ServerView(View):
    def __init__(self, bus: AsyncClient, context: Context, name: str, say: Say = say) -> None:
        super().__init__(bus, context, name, say)
        self._name = name
        self._schemas: dict[str, object] | None = None

    async def server(self, *, thorough: bool = False) -> Server:
        return await self.own((await self.config(thorough=thorough)).servers[self._name])

    async def _catalog(self, *, fresh: bool = False) -> Catalog:
        server = await self.server()
        if server.is_private:  # if it has never been listed, this starts it
            self.private_names.add(server.name)
        order = CATALOG(Lookup(self._name, fresh), self.context, timeout=server.reach().boot + 5)
        return (await self.bus.ask(order)).value

    async def describe(self) -> Catalog:
        try:
            catalog = await self._catalog()
        except Fault as fault:
            # The host stays connected, so the server can be mended without a restart. Each call says why not.
            self.say(str(fault))
            return Catalog(mcp.MODERN, self.info, {"tools": {"listChanged": True}}, str(fault), {})
        declared = (self.context.extensions or {}).values()
        untold = [name for group in declared for name in as_object(group) if name != mcp.APPS]
        if untold and catalog.version != mcp.MODERN and not self.private_names:
            fix = 'It would be with "share": "client".'
            self.say(
                f"{self._name} is shared, so it is not told that this client has {', '.join(untold)}. {fix}"
            )
        self.info = {"name": self._name, "version": ""} | catalog.info
        if "tools" in catalog.capabilities:  # a toggle or a restart can change the list
            catalog.capabilities["tools"] = as_object(catalog.capabilities["tools"]) | {"listChanged": True}
        return catalog

    async def schema_of(self, tool: str, *, fresh: bool = False) -> object:
        if fresh or self._schemas is None or tool not in self._schemas:
            with suppress(Fault):
                self._schemas = {
                    str(t.get("name")): t.get("inputSchema") for t in (await self._catalog(fresh=fresh)).tools
                }
        return (self._schemas or {}).get(tool)

    async def locate(self, uri: str) -> tuple[Server, str]:
        return await self.server(), uri

    async def handle(self, exchange: Exchange) -> Outcome:
        if exchange.method in mcp.LISTS:
            return await self._list(exchange, await self.server(thorough=True))
        directory = await self.config()
        server = await self.own(directory.servers[self._name])
        outcome = await self.forward(exchange, server)
        if server.distill and exchange.method == "tools/call":
            tool = f"{server.name}__{exchange.text('name')}"
            return await self.shaped(outcome, tool, has_mappings=directory.has_mappings)
        return outcome

    async def _list(self, exchange: Exchange, server: Server) -> Outcome:
        """From the server if it is running, else from the cache."""
        try:
            outcome = await self.forward(exchange, server, start=exchange.param("cursor") is not None)
        except Fault as fault:
            if fault.code != errors.NOT_RUNNING:
                raise
            cached = (await self._catalog()).lists.get(exchange.method)
            key = mcp.LISTS[exchange.method][0]
            outcome = await self.forward(exchange, server) if cached is None else Outcome.of({key: cached})
        if rules.current_profiles() and not outcome.error:
            result, key = as_object(codec.loads(outcome.data)), mcp.LISTS[exchange.method][0]
            result[key] = permitted_items(
                server.name, exchange.method, list(map(as_object, as_list(result.get(key))))
            )
            outcome.data = codec.dumps(result)
        if exchange.method != "tools/list" or outcome.error:
            return outcome
        self._schemas = None
        # A host that shows apps keeps their tools from its model by itself, and needs to know them.
        hides_apps = not mcp.shows_apps(exchange.asker.capabilities)
        result = as_object(codec.loads(outcome.data))
        tools = [as_object(tool) for tool in as_list(result.get("tools"))]
        shown = _visible(server, list(filter(mcp.is_for_models, tools)) if hides_apps else tools)
        if server.distill or len(shown) < len(tools):
            result["tools"] = shown
            outcome.data = codec.dumps(result)
        return outcome

    async def shared_changes(self, on_note: OnNote) -> Outcome:
        last: Server | None = None
        while True:
            async with asyncio.TaskGroup() as tasks:
                watching = None
                with suppress(Fault):
                    server = (await self.directory.get(thorough=True)).servers[self._name]
                    if last and server != last:
                        on_note(changed_note("tools"))
                    last = server
                    if not server.is_private:
                        watching = tasks.create_task(self.shared.watch_lists(server, Asker(), on_note))
                await self.directory.changed()
                if watching:
                    watching.cancel()


def _visible(server: Server, tools: list[Json]) -> list[Json]:
    shown = [tool for tool in tools if server.exposure_of(str(tool.get("name"))) != "hidden"]
    for tool in shown if server.distill else ():
        tool.pop("outputSchema", None)  # a shaped result is text
    return shown

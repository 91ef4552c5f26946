"""What an endpoint shows to one client: the parts that every kind of endpoint shares."""

import asyncio
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from ...bus import VERSION, codec, errors, rules
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import (
    approvals,
    directory,
    history,
    mcp,
    pi_api,
    pipe,
    profiles,
    servers,
    supervisor,
    toolspec,
)
from ...bus.contracts.directory import Directory, Lookup
from ...bus.contracts.mcp import Asker, Catalog, RpcError
from ...bus.contracts.pipe import PREVIEW_OVER, Shape
from ...bus.contracts.pipe_files import forbids_fallback
from ...bus.contracts.servers import Server
from ...bus.contracts.toolspec import Tool
from ...bus.errors import Fault
from ...bus.operation import Note, Order
from ...bus.origin import acting_for
from ...bus.system.tasks import Tasks
from ...bus.system.text import printable
from ...bus.wire import MODEL, Caller
from .exchange import Exchange, OnNote, Outcome
from .shared_lookups import Resolved, SharedLookups, changed_note

Say = Callable[[str], None]

OUR_INFO: Json = {"name": "pipeyard", "version": VERSION}


def say(notice: str) -> None:
    """Hosts keep a server's stderr as its log."""
    print(f"pipeyard: {printable(notice)}", file=sys.stderr, flush=True)


def once(say: Say) -> Say:
    """The same, but it does not repeat itself."""
    return lru_cache(1024)(say)


class View(ABC):
    def __init__(self, bus: AsyncClient, context: Context, server: str = "", say: Say = say) -> None:
        self.bus, self.context, self.say = bus, context, say
        self.shared = SharedLookups.of(bus)
        self.directory = self.shared.resolved(directory.DIRECTORY, context, server)
        self.identity = self.shared.identity(context)
        self._unlimited = profiles.in_session(MODEL, context)
        self.info = OUR_INFO
        self.private_names: set[str] = set()  # of the servers that may be running for this client alone
        self._private: dict[str, Resolved[Directory]] = {}  # by name
        self._used: dict[str, Server] = {}  # those that it has called itself, by route key
        self._used_more = asyncio.Event()
        self._noticed: Directory | None = None
        self._leases = Tasks(lambda _: None)  # whoever awaits one hears of its failure

    @abstractmethod
    async def describe(self) -> Catalog:
        """Its lists may be left out."""

    @abstractmethod
    async def handle(self, exchange: Exchange) -> Outcome:
        """Raises RpcError or Fault."""

    def take_token(self, digest: str | None) -> None:
        self.identity = self.shared.identity(self.context, digest)

    async def caller(self, *, thorough: bool = False) -> Caller:
        """Who the client is, with its profiles as the config has them now. Raises Fault."""
        with acting_for(self._unlimited):
            return (await self.identity.get(thorough=thorough)).caller

    async def until_revoked(self) -> None:
        """Returns once the client's token is no longer good."""

        async def watch(_: OnNote) -> Outcome:
            while True:
                try:
                    await self.caller(thorough=True)
                except Fault as fault:
                    if fault.code == errors.UNKNOWN_TOKEN:
                        return Outcome.of({})
                await self.identity.changed()

        await self.shared.listen((self.identity, "revoked"), watch, lambda _: None)

    async def require_readable(self, server: Server) -> None:
        """Raises Fault if the client may not read the server's resources. Nobody is asked about watching them."""
        with acting_for(await self.caller()):
            target = rules.tool_target(server.name, "resources/read")
            await approvals.admit(self.bus, target, None, server.timeout, repeated=True)

    async def _limit_changes(self, on_note: OnNote) -> Outcome:
        last: Caller | None = None
        while True:
            with suppress(Fault):
                caller = await self.caller(thorough=True)
                if last and caller != last:
                    on_note(changed_note("tools"))
                last = caller
            await self.identity.changed()

    async def schema_of(self, tool: str, *, fresh: bool = False) -> object:
        """A tool's input schema, if it may ask for HTTP headers."""
        return None

    async def config(self, *, thorough: bool = False) -> Directory:
        """Take a server from it through `own`."""
        found = await self.directory.get(thorough=thorough)
        if found is not self._noticed:
            self._noticed = found
            for notice in found.notices:
                self.say(notice)
        return found

    async def own(self, server: Server) -> Server:
        """This client's instance of a server."""
        if not server.is_private:
            return server
        if server.name not in self._private:
            self._private[server.name] = Resolved(
                self.bus, directory.DIRECTORY, Lookup(server.name), self.context
            )
        return (await self._private[server.name].get(thorough=True)).servers[server.name]

    def declare(self, extensions: Json | None) -> None:
        """What the client can do beyond the core protocol, for the servers that are its own."""
        self.context.extensions = extensions
        self._private.clear()

    async def shared_changes(self, on_note: OnNote) -> Outcome:
        """The list changes that concern everyone with this config. It runs once for all of them."""
        return await asyncio.Future[Outcome]()

    def on_server_change(self, on_note: OnNote) -> OnNote:
        """What this kind of endpoint makes of a server's own news."""
        return on_note

    async def follow_lists(self, asker: Asker, on_note: OnNote) -> None:
        """Pass on list changes, and what this client's own servers say outside calls, until cancelled."""
        watched: set[str] = set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.shared.listen((type(self), self.directory), self.shared_changes, on_note))
            tasks.create_task(self.shared.listen(self.identity, self._limit_changes, on_note))
            while True:
                for key in self._used.keys() - watched:
                    watched.add(key)
                    news = self.on_server_change(on_note)
                    tasks.create_task(self.shared.watch_lists(self._used[key], asker, news))
                await self._used_more.wait()

    async def locate(self, uri: str) -> tuple[Server, str]:
        """The server that has a resource, and its own URI for it."""
        raise RpcError(mcp.INVALID_PARAMS, f"There is no resource {uri}.", {"uri": uri})

    async def tell_own_servers(self, notification: Json) -> None:
        for server in list(self._used.values()):
            with suppress(Fault):  # one that is not running will ask when it starts
                await self.bus.ask(servers.NOTIFY(notification, to=server.reach()))

    async def close(self) -> None:
        """Stop the servers that ran for this client alone."""
        keys = set(self._used)
        for name in self.private_names:
            with suppress(Fault):
                found = await self.bus.ask(directory.DIRECTORY(Lookup(name), self.context))
                if (server := found.value.servers[name]).is_private:
                    keys.add(server.reach().key)
        for key in keys:
            await self.bus.ask(supervisor.RELEASE(supervisor.WorkerKey(key)))

    async def subscribe(self, server: Server, asker: Asker, uri: str, on_note: OnNote) -> Outcome:
        """Watch a resource, and move to the server's new instance when the config is edited."""
        while True:
            self._use(server)
            watching = asyncio.create_task(self.shared.watch(server, asker, (uri,), on_note))
            moved = asyncio.create_task(self.replacement_of(server))
            try:
                await asyncio.wait([watching, moved], return_when=asyncio.FIRST_COMPLETED)
                if watching.done():
                    return watching.result()
                server = await self.own(moved.result())
            finally:
                watching.cancel()
                moved.cancel()

    def _use(self, server: Server) -> None:
        if server.is_private and (key := server.reach().key) not in self._used:
            self._used[key] = server
            self.private_names.add(server.name)
            self._used_more.set()
            self._used_more.clear()

    async def replacement_of(self, server: Server) -> Server:
        while True:
            await self.directory.changed()
            with suppress(Fault):
                other = (await self.directory.get(thorough=True)).servers.get(server.name, server)
                if other.catalog_key != server.catalog_key or not other.enabled:
                    return other

    async def forward(
        self, exchange: Exchange, server: Server, *, start: bool = True, on_note: OnNote | None = None
    ) -> Outcome:
        """Send the exchange's params to a server, under that server's own names."""
        params, asker, within = codec.dumps(exchange.params), exchange.asker, exchange.timeout
        if exchange.method == "tools/call":
            tool, request_id = exchange.text("name"), exchange.request_id
            try:
                order = servers.relay_call(server, tool, params, asker, request_id=request_id, within=within)
            except Fault as fault:
                target = rules.tool_target(server.name, tool)
                await history.record_attempt(
                    self.bus, self.context, target, exchange.param("arguments"), fault
                )
                raise
        else:
            timeout = min(server.timeout, within)
            order = servers.relay(server, exchange.method, params, asker, timeout, start=start)
        if start:
            self._use(server)
        return Outcome.relayed(await self.bus.ask(order, on_note or exchange.on_note))

    async def shaped(self, outcome: Outcome, tool: str, *, has_mappings: bool) -> Outcome:
        if outcome.error or not (has_mappings or len(outcome.data) > PREVIEW_OVER):
            return outcome
        if b'"content"' not in outcome.data and b'"structuredContent"' not in outcome.data:
            return outcome  # a task's handle, or a request for input
        try:
            shaped = await self.bus.ask(pipe.SHAPE(Shape(tool), self.context, outcome.data))
        except Fault as fault:
            if forbids_fallback(self.context):
                raise Fault(
                    fault.code, f"The tool ran, but its result was withheld. {fault.message}"
                ) from None
            self.say(f"a result of {tool} was passed on as it was. {fault}")
            return outcome
        return Outcome(shaped.value, modern=outcome.modern, remarks=outcome.remarks)

    async def call_own_tool(self, exchange: Exchange, tool: Tool) -> Outcome:
        arguments: object = exchange.param("arguments") or codec.as_object(None)
        if not codec.is_object(arguments):
            raise RpcError(mcp.INVALID_PARAMS, "arguments must be an object.")
        request_id = request_id_of(exchange, arguments)
        if tool.operation or tool.kind == pi_api.SERVICE.kind:
            from . import derived_tools, pi_tools  # late, since they bring every contract with them

            if tool.operation or tool.name.startswith("agent_"):
                return Outcome.of(
                    await derived_tools.call(self.bus, self.context, exchange, tool, arguments, request_id)
                )
            return Outcome.of(await pi_tools.call(self.bus, self.context, tool.name, arguments, request_id))
        order = toolspec.call_own_tool(tool, self.context, arguments, request_id, exchange.timeout)
        exchange.needs_listener = tool.leased
        if tool.leased and request_id is None:
            return Outcome(await _under_lease(self.bus, order, self._leases))
        # Under a request ID the result can be asked for again, so a lease only has to find us alive.
        return Outcome(
            (await self.bus.ask(order, Note[bytes].answer if tool.leased else exchange.on_note)).value
        )


async def _under_lease(bus: AsyncClient, order: Order[bytes, bytes], leases: Tasks) -> bytes:
    """The worker keeps hold of the result until we say that it has gone out to the client."""
    offered, handed = asyncio.Future[bytes](), asyncio.Future[None]()

    def on_note(note: Note[bytes]) -> None:
        if not offered.done():
            offered.set_result(note.value)
        handed.add_done_callback(lambda _: note.answer())

    lease = leases.start(bus.ask(order, on_note))
    try:
        await asyncio.wait([lease, offered], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        lease.cancel()
        raise
    if not offered.done():
        return lease.result().value
    handed.set_result(None)  # its callbacks run after this task has written the response
    return offered.result()


def request_id_of(exchange: Exchange, arguments: Json) -> str | None:
    request_id = arguments.get("request_id")
    if not isinstance(request_id, str | None):
        raise Fault(errors.INVALID_ARGUMENT, "request_id must be a string.")
    return request_id or exchange.request_id

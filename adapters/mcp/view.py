"""What an endpoint shows to one client: the parts that every kind of endpoint shares."""

import asyncio
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from ...bus import VERSION, codec, errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.context import Context, stamp
from ...bus.contracts import directory, mcp, pipe, servers, supervisor, toolspec
from ...bus.contracts.directory import Directory, Lookup, Menu
from ...bus.contracts.mcp import Asker, Catalog, RpcError, Watch
from ...bus.contracts.pipe import PREVIEW_OVER, Shape
from ...bus.contracts.pipe_files import forbids_fallback
from ...bus.contracts.servers import Server
from ...bus.contracts.toolspec import Tool
from ...bus.errors import Fault
from ...bus.operation import Note, Order
from ...bus.system.tasks import Tasks
from ...bus.system.text import printable
from .exchange import Exchange, OnNote, Outcome

T = TypeVar("T", Directory, Menu)

OUR_INFO: Json = {"name": "pipeyard", "version": VERSION}
_POLL_SECONDS = 2
_said: set[str] = set()
_leases = Tasks()


def say(notice: str) -> None:
    """Hosts keep a server's stderr as its log."""
    if notice not in _said:
        _said.add(notice)
        print(f"pipeyard: {printable(notice)}", file=sys.stderr, flush=True)


class Resolved(Generic[T]):
    """An answer of a worker about the config, kept until one of its files changes."""

    def __init__(self, bus: AsyncClient, order: Callable[[], Order[T, None]]) -> None:
        self._bus = bus
        self._order: Callable[[], Order[T, None]] = order
        self._value: T | None = None
        self._lock = asyncio.Lock()
        self._fetched = self._checked = 0.0
        self._likely: list[str] = []

    def _is_current(self, thorough: bool) -> bool:
        if not self._value:
            return False
        now, stamps = time.monotonic(), self._value.stamps
        # A server may be unusable for a reason that no config file shows, such as a missing program.
        troubled = isinstance(self._value, Directory) and any(s.problem for s in self._value.servers.values())
        if troubled and now - self._fetched > _POLL_SECONDS:
            return False
        if thorough or now - self._checked > 1:
            self._checked = now
            return all(stamp(path) == known for path, known in stamps.items())
        return all(stamp(path) == stamps[path] for path in self._likely)

    async def get(self, *, thorough: bool = False) -> T:
        """Each call looks at the files that exist. Those that may appear are looked for once a second."""
        if not self._is_current(thorough):
            before = self._value
            async with self._lock:
                if self._value is before:
                    self._checked = 0  # so that the thorough look is repeated, should the fetch fail
                    self._value = value = (await self._bus.ask(self._order())).value
                    self._fetched = time.monotonic()
                    self._likely = [p for n, (p, known) in enumerate(value.stamps.items()) if known or not n]
                    for notice in value.notices:
                        say(notice)
        assert self._value
        return self._value

    async def changed(self) -> None:
        """Returns when a file has changed since the last `get`. It asks no worker, so it starts nothing."""
        stamps = self._value.stamps if self._value else {}
        known, before = {path: stamp(path) for path in stamps}, self._value
        while self._value is before and all(stamp(path) == known[path] for path in known):
            await asyncio.sleep(_POLL_SECONDS)


class View(ABC):
    def __init__(self, bus: AsyncClient, context: Context, server: str = "") -> None:
        self.bus, self.context = bus, context
        self.directory = Resolved(bus, lambda: directory.DIRECTORY(Lookup(self.context, server)))
        self.info = OUR_INFO
        self.used: dict[str, Server] = {}  # the servers of its own that it may have started

    @abstractmethod
    async def describe(self) -> Catalog:
        """Its lists may be left out."""

    @abstractmethod
    async def handle(self, exchange: Exchange) -> Outcome:
        """Raises RpcError or Fault."""

    async def schema_of(self, tool: str) -> object:
        """A tool's input schema, if it may ask for HTTP headers."""
        return None

    async def follow_lists(self, asker: Asker, on_note: OnNote) -> None:
        """Pass on list changes until cancelled."""
        await asyncio.Event().wait()

    async def server_of(self, uri: str) -> Server:
        raise RpcError(mcp.INVALID_PARAMS, f"There is no resource {uri}.", {"uri": uri})

    async def tell_own_servers(self, notification: Json) -> None:
        for server in self.used.values():
            await self.bus.ask(servers.NOTIFY(notification, to=server.reach()))

    async def close(self) -> None:
        for key in self.used:
            await self.bus.ask(supervisor.RELEASE(supervisor.WorkerKey(key)))

    async def watch(self, server: Server, asker: Asker, uris: tuple[str, ...], on_note: OnNote) -> Outcome:
        """Runs until cancelled, unless the server refuses. Only resources are worth starting a server for."""
        order = servers.WATCH(Watch(asker, uris), to=server.reach(), start=bool(uris))
        return Outcome.relayed(await self.bus.ask(order, on_note))

    async def subscribe(self, server: Server, asker: Asker, uri: str, on_note: OnNote) -> Outcome:
        """As `watch`, and it moves to the server's new instance when the config is edited."""
        while True:
            watching = asyncio.create_task(self.watch(server, asker, (uri,), on_note))
            moved = asyncio.create_task(self.replacement_of(server))
            try:
                await asyncio.wait([watching, moved], return_when=asyncio.FIRST_COMPLETED)
                if watching.done():
                    return watching.result()
                server = moved.result()
            finally:
                watching.cancel()
                moved.cancel()

    async def replacement_of(self, server: Server) -> Server:
        while True:
            await self.directory.changed()
            with suppress(Fault):
                other = (await self.directory.get(thorough=True)).servers.get(server.name, server)
                if other.catalog_key != server.catalog_key or not other.enabled:
                    return other

    async def forward(self, exchange: Exchange, server: Server, *, start: bool = True) -> Outcome:
        """Send the exchange's params to a server, under that server's own names."""
        params, asker, within = codec.dumps(exchange.params), exchange.asker, exchange.timeout
        if exchange.method == "tools/call":
            tool, request_id = exchange.text("name"), exchange.request_id
            order = servers.relay_call(server, tool, params, asker, request_id=request_id, within=within)
        else:
            timeout = min(server.timeout, within)
            order = servers.relay(server, exchange.method, params, asker, timeout, start=start)
        if order.route and order.route.client:
            self.used[order.route.key] = server
        return Outcome.relayed(await self.bus.ask(order, exchange.on_note))

    async def shaped(self, outcome: Outcome, tool: str, *, has_mappings: bool) -> Outcome:
        if outcome.error or not (has_mappings or len(outcome.data) > PREVIEW_OVER):
            return outcome
        try:
            shaped = await self.bus.ask(pipe.SHAPE(Shape(self.context, tool), outcome.data))
        except Fault as fault:
            if forbids_fallback(self.context):
                raise Fault(
                    fault.code, f"The tool ran, but its result was withheld. {fault.message}"
                ) from None
            say(f"a result of {tool} was passed on as it was. {fault}")
            return outcome
        return Outcome(shaped.value, modern=outcome.modern)

    async def call_own_tool(self, exchange: Exchange, tool: Tool) -> Outcome:
        arguments: object = exchange.param("arguments") or codec.as_object(None)
        if not codec.is_object(arguments):
            raise RpcError(mcp.INVALID_PARAMS, "arguments must be an object.")
        request_id = request_id_of(exchange, arguments)
        order = toolspec.call_own_tool(tool, self.context, arguments, request_id, exchange.timeout)
        exchange.needs_listener = tool.leased
        if tool.leased and request_id is None:
            return Outcome(await _under_lease(self.bus, order))
        # Under a request ID the result can be asked for again, so a lease only has to find us alive.
        return Outcome((await self.bus.ask(order, Note[bytes].answer if tool.leased else None)).value)


async def _under_lease(bus: AsyncClient, order: Order[bytes, bytes]) -> bytes:
    """The worker keeps hold of the result until we say that it has gone out to the client."""
    offered, handed = asyncio.Future[bytes](), asyncio.Future[None]()

    def on_note(note: Note[bytes]) -> None:
        if not offered.done():
            offered.set_result(note.value)
        handed.add_done_callback(lambda _: note.answer())

    lease = _leases.start(bus.ask(order, on_note))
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


def changed_note(capability: str) -> Note[bytes]:
    return Note(
        [codec.dumps(mcp.notification(f"notifications/{capability}/list_changed"))], bytes, lambda _: None
    )

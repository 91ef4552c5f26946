"""What an endpoint shows to one client: the parts that every kind of endpoint shares."""

import asyncio
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from ...bus import VERSION, codec, errors
from ...bus.aclient import AsyncClient, OnNote
from ...bus.codec import Json
from ...bus.context import Context, service, stamp
from ...bus.contracts import mcp
from ...bus.contracts.mcp import Asker, Catalog, Directory, Menu, RpcError, Server, Tool, ToolCall, Watch
from ...bus.contracts.requests import PREVIEW_OVER, Lookup, Shape
from ...bus.errors import Fault
from ...bus.pending import Response, ticket_for
from ...bus.system import logs
from ...bus.system.tasks import Tasks
from ...bus.system.text import printable
from ...bus.wire import Frames
from .exchange import Exchange, Outcome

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

    def __init__(self, fetch: Callable[[], Awaitable[T]]) -> None:
        self._fetch: Callable[[], Awaitable[T]] = fetch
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
                    self._value = value = await self._fetch()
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
        self.directory = Resolved(lambda: self.ask_config("directory", Directory, server))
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
            await self.bus.call(server.reach(), "notify", notification, start=False)

    async def close(self) -> None:
        for key in self.used:
            await self.bus.call(None, "release", {"key": key}, start=False)

    async def ask_config(self, op: str, kind: type[T], server: str = "") -> T:
        return (await self.bus.call(service("config"), op, Lookup(self.context, server), repeat=1)).body(kind)

    async def watch(self, server: Server, asker: Asker, uris: tuple[str, ...], on_note: OnNote) -> Outcome:
        """Runs until cancelled, unless the server refuses. Only resources are worth starting a server for."""
        watch = Watch(asker, uris)
        answer = await self.bus.call(
            server.reach(), "watch", watch, on_note=on_note, standing=True, start=bool(uris)
        )
        return Outcome.relayed(answer)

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
        route, op, ticket = server.reach(), exchange.method, None
        if op == "tools/call":
            op = server.tool_op(name := exchange.text("name"))
            if exchange.request_id is not None:
                ticket = server.ticket(exchange.request_id, name, exchange.param("arguments"))
        elif ":" in op or op in ("watch", "catalog", "notify") or len(op) > 256 or not op.isprintable():
            raise RpcError(mcp.METHOD_NOT_FOUND, "Method not found")
        if route.client:
            self.used[route.key] = server
        answer = await self.bus.call(
            route,
            op,
            exchange.asker,
            codec.dumps(exchange.params),
            on_note=exchange.on_note,
            timeout=min(server.timeout, exchange.timeout),
            ticket=ticket,
            start=start,
            trace=logs.trace_name(exchange.request_id),
        )
        return Outcome.relayed(answer)

    async def shaped(self, outcome: Outcome, tool: str, *, has_mappings: bool) -> Outcome:
        if outcome.error or not (has_mappings or len(outcome.data) > PREVIEW_OVER):
            return outcome
        try:
            answer = await self.bus.call(
                service("pipe"), "shape", Shape(self.context, tool), outcome.data, timeout=300
            )
        except Fault as fault:
            if self.context.forbids_fallback():
                raise Fault(
                    fault.code, f"The tool ran, but its result was withheld. {fault.message}"
                ) from None
            say(f"a result of {tool} was passed on as it was. {fault}")
            return outcome
        return Outcome(answer.frames[0], modern=outcome.modern)

    async def call_own_tool(self, exchange: Exchange, tool: Tool) -> Outcome:
        arguments: object = exchange.param("arguments") or codec.as_object(None)
        if not codec.is_object(arguments):
            raise RpcError(mcp.INVALID_PARAMS, "arguments must be an object.")
        request_id = request_id_of(exchange, arguments)
        given = {key: value for key, value in arguments.items() if key != "request_id"}
        call = partial(
            self.bus.call,
            service(tool.kind),
            "tool",
            ToolCall(self.context, tool.name, arguments, request_id, os.urandom(12).hex()),
            timeout=min(tool.timeout, exchange.timeout),
            ticket=ticket_for(request_id, self.context.cwd, tool.name, given) if tool.ticketed else None,
            repeat=tool.repeat,
            trace=logs.trace_name(request_id),
        )
        exchange.needs_listener = tool.leased
        if tool.leased and request_id is None:
            return Outcome(await _under_lease(call))
        # Under a request ID the result can be asked for again, so a lease only has to find us alive.
        return Outcome((await call(on_note=_confirm if tool.leased else None)).frames[0])


def _confirm(_: Frames, reply: Callable[[Frames], None]) -> None:
    reply([b"null"])


async def _under_lease(call: Callable[..., Coroutine[Any, Any, Response]]) -> bytes:
    """The worker keeps hold of the result until we say that it has gone out to the client."""
    offered, handed = asyncio.Future[bytes](), asyncio.Future[None]()

    def on_note(frames: Frames, reply: Callable[[Frames], None]) -> None:
        if not offered.done():
            offered.set_result(frames[0])
        handed.add_done_callback(lambda _: reply([b"null"]))

    lease = _leases.start(call(on_note=on_note))
    try:
        await asyncio.wait([lease, offered], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        lease.cancel()
        raise
    if not offered.done():
        return lease.result().frames[0]
    handed.set_result(None)  # its callbacks run after this task has written the response
    return offered.result()


def request_id_of(exchange: Exchange, arguments: Json) -> str | None:
    request_id = arguments.get("request_id")
    if not isinstance(request_id, str | None):
        raise Fault(errors.INVALID_ARGUMENT, "request_id must be a string.")
    return request_id or exchange.request_id


def changed_note(capability: str) -> list[bytes]:
    return [codec.dumps(mcp.notification(f"notifications/{capability}/list_changed"))]

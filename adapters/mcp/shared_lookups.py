"""What the clients of one process share, so that a further client costs the bus and the workers nothing."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakValueDictionary

from msgspec import structs

from ...bus import codec
from ...bus.aclient import AsyncClient
from ...bus.context import Context, stamp, stamps_of, unchanged
from ...bus.contracts import mcp, servers
from ...bus.contracts.directory import Directory, Lookup, Menu
from ...bus.contracts.mcp import Asker, Watch
from ...bus.contracts.profiles import IDENTIFY, Identify, Identity
from ...bus.contracts.servers import Server
from ...bus.errors import Fault
from ...bus.operation import Note, Operation
from .exchange import OnNote, Outcome

T = TypeVar("T", Directory, Menu, Identity)
Source = Callable[[OnNote], Coroutine[Any, Any, Outcome]]

POLL_SECONDS = 2
_KEPT_LOOKUPS = 32


class Resolved(Generic[T]):
    """An answer of a worker about the config, kept until one of its files changes."""

    def __init__(
        self, bus: AsyncClient, op: Operation[Any, T, None], lookup: Lookup | Identify, context: Context
    ) -> None:
        self._bus, self._lookup, self._context = bus, lookup, context
        self._op: Operation[Any, T, None] = op
        self._value: T | None = None
        self._lock = asyncio.Lock()
        self._fetched = self._checked = 0.0
        self._likely: list[str] = []
        self._troubled = False

    def _is_current(self, thorough: bool) -> bool:
        if not self._value:
            return False
        now, stamps = time.monotonic(), self._value.stamps
        if self._troubled and now - self._fetched > POLL_SECONDS:
            return False
        if thorough and isinstance(self._value, Menu) and time.time() >= (self._value.expires or math.inf):
            return False
        if thorough or now - self._checked > 1:
            self._checked = now
            return unchanged(stamps)
        return all(stamp(path) == stamps[path] for path in self._likely)

    async def get(self, *, thorough: bool = False) -> T:
        """Each call looks at the files that exist. Those that may appear are looked for once a second."""
        if not self._is_current(thorough):
            before = self._value
            async with self._lock:
                if self._value is before:
                    self._checked = 0  # so that the thorough look is repeated, should the fetch fail
                    self._value = value = (await self._bus.ask(self._op(self._lookup, self._context))).value
                    self._fetched = time.monotonic()
                    # A server may be unusable for a reason that no config file shows, such as a missing program.
                    found = value.servers.values() if isinstance(value, Directory) else ()
                    self._troubled = any(server.problem for server in found)
                    existing = [path for path, known in value.stamps.items() if known]
                    self._likely = list({*existing, *list(value.stamps)[:1]})  # the first holds the toggles
        assert self._value
        return self._value

    async def changed(self) -> None:
        """Returns when a file has changed since the last `get`. It asks no worker, so it starts nothing."""
        stamps = self._value.stamps if self._value else {}
        known, before = stamps_of(stamps), self._value
        while self._value is before and unchanged(known):
            await asyncio.sleep(POLL_SECONDS)


class _Feed:
    def __init__(self, source: Source) -> None:
        self.listeners: dict[object, OnNote] = {}
        self.begun: Note[bytes] | None = None  # those who join later need to hear that too
        self.task = asyncio.create_task(source(self._tell))

    def _tell(self, note: Note[bytes]) -> None:
        if method_of(note) == mcp.WATCHING:
            self.begun = note
        for listener in list(self.listeners.values()):
            listener(note)


class SharedLookups:
    _by_bus: ClassVar["WeakValueDictionary[str, SharedLookups]"] = WeakValueDictionary()

    def __init__(self, bus: AsyncClient) -> None:
        self._bus = bus
        self._lookups: dict[tuple[str, bytes], Resolved[Any]] = {}
        self._feeds: dict[Hashable, _Feed] = {}

    @classmethod
    def of(cls, bus: AsyncClient) -> "SharedLookups":
        """It lasts as long as anyone holds it."""
        return cls._by_bus.setdefault(bus.name, cls(bus))

    def resolved(self, op: Operation[Lookup, T, None], context: Context, server: str = "") -> Resolved[T]:
        """One for all whose context is equal. Routes of `"share": "client"` servers in it are nobody's."""
        return self._shared(op, Lookup(server), context)

    def identity(self, context: Context, token: str | None = None) -> Resolved[Identity]:
        """Get it as a caller that has no profile yet, so that a profile which was loosened takes effect."""
        return self._shared(IDENTIFY, Identify(token, or_default=True), context)

    def _shared(
        self, op: Operation[Any, T, None], lookup: Lookup | Identify, context: Context
    ) -> Resolved[T]:
        context = structs.replace(context, session="", roots=(), extensions=None)
        key = (op.name, codec.dumps((lookup, context)))
        self._lookups[key] = found = self._lookups.pop(key, None) or Resolved(self._bus, op, lookup, context)
        if len(self._lookups) > _KEPT_LOOKUPS:
            del self._lookups[next(iter(self._lookups))]
        return found

    async def listen(self, key: Hashable, source: Source, on_note: OnNote) -> Outcome:
        """Hear a source, which runs once for all who name its key, from the first of them to the last."""
        feed, me = self._feeds.get(key), object()
        if not feed or feed.task.done():
            feed = self._feeds[key] = _Feed(source)
        feed.listeners[me] = on_note
        try:
            if feed.begun:
                on_note(feed.begun)
            return await asyncio.shield(feed.task)
        finally:
            del feed.listeners[me]
            if not feed.listeners:
                feed.task.cancel()
                if self._feeds.get(key) is feed:
                    del self._feeds[key]

    async def watch(self, server: Server, asker: Asker, uris: tuple[str, ...], on_note: OnNote) -> Outcome:
        """Runs until cancelled, unless the server refuses. Only resources are worth starting a server for."""
        route = server.reach()

        async def source(tell: OnNote) -> Outcome:
            # Outside a call, only a client's own server has anything to ask it.
            watch = Watch(asker if server.is_private else Asker(), uris, time.monotonic())
            return Outcome.relayed(
                await self._bus.ask(servers.WATCH(watch, to=route, start=bool(uris)), tell)
            )

        if server.is_private:
            return await source(on_note)
        return await self.listen((route.key, uris), source, on_note)

    async def watch_lists(self, server: Server, asker: Asker, on_note: OnNote) -> None:
        """Pass on a server's list changes until cancelled, also if the supervisor is too busy at first."""
        while server.enabled and server.route:
            with suppress(Fault):
                await self.watch(server, asker, (), on_note)
            await asyncio.sleep(POLL_SECONDS)


def method_of(note: Note[bytes]) -> object:
    return mcp.member(codec.fields(note.value), "method")


def changed_note(capability: str) -> Note[bytes]:
    message = mcp.notification(f"notifications/{capability}/list_changed")
    return Note([codec.dumps(message)], bytes, lambda _: None)

"""Gathers the records of the history, and hands them to the history in batches. No call ever waits for it.

The history is started only when somebody asks it, when records have waited for a while, or at a shutdown.
To the core, the feed is one more client.
"""

import asyncio
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import structs

from ..bus import codec, errors, wire
from ..bus.context import Stamp, unchanged
from ..bus.contracts import history, history_feed
from ..bus.contracts.history import Addition, Record
from ..bus.contracts.history_feed import CLIPPED_AT, Details, Entry
from ..bus.outcomes import OPEN
from ..bus.system.limits import limit
from ..bus.system.tasks import within
from ..bus.wire import Frames, Message, Request
from . import history_records
from .core.instructions import Announce, Ended, Ruled
from .core.machine import Core
from .core.state import SERVING
from .history_spill import Trail

PEER = b"supervisor/history_feed"
_GATHER_SECONDS = 0.05  # and so the most that a crash takes with it
_RETRY_SECONDS = 5
_LAST_SECONDS = 4  # for which a shutdown waits for the history
_HURRIED_SECONDS = 2  # a shutdown with less time than this leaves the records to the trail
_WAKING_BYTES = 1 << 20
_TRAIL_BYTES = 256 << 10  # past this, the trail is rid of what the history has
_REMEMBERED_CAUSES = 4096


class _Item(NamedTuple):
    sequence: int
    entry: bytes
    details: Details | None
    size: int


class Feed:
    def __init__(self, core: Core, event: Callable[..., None], say: Callable[[str], None]) -> None:
        """`event` calls a function with the time and its arguments, and then performs what the core asks."""
        self._core, self._event, self._say = core, event, say
        self._run = time.time_ns()
        self._trail = Trail(self._run, say)
        self._most, self._wait = limit("HISTORY_BUFFER_BYTES"), limit("HISTORY_WAIT_SECONDS")
        self._items: deque[_Item] = deque()
        self._bytes = 0
        # Sequences: the last that was made, written to the trail, sent to the history, and stored by it.
        self._made = self._written = self._sent = self._stored = 0
        self._batches: dict[int, int] = {}  # in flight, each with its last sequence
        self._last_batch = 0
        self._waiting_since = self._retry_at = 0.0
        self._dropped, self._dropped_since = 0, 0.0
        self._told_open: set[str] = set()
        self._asked: dict[str, tuple[float, bytes]] = {}  # waiting for approval: since when, and the context
        self._contexts: dict[bytes, bytes] = {}  # by peer
        self._causes: OrderedDict[str, str] = OrderedDict()  # of requests that are not recorded
        self._off: dict[str, Stamp] | None = None
        self.turns: Counter[str] = Counter()  # that have ended, by outcome
        self._news = asyncio.Event()
        self._is_ending = self._has_given_up = self._is_closing = False
        self._task = asyncio.create_task(self._keep_up())

    # What happens

    def arriving(self, peer: bytes, request: Request) -> None:
        """Before the core has it."""
        assert request.route
        if request.context:  # a call of a tool has none, but its caller looked the server up before
            self._contexts[peer] = request.context
        if request.route.kind == history.SERVICE.kind:
            if not (self._core.draining or request.caller.profiles):
                self._event(self._hand_over)  # ahead of the query, in the same queue
        elif history_records.kind_of(request):
            self._wake()

    def arrived(self, request: Request) -> None:
        """What a request causes that is not recorded itself hangs under the nearest one that is."""
        if request.route and request.cause and not history_records.kind_of(request):
            self._causes[request.serial] = self._causes.get(request.cause, request.cause)
            if len(self._causes) > _REMEMBERED_CAUSES:
                self._causes.popitem(last=False)

    def ended(self, end: Ended) -> None:
        # One that is turned away by a supervisor on its way out is sent to the next.
        moves_on = (
            end.error and end.error.code == errors.CLOSING and end.request.serial not in self._told_open
        )
        if not moves_on and (kind := history_records.kind_of(end.request)):
            self._add(*history_records.of_end(end, kind), end.peer)

    def ruled(self, ruled: Ruled) -> None:
        serial, now = ruled.request.serial, time.monotonic()
        asked_at, lookup = self._asked.pop(serial, None) or (now, self._contexts.get(ruled.peer, b""))
        if ruled.kind == "asked":
            self._asked[serial] = asked_at, lookup
        for record, details in history_records.of_ruling(ruled, now - asked_at):
            details.context = details.context or lookup
            self._add(record, details)

    def announced(self, change: Announce) -> None:
        if change.failure:
            routes = (worker.route for worker in self._core.fleet.workers.values())
            launch = next((r.config for r in routes if (r.kind, r.name) == ("mcp", change.name)), b"")
            self._add(*history_records.of_failure(change, launch))

    def added(self, addition: Addition, frames: Frames) -> None:
        record = addition.record
        if record.kind == "turn" and record.outcome not in OPEN and not addition.again:
            self.turns[record.outcome] += 1
        bare = structs.replace(record, reason="", task=None, arguments=None)
        details = Details(op=history.ADD.name, request=[frames[0][:CLIPPED_AT]])
        self._add(bare, details, turn=(addition.session_id, addition.model, addition.job))

    def forget(self, peer: bytes) -> None:
        self._contexts.pop(peer, None)

    # The buffer

    def _wake(self) -> None:
        self._core.holds_records = not self._has_given_up
        self._news.set()

    def _add(
        self, record: Record, details: Details | None, peer: bytes = b"", turn: tuple[str, ...] = ()
    ) -> None:
        self._wake()
        if self._bytes >= self._most:
            self._dropped_since = self._dropped_since if self._dropped else record.time
            self._dropped += 1
            return
        if record.parent:
            record.parent = self._causes.get(record.parent, record.parent) or None
        size = 0
        if details and self._bytes < self._most * 3 // 4:  # the last of the room is for entries alone
            details.context = details.context or self._contexts.get(peer, b"")
            size = sum(
                map(len, (*details.request, details.reason, details.result, details.launch, details.context))
            )
        else:
            details = None
        self._append(record, details, size, turn)

    def _append(self, record: Record, details: Details | None, size: int, turn: tuple[str, ...] = ()) -> None:
        if not self._items:
            self._waiting_since = time.monotonic()
        self._made += 1
        entry = codec.dumps(Entry(self._made, time.time(), record, *turn))
        self._items.append(_Item(self._made, entry, details, size + len(entry)))
        self._bytes += size + len(entry)

    def _discard(self, through: int) -> None:
        self._stored, self._sent = max(self._stored, through), max(self._sent, through)
        while self._items and self._items[0].sequence <= through:
            self._bytes -= self._items.popleft().size

    def _note_the_open(self, now: float) -> None:
        """Only a call that is still there when we look needs an entry for its start."""
        open_now: set[str] = set()
        for call in list(self._core.calls.by_id.values()):
            if kind := history_records.kind_of(request := call.request):
                open_now.add(request.serial)
                if request.serial not in self._told_open:
                    record = history_records.of_request(
                        request, call.frames, kind, "running", now - call.arrived
                    )
                    self._add(record, history_records.details_of(request, call.frames), call.peer)
        self._told_open = open_now

    def _note_the_dropped(self) -> None:
        if self._dropped:
            self._append(history_records.of_loss(self._dropped_since, self._dropped), None, 0)
            self._dropped = 0

    # To the trail and the history

    async def _keep_up(self) -> None:
        while not self._is_closing:
            await within(0.25 if self._core.holds_records or self._items else None, self._news.wait())
            if self._is_closing:
                return
            await asyncio.sleep(_GATHER_SECONDS)
            self._news.clear()
            made = self._made
            if (off := self._off) and await asyncio.to_thread(unchanged, off):
                self._discard(made)
                self._dropped = 0
            else:
                self._off = None
            self._event(self._advance)
            await self._write_trail()

    def _advance(self, now: float) -> None:
        core = self._core
        if core.draining and not self._is_ending:
            self._is_ending = True
            self._has_given_up = core.drain_seconds(now) < _HURRIED_SECONDS
            for id in list(self._batches):  # they may take longer than a shutdown should
                core.received(now, PEER, wire.Cancel(id), ())
            self._batches, self._sent, self._retry_at = {}, self._stored, 0
        if not self._off:
            self._note_the_open(now)
        if self._items and not (self._batches or self._off or self._has_given_up) and self._is_due():
            self._hand_over(now)
        core.holds_records = not (self._has_given_up or self._off) and self._expects_records(now)
        if core.draining:
            core.drain(now, core.drain_seconds(now))

    def _expects_records(self, now: float) -> bool:
        """Work in hand counts, or a shutdown would go ahead in the very moment that it ends. A long poll does not."""
        calls, workers = self._core.calls.by_id.values(), self._core.fleet.workers.values()
        return (
            bool(self._items)
            or any(call.request.serial in self._told_open and call.holds_up_shutdown(now) for call in calls)
            or any(worker.busy and not worker.owner for worker in workers)
        )

    def _is_due(self) -> bool:
        worker, now = self._core.fleet.workers.get(history.SERVICE.key), time.monotonic()
        is_cheap = worker is not None and worker.state in SERVING
        is_urgent = self._is_ending or self._bytes > _WAKING_BYTES or now - self._waiting_since >= self._wait
        return now >= self._retry_at and (is_cheap or is_urgent)

    def _hand_over(self, now: float) -> None:
        self._note_the_open(now)
        self._note_the_dropped()
        asked = [waiting.request for waiting in self._core.approvals.waiting.values()]
        open_ids = [*self._told_open, *(r.serial for r in asked), *map(history_records.approval_id, asked)]
        pairs = [(item.entry, item.details) for item in self._items if item.sequence > self._sent]
        order = history_feed.FEED(
            history_feed.Feed(self._run, self._stored, self._sent, open_ids),
            blob=msgspec.msgpack.encode(pairs),
            timeout=_LAST_SECONDS if self._is_ending else None,
        )
        self._last_batch += 1
        self._batches[self._last_batch] = self._sent = self._made
        request = Request(self._last_batch, order.op, order.route, nested=True, **order.options)
        self._core.received(now, PEER, request, order.frames)

    def receive(self, message: Message, frames: Frames) -> None:
        """What the core sends to `PEER`."""
        if not isinstance(message, wire.Reply) or (through := self._batches.pop(message.id, None)) is None:
            return
        if not self._core.calls.by_peer.get(PEER):
            self._core.calls.by_peer.pop(PEER, None)  # or it would be counted as a client
        if message.error:
            self._say(f"The history did not take its records. {message.error.fault()}")
            self._sent, self._retry_at = self._stored, time.monotonic() + _RETRY_SECONDS
            self._has_given_up = self._is_ending
        else:
            self._discard(through)
            self._note_the_dropped()
            self._off = codec.decode(frames[0], history_feed.Fed).off
        self._news.set()

    async def _write_trail(self) -> None:
        written, self._written = self._written, self._made
        if self._off:
            self._written = written
            if self._trail.size:
                await self._trail.replace([])
        elif self._trail.size > _TRAIL_BYTES + 2 * self._bytes:
            await self._trail.replace([item.entry for item in self._items])
        elif written < self._made:
            await self._trail.append([item.entry for item in self._items if item.sequence > written])

    async def close(self) -> None:
        self._is_closing = True
        self._news.set()
        await self._task
        self._note_the_dropped()
        is_off = self._off and unchanged(self._off)
        await self._trail.close([] if is_off else [item.entry for item in self._items])

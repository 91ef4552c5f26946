"""MCP on a pair of streams: this process's own, or those of a launcher."""

import asyncio
import math
import signal
import time
from typing import Protocol

from ...bus import codec, pending
from ...bus.contracts import mcp, servers
from ...bus.contracts.mcp import RpcError
from ...bus.system.limits import exceeded, limit
from ...bus.system.lines import LineSplitter, PipeReader, PipeWriter, has_reader
from ...bus.system.tasks import Tasks
from ..launcher.protocol import Handover
from . import resuming
from . import session as protocol
from .exchange import Exchange
from .resuming import Entry, Ledger, Mark, Open
from .session import Session
from .view import View

_LAST_ANSWERS_SECONDS = 60
_GRACE_SECONDS = 1.5  # for a receipt to answer a request whose time is up


class Streams(Protocol):
    backlog: PipeWriter

    def attach(self, front: "StdioEndpoint") -> None:
        """Begin to `feed` it."""

    def write(self, *parts: bytes) -> None: ...

    def has_reader(self) -> bool: ...


class OwnStreams:
    """Other processes may share them, so they stay blocking. That needs asyncio's own loop, not uvloop."""

    def __init__(self) -> None:
        self.backlog = PipeWriter(1, shared=True)
        self.write = self.backlog.write

    def attach(self, front: "StdioEndpoint") -> None:
        reader = PipeReader(0, front.feed)
        self._watch = asyncio.create_task(reader.ended.wait())
        self._watch.add_done_callback(lambda _: front.feed(b""))
        for sig in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(sig, front.stop)

    def has_reader(self) -> bool:
        return not self.backlog.broken and has_reader(1)


class StdioEndpoint:
    def __init__(self, view: View, streams: Streams | None = None, earlier: Handover | None = None) -> None:
        """`earlier` is what the process that last had this client left behind."""
        self._view, self._streams, self._earlier = view, streams or OwnStreams(), earlier or Handover()
        client = resuming.client_of(self._earlier.memo) or servers.client_of(view.context)
        self._session = Session(view, self._send, self._streams.backlog, client=client)
        self._lines = LineSplitter(self._on_line, self._too_long)
        self._ledger = Ledger(client)
        self._tasks, self._listens = Tasks(), Tasks()
        self._input_ended = asyncio.Event()
        self._stopped = False
        self.taken = 0  # the bytes of the whole lines so far
        self.unfinished = 0  # and of the line after them

    async def run(self) -> None:
        try:
            self._streams.attach(self)
            for entry in resuming.entries(self._earlier.memo):
                self._take(entry)
            if self._earlier.kept:
                self.feed(self._earlier.kept)
            await self._input_ended.wait()
            # A script may close our input and then read the answers; a host that has died reads nothing.
            deadline = time.monotonic() + _LAST_ANSWERS_SECONDS
            while (
                (self._tasks or not self._streams.backlog.drained.is_set())
                and not self._stopped
                and self._streams.has_reader()
                and time.monotonic() < deadline
            ):
                await asyncio.sleep(0.005)
        finally:
            self.stop()

    def stop(self) -> None:
        """From this moment, nothing is sent to the bus or to the client."""
        if not self._stopped:
            self._stopped = True
            self._view.bus.close()
            self._session.close()
            for task in (*self._tasks, *self._listens):
                task.cancel()
            self._input_ended.set()

    def feed(self, chunk: bytes) -> None:
        """An empty chunk is the end."""
        start = 0
        while end := chunk.find(b"\n", start) + 1:
            self.taken, self.unfinished = self.taken + self.unfinished + end - start, 0
            self._lines.feed(chunk[start:end])
            start = end
        if start < len(chunk):
            self.unfinished += len(chunk) - start
            self._lines.feed(chunk[start:])
        elif not chunk:
            self.taken, self.unfinished = self.taken + self.unfinished, 0
            self._lines.flush()
            self._input_ended.set()

    # For moving the session to another process

    def memo(self) -> bytes:
        return self._ledger.memo()

    @property
    def has_new_deadline(self) -> bool:
        return self._ledger.has_new_deadline

    @property
    def is_idle(self) -> bool:
        return self._ledger.is_idle

    @property
    def can_move(self) -> bool:
        """Whether it would lose nothing: no call in flight, and no server that runs for it alone."""
        return self.is_idle and not self._view.private_names and not self._session.is_paused

    def settle_for_move(self) -> None:
        """Leave to the next process what it can safely begin again, and answer the rest as unknown."""
        for request in list(self._ledger.open):
            if request.sent and self._view.bus.could_repeat(request.sent.requests):
                request.entry = request.marked(Mark.UNTOUCHED, request.sent.tickets())
            elif request.exchange and not resuming.is_harmless(request.exchange):
                del self._ledger.open[request]
                self._send(resuming.failure(resuming.UNKNOWN, request.exchange, self._view))

    # Lines

    def _send(self, *parts: bytes) -> None:
        if self._streams.backlog.waiting > 4 * limit("MAX_MESSAGE_BYTES"):
            self._view.say("the client has stopped reading, so this session ends")
            self._streams.backlog.close()
            self.stop()
        if not self._stopped:
            self._streams.write(*map(codec.on_one_line, parts), b"\n")

    def _too_long(self, ends: bytes) -> None:
        fault = exceeded("MAX_MESSAGE_BYTES", "The size of the message")
        self._send(
            protocol.error_response(
                RpcError(mcp.INVALID_REQUEST, str(fault)), mcp.id_at_an_end(ends) or b"null"
            )
        )

    def _on_line(self, line: bytes) -> None:
        doubted = self.taken <= self._earlier.doubted
        self._take(Entry(line.removeprefix(b"\xef\xbb\xbf"), Mark.DOUBTED if doubted else Mark.UNTOUCHED))

    def _take(self, entry: Entry) -> None:
        if self._stopped:
            return
        message: protocol.Message | list[bytes] = {}
        try:
            message = protocol.parse(entry.line)
            if isinstance(message, list):
                self._take_batch(entry, message)
            elif exchange := self._session.accept(message, self._send):
                exchange.timeout = min(exchange.timeout, entry.time_left)
                self._take_request(entry, exchange)
        except RpcError as error:
            id = (
                protocol.id_of(message)
                if message and isinstance(message, dict)
                else mcp.id_at_an_end(entry.line)
            )
            self._send(protocol.error_response(error, id or b"null"))

    def _take_request(self, entry: Entry, exchange: Exchange) -> None:
        mark = entry.mark
        if mark is Mark.SETTING:
            self._ledger.note_setting(entry.line, exchange)
            self._tasks.start(self._restore(exchange))
        elif mark is not Mark.UNTOUCHED and (mark is Mark.LOST or not resuming.is_harmless(exchange)):
            self._send(resuming.failure(resuming.UNKNOWN, exchange, self._view))
        else:
            request = self._ledger.begin(entry, exchange)
            tasks = self._listens if request.is_endless else self._tasks
            answer = (
                self._answer if exchange.timeout == math.inf or request.is_endless else self._answer_in_time
            )

            def forget(task: asyncio.Task[None]) -> None:
                """One that is cancelled before its first step runs none of its own code."""
                self._ledger.open.pop(request, None)
                self._session.forget(exchange.id, task)

            task = tasks.start(answer(exchange, request))
            task.add_done_callback(forget)
            self._session.running[exchange.id] = task  # a cancellation may be on the very next line

    async def _answer(self, exchange: Exchange, request: Open) -> None:
        pending.SENT.set(request.sent)
        parts, error = await self._session.respond(exchange)
        self._ledger.open.pop(request, None)
        if error is None:
            self._ledger.note_setting(request.line, exchange)
        self._send(*parts)

    async def _answer_in_time(self, exchange: Exchange, request: Open) -> None:
        """A new or resumed session must first look up its config, and that counts against the limit too."""
        try:
            async with asyncio.timeout(exchange.timeout + _GRACE_SECONDS):
                await self._answer(exchange, request)
        except TimeoutError:
            self._ledger.open.pop(request, None)
            self._send(resuming.failure(resuming.LATE, exchange, self._view))

    async def _restore(self, exchange: Exchange) -> None:
        """The client has had its answer. It only hears that it may have missed something."""
        parts, _ = await self._session.respond(exchange)
        for notification in resuming.missed(exchange, b"".join(parts)):
            self._send(codec.dumps(notification))

    def _take_batch(self, entry: Entry, members: list[bytes]) -> None:
        if entry.mark is Mark.UNTOUCHED:
            self._tasks.start(self._batch(members, self._ledger.begin(entry, None)))
        elif answer := resuming.unknown_batch(members):
            self._send(answer)

    async def _batch(self, members: list[bytes], request: Open) -> None:
        try:
            answer = await self._session.respond_to_batch(members, self._send)
        except RpcError as error:
            answer = protocol.error_response(error)
        del self._ledger.open[request]
        if answer:
            self._send(answer)

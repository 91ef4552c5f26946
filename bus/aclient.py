"""The asyncio client, for long-lived adapters and for workers that call other workers."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import zmq

from . import wire
from .errors import BUSY, CLOSING, UNAVAILABLE, Fault
from .operation import Note, NoteT, Order, ReplyT, Response
from .pending import SENT, UPGRADE, Pending, reconnecting
from .sockets import Line, Reader
from .system import launch, service
from .system.clock import TICK
from .system.tasks import within
from .wire import Caller, Frames


class Connection:
    """A `Line` on the event loop."""

    def __init__(
        self,
        client: str,
        deliver: Callable[[list[bytes]], None],
        lost: Callable[[], None],
        line: Line | None = None,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.opened: asyncio.Future[bool] = loop.create_future()
        self._line, self._lost, self.closed = line or Line(client), lost, False
        self._reader = Reader(loop, self._line.socket, deliver)
        self._monitor = Reader(loop, self._line.monitor, self._on_event)

    def send(self, frames: Frames) -> None:
        try:
            self._reader.send(frames)
        except zmq.ZMQError:
            raise Fault(BUSY, "The supervisor is not reading. See `pipeyard health`.") from None

    def _on_event(self, event: Frames) -> None:
        up = Line.is_up(event)
        if not self.opened.done():
            self.opened.set_result(up)
        elif not up:
            self._reader.drain(1 << 30)  # answers that beat the disconnection still count
            self.close()
            self._lost()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._reader.close()
            self._monitor.close()
            self._line.close()


class _Call(Pending):
    def __init__(
        self,
        id: int,
        order: Order[Any, Any],
        caller: Caller | None,
        on_note: Callable[[Note[Any]], None] | None,
    ) -> None:
        super().__init__(id, order, caller)
        self.order, self.on_note = order, on_note
        self.answer: asyncio.Future[Response[Any]] = asyncio.get_running_loop().create_future()

    def fail(self, fault: Fault) -> None:
        if not self.answer.done():
            self.answer.set_exception(fault)


class AsyncClient:
    def __init__(
        self, caller: Caller | None = None, *, nested: bool = False, starts_only_for: str | None = None
    ) -> None:
        """A `nested` client belongs to a worker: it never starts a supervisor. One that polls would undo
        `pipeyard down`, so it can name the one operation that may start a supervisor."""
        self.caller = caller
        self.name = os.urandom(8).hex()
        self._nested, self._starts_only_for = nested, starts_only_for
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._prepared: Line | None = None
        self._replaces_outdated = not nested  # the drain would wait for this worker
        self._outdated = self._is_foreign = False
        self._hurry = asyncio.Event()
        self._calls: dict[int, _Call] = {}
        self._offers: dict[str, frozenset[str]] = {}
        self._last_id = 0
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Requests with an ID are left to finish, so that asking again finds their outcome."""
        if self._connecting:
            self._connecting.cancel()
        if self._connection:
            self._connection.close()
        if self._prepared:
            self._prepared.close()
        if self._timer:
            self._timer.cancel()
        self._connection = self._connecting = self._prepared = self._timer = None
        for call in self._calls.values():
            call.answer.cancel()

    async def ask(
        self, order: Order[ReplyT, NoteT], on_note: Callable[[Note[NoteT]], None] | None = None
    ) -> Response[ReplyT]:
        """Send an order and await its reply. Cancelling the wait cancels the work. Raises Fault."""
        self._last_id = id = self._last_id + 1
        call = _Call(id, order, self.caller, on_note)
        call.request.nested = self._nested
        self._calls[id] = call
        if sent := SENT.get():
            sent.enter(call)
        self._send(call)
        if not (self._timer or call.request.standing):
            self._timer = asyncio.get_running_loop().call_later(TICK, self._expire)
        try:
            return await call.answer
        except asyncio.CancelledError:
            if call.sent:
                self._tell(wire.Cancel(id))
            raise
        finally:
            del self._calls[id]

    def _expire(self) -> None:
        """One timer serves all calls, since each has more patience than a tick. It also keeps their clocks running."""
        timed = [call for call in self._waiting() if not call.request.standing]
        for call in timed:
            if call.patience() <= 0:
                call.fail(call.overdue())
        left = [call.patience() for call in timed if not call.answer.done()]
        self._timer = asyncio.get_running_loop().call_later(min(TICK, *left), self._expire) if left else None

    def could_repeat(self, requests: list[Pending]) -> bool:
        """Whether the work that made these requests could begin again elsewhere, and have no second effect."""
        return all(request.accept(self._offers) or request.could_be_made_anew() for request in requests)

    def _send(self, call: _Call) -> None:
        if self._connection:
            if self._is_foreign:
                self._outdated = launch.should_replace()  # its agents may have finished since
            if self._outdated and call.request.route:
                self._tell(UPGRADE)  # the next supervisor gets the call
                return
            try:
                if self._is_foreign and call.request.route:
                    launch.require_our_revision()
                self._connection.send(call.outgoing())
            except Fault as fault:
                call.fail(fault)
        elif self._connecting:
            self._hurry.set()
        else:
            self._connecting = asyncio.create_task(self._connect())

    def _tell(self, message: wire.Message, frames: Frames = ()) -> None:
        if self._connection:
            with suppress(Fault):  # a supervisor this far behind lets the deadline do the job
                self._connection.send([wire.pack(message), *frames])

    def _waiting(self) -> list[_Call]:
        return [call for call in self._calls.values() if not call.answer.done()]

    async def _connect(self) -> None:
        try:
            if not await self._try_to_connect():
                from tenacity import AsyncRetrying  # few processes get here, and each would keep it in memory

                await AsyncRetrying(self._pause, **reconnecting())(self._try_to_connect)
        except (Fault, zmq.ZMQError) as error:
            for call in self._waiting():
                call.fail(error if isinstance(error, Fault) else Fault(UNAVAILABLE, f"No bus: {error}."))
        self._connecting = None

    async def _try_to_connect(self) -> bool:
        """False if that is worth another try."""
        while self._waiting() and not await self._open():
            self._hurry.clear()
            if not await self._summon():
                return False
        return True

    async def _pause(self, seconds: float) -> None:
        """A new request cuts it short. Subscriptions alone can wait longer."""
        patient = all(call.request.standing for call in self._waiting())
        await within(4 * seconds if patient else seconds, self._hurry.wait())

    async def _open(self) -> bool:
        connection = Connection(self.name, self._receive, self._lose, self._prepared)
        self._connection = self._prepared = None
        try:
            if not await connection.opened or connection.closed:
                return False
            self._connection = connection
        finally:
            if not self._connection:
                connection.close()
        waiting = self._waiting()
        self._outdated = self._replaces_outdated and launch.should_replace()
        self._is_foreign = self._replaces_outdated and launch.is_foreign()
        for call in waiting:
            self._send(call)
        return True

    async def _summon(self) -> bool:
        """Start a supervisor if a request calls for one. True if that was done."""
        urgent = [call for call in self._waiting() if not call.request.standing]
        try:
            if urgent:
                launch.require_no_sandbox()
            starting = (call for call in urgent if self._starts_only_for in (None, call.request.op))
            if any(call.starts_supervisor for call in starting):
                return await asyncio.to_thread(service.start_supervisor)
            if urgent and not launch.is_running():
                for call in urgent:
                    call.fail(call.without_supervisor())
        except Fault as fault:
            for call in urgent:
                call.fail(fault)
        return False

    def _lose(self) -> None:
        self._connection = None
        for call in self._waiting():
            try:
                call.lose(self._offers)
                self._send(call)
            except Fault as fault:
                call.fail(fault)

    def _receive(self, frames: list[bytes]) -> None:
        message = wire.unpack(frames[0])
        if isinstance(message, wire.Dismiss) and self._connection:
            self._connection.close()
            self._lose()
        if isinstance(message, wire.Offer):
            self._offers[message.key] = message.repeatable
        if not isinstance(message, wire.Reply | wire.Note | wire.Held):
            return
        call = self._calls.get(message.id)
        if not call or call.answer.done():
            return
        if isinstance(message, wire.Reply):
            call.answered(message)
            if not message.error:
                call.answer.set_result(Response(frames[1:], message.replayed, call.order.reply, call.age()))
            elif message.error.code == CLOSING and not self._nested:
                call.sent = False  # the next supervisor gets it
            else:
                call.fail(message.fault())
        elif isinstance(message, wire.Held):
            call.request.ticket = message.ticket
        elif call.on_note:
            call.on_note(Note(frames[1:], call.order.note, partial(self._tell, wire.Note(message.id))))

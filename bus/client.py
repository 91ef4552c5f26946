"""The blocking client, for short commands. One thread, one request at a time."""

import math
import os
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import zmq

from . import sockets, wire
from .errors import CLOSING
from .operation import Bus, Note, NoteT, Order, ReplyT, Response
from .pending import UPGRADE, Pending, reconnecting
from .sockets import Line
from .system import clock, launch, service
from .wire import Caller, Request

T = TypeVar("T")
P = ParamSpec("P")
_POLLIN = int(zmq.POLLIN)


class Watcher:
    """Keeps a client company while it waits. What one of its methods raises ends the request."""

    fd: int | None = None  # `wake` is called when this is readable
    replaces_outdated = True  # False if it has made sure that the supervisor is of this build
    every: float | None = None  # seconds between calls of `waiting`

    def sending(self, pending: Pending) -> None:
        """The request is about to leave."""

    def learned(self, pending: Pending) -> None:
        """The request has become safer to send again: it has a ticket, is repeatable, or was turned away."""

    def finds_no_supervisor(self) -> None:
        """The client is about to start one, or to wait for one."""

    def wake(self) -> None: ...

    def waiting(self, request: Request, seconds: float) -> None: ...

    def needs_approval(self, waiting: wire.Waiting) -> None: ...

    def replayed(self, request_id: str) -> None:
        """Nothing ran now: the answer is the stored outcome of that ID."""

    def rest(self) -> None:
        """The wait is over."""


class Client:
    def __init__(self, caller: Caller | None = None, watcher: Watcher | None = None) -> None:
        self.caller, self.watcher = caller, watcher or Watcher()
        self.name = os.urandom(8).hex()
        self._line: Line | None = None
        self._prepared: Line | None = None
        self._offers: dict[str, frozenset[str]] = {}
        self._last_id = 0
        self._next_word = 0.0  # when the watcher next hears that we are waiting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for line in filter(None, (self._line, self._prepared)):
            line.close()
        self._line = self._prepared = None

    def prepare(self) -> None:
        """Begin to connect, so that the first request need not wait for that."""
        self._prepared = self._prepared or Line(self.name)

    def give_prepared(self) -> Line | None:
        """The unused connection, for another client of the same name."""
        line, self._prepared = self._prepared, None
        return line

    def ask(
        self, order: Order[ReplyT, NoteT], on_note: Callable[[Note[NoteT]], None] | None = None
    ) -> Response[ReplyT]:
        """Send an order and wait for its reply. Raises Fault."""

        self._last_id += 1
        pending = Pending(self._last_id, order, self.caller)
        while True:
            line = self._connect(pending)
            checks_build = order.route and self.watcher.replaces_outdated
            outdated = checks_build and launch.should_replace()
            if checks_build and not outdated:
                launch.require_our_revision()
            self.watcher.sending(pending)
            sockets.send(line.socket, [wire.pack(UPGRADE)] if outdated else pending.outgoing())
            try:
                if answer := self._wait(line, pending, order, on_note):
                    return answer
            except KeyboardInterrupt:
                line.socket.set(zmq.LINGER, 200)
                sockets.send(line.socket, [wire.pack(wire.Cancel(pending.request.id))])
                self.close()
                raise
            finally:
                self.watcher.rest()
            self.close()
            pending.lose(self._offers)

    def run(
        self,
        procedure: Callable[Concatenate[Bus, P], Coroutine[Any, Any, T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Run one of `contracts/procedures.py`. It awaits nothing but `ask`, so it needs no event loop."""
        with closing(procedure(_NeverSuspending(self), *args, **kwargs)) as steps:
            try:
                steps.send(None)
            except StopIteration as end:
                return end.value
        raise RuntimeError("A procedure may await only its bus.")

    def _connect(self, pending: Pending) -> Line:
        if self._line and sockets.readable(self._line.monitor):
            self.close()
        if not self._line and not self._open(pending):
            from tenacity import Retrying  # few commands get here, and the import takes a while

            Retrying(**reconnecting())(self._open, pending)
        assert self._line
        return self._line

    def _open(self, pending: Pending) -> bool:
        """Connect, to a supervisor that is started for it if need be. False if that is worth another try."""
        while True:
            line = self._prepared = self._prepared or Line(self.name)
            is_up = self._poll(pending, line.monitor) and Line.is_up(sockets.receive(line.monitor))
            if is_up and not sockets.readable(
                line.monitor
            ):  # one that was made long ago may have ended since
                self._line, self._prepared = line, None
                return True
            self.close()
            if pending.request.standing:
                return False
            if pending.patience() <= 0:
                raise pending.overdue()
            self.watcher.finds_no_supervisor()
            launch.require_no_sandbox()
            if not pending.starts_supervisor and not launch.is_running():
                raise pending.without_supervisor()
            if not (pending.starts_supervisor and service.start_supervisor()):
                return False

    def _poll(self, pending: Pending, *watched: sockets.Socket) -> bool:
        """Wait for one of these sockets. False if the request's time ran out first."""
        watcher, request = self.watcher, pending.request
        events: list[tuple[Any, int]] = [(socket, _POLLIN) for socket in watched]
        if watcher.fd is not None:
            events.append((watcher.fd, _POLLIN))
        while True:
            patience = math.inf if request.standing else max(0, pending.patience())
            wait = min(patience, clock.TICK)
            ready: list[object] = [source for source, _ in zmq.zmq_poll(events, math.ceil(wait * 1000))]
            if watcher.fd in ready:
                watcher.wake()
                ready.remove(watcher.fd)
            if watcher.every and not request.standing and time.monotonic() >= self._next_word:
                self._next_word = time.monotonic() + watcher.every
                watcher.waiting(request, pending.age())
            if ready or not patience:
                return bool(ready)

    def _wait(
        self,
        line: Line,
        pending: Pending,
        order: Order[ReplyT, NoteT],
        on_note: Callable[[Note[NoteT]], None] | None,
    ) -> Response[ReplyT] | None:
        """None if the connection ended first."""
        id = pending.request.id
        while self._poll(pending, line.socket, line.monitor):
            if not sockets.readable(line.socket):
                return None
            header, *frames = sockets.receive(line.socket)
            match wire.unpack(header):
                case wire.Reply() as reply if reply.id == id:
                    pending.answered(reply)
                    if not reply.error:
                        if reply.replayed and (ticket := pending.request.ticket) and ticket.keep:
                            self.watcher.replayed(ticket.id)
                        return Response(frames, reply.replayed, order.reply, pending.age())
                    if reply.error.code != CLOSING:
                        raise reply.fault()
                    pending.sent = False  # wait for it to go, then ask the next one
                    self.watcher.learned(pending)
                case wire.Note() as note if note.id == id and on_note:
                    answer: list[bytes] = []
                    on_note(Note(frames, order.note, answer.extend))
                    if answer:
                        sockets.send(line.socket, [wire.pack(wire.Note(id)), *answer])
                case wire.Held() as held if held.id == id:
                    pending.request.ticket = held.ticket
                    self.watcher.learned(pending)
                case wire.Waiting() as waiting if waiting.id == id:
                    self.watcher.needs_approval(waiting)
                case wire.Dismiss():
                    return None
                case wire.Offer() as offer:
                    self._offers[offer.key] = offer.repeatable
                    if pending.accept(self._offers):
                        self.watcher.learned(pending)
                case _:
                    pass
        raise pending.overdue()


class _NeverSuspending:
    def __init__(self, client: Client) -> None:
        self._client, self.name = client, client.name

    async def ask(
        self, order: Order[ReplyT, NoteT], on_note: Callable[[Note[NoteT]], None] | None = None
    ) -> Response[ReplyT]:
        return self._client.ask(order, on_note)

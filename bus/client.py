"""The blocking client, for short commands. One thread, one request at a time."""

import os
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import zmq

from . import backoff, sockets, wire
from .errors import CLOSING
from .operation import Bus, Note, NoteT, Options, Order, ReplyT, Response, payload
from .pending import UPGRADE, Pending, not_running
from .sockets import Line
from .system import clock, launch
from .wire import Caller, Frames, Route

T = TypeVar("T")
P = ParamSpec("P")
OnNote = Callable[[Frames], Frames | None]  # what it returns is sent back as a note


class Client:
    def __init__(self, caller: Caller | None = None) -> None:
        self.caller = caller
        self.name = os.urandom(8).hex()
        self._line: Line | None = None
        self._offers: dict[str, frozenset[str]] = {}
        self._last_id = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._line:
            self._line.close()
            self._line = None

    def ask(
        self, order: Order[ReplyT, NoteT], on_note: Callable[[Note[NoteT]], None] | None = None
    ) -> Response[ReplyT]:
        """Send an order and wait for its reply. Raises Fault."""

        def deliver(frames: Frames) -> Frames:
            answer: list[bytes] = []
            if on_note:
                on_note(Note(frames, order.note, answer.extend))
            return answer

        got = self.call(order.route, order.op, *order.frames, on_note=deliver, **order.options)
        return Response(got.frames, got.replayed, order.reply)

    def run(
        self, flow: Callable[Concatenate[Bus, P], Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a flow of `contracts/flows.py`. It awaits nothing but `ask`, so it needs no event loop."""
        with closing(flow(_NeverSuspending(self), *args, **kwargs)) as steps:
            try:
                steps.send(None)
            except StopIteration as end:
                return end.value
        raise RuntimeError("A flow may await only its bus.")

    def call(
        self,
        route: Route | None,
        op: str,
        body: object = None,
        *blobs: bytes,
        on_note: OnNote | None = None,
        **options: Unpack[Options],
    ) -> Response[object]:
        """The untyped form of `ask`, which programs outside Pipeyard may use."""
        self._last_id += 1
        pending = Pending(self._last_id, route, op, payload(body, *blobs), options, self.caller)
        while True:
            line = self._connect(pending)
            outdated = route and launch.is_outdated()
            sockets.send(line.socket, [wire.pack(UPGRADE)] if outdated else pending.outgoing())
            try:
                if answer := self._wait(line, pending, on_note):
                    return answer
            except KeyboardInterrupt:
                line.socket.set(zmq.LINGER, 200)
                sockets.send(line.socket, [wire.pack(wire.Cancel(pending.request.id))])
                self.close()
                raise
            self.close()
            pending.lose(self._offers)

    def _connect(self, pending: Pending) -> Line:
        if self._line and sockets.readable(self._line.monitor):
            self.close()
        failures = 0
        while not self._line:
            line = Line(self.name)
            if _is_ready(line.monitor, pending) and Line.is_up(sockets.receive(line.monitor)):
                self._line = line
                break
            line.close()
            if not pending.request.standing:
                if pending.patience() <= 0:
                    raise pending.overdue()
                if not pending.starts_supervisor:
                    if not launch.is_running():
                        raise not_running()
                elif launch.start_supervisor():
                    continue
            failures += 1
            time.sleep(backoff.delay(failures, first=0.02, most=0.25))
        return self._line

    def _wait(self, line: Line, pending: Pending, on_note: OnNote | None) -> Response[object] | None:
        """None if the connection ended first."""
        poller = zmq.Poller()
        poller.register(line.socket, zmq.POLLIN)
        poller.register(line.monitor, zmq.POLLIN)
        id = pending.request.id
        while _is_ready(poller, pending):
            if not sockets.readable(line.socket):
                return None
            header, *frames = sockets.receive(line.socket)
            match wire.unpack(header):
                case wire.Reply() as reply if reply.id == id:
                    pending.answered(reply)
                    if not reply.error:
                        return Response(frames, reply.replayed)
                    if reply.error.code != CLOSING:
                        raise reply.fault()
                    pending.sent = False  # wait for it to go, then ask the next one
                case wire.Note() as note if note.id == id and on_note:
                    if response := on_note(frames):
                        sockets.send(line.socket, [wire.pack(wire.Note(id)), *response])
                case wire.Held() as held if held.id == id:
                    pending.request.ticket = held.ticket
                case wire.Dismiss():
                    return None
                case wire.Offer() as offer:
                    self._offers[offer.key] = offer.repeatable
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


def _is_ready(source: zmq.Poller | sockets.Socket, pending: Pending) -> bool:
    """Wait until there is something to read, or the request's time is up."""
    if pending.request.standing:
        return bool(source.poll())
    while not source.poll(max(0, int(min(pending.patience(), clock.TICK) * 1000) + 1)):
        if pending.patience() <= 0:
            return False
    return True

"""A confined session's socket. It speaks the bus's protocol, so the same `pipeyard` works inside."""

import asyncio
from collections.abc import Callable
from functools import partial

import zmq

from ....bus import errors, sockets, wire
from ....bus.aclient import AsyncClient
from ....bus.contracts.confinement import Listener
from ....bus.errors import Fault, Refused
from ....bus.operation import Note
from ....bus.system.tasks import Tasks
from ....bus.wire import Frames, Request
from .requests import Requests

_MOST_IN_FLIGHT = 128
_MOST_UNREAD = 1024  # messages. A peer that leaves more unread is taken to have gone
_PING_SECONDS = 1  # a failed send is the only sign of a vanished peer

Waiter = tuple[bytes, int]


class SessionSocket:
    def __init__(self, listener: Listener, say: Callable[[str], None]) -> None:
        """Raises Fault."""
        # Not nested, since the supervisor tells a worker more than it tells a caller.
        self._bus = AsyncClient(listener.caller, starts_only_for="")
        self._requests = Requests(self._bus, listener)
        self._tasks = Tasks(lambda error: say(f"the session's socket failed: {error!r}"))
        self._serving: dict[Waiter, asyncio.Task[None]] = {}
        self._notes: dict[Waiter, Note[bytes]] = {}  # the latest of each request, which its peer may answer
        self._socket = sockets.open_socket(zmq.ROUTER)
        self._socket.set(zmq.SNDHWM, _MOST_UNREAD)
        self._socket.set(zmq.RCVHWM, 1)
        try:
            self._socket.bind(f"ipc://{listener.path}")
        except zmq.ZMQError as error:
            self._socket.close()
            raise Fault(errors.START_FAILED, f"Cannot listen on {listener.path}: {error}.") from None
        self._reader = sockets.Reader(asyncio.get_running_loop(), self._socket, self._receive)
        self._tasks.start(self._ping())

    def close(self) -> None:
        for task in list(self._tasks):
            task.cancel()
        self._reader.close()
        self._socket.close()
        self._bus.close()

    def _receive(self, frames: list[bytes]) -> None:
        peer, payload = frames[0], frames[2:]
        try:
            message = wire.unpack(frames[1])
        except Fault as fault:
            return self._send(peer, wire.Reply(0, wire.Error.of(fault)))
        if isinstance(message, Request):
            waiter = (peer, message.id)
            if waiter in self._serving or len(self._serving) >= _MOST_IN_FLIGHT:
                refusal = Refused(errors.BUSY, f"This session has {len(self._serving)} requests in flight.")
                return self._send(peer, wire.Reply(message.id, wire.Error.of(refusal)))
            self._serving[waiter] = task = self._tasks.start(self._serve(waiter, message, payload))
            task.add_done_callback(partial(self._forget, waiter))
        elif isinstance(message, wire.Cancel) and (task := self._serving.get((peer, message.id))):
            task.cancel()
        elif isinstance(message, wire.Note) and payload and (note := self._notes.get((peer, message.id))):
            note.answer(payload[0])
        return None

    def _forget(self, waiter: Waiter, _task: object) -> None:
        del self._serving[waiter]
        self._notes.pop(waiter, None)

    async def _serve(self, waiter: Waiter, request: Request, payload: Frames) -> None:
        peer, id = waiter

        def pass_on(note: Note[bytes]) -> None:
            self._notes[waiter] = note
            self._send(peer, wire.Note(id), note.frames)

        try:
            wire.check_size(payload, "the request")
            response = await self._requests.perform(request, payload, pass_on)
            self._send(peer, wire.Reply(id, replayed=response.replayed), response.frames)
        except Fault as fault:
            self._send(peer, wire.Reply(id, wire.Error.of(fault)))

    def _send(self, peer: bytes, message: wire.Message, frames: Frames = ()) -> None:
        try:
            self._reader.send([peer, wire.pack(message), *frames])
        except zmq.ZMQError:
            for waiter, task in self._serving.items():
                if waiter[0] == peer:
                    task.cancel()

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(_PING_SECONDS)
            for peer in {peer for peer, _ in self._serving}:
                self._send(peer, wire.Ping())

"""ZeroMQ sockets with the options that make loss visible."""

import os
import sys
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import zmq
import zmq.backend

from .system.limits import limit
from .system.paths import socket_path

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .wire import Frames

Socket = zmq.Socket[bytes]

# Plain integers: pyzmq's enums are slow to combine, and this is the hot path.
_LAST = int(zmq.DONTWAIT)
_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_send = cast(Callable[..., None], zmq.backend.Socket.send)  # without a wrapper that doubles its cost
_MOST_MESSAGES = 16_384
_MESSAGE_OVERHEAD = 512  # bytes, for its header and ZeroMQ's own records
_BATCH = 64
_COPY_BYTES = 1 << 20  # lending a frame to ZeroMQ costs more than copying a smaller one


def open_socket(kind: int) -> Socket:
    socket = zmq.SyncContext.instance().socket(kind)
    socket.set(zmq.LINGER, 0)
    socket.set(zmq.SNDHWM, 0 if kind == zmq.ROUTER else _MOST_MESSAGES)  # the supervisor counts bytes instead
    if kind == zmq.ROUTER:
        socket.set(zmq.ROUTER_MANDATORY, 1)
        # A backstop only: it disconnects without a word, so senders check the limit themselves.
        socket.set(zmq.MAXMSGSIZE, 2 * limit("MAX_MESSAGE_BYTES") + (1 << 20))
    return socket


def weight(frames: "Frames") -> int:
    return _MESSAGE_OVERHEAD + sum(map(len, frames))


class Backlog:
    """The bytes for one peer that ZeroMQ still holds.

    It tells when it is done with a frame that it was lent, so one is lent after every `STEP` bytes.
    """

    STEP = 256 << 10

    def __init__(self) -> None:
        self._bytes = self._since_mark = 0
        self._marks: deque[tuple[zmq.MessageTracker, int]] = deque()

    def exceeds(self, size: int) -> bool:
        while self._bytes > size and self._marks and self._marks[0][0].done:
            self._bytes -= self._marks.popleft()[1]
        return self._bytes > size

    def send_last(self, socket: Socket, frames: "Frames") -> None:
        size = weight(frames)
        if self._since_mark + size < self.STEP:
            _send(socket, frames[-1], _LAST)
            self._since_mark += size
        else:
            lent = zmq.Frame(frames[-1], track=True, copy=False)
            socket.send(lent, _LAST)
            self._marks.append((cast(zmq.MessageTracker, lent.tracker), self._since_mark + size))
            self._since_mark = 0
        self._bytes += size


def send(socket: Socket, frames: "Frames", backlog: Backlog | None = None) -> None:
    """Raises ZMQError if the peer is gone or its queue is full."""
    for frame in frames[:-1]:
        _send(socket, frame, _MORE, len(frame) < _COPY_BYTES)
    if backlog:
        backlog.send_last(socket, frames)
    else:
        _send(socket, frames[-1], _LAST, len(frames[-1]) < _COPY_BYTES)


def readable(socket: Socket) -> bool:
    return bool(cast(int, socket.get(_EVENTS)) & _POLLIN)


def receive(socket: Socket) -> list[bytes]:
    frame = socket.recv(copy=False)  # to ask a frame whether more follow is quicker than to ask the socket
    frames = [frame.bytes]
    while frame.more:
        frame = socket.recv(copy=False)
        frames.append(frame.bytes)
    return frames


class Line:
    """One connection to the supervisor. It is replaced, never reconnected, so no backlog can follow it."""

    def __init__(self, client: str) -> None:
        self.socket = open_socket(zmq.DEALER)
        self.socket.set(zmq.ROUTING_ID, f"{client}/{os.urandom(4).hex()}".encode())
        self.socket.set(zmq.RECONNECT_IVL, 1 << 30)
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED
        self.monitor = self.socket.get_monitor_socket(events, f"inproc://monitor-{os.urandom(8).hex()}")
        self.socket.connect(f"ipc://{socket_path()}")

    @staticmethod
    def is_up(event: "Frames") -> bool:
        """Whether a message from `monitor` announces the connection, as opposed to its end."""
        return int.from_bytes(event[0][:2], sys.byteorder) == zmq.EVENT_HANDSHAKE_SUCCEEDED

    def close(self) -> None:
        self.socket.disable_monitor()
        self.monitor.close(0)
        self.socket.close()


class Reader:
    """Hands each message of a socket to a callback on the event loop, without a task per message."""

    def __init__(
        self,
        loop: "AbstractEventLoop",
        socket: Socket,
        deliver: Callable[[list[bytes]], None],
        receive: Callable[[Socket], list[bytes]] = receive,
    ) -> None:
        self._loop, self._socket, self._deliver, self._receive = loop, socket, deliver, receive
        self._fd = cast(int, socket.get(zmq.FD))
        self._draining = self._closed = False
        loop.add_reader(self._fd, self.drain)
        loop.call_soon(self.drain)

    def drain(self, most: int = _BATCH) -> None:
        self._draining = True
        try:
            for _ in range(most):
                if self._closed or not readable(self._socket):
                    return
                self._deliver(self._receive(self._socket))
        except BaseException:
            self._loop.call_soon(self.drain)
            raise
        finally:
            self._draining = False
        self._loop.call_soon(self.drain)

    def send(self, frames: "Frames", backlog: Backlog | None = None) -> None:
        try:
            send(self._socket, frames, backlog)
        finally:
            # The descriptor is edge-triggered, and a send may have used up the edge.
            if not self._draining and readable(self._socket):
                self._loop.call_soon(self.drain)

    def close(self) -> None:
        self._closed = True
        self._loop.remove_reader(self._fd)

"""Keeps the supervisor from running out of file descriptors, on which libzmq would abort the process.

libzmq accepts every connection by itself. The system gives out the lowest free descriptor, so a high one
shows that few are left. A connection that gets one is a guest: it may ask the supervisor about itself,
its other requests are refused, and it is cut off when later guests need its place. Workers are let in.

libzmq reports each connection to a thread of ours, and stops accepting when about 1,000 reports are unread.
That number cannot be lowered. So with `WANTED_LIMIT` descriptors no burst can use them up, however late the
thread is. With far fewer, one that arrives while the thread waits for a processor can.
"""

import os
import resource
import socket
import threading
from contextlib import suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from ..bus import sockets

WANTED_LIMIT = 8192  # workers fill at most 3/4 of it and guests 1/16, which leaves 1,536 for a burst
_REPORTS = "inproc://door"


class Door:
    def __init__(self, router: sockets.Socket) -> None:
        """Make this before the socket is bound."""
        self._limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % (1 << 63), 1 << 20)
        self._first_guest, self._most_guests = self._limit // 2, self._limit // 16
        self._guests: dict[int, None] = {}  # descriptors, oldest first
        self._lock = threading.Lock()
        self._sender = -1
        router.set(zmq.BACKLOG, min(1024, self._limit // 8))
        events = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_MONITOR_STOPPED
        router.monitor(_REPORTS, events)
        monitor = sockets.open_socket(zmq.PAIR)
        monitor.set(zmq.RCVHWM, 1)  # it is added to the 1,000 of libzmq's own end
        monitor.connect(_REPORTS)
        # A thread, because connections keep coming while the loop is busy.
        threading.Thread(target=self._watch, args=(monitor,), daemon=True).start()

    def _watch(self, monitor: sockets.Socket) -> None:
        with monitor, suppress(zmq.ContextTerminated):
            while (event := recv_monitor_message(monitor))["event"] != zmq.EVENT_MONITOR_STOPPED:
                with self._lock:
                    self._guests.pop(event["value"], None)
                    if event["event"] == zmq.EVENT_ACCEPTED and event["value"] >= self._first_guest:
                        self._guests[event["value"]] = None
                    if len(self._guests) > self._most_guests:
                        self._cut_oldest()

    def _cut_oldest(self) -> None:
        del self._guests[oldest := next(iter(self._guests))]
        with suppress(OSError):  # it has just gone by itself
            connection = socket.socket(fileno=oldest)
            try:
                connection.shutdown(socket.SHUT_RDWR)
            finally:
                connection.detach()  # libzmq closes it

    def receive(self, router: sockets.Socket) -> list[bytes]:
        """A message. While there are guests, this also notes which connection it came from."""
        self._sender = -1
        if not self._guests:
            return sockets.receive(router)
        frames = router.recv_multipart(copy=False)
        self._sender = int(frames[-1].get(zmq.SRCFD))
        return [frame.bytes for frame in frames]

    def admits_sender(self, *, is_worker: bool) -> bool:
        """Whether the sender of the last message may stay for good."""
        if self._sender not in self._guests:
            return True
        if is_worker or self._lowest_free() < self._first_guest:
            with self._lock:
                self._guests.pop(self._sender, None)
            return True
        return False

    def refusal(self) -> str | None:
        """Why a new client would be refused now."""
        return None if self._lowest_free() < self._first_guest else self.shortage()

    def shortage(self) -> str:
        return (
            f"The supervisor has too many connections for its limit of {self._limit} open files. "
            "Close some clients, or raise `ulimit -n` and restart it."
        )

    def warning(self) -> str | None:
        if self._limit >= WANTED_LIMIT:
            return None
        return (
            f"the hard limit of open files is {self._limit}, so a sudden crowd of connections could end the "
            f"supervisor: raise `ulimit -Hn` to {WANTED_LIMIT}"
        )

    def has_room_for_worker(self) -> bool:
        return self._lowest_free() < self._limit * 3 // 4

    def _lowest_free(self) -> int:
        try:
            os.close(fd := os.dup(2))
        except OSError:
            return self._limit
        return fd

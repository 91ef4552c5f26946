"""One request from a process that lives for milliseconds. Importing `client` would cost more than the call."""

import json
import os
import time
from typing import Any, cast

import msgpack  # pyright: ignore[reportMissingTypeStubs]
import zmq

from . import sockets
from .errors import CLOSING, DEADLINE, OUTCOME_UNKNOWN, Fault
from .sockets import Line
from .system import launch
from .system.limits import exceeded, limit

_codec = cast(Any, msgpack)
_GRACE = 0.75  # the supervisor enforces the deadline; we step in only when it does not


def call(kind: str, op: str, body: object, blob: bytes, timeout: float) -> list[bytes]:
    """The payload of the reply from the built-in worker of this kind. Raises Fault."""
    deadline, frames = time.monotonic() + timeout, [json.dumps(body).encode(), blob]
    if sum(map(len, frames)) > limit("MAX_MESSAGE_BYTES"):
        raise exceeded("MAX_MESSAGE_BYTES", "The size of the request")
    route = {"key": kind, "kind": kind, "name": kind, "concurrency": 1024}
    header = {"type": "request", "id": 1, "op": op, "route": route, "timeout": timeout}
    line = Line(os.urandom(8).hex())
    try:
        _wait(deadline, line.monitor)
        if Line.is_up(sockets.receive(line.monitor)):
            if not launch.is_outdated():
                sockets.send(line.socket, [_codec.packb([1, header]), *frames])
                return _reply(line, deadline)
            # Alone on this line: a request behind it might be lost unread, and count as unknown.
            sockets.send(
                line.socket, [_codec.packb([1, {"type": "request", "id": 1, "op": "upgrade"}]), b"{}"]
            )
            _wait(deadline, line.monitor)
    except Fault as fault:
        if fault.code != CLOSING:
            raise
    finally:
        line.close()

    # Nothing has run. The full client starts a supervisor, or waits for the next.
    from .client import Client
    from .context import service

    with Client() as bus:
        return list(bus.call(service(kind), op, *frames, timeout=max(0, deadline - time.monotonic())).frames)


def _reply(line: Line, deadline: float) -> list[bytes]:
    while True:
        _wait(deadline, line.socket, line.monitor)
        if not sockets.readable(line.socket):
            raise Fault(OUTCOME_UNKNOWN, "The supervisor stopped while the request was in flight.")
        header, *frames = sockets.receive(line.socket)
        message = _codec.unpackb(header)[1]
        if message["type"] != "reply":
            continue
        if error := message.get("error"):
            raise Fault(error["code"], error["message"], untouched=error.get("untouched", False))
        return frames


def _wait(deadline: float, *watched: sockets.Socket) -> None:
    poller = zmq.Poller()
    for socket in watched:
        poller.register(socket, zmq.POLLIN)
    if not poller.poll(max(0, int((deadline + _GRACE - time.monotonic()) * 1000))):
        raise Fault(DEADLINE, "The supervisor did not answer in time. See `pipeyard health`.")

"""`python -m pipeyard.adapters.front`, which only the supervisor runs.

To the supervisor this is a worker, with a lifeline, pings and restarts. To the bus it is many ordinary clients.
"""

import asyncio
import gc
import os
import resource
import signal
import sys

import msgspec
import uvloop
import zmq

from ...bus import errors, wire
from ...bus.aclient import Connection
from ...bus.system import logs
from ...bus.wire import Route
from ..cli import main as cli
from .listener import MOST_CALLERS, Listener

_WARM_COMMANDS = ("hook", "tool", "run")
_SOCKETS_PER_CALLER = 3
_FILES_PER_CALLER = 8


def _make_room() -> int:
    """Raise the limits that many callers would reach. Returns how many fit."""
    zmq.SyncContext.instance().set(zmq.MAX_SOCKETS, _SOCKETS_PER_CALLER * (MOST_CALLERS + 64))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_PER_CALLER * (MOST_CALLERS + 8)
    if 0 <= soft < wanted:
        soft = wanted if hard < 0 else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return soft // _FILES_PER_CALLER - 8
    return MOST_CALLERS


async def _main(route: Route, generation: int) -> None:
    loop, over = asyncio.get_running_loop(), asyncio.Event()
    listener = Listener(loop, _make_room(), logs.Log(route.name))
    # Only the supervisor holds the other end of stdin, so its end means stop, or that it has died.
    loop.add_reader(0, lambda: (loop.remove_reader(0), over.set()))
    loop.add_signal_handler(signal.SIGTERM, over.set)

    def send(message: wire.Message, *frames: bytes) -> None:
        message.generation = generation
        connection.send([wire.pack(message), *frames])

    def receive(frames: list[bytes]) -> None:
        message = wire.unpack(frames[0])
        if isinstance(message, wire.Ping):
            send(wire.Pong())
        elif isinstance(message, wire.Request) and listener.is_reachable():
            send(wire.Reply(message.id), b"{}")
        elif isinstance(
            message, wire.Request
        ):  # its socket was deleted, and the next generation makes another
            send(wire.Leave(route.key, error=wire.Error(errors.UNAVAILABLE, "Its socket was deleted.")))

    connection = Connection(f"worker-{os.urandom(8).hex()}", receive, over.set)
    if await connection.opened:
        listener.open()
        send(wire.Hello(route.key))
        await over.wait()
        await listener.close()


def main() -> None:
    gc.disable()  # importing makes many objects and no garbage
    for name in _WARM_COMMANDS:
        cli.load(name)
    gc.freeze()
    gc.enable()
    sys.setswitchinterval(0.001)  # a busy command's thread soon lets the others in
    assignment = sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4)))
    uvloop.new_event_loop().run_until_complete(
        _main(*msgspec.msgpack.decode(assignment, type=tuple[Route, int]))
    )
    os._exit(0)  # whatever is still running is carried on by its launcher


if __name__ == "__main__":
    main()

"""The warm image: a process with the workers' code loaded, from which each is forked in milliseconds.

It has no thread and no bus socket. A worker's route, which may hold secrets, goes straight to that worker's stdin.
`python -m pipeyard.supervisor.image FD` is the image that replaces a lost or outdated one.
"""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import msgspec

from ..bus.system import build, launch, processes

_ANSWER_SECONDS = 5
_ORDER_BYTES = 4096


class Order(msgspec.Struct):
    """With it come two descriptors: the worker's input, and its output."""

    module: str
    kind: str
    tag: str


class Image:
    """The supervisor's end. It takes one order at a time."""

    def __init__(
        self, child: "subprocess.Popen[bytes] | processes.Adopted", link: socket.socket, content: str
    ) -> None:
        self.pid, self._child, self._link, self._content = child.pid, child, link, content
        self._process = processes.read(child.pid)
        link.settimeout(_ANSWER_SECONDS)

    @classmethod
    def from_this_process(cls) -> "Image":
        """This shares its memory, and saves its imports. Call it before there is a thread, a loop or a store."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        gc.freeze()
        if not (pid := os.fork()):
            _serve(theirs.detach())
        theirs.close()
        return cls(processes.Adopted(pid), ours, build.ours().content)

    @classmethod
    def from_the_install(cls) -> "Image":
        """Raises OSError."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            content, fd = build.ours().as_now().content, theirs.fileno()
            argv = launch.module_command("supervisor.image", str(fd))
            return cls(
                processes.start(argv, env=launch.daemon_environment(), cwd="/", pass_fds=[fd]), ours, content
            )

    def is_usable(self) -> bool:
        """Not once the install has changed, as what a worker imports later would not fit."""
        is_alive = self._process and processes.lives(self._process) and not processes.is_stopped(self.pid)
        return bool(is_alive) and build.ours().as_now().content == self._content

    def when_gone(self, hear: Callable[[int], object]) -> None:
        processes.exit_of(self._child).add_done_callback(lambda status: hear(status.result()))

    async def fork(self, order: Order, stdin: int, stdout: int) -> processes.Adopted:
        """The worker, which is our own child by then. Raises OSError or ValueError."""
        socket.send_fds(self._link, [msgspec.json.encode(order)], [stdin, stdout])
        return processes.Adopted(int(await asyncio.to_thread(self._link.recv, 32)))

    def close(self) -> None:
        self._link.close()
        if self._process:
            processes.send(self._process, signal.SIGKILL)


def _serve(fd: int) -> NoReturn:
    """Until the supervisor's end of the link closes."""
    try:
        gc.disable()  # all that it makes is frozen at the next fork anyway
        _detach(fd)
        workers = import_module("pipeyard.workers.__main__")
        workers.warm_up()
        with socket.socket(fileno=fd) as link:
            while (message := socket.recv_fds(link, _ORDER_BYTES, 2))[0]:
                order, streams = msgspec.json.decode(message[0], type=Order), message[1]
                workers.warm_up(order.kind)
                link.send(_fork(order, *streams))
                for stream in streams:
                    os.close(stream)
    finally:
        os._exit(0)


def _detach(link: int) -> None:
    """From all that the supervisor holds: its lock, its terminal, and the pipes of whoever started it."""
    os.setsid()
    _show_as("image")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    for fd in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, link}:
        with suppress(OSError):
            os.close(fd)
    for sig in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(sig, signal.SIG_DFL)  # as after exec, unless our caller ignored them


def _fork(order: Order, stdin: int, stdout: int) -> bytes:
    """Twice, so that the worker passes to the supervisor, and the image can die without it. Gives its pid."""
    gc.freeze()  # or a worker's collector would write to, and so copy, every page
    told, tell = os.pipe()
    if not (between := os.fork()):
        try:
            if not os.fork():
                os.setsid()
                os.write(tell, b"%d" % os.getpid())
                _become(order, stdin, stdout)
        finally:
            os._exit(0)
    os.close(tell)
    os.waitpid(between, 0)
    with open(told, "rb", buffering=0) as pid:
        return pid.read(32) or b"none"


def _become(order: Order, stdin: int, stdout: int) -> NoReturn:
    for source, target in ((stdin, 0), (stdout, 1), (stdout, 2)):
        os.dup2(source, target)
    os.closerange(3, 64)  # the image has only the lowest few
    os.environ[launch.TAG], sys.argv = order.tag, ["", order.kind]
    _show_as(order.kind)
    gc.enable()
    try:
        import_module(f"pipeyard.{order.module}.__main__").main()
    except SystemExit as end:
        print(end, file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _show_as(title: str) -> None:
    os.environ["SPT_NOENV"] = "1"  # or the title would overwrite the environment that `ps` shows
    from setproctitle import setproctitle

    setproctitle(f"pipeyard {title}")
    del os.environ["SPT_NOENV"]


if __name__ == "__main__":
    _serve(int(sys.argv[1]))

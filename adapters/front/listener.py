"""The front's socket, and the threads that each run one caller's command."""

import asyncio
import os
import socket
import threading
import time
import traceback
from contextlib import suppress

from ...bus.client import Client
from ...bus.system import logs, paths
from ..cli import main as cli
from ..launcher import protocol
from . import eligibility
from .invocation import Gone, InFront, Launcher, Leave
from .sessions import Sessions

MOST_CALLERS = 1000  # any further ones run in their own Python
_MOST_IDLE_THREADS = 2
_LAST_COMMANDS_SECONDS = 1.5


class Listener:
    def __init__(self, loop: asyncio.AbstractEventLoop, room: int, log: logs.Log) -> None:
        self._room, self._log = room, log
        self._sessions = Sessions(loop)
        self._socket = socket.socket(socket.AF_UNIX)
        self._path = paths.socket_path().removesuffix("sock") + "front"
        self._link = paths.state_file("front")
        self._lock = threading.Lock()
        self._idle = self._busy = 0  # threads
        self._closed = False

    def open(self) -> None:
        self._unlink()
        self._socket.bind(self._path)
        os.chmod(self._path, 0o600)
        self._socket.listen(1024)
        os.symlink(self._path, self._link)
        self._add_thread()

    def is_reachable(self) -> bool:
        return os.path.exists(self._link)

    def _unlink(self) -> None:
        for path in (self._link, self._path):
            with suppress(FileNotFoundError):
                os.unlink(path)

    async def close(self) -> None:
        """Commands that have their answer get a moment to print it.

        The socket's file stays: if the supervisor was killed, it may be a newer front's by now.
        """
        self._closed = True
        await self._sessions.close()
        deadline = time.monotonic() + _LAST_COMMANDS_SECONDS
        while self._busy and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    def _add_thread(self) -> None:
        threading.Thread(target=self._take_callers, daemon=True).start()

    def _take_callers(self) -> None:
        """The thread that accepts a caller runs its command, on a bus connection that it made beforehand."""
        while True:
            with self._lock:
                if self._idle >= _MOST_IDLE_THREADS:
                    return
                self._idle += 1
            with Client() as spare:
                spare.prepare()
                connection = self._accept()
                with self._lock:
                    self._idle, self._busy = self._idle - 1, self._busy + 1
                    is_last, has_room = not self._idle, self._busy <= self._room
                try:
                    if is_last:
                        self._add_thread()
                    self._attend(Launcher(connection), spare, has_room=has_room)
                except Gone:
                    pass
                except Exception as bug:  # the launcher finds us gone, and Python carries on
                    where = "".join(traceback.format_tb(bug.__traceback__))
                    self._log.say(f"{type(bug).__name__} in a command\n{where}")
                finally:
                    connection.close()
                    with self._lock:
                        self._busy -= 1
            eligibility.install.look_at_all()

    def _accept(self) -> socket.socket:
        while True:
            with suppress(ConnectionAbortedError):  # macOS tells of a caller that has already left
                return self._socket.accept()[0]

    def _attend(self, launcher: Launcher, spare: Client, *, has_room: bool) -> None:
        kind, version, memo, fields = launcher.receive()
        if self._closed:
            return
        try:
            if (kind, version) != (protocol.HELLO, protocol.VERSION) or not has_room:
                raise Leave
            remote = InFront(launcher, memo, fields, spare, self._sessions)
            if not eligibility.could_stand_in(remote.script, remote.env, remote.pid):
                raise Leave
            launcher.send(protocol.EXIT, cli.run(remote))
        except Leave:
            launcher.send(protocol.DIRECT)

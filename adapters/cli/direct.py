"""An invocation in the caller's own process."""

import os
import select
import sys
from typing import BinaryIO

from ...bus.system.spool import unread
from .invocation import Invocation, Stream


class Direct(Invocation):
    def __init__(self, words: list[str]) -> None:
        super().__init__(words, dict(os.environ), os.getpid(), filter(os.isatty, range(3)))
        self.has_stdin &= sys.stdin is not None
        # The number of a descriptor that was closed may by now be one of our own sockets.
        self._closed = {fd for fd, stream in ((1, sys.stdout), (2, sys.stderr)) if stream is None}

    @property
    def cwd(self) -> str | None:
        try:
            return os.getcwd()
        except FileNotFoundError:
            return None

    def open_input(self, path: str | None = None) -> BinaryIO:
        return open(0, "rb", closefd=False) if path is None else open(path, "rb")

    def unread_input(self) -> int:
        return unread(0)

    def send(self, stream: Stream, data: bytes) -> None:
        rest = memoryview(data)
        while rest and stream not in self._closed:
            try:
                rest = rest[os.write(stream, rest) :]
            except BlockingIOError:  # the caller made it non-blocking, and its mode is not ours to change
                select.select([], [stream], [])

    def need_own_process(self) -> None:
        pass

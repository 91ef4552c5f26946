"""A stream of bytes that moves to a private file once it is large, so no process holds it whole."""

import fcntl
import os
import sys
import termios
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, Self

from ..errors import INVALID_ARGUMENT, STORE_FAILED, Fault, Refused
from . import paths
from .limits import exceeded, limit

CHUNK = 1 << 20
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def spool_path(name: str) -> str:
    return os.path.join(paths.state_dir("spool"), os.path.basename(name))


class Spool:
    def __init__(self, data: bytes = b"") -> None:
        self._parts = [data]
        self._file: BinaryIO | None = None
        self.name: str | None = None  # of its file in the spool folder, if it has one
        self.size = len(data)
        self._counted = (0, 0)  # a size, and the characters at that size

    @classmethod
    def of_file(cls, path: str) -> Self:
        spool = cls()
        spool._file = open(path, "rb", buffering=0)  # noqa: SIM115 (closed by `close`)
        spool.size = os.fstat(spool._file.fileno()).st_size
        return spool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > limit("MAX_STREAM_BYTES"):
            raise exceeded("MAX_STREAM_BYTES", "The size of the stream")
        self._parts.append(chunk)
        if self.size > CHUNK:
            self.spill()

    def spill(self) -> None:
        try:
            if not self._file:
                self.name = os.urandom(12).hex()
                self._file = open(os.open(spool_path(self.name), os.O_RDWR | os.O_CREAT, 0o600), "r+b")  # noqa: SIM115
            self._file.writelines(self._parts)
            self._file.flush()
        except OSError as error:
            raise Fault(STORE_FAILED, f"Cannot write to {spool_path('')}: {error.strerror}.") from None
        self._parts = []

    def chunks(self) -> Iterator[bytes]:
        if not self._file:
            yield b"".join(self._parts)
            return
        for offset in range(0, self.size, CHUNK):
            yield os.pread(self._file.fileno(), CHUNK, offset)

    def check_size(self, reader: str) -> None:
        """Raises Fault if it is too large for a `reader` that cannot stream."""
        if self.size > limit("MAX_MESSAGE_BYTES"):
            raise exceeded("MAX_MESSAGE_BYTES", f"The size of the input of {reader}")

    def read(self, reader: str) -> bytes:
        self.check_size(reader)
        return b"".join(self.chunks())

    def head(self, characters: int) -> str:
        return next(self.chunks(), b"")[: characters * 4].decode(errors="replace")[:characters]

    def characters(self) -> int:
        """Code points, if it is UTF-8."""
        for _ in self.counting():
            pass
        return self._counted[1]

    def counting(self) -> Iterator[None]:
        """Counts for `characters`, and pauses between chunks, so that an event loop can do other work."""
        if self._counted[0] != self.size:
            characters = 0
            for number, chunk in enumerate(self.chunks()):
                if number:
                    yield
                characters += len(chunk if chunk.isascii() else chunk.translate(None, _CONTINUATION_BYTES))
            self._counted = (self.size, characters)

    def give_away(self) -> str | None:
        """The path of its file, which is now somebody else's to delete."""
        name, self.name = self.name, None
        return name and spool_path(name)

    def close(self) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
        with suppress(OSError):
            if path := self.give_away():
                os.unlink(path)
        self._parts = []


def copy_lines(file: BinaryIO, spool: Spool, start: int | None = None, end: int | None = None) -> None:
    """Copy a file, or its lines from `start` to `end`, counted from 1 and inclusive."""
    if start is None and end is None:
        while chunk := file.read(CHUNK):
            spool.write(chunk)
        return
    start, number = start or 1, 1
    if end is not None and end < start:
        raise Refused(INVALID_ARGUMENT, f"The end line, {end}, is before the start line, {start}.")
    while (end is None or number <= end) and (piece := file.readline(CHUNK)):
        if number >= start:
            spool.write(piece)
        number += piece.endswith(b"\n")
    if start > 1 and not spool.size:
        raise Refused(INVALID_ARGUMENT, f"The input ends before line {start}.")


def unread(fd: int) -> int:
    """The bytes that wait in a pipe. Only Linux tells at the writing end: elsewhere that gives 0."""
    try:
        return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:
        return 0

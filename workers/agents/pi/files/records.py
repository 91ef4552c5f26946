"""Lines of a session file, read as leniently as Pi reads them and never repaired."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO, NamedTuple

from .....bus import codec
from .....bus.codec import Json, is_object

_HEADER_LIMIT = 1 << 20  # As far as Pi looks for a header.
_PROBE = 160  # Enough of a line's start to hold its ID.


class Header(NamedTuple):
    id: str
    cwd: str | None


def as_string(value: object) -> str | None:
    return value if isinstance(value, str) else None


def timestamp(nanoseconds: int | None = None) -> str:
    """A time as Pi writes it; by default, now."""
    moment = datetime.now(UTC) if nanoseconds is None else datetime.fromtimestamp(nanoseconds / 1e9, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse(line: bytes) -> Json | None:
    """The object on a line, or None for a line that Pi would skip."""
    try:
        return value if is_object(value := codec.loads(line)) else None
    except ValueError:
        return None


def parse_entry(line: bytes) -> Json | None:
    entry = parse(line)
    if entry is None or entry.get("type") == "session" or not isinstance(entry.get("id"), str):
        return None
    return entry


def open_session(path: str) -> BinaryIO:
    # The flags cover a file swapped for a link or a FIFO since it was discovered.
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def read_header(file: BinaryIO) -> Header | None:
    """The header of a version 3 session, or None for any other file."""
    file.seek(0)
    room = _HEADER_LIMIT
    while room and (line := file.readline(room)):
        room -= len(line)
        if (first := parse(line)) is not None:
            valid = first.get("type") == "session" and first.get("version") == 3
            session_id = as_string(first.get("id"))
            return Header(session_id, as_string(first.get("cwd"))) if valid and session_id else None
    return None


class Follower:
    """Remembers how far a file was read, so that only appended lines are read again."""

    __slots__ = ("_last", "_offset", "_probes", "_stamp")

    def __init__(self) -> None:
        self._stamp = (0, 0, 0)
        self._offset = 0
        self._last = b"\n"
        self._probes: tuple[tuple[int, bytes], ...] = ()

    def continues(self, file: BinaryIO) -> bool:
        """Whether the file still starts with what was read. If not, begin with a new follower."""
        inode, size, _ = stamp = _stamp(file)
        if stamp == self._stamp or not self._offset:
            return True
        # Changed but no longer than before: that is never an append.
        if inode != self._stamp[0] or size <= self._stamp[1]:
            return False
        if self._last != b"\n" and os.pread(file.fileno(), 1, self._offset) not in b"\r\n":
            return False
        return all(os.pread(file.fileno(), len(seen), at) == seen for at, seen in self._probes)

    def lines(self, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
        """Each new line with its offset. A last line without LF counts once it is whole JSON, as in Pi."""
        stamp = _stamp(file)
        if stamp == self._stamp:
            return
        offset, size, last = self._offset, stamp[1], b""
        file.seek(offset)
        # Stopping at the size we saw keeps the stamp true, and ends the loop under a fast writer.
        while offset < size and (line := file.readline(size - offset)):
            if not line.endswith(b"\n") and parse(line) is None:
                break
            yield offset, line
            offset += len(line)
            last = line
        if last:
            end = last[-_PROBE:]
            self._probes = ((offset - len(last), last[:_PROBE]), (offset - len(end), end))
            self._last = last[-1:]
        self._offset, self._stamp = offset, stamp


def _stamp(file: BinaryIO) -> tuple[int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns

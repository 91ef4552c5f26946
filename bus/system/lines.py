"""Line-framed streams over pipes: MCP on stdio, and Pi's RPC."""

import asyncio
import os
import select
import stat
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from .limits import limit

_CHUNK = 1 << 16
_BIG_CHUNK = 1 << 20


class LineSplitter:
    """Splits on LF alone, since U+2028 may stand inside a JSON string."""

    def __init__(self, line: Callable[[bytes], None], too_long: Callable[[bytes], None], most: int = 0):
        """A line over the limit is dropped as it comes; `too_long` gets its two ends, at its end."""
        self._line, self._too_long = line, too_long
        self._most = most or limit("MAX_MESSAGE_BYTES")
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> None:
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            self._add(chunk[start:end])
            self.flush()
            start = end + 1
        if start < len(chunk):
            self._add(chunk[start:])

    def _add(self, part: bytes) -> None:
        self._size += len(part)
        self._parts.append(part)
        if self._size > self._most:
            ends = b"".join(self._parts if len(self._parts) < 5 else self._parts[:2] + self._parts[-2:])
            self._parts = [ends[:256], ends[256:][-256:]]

    def flush(self) -> None:
        line, size = b"".join(self._parts), self._size
        self._parts, self._size = [], 0
        if size > self._most:
            self._too_long(line)
        elif line and not line.isspace():
            self._line(line)


class PipeReader:
    """Feeds a descriptor's bytes to a callback. It does not own the descriptor."""

    def __init__(self, fd: int, feed: Callable[[bytes], None]) -> None:
        self._fd, self._feed, self._chunk = fd, feed, _CHUNK
        self._loop = asyncio.get_running_loop()
        self.ended = asyncio.Event()
        # A regular file or /dev/null cannot be polled, and is always ready.
        self._polled = stat.S_IFMT(os.fstat(fd).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) or os.isatty(fd)
        if self._polled:
            self._loop.add_reader(fd, self._read)
        else:
            self._loop.call_soon(self._read_file)

    def _read(self) -> None:
        try:
            chunk = os.read(self._fd, self._chunk)
        except BlockingIOError:
            return None
        except OSError:
            chunk = b""
        if not chunk:
            return self.close()
        # A large buffer costs a memory mapping per read, so only large messages get one.
        self._chunk = _BIG_CHUNK if len(chunk) >= _CHUNK else _CHUNK
        return self._feed(chunk)

    def _read_file(self) -> None:
        if not self.ended.is_set():
            self._read()
            self._loop.call_soon(self._read_file)

    async def finish(self, seconds: float = 0.2) -> None:
        """Read what an ended process left. The wait is short, as a stray child may hold the pipe open."""
        try:
            async with asyncio.timeout(seconds):
                await self.ended.wait()
        except TimeoutError:
            self.close()

    def close(self) -> None:
        if not self.ended.is_set():
            self.ended.set()
            if self._polled:
                self._loop.remove_reader(self._fd)


class PipeWriter:
    """Writes to a descriptor without blocking the loop. It does not own the descriptor."""

    def __init__(self, fd: int, *, shared: bool = False) -> None:
        """The mode of a descriptor that is `shared` with other processes is left as it is."""
        self._fd, self._write = fd, _write_what_fits if shared else os.write
        self._loop = asyncio.get_running_loop()
        self._backlog: deque[memoryview] = deque()
        self.waiting = 0  # bytes
        self.broken = False
        self.drained = asyncio.Event()
        self.drained.set()
        if not shared:
            os.set_blocking(fd, False)

    def write(self, *parts: bytes) -> None:
        if self.broken:
            return
        size = sum(map(len, parts))
        self._backlog.extend(map(memoryview, [b"".join(parts)] if size < _CHUNK else parts))
        self.waiting += size
        if self.drained.is_set():
            self._flush()
            if self._backlog:
                self.drained.clear()
                self._loop.add_writer(self._fd, self._flush)

    def _flush(self) -> None:
        try:
            while self._backlog:
                written = self._write(self._fd, self._backlog[0])
                self.waiting -= written
                if written < len(self._backlog[0]):
                    self._backlog[0] = self._backlog[0][written:]
                    return
                self._backlog.popleft()
        except BlockingIOError:
            return
        except OSError:
            self.broken = True
        self._rest()

    def _rest(self) -> None:
        self._backlog.clear()
        self.waiting = 0
        if not self.drained.is_set():
            self.drained.set()
            self._loop.remove_writer(self._fd)

    def close(self) -> None:
        self.broken = True
        self._rest()


def _write_what_fits(fd: int, data: memoryview) -> int:
    """A pipe that has room takes PIPE_BUF bytes without blocking."""
    written = 0
    with suppress(BlockingIOError):
        while written < len(data) and select.select([], [fd], [], 0)[1]:
            written += os.write(fd, data[written : written + select.PIPE_BUF])
    return written


def has_reader(fd: int) -> bool:
    """Whether anyone could still read what is written to this descriptor."""
    poller = select.poll()
    poller.register(fd, select.POLLOUT)  # macOS reports a hang-up only along with an event that was asked for
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


class Tail:
    """The end of a stream, for error messages."""

    def __init__(self, size: int = 2000) -> None:
        self._size, self._data = size, b""

    def feed(self, chunk: bytes) -> None:
        self._data = (self._data + chunk[-self._size :])[-self._size :]

    @property
    def is_full(self) -> bool:
        return len(self._data) == self._size

    def __str__(self) -> str:
        return ("…" if self.is_full else "") + self._data.decode(errors="replace").strip()

"""What each session's agent said and did, as a file of JSON lines that only grows."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from ...bus import codec
from ...bus.contracts.transcript import Activity, Ended, Entry, Prompted
from ...bus.system import paths

EventT = TypeVar("EventT")

_QUICK_BYTES = 32 << 10  # read in less time than a thread takes to answer


class Transcript:
    """The session's own worker and the sessions worker both append, each line in one write."""

    def __init__(self, session_id: str) -> None:
        self._path = os.path.join(paths.state_dir("transcripts"), f"{session_id}.jsonl")

    @property
    def size(self) -> int:
        try:
            return os.path.getsize(self._path)
        except FileNotFoundError:
            return 0

    def append(self, turn: str, event: Prompted | Activity | Ended) -> None:
        """Raises OSError."""
        # The newline comes first as well, so that a line that a crash tore spoils no other.
        line = b"\n%s\n" % codec.dumps(Entry(time.time(), turn, event))
        with open(
            self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            if file.write(line) != len(line):
                raise OSError(f"{self._path} took only part of a line")

    def read(self, start: int = 0) -> Iterator[tuple[Entry, int]]:
        """Each whole entry from this position on, with the position behind it."""
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            position = file.seek(start)
            for line in file:
                position += len(line)
                if line.endswith(b"}\n"):
                    with suppress(ValueError):
                        yield codec.decode(line, Entry), position

    async def events_of(self, turn: str, start: int, *kinds: type[EventT]) -> list[EventT]:
        """A turn's events of these kinds, from this position on. A long transcript is read off the loop."""

        def find() -> list[EventT]:
            events = (entry.event for entry, _ in self.read(start) if entry.turn == turn)
            return [event for event in events if isinstance(event, kinds)]

        return find() if self.size - start < _QUICK_BYTES else await asyncio.to_thread(find)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)

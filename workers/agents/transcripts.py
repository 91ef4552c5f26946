"""What each session's agent said and did, as a file of JSON lines that only grows."""

import asyncio
import errno
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec import structs

from ...bus import codec
from ...bus.aclient import AsyncClient
from ...bus.contracts import driver
from ...bus.contracts.transcript import (
    WENT_ON,
    Ended,
    Entry,
    Event,
    Notice,
    Text,
    TurnResult,
    Usage,
    UsedSoFar,
)
from ...bus.errors import Fault
from ...bus.system import paths
from ...bus.system.limits import exceeded, limit

_LONGEST_PIECE = 64 << 10  # characters of one entry's text, so that a reader can stop between pieces
_CLOSING = (b'"type":"notice"', b'"type":"end"')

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

    @property
    def changed_at(self) -> float | None:
        try:
            return os.path.getmtime(self._path)
        except OSError:
            return None

    def append(self, turn: str, event: Event) -> None:
        """Raises OSError."""
        # The newline comes first as well, so that a line that a crash tore spoils no other.
        line = b"".join(b"\n%s\n" % codec.dumps(Entry(time.time(), turn, piece)) for piece in _pieces(event))
        with open(
            self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            if file.write(line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._path)

    def backdate(self, changed_at: float) -> None:
        with suppress(OSError):  # it is only for showing
            os.utime(self._path, (changed_at, changed_at))

    def read(self, start: int = 0, holding: tuple[bytes, ...] = (b"",)) -> Iterator[tuple[Entry, int]]:
        """Each whole entry from this position on, with the position behind it. Lines without `holding` are skipped."""
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            position = file.seek(start)
            for line in file:
                position += len(line)
                if line.endswith(b"}\n") and any(part in line for part in holding):
                    with suppress(ValueError):
                        yield codec.decode(line, Entry), position

    async def closing_events(self, turn: str, start: int) -> list[Notice | Ended]:
        """A turn's notices and its end, from this position on. A long transcript is read off the loop."""

        def find() -> list[Notice | Ended]:
            events = (entry.event for entry, _ in self.read(start, _CLOSING) if entry.turn == turn)
            return [event for event in events if isinstance(event, Notice | Ended)]

        return find() if self.size - start < _QUICK_BYTES else await asyncio.to_thread(find)

    async def last_spent(self, turn: str, start: int) -> Usage | None:
        def find() -> Usage | None:
            events = [
                entry.event for entry, _ in self.read(start, (b'"type":"spent"',)) if entry.turn == turn
            ]
            return next((event.usage for event in reversed(events) if isinstance(event, UsedSoFar)), None)

        return await asyncio.to_thread(find)

    async def said_after(self, turn: str, start: int) -> str:
        """What the agent has said since the turn ended. It begins with a blank line, unless it ends a message."""

        def find() -> str:
            pieces, room, has_ended, gap = list[str](), limit("MAX_ANSWER_BYTES"), False, ""
            for event in (entry.event for entry, _ in self.read(start) if entry.turn == turn):
                if not has_ended:  # an agent may begin a turn of its own before we have recorded the end
                    has_ended = event == WENT_ON or (isinstance(event, Ended) and not event.provisional)
                    gap = "\n\n" * (event == WENT_ON)
                elif not isinstance(event, Text):
                    gap = "\n\n"
                elif not event.thought:
                    pieces.append(gap + event.text)
                    if (room := room - len(event.text)) < 0:
                        raise exceeded("MAX_ANSWER_BYTES", "What the agent said after its turn")
                    gap = ""
            return "".join(pieces)

        return await asyncio.to_thread(find)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)


def _pieces(event: Event) -> list[Event]:
    if not isinstance(event, Text):
        return [event]
    return [
        Text(event.text[at : at + _LONGEST_PIECE], event.thought)
        for at in range(0, len(event.text), _LONGEST_PIECE)
    ]


def bounded(result: TurnResult) -> TurnResult:
    """An answer that is too large to hand on is not a whole one."""
    most = limit("MAX_ANSWER_BYTES")
    if len(kept := codec.well_formed(result.answer[: most + 1])[0].encode()) <= most:
        return structs.replace(result, answer=kept.decode())
    reason = f"{exceeded('MAX_ANSWER_BYTES', 'The answer').message} All of it is in the session's transcript."
    ending = "cut" if result.ending == "done" else result.ending
    answer = kept[:most].decode(errors="ignore")
    return structs.replace(result, ending=ending, answer=answer, reason=f"{result.reason} {reason}".strip())


async def events_of(bus: AsyncClient, session_id: str, turn: str, start: int) -> list[Notice | Ended]:
    """A turn's notices and its end, with those that its driver could not write. Raises OSError."""
    events = await Transcript(session_id).closing_events(turn, start)
    if not any(isinstance(event, Ended) for event in events):
        with suppress(Fault):  # its driver has gone
            events += (await bus.ask(driver.UNWRITTEN(turn, to=driver.route_to(session_id)))).value
    return events

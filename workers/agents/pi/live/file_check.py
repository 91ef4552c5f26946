"""Pi takes no lock on a session file. So we compare what the file gains with what our Pi knows."""

import asyncio
import os
from collections.abc import Iterator
from typing import BinaryIO

from .....bus import errors
from .....bus.codec import as_list, as_object
from .....bus.errors import Fault, Refused
from ..files.records import open_session, parse_entry
from .rpc import PiRejected, Rpc


class FileCheck:
    def __init__(self, path: str) -> None:
        """Takes the file as it is now. A new session has none until its first prompt."""
        self.path = path
        self.size = 0
        self._inode: int | None = None
        self._checked = 0  # bytes of whole lines
        self._last: str | None = None
        self._agreed = False  # Pi may have loaded the file before its last entry was written
        self._lock = asyncio.Lock()
        if os.path.exists(path):
            with open_session(path) as file:
                self._inode = os.fstat(file.fileno()).st_ino
                lengths = [len(line) for line in file if line.endswith(b"\n")]
                self._checked = self.size = sum(lengths)
                self._last = next(filter(None, _ids_backwards(file, lengths)), None)

    async def check(self, rpc: Rpc, *, ask: bool = False) -> str | None:
        """Raises Fault if someone else has written. Returns Pi's leaf if it was asked, which `ask` ensures."""
        async with self._lock:
            # The file first: Pi knows each of its entries before it writes it.
            ids, end = self._gained()
            if self._agreed and not (ids or ask):
                return None
            try:
                known = await rpc.ask("get_entries", since=self._last)
            except PiRejected:
                raise self._changed("holds entries that the running Pi does not know") from None
            if set(ids) - {as_object(entry).get("id") for entry in as_list(known.get("entries"))}:
                raise self._changed("grew by a writer other than the running Pi")
            self._checked, self._last = end, ids[-1] if ids else self._last
            self._agreed = True
            return known.get("leafId")

    def _gained(self) -> tuple[list[str], int]:
        try:
            with open_session(self.path) as file:
                status = os.fstat(file.fileno())
                if self._inode not in (None, status.st_ino) or status.st_size < self._checked:
                    raise self._changed("was replaced or rewritten")
                self._inode, self.size = status.st_ino, status.st_size
                file.seek(self._checked)
                lines, newline, _ = file.read().rpartition(b"\n")
        except OSError:
            if self._inode is None:
                return [], 0
            raise self._changed("was moved or removed") from None
        entries = filter(None, map(parse_entry, lines.split(b"\n")))
        return [entry["id"] for entry in entries], self._checked + len(lines) + len(newline)

    def _changed(self, how: str) -> Fault:
        return Refused(errors.RUNTIME_SESSION_CHANGED, f"The session file {how}.")


def _ids_backwards(file: BinaryIO, lengths: list[int]) -> Iterator[str | None]:
    end = sum(lengths)
    for length in reversed(lengths):
        end -= length
        entry = parse_entry(os.pread(file.fileno(), length, end))
        yield entry["id"] if entry else None

"""The file in which the supervisor keeps the entries that the history does not have yet."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from ..bus.contracts.history_feed import CLOSED, trail_path
from ..bus.system import paths


class Trail:
    """It exists from the start, so one that was never closed tells of a crash. Writes are made from a thread."""

    def __init__(self, run: int, say: Callable[[str], None]) -> None:
        self._path, self._say = trail_path(run), say
        self._is_broken = False
        self.size = 0
        self._attempt(self._append, b"")

    async def append(self, lines: list[bytes]) -> None:
        data = b"".join(line + b"\n" for line in lines)
        self.size += len(data)
        await asyncio.to_thread(self._attempt, self._append, data)

    async def replace(self, lines: list[bytes]) -> None:
        data = b"".join(line + b"\n" for line in lines)
        self.size = len(data)
        await asyncio.to_thread(self._attempt, self._replace, data)

    async def close(self, lines: list[bytes]) -> None:
        """`lines` are all that the history lacks."""
        if lines:
            return await self.replace([*lines, CLOSED])
        with suppress(OSError):
            await asyncio.to_thread(os.unlink, self._path)
        return None

    def _append(self, data: bytes) -> None:
        with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(data)

    def _replace(self, data: bytes) -> None:
        paths.write_atomically(self._path, data, durable=False)

    def _attempt(self, write: Callable[[bytes], None], data: bytes) -> None:
        try:
            write(data)
            self._is_broken = False
        except OSError as error:
            if not self._is_broken:
                self._say(f"Cannot write {self._path}: {error.strerror}. A crash would now lose records.")
            self._is_broken = True

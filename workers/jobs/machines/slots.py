"""Which tasks a machine has at work. A task keeps its slot between two orders, and across a restart."""

import math
import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from ....bus import codec
from ....bus.system import paths
from ....bus.system.tasks import News, within

_KEPT_SECONDS = 30  # for a task whose next order does not come


class Slots:
    def __init__(self, count: int, file: Path) -> None:
        self._count, self._file, self._waiting, self._news = count, file, 0, News()
        self._held: dict[str, float] = {}  # until when
        with suppress(OSError, ValueError):
            self._held = dict.fromkeys(
                codec.decode(file.read_bytes(), list[str]), time.monotonic() + _KEPT_SECONDS
            )

    def _free(self) -> int:
        self._held = {task: until for task, until in self._held.items() if until > time.monotonic()}
        return self._count - len(self._held)

    @property
    def has_room(self) -> bool:
        """For a new task. Those that have their worktree here go first."""
        return self._free() > self._waiting

    async def until_room(self) -> None:
        while not self.has_room:
            await self._change()

    def reserve(self, task: str, seconds: float = _KEPT_SECONDS) -> None:
        is_new, self._held[task] = task not in self._held, time.monotonic() + seconds
        if is_new:
            self._save()

    def release(self, task: str) -> None:
        if self._held.pop(task, None):
            self._save()

    @asynccontextmanager
    async def used_by(self, task: str) -> AsyncGenerator[None]:
        self._waiting += 1
        try:
            while self._free() <= 0 and task not in self._held:
                await self._change()
        finally:
            self._waiting -= 1
        self.reserve(task, math.inf)
        try:
            yield
        finally:
            self.reserve(task)

    async def _change(self) -> None:
        await within(1, self._news.wait())  # or one may have run out

    def _save(self) -> None:
        self._news.tell()
        with suppress(OSError):  # then a restart may take more tasks than it has slots, which wait
            paths.write_atomically(str(self._file), codec.dumps(list(self._held)), durable=False)

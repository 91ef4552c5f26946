"""Background tasks need an owner: the event loop holds them only weakly."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Tasks(set[asyncio.Task[Any]]):
    """The tasks that are still running."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.keep(asyncio.create_task(work))

    def keep(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self.add(task)
        task.add_done_callback(self.discard)
        return task

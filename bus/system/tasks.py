"""Background tasks need an owner: the event loop holds them only weakly, and drops their errors."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def _report(error: BaseException) -> None:
    asyncio.get_running_loop().call_exception_handler({"message": "A task failed", "exception": error})


class Tasks(set[asyncio.Task[Any]]):
    """The tasks that are still running. `on_failure` hears what one raises; by default the event loop does."""

    def __init__(self, on_failure: Callable[[BaseException], None] = _report) -> None:
        super().__init__()
        self._on_failure = on_failure

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.keep(asyncio.create_task(work))

    def keep(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)


async def within(seconds: float | None, work: Awaitable[object]) -> bool:
    """Wait for it, and say whether it came in time. If not, it is cancelled."""
    try:
        async with asyncio.timeout(seconds):
            await work
    except TimeoutError:
        return False
    return True


class News:
    """Wakes all who are waiting, each time that something has changed."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def tell(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def wait(self) -> Coroutine[Any, Any, object]:
        """For the first change after this call, however late it is awaited."""
        return self._next.wait()

"""Timers of the event loop that go by a `Clock`, and so leave out the time that we were stopped."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager

from .clock import TICK, Clock


async def keep_running(clock: Clock) -> None:
    """For a clock whose owner does not read it often enough by itself."""
    while True:
        clock.now()
        await asyncio.sleep(1)


class Alarm:
    """Calls back once `remaining`, which reads a `Clock`, has run out."""

    def __init__(self, remaining: Callable[[], float], ring: Callable[[], object]) -> None:
        self._remaining, self._ring = remaining, ring
        self._wait(remaining())

    def _wait(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(seconds, TICK), self._check)

    def _check(self) -> None:
        if (seconds := self._remaining()) > 0:
            self._wait(seconds)
        else:
            self._ring()

    def cancel(self) -> None:
        self._timer.cancel()


@asynccontextmanager
async def time_limit(seconds: float | None) -> AsyncGenerator[Callable[[], None]]:
    """As `asyncio.timeout`, on a `Clock`. It gives a function that starts the time anew."""
    if seconds is None:
        yield lambda: None
        return
    async with asyncio.timeout(None) as limit:
        clock = Clock()
        start = clock.now()

        def restart() -> None:
            nonlocal start
            start = clock.now()

        alarm = Alarm(lambda: start + seconds - clock.now(), lambda: limit.reschedule(0))
        try:
            yield restart
        finally:
            alarm.cancel()

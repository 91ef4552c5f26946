"""Time that counts against a limit. Time that we were stopped is nobody's fault, so it is left out."""

import time

TICK = 0.5
_LONGEST_GAP = 2.0


class Clock:
    """Monotonic seconds. Read it every second or so: a long gap means that we were not running."""

    def __init__(self) -> None:
        self._last, self._stopped = time.monotonic(), 0.0

    def now(self) -> float:
        before, self._last = self._last, time.monotonic()
        if self._last - before > _LONGEST_GAP:
            self._stopped += self._last - before
        return self._last - self._stopped

    def lap(self) -> float:
        """The seconds since it was last read."""
        before = self._last - self._stopped
        return self.now() - before

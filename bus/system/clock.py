"""Time that counts against a limit. Time that we were stopped, or the machine slept, is nobody's fault."""

import time

_LONGEST_LAP = 0.5  # a caller that polls far more often than this was not running in between


class Stopwatch:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def lap(self) -> float:
        """The seconds that we have been running since the last lap."""
        before, self._last = self._last, time.monotonic()
        return min(self._last - before, _LONGEST_LAP)

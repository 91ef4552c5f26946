"""The time by which old records are dropped. A wall clock that is wrong for a while must cost none."""

import json
import time
from contextlib import suppress

from . import paths

_DAY = 24 * 3600


def trusted_time() -> float:
    """The wall clock. But after it has leapt ahead by over a day, this stands still until the leap has held for one."""
    now, path = time.time(), paths.state_file("clock.json")
    known: tuple[float, float | None] = (now, None)
    with suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
        last, leap = json.load(file)
        if not leap and 0 <= now - last < 3600:
            return now
        known = (float(last), leap)
    last, leap = known
    if now - last > _DAY and (leap is None or now < leap):
        leap = now
    if now - last <= _DAY or (leap and now - leap > _DAY):
        last, leap = now, None
    with suppress(OSError):
        paths.write_atomically(path, json.dumps([last, leap]).encode(), durable=False)
    return last

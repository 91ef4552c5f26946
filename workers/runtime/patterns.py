"""Users' regular expressions. One that backtracks can run for hours, and Python's engine has no timeout."""

import re
import signal
import threading
from collections.abc import Callable
from functools import lru_cache
from types import FrameType
from typing import TypeVar

from ...bus import errors
from ...bus.errors import Refused
from .offload import HEAVY, Offload

T = TypeVar("T")

_TICK_SECONDS = 0.004  # of processor time; a system's timer is rarely finer
_TICKS_IN_PLACE = 2  # the first may come at once, and a garbage collection counts as one
_TICKS_OFFLOADED = 250
_MOST_VERDICTS = 1024

_verdicts: dict[tuple[str, str], bool | None] = {}  # of slow searches; None if one was given up


class SlowPattern(Refused):
    def __init__(self, pattern: str, text: str) -> None:
        cause = f"The pattern {pattern} takes too long on {text[:200]!r}, so the search was given up."
        fix = "Rewrite it without a repetition inside a repetition, such as (\\w+)+."
        super().__init__(errors.INVALID_CONFIG, f"{cause} {fix}")
        self.question = (pattern, text)


def occurs(pattern: str, text: str) -> bool:
    """Whether the pattern is found, in any case. Raises SlowPattern rather than hold up the loop."""
    question = (pattern, text)
    found = _verdicts[question] if question in _verdicts else _search_in_place(pattern, text)
    if found is None:
        raise SlowPattern(pattern, text)
    return found


async def with_patience(offload: Offload, decide: Callable[[], T]) -> T:
    """Call `decide`, giving each of its slow searches about a second in another process."""
    while True:
        try:
            return decide()
        except SlowPattern as slow:
            if slow.question in _verdicts:
                raise
            verdict = await offload.run(HEAVY, _search, *slow.question, _TICKS_OFFLOADED)
            if len(_verdicts) >= _MOST_VERDICTS:
                del _verdicts[next(iter(_verdicts))]
            _verdicts[slow.question] = verdict


@lru_cache(_MOST_VERDICTS)
def _search_in_place(pattern: str, text: str) -> bool | None:
    return _search(pattern, text, _TICKS_IN_PLACE)


def _search(pattern: str, text: str, ticks: int) -> bool | None:
    """None if the time ran out. The engine looks for signals as it goes, which only the main thread gets."""
    compiled, searching = re.compile(pattern, re.IGNORECASE), True
    if threading.current_thread() is not threading.main_thread():
        return bool(compiled.search(text))

    def tick(_signal: int, _frame: FrameType | None) -> None:
        nonlocal ticks
        ticks -= 1
        if searching and ticks == 0:
            raise TimeoutError

    signal.signal(signal.SIGVTALRM, tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        found = bool(compiled.search(text))
        searching = False
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return found

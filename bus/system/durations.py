"""Lengths and moments of time, as people write and read them."""

import re
import time

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d{1,9}(?:\.\d+)?"


def seconds_in(text: str) -> float | None:
    """None unless it is written like 90m or 1h30m."""
    if not re.fullmatch(f"(?:{_NUMBER}[wdhms])+", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(f"({_NUMBER})(.)", text))


def written(seconds: float) -> str:
    """In the largest of hours, minutes and seconds that says it exactly."""
    unit = next((unit for unit in "hm" if seconds and seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:g}{unit}"


def short_clock(when: float) -> str:
    """To the minute, and with its date unless that is today's."""
    return clock(when)[:-3].removeprefix(time.strftime("%Y-%m-%d "))


def clock(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))

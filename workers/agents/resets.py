"""When a limit passes, from what an agent's error says. What is rounded there is rounded up here."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

_EXACT = re.compile(r'"resets_?at": ?(\d{10}(?:\.\d+)?)\b', re.IGNORECASE)  # seconds since 1970
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# Claude's "resets Jan 2, 3pm (Europe/Paris)", and Codex's "try again at Dec 30th, 2026 12:59 AM".
_CLOCK = re.compile(
    r"(?:resets|try again)(?: at)? "
    rf"(?:(?P<month>{'|'.join(_MONTHS)}) (?P<day>\d\d?)[a-z]*,? (?:(?P<year>\d{{4}}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s?(?P<half>[ap])m\b(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s?(?![a-z])"
_DELAY = re.compile(rf"(?:retry|try again|resets?) (?:in|after) ~?((?:{_AMOUNT},? ?)+)", re.IGNORECASE)
_JUST_PASSED = 600  # seconds for which a time of day means a limit that lingers, and not tomorrow


def reset_of(said: str, now: float, env: Mapping[str, str]) -> float | None:
    """`now` is when it was said, and `env` the agent's. None if it names no time that is still to come."""
    said = said.replace('\\"', '"')
    exact = max(map(float, _EXACT.findall(said)), default=0)
    minute = _minute_in(said, now, env)
    if exact > now and exact >= minute:
        return exact
    reset = minute + 60 if minute else now + _delay_in(said)
    return reset if reset > now else None


def _delay_in(said: str) -> float:
    delays = [0.0]
    for found in _DELAY.finditer(said):
        amounts = [(float(count), _UNITS[unit]) for count, unit in re.findall(_AMOUNT, found[1].lower())]
        delays.append(sum(count * unit for count, unit in amounts) + amounts[-1][1])
    return max(delays)


def _minute_in(said: str, now: float, env: Mapping[str, str]) -> float:
    """The beginning of the minute that is named, or 0."""
    if not (found := _CLOCK.search(said)):
        return 0
    try:
        today = datetime.fromtimestamp(now - _JUST_PASSED, _zone(found["zone"] or env.get("TZ")))
        hour = int(found["hour"]) % 12 + 12 * (found["half"].lower() == "p")
        time = today.replace(hour=hour, minute=int(found["minute"] or 0), second=0, microsecond=0)
        if found["month"]:
            month = _MONTHS.index(found["month"].lower()) + 1
            year = int(found["year"] or today.year + (month < today.month))
            time = time.replace(year, month, int(found["day"]))
        elif time < today:
            time += timedelta(days=1)
        return max(time.replace(fold=fold).timestamp() for fold in (0, 1))  # the clocks may go back
    except (ValueError, KeyError, OSError):
        return 0  # no such date or zone


def _zone(name: str | None) -> tzinfo:
    """Without a name it is the machine's, which need not be that of our own process."""
    name = "/etc/localtime" if name is None else name.removeprefix(":")
    if not name.startswith("/"):
        return UTC if name in ("", "UTC") else ZoneInfo(name)
    try:
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file)
    except FileNotFoundError:
        return UTC

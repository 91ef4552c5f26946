"""What a session does with nobody there: when a turn waits, when it is cut, and what its failure holds.

As in `turn_states.py`, there is no socket, disk or clock here.
"""

import math
from collections.abc import Iterable

from msgspec import structs

from ...bus import errors
from ...bus.contracts import agents
from ...bus.contracts.agents import Rules
from ...bus.contracts.transcript import Cause, TurnResult
from ...bus.errors import Refused
from ...bus.system.durations import clock, seconds_in, written
from ...bus.system.text import one_line
from .turn_states import Held, Life, SetBack, ToldToCut

_TIMES = ("max_wait", "max_time", "max_silence")
_LONGEST_TIME = 1e8
_LONGEST_BACKOFF = 30  # times the first
_MARGIN = 1  # seconds past a reset, since the provider's clock is not ours
_LIMITS: dict[Cause | None, str] = {
    "usage_limit": "It met a usage limit",
    "overload": "The model is overloaded",
}
_GO_ON = "Go on with the last request from where you were. Look at what is done, and repeat no step that has taken effect."
AFTER_RESTART = f"[Pipeyard] A restart cut off your work. {_GO_ON}"
AFTER_SETBACK = (
    f"[Pipeyard] An error from the model's provider stopped your work, and has now passed. {_GO_ON}"
)
# An agent that had not come to it when the error struck may have dropped it.
STEERED_BEFORE = (
    "[Pipeyard] This was added to the request before the error. Act on it, unless you have already:"
)


def to_go_on(last: Life, request: str | None) -> str:
    """The prompt after a turn that ended unfinished. It quotes the request if the agent may never have had that."""
    why = f"[Pipeyard] Your last turn ended as {last.ending}. {one_line(last.reason, 500)}\n\n{_GO_ON}"
    text = AFTER_RESTART if last.ending == "interrupted" else why
    return f"{text}\n\nThe request was:\n\n{request}" if request and not last.admitted else text


def chosen(wanted: agents.Create, usual: Rules, *, may_loosen: bool) -> Rules:
    """`usual` are the rules of the creating session, or else the defaults. Raises Refused."""
    times = {name: _seconds(name, given) for name in _TIMES if (given := getattr(wanted, name)) is not None}
    rules = structs.replace(
        usual,
        on_failure=wanted.on_failure or usual.on_failure,
        keep_env=wanted.keep_env or usual.keep_env,
        **times,
    )
    looser = [name for name in _TIMES if _bound(getattr(rules, name)) > _bound(getattr(usual, name))]
    looser += ["on_failure"] * (usual.on_failure == "hold" != rules.on_failure)
    looser += ["keep_env"] * (rules.keep_env and not usual.keep_env)
    if looser and not may_loosen:
        most = getattr(usual, looser[0])
        now = written(most) if looser[0] in _TIMES else str(most).lower()
        raise Refused(errors.DENIED, f"Only the owner can loosen {looser[0]}, which is {now}.")
    return rules


def _seconds(name: str, given: str | float) -> float | None:
    text = "".join(str(given).lower().split())
    if text == "none":
        return None
    seconds = given if not isinstance(given, str) else seconds_in(text) or seconds_in(f"{text}s")
    if seconds is None and seconds_in(text) != 0:
        raise Refused(
            errors.INVALID_ARGUMENT, f"{name} must be a time like 90s, 30m or 12h, or none; not {given!r}."
        )
    if not 0 <= (seconds or 0) <= _LONGEST_TIME or not (seconds or name == "max_wait"):
        raise Refused(errors.INVALID_ARGUMENT, f"{name} cannot be {given!r}. For no bound, give none.")
    return seconds or 0


def _bound(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds


def after_trouble(
    life: Life,
    result: TurnResult,
    rules: Rules,
    now: float,
    *,
    backoff: float,
    has_work_to_lose: bool,
    session: str,
) -> SetBack | TurnResult:
    """What becomes of a turn that the agent has ended so. `backoff` is the first wait for a limit with no known end."""
    if life.cut and result.ending != "done":
        return TurnResult("cut", result.answer, life.cut.reason, result.usage, life.cut.bound)
    if result.ending != "failed" or life.stop_key or rules.max_wait == 0:
        return result
    said = one_line(result.reason, 500)
    if result.cause == "login" and has_work_to_lose:
        reason = f"It needs a login. {said} Then run `pipeyard agent resume {session}`."
        return SetBack(now, Held("login", reason, "login"))
    if result.cause not in _LIMITS:
        return result

    left = _bound(rules.max_wait) - life.waited
    reset = result.resets_at if result.resets_at and result.resets_at > now else None
    wait = reset - now + _MARGIN if reset else min(left, backoff * min(2**life.setbacks, _LONGEST_BACKOFF))
    if 0 < wait <= left:
        reason = (
            f"{_LIMITS[result.cause]}, and it {'goes on' if reset else 'tries again'} at {clock(now + wait)}."
        )
        held = Held("limit", f"{reason} {said}", result.cause, now + wait, since=now)
        return SetBack(now, held, reset is not None)
    most = f"its max_wait of {written(rules.max_wait or 0)}"
    why = (
        f"That lasts until {clock(reset)}, which is past {most}." if reset else f"That has outlasted {most}."
    )
    return structs.replace(result, reason=f"{result.reason} {why}")


def setback_in_force(life: Life, now: float) -> Held | None:
    held = life.setback and life.setback.held
    return held if held and held.hold not in life.cleared and now < (held.until or math.inf) else None


def wall(
    life: Life, others: Iterable[tuple[str, Life]], rules: Rules, now: float, *, backoff: float
) -> Held | None:
    """The usage limit that one of the `others` has met. Those are open turns on the same account, by session."""
    if life.setback or "limit" in life.cleared:
        return None
    since = life.wait.since if life.wait else now
    for session, other in others:
        met = other.setback
        if not (met and met.held.cause == "usage_limit" and met.held.until) or "limit" in other.cleared:
            continue
        # After a mere guess, the turn that met the limit tries first.
        until = met.held.until + (0 if met.is_reset_known else backoff)
        if now < until <= since + _bound(rules.max_wait) - life.waited:
            reason = f"{session} met a usage limit on the same account, so this waits until {clock(until)}."
            return Held("limit", reason, "usage_limit", until, since)
    return None


def out_of_time(rules: Rules, worked: float, silent: float) -> ToldToCut | None:
    if worked >= _bound(rules.max_time):
        return ToldToCut("max_time", f"It reached its max_time of {written(rules.max_time or 0)}.")
    if silent >= _bound(rules.max_silence):
        reason = (
            f"It had no word and no running command for its max_silence of {written(rules.max_silence or 0)}."
        )
        return ToldToCut("max_silence", reason)
    return None


def holds_what_follows(ended: Life, rules: Rules) -> bool:
    """A stop takes back the queue itself, and an urgent prompt that was refused has had no effect."""
    if ended.ending == "done" or ended.stop_key or (ended.is_urgent and not ended.started_at):
        return False
    return rules.on_failure == "hold"

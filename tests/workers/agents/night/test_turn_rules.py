"""The rules for unattended work, with no process and no clock."""

import pytest

from pipeyard.bus.contracts.agents import Create, Rules
from pipeyard.bus.contracts.driver import Admitted
from pipeyard.bus.contracts.transcript import TurnResult
from pipeyard.bus.errors import Refused
from pipeyard.workers.agents import turn_rules
from pipeyard.workers.agents.turn_states import Life, Offered, SetBack, Taken, ToldToCut, after


def running(life=None, at=0.0):
    return after(after(life or Life(), Offered(at)), Taken(at, Admitted(status="accepted")))


def outcome(life, cause, now=0.0, rules=None, resets_at=None, has_work_to_lose=True):
    result = TurnResult("failed", reason="No.", cause=cause, resets_at=resets_at)
    return turn_rules.after_trouble(
        life, result, rules or Rules(), now, backoff=60, has_work_to_lose=has_work_to_lose, session="s"
    )


def limited(cause="usage_limit", **more):
    return after(running(), outcome(running(), cause, **more))


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("90m", 5400),
        ("1h30m", 5400),
        ("1H 30M", 5400),
        ("1.5h", 5400),
        ("45", 45),
        (45.0, 45),
        ("none", None),
    ],
)
def test_a_time_is_read_as_people_write_it(given, seconds):
    assert turn_rules.chosen(Create("s", max_time=given), Rules(), may_loosen=True).max_time == seconds


@pytest.mark.parametrize("given", ["0", "0s", "0m", 0.0])
def test_no_wait_at_all_can_be_chosen(given):
    assert turn_rules.chosen(Create("s", max_wait=given), Rules(), may_loosen=True).max_wait == 0


@pytest.mark.parametrize("given", ["", "soon", "-5m", "5ms", "0", "999999999w", -1.0, float("nan")])
def test_what_is_no_time_is_refused_by_name(given):
    with pytest.raises(Refused, match="max_silence"):
        turn_rules.chosen(Create("s", max_silence=given), Rules(), may_loosen=True)


def test_the_backoff_grows_and_ends_exactly_at_the_longest_wait():
    life, now, waits = running(), 0.0, []
    while isinstance(step := outcome(life, "overload", now), SetBack):
        waits.append(step.held.until - now)
        now = step.held.until
        life = running(after(life, step), now)
    assert waits[:7] == [60, 120, 240, 480, 960, 1800, 1800] and sum(waits) == 12 * 3600
    assert (step.ending, step.cause, "max_wait of 12h" in step.reason) == ("failed", "overload", True)


def test_a_reset_that_has_passed_is_not_tried_in_a_tight_loop():
    assert outcome(running(), "usage_limit", now=100, resets_at=90).held.until == 160


@pytest.mark.parametrize("cause", ["full_context", "other", None])
def test_waiting_mends_no_other_failure(cause):
    assert outcome(running(), cause).ending == "failed"


def test_time_at_a_limit_is_no_part_of_a_turns_work():
    life = running(at=10)
    life = running(after(life, outcome(life, "usage_limit", now=30, resets_at=5000)), at=5001)
    assert (life.worked, life.started_at) == (20, 10)


def test_an_answer_that_comes_with_the_cut_stands():
    cut = after(running(), ToldToCut("max_time", "Too long."))
    rest = {"backoff": 60, "has_work_to_lose": True, "session": "s"}
    assert turn_rules.after_trouble(cut, TurnResult("done", "yes"), Rules(), 0, **rest).ending == "done"


@pytest.mark.parametrize(
    ("other", "rules", "until"),
    [
        (limited(resets_at=1000), Rules(), 1001),
        (limited(), Rules(), 120),  # the one that met it tries first
        (limited("overload"), Rules(), None),
        (limited(resets_at=1000), Rules(max_wait=0), None),
    ],
)
def test_another_sessions_usage_limit_is_waited_for(other, rules, until):
    held = turn_rules.wall(Life(), [("other", other)], rules, 0, backoff=60)
    assert (held and held.until) == until


def test_the_wait_for_another_sessions_limit_counts_and_ends():
    rules, life = Rules(max_wait=200), Life()
    life = after(life, turn_rules.wall(life, [("other", limited())], rules, 0, backoff=60))
    assert turn_rules.wall(life, [("other", limited(now=100))], rules, 100, backoff=60) is None
    assert running(life, at=100).waited == 100

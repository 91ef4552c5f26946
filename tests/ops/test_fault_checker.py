"""The checker of `ops/chaos` can fail, on each of its counts."""

from collections import Counter

import pytest
from faults.history import Attempt, Fate, History, Usage, violations


def ok(kind, name, text=""):
    return Attempt(kind, name, True, 10, 1, "ok", text)


def test_a_sound_history_passes():
    attempts = [ok("tool", "a"), ok("tool", "a"), ok("put", "m"), ok("get", "g", "m"), ok("get", "g", "m")]
    attempts += [
        Attempt("tool", "b", True, 10, 99, "cut"),
        Attempt("tool", "c", False, 10, 1, "OUTCOME_UNKNOWN"),
    ]
    assert violations(History(attempts, effects=Counter("ab"))) == []


def test_a_prompt_need_not_arrive_if_its_receipt_says_so():
    fates = {"a": Fate("done", answer="got a"), "b": Fate("failed", began=False), "c": Fate("interrupted")}
    attempts = [ok("handoff", name) for name in fates]
    assert violations(History(attempts, effects=Counter("a"), fates=fates)) == []


def arrived(fate):
    return History(effects=Counter("a"), fates={"a": fate})


@pytest.mark.parametrize(
    ("history", "complaint"),
    [
        (History(effects=Counter("aa")), "2 times"),
        (History([ok("put", "m"), ok("get", "g", "m"), ok("get", "h", "m")]), "2 times"),
        (History([ok("get", "g", "m"), ok("get", "g", "n")]), "different messages"),
        (History([ok("put", "m")]), "lost"),
        (History([ok("handoff", "a")]), "lost"),
        (History(fates={"a": Fate("done", answer="a")}), "never reached"),
        (History(fates={"a": Fate("queued", began=False)}), "should be empty"),
        (arrived(Fate("failed", began=False)), "did reach"),
        (arrived(Fate("done", in_transcript=0, answer="a")), "not in the transcript"),
        (arrived(Fate("done", answer="b")), "another's"),
        (History([Attempt("tool", "a", True, 10, 16, "DEADLINE")]), "deadline"),
        (History([Attempt("tool", "a", True, 10, 1, "INTERNAL")]), "wrong answer"),
        (History(orphans=["1 sleep"]), "orphan"),
        (History(harmed=["the user's worktree"]), "did not survive"),
        (History(unhealed=["pipe"]), "did not recover"),
        (History(before={"s": Usage(30e6, 20)}, after={"s": Usage(60e6, 20)}), "grew"),
        (History(before={"s": Usage(30e6, 20)}, after={"s": Usage(30e6, 40)}), "grew"),
    ],
)
def test_each_kind_of_violation_is_found(history, complaint):
    (found,) = violations(history)
    assert complaint in found

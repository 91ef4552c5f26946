"""What `history` and `usage` alone can tell of agents' work."""

import pytest

from support import flaky, wait_for
from support.crew import Crew
from support.history import fields, history, stored_bytes

pytestmark = pytest.mark.timeout(400)
SECRET = "configured-secret"


@pytest.fixture
def crew(yard):
    return Crew(yard, servers={"f": flaky(env={"API_KEY": SECRET})})


def test_after_three_agents_and_a_reviewer(crew, yard):
    task = f"[[run: pipeyard tool f fail --no-input --arg text={SECRET}-is-wrong; echo tried]]"
    review, reviewer = "Review it. [[expand]]", crew.hire(name="job-reviewer")
    for number, kind in enumerate(("plain", "plain", "locked"), 1):
        name = crew.hire(kind=kind, name=f"job-{number}")
        if not yard.run("agent", "send", name, task, "--wait").code:
            yard.ok("handoff", "--from", name, "--to", reviewer, "--deliver", "--task", review, "--no-input")
    crew.ask(reviewer, "Which is best?")

    handoffs = history(yard, "--kind", "handoff")
    assert fields(handoffs, "sender", "receiver", "task", "outcome") == [
        (name, "job-reviewer", review, "done") for name in ("job-1", "job-2")
    ]
    original = yard.ok("expand", *handoffs[0]["refs"])
    assert "tried" in original and handoffs[0]["bytes_in"] == len(original.removesuffix("\n"))
    tree = history(yard, handoffs[0]["id"])
    assert fields(tree, "kind", "caller", "target") == [
        ("handoff", "owner", "agent:job-reviewer"),
        ("send", "owner", "agent:job-reviewer"),
        ("turn", "owner", "agent:job-reviewer"),
        ("tool", "job-reviewer", "pipeyard.pipe_expand"),
    ]
    assert [each["parent"] for each in tree[1:]] == [each["id"] for each in tree[:-1]]

    failed = history(yard, "--failed")
    assert sorted(fields([r for r in failed if r["kind"] == "tool"], "caller", "target", "reason")) == [
        (name, "f.fail", "[secret]-is-wrong") for name in ("job-1", "job-2")
    ]
    (turn,) = [r for r in failed if r["kind"] == "turn"]
    assert turn["target"] == "agent:job-3" and "Authentication required" in turn["reason"]

    report = yard.json("usage")
    costs = {row["name"]: (row["turns"], row["cost"].get("USD")) for row in report["rows"]}
    assert costs == {"job-1": (1, 0.01), "job-2": (1, 0.01), "job-3": (1, None), "job-reviewer": (3, 0.03)}
    assert report["notices"] == []
    assert SECRET.encode() not in stored_bytes(yard)
    assert 'pipeyard_turns_total{outcome="done"} 5.0' in yard.ok("metrics")


def test_turns_are_counted_once_through_a_crash_and_one_that_reported_nothing_says_so(crew, yard):
    name = crew.hire()
    crew.send(name, "[[ask: true]]")
    yard.ok("approve", wait_for(lambda: yard.json("approvals"), 60)[0]["id"])
    yard.ok("agent", "wait", name)
    (turn,) = history(yard, "--kind", "turn")
    assert fields(history(yard, turn["id"]), "kind", "outcome") == [
        ("turn", "done"),
        ("approval", "approved"),
    ]
    crew.occupy(name)
    crew.kill("supervisor", name)
    yard.run("agent", "wait", name)

    assert fields(history(yard, "--kind", "turn"), "kind", "outcome")[-2:] == [
        ("gap", "unknown"),
        ("turn", "interrupted"),
    ]
    row = yard.ok("usage").splitlines()[1]
    assert row.split()[:2] == [name, "2"] and "0.0100 USD" in row
    assert "no cost reported for 1 of 2 turns" in row

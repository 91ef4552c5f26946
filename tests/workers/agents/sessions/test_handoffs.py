"""Handoffs between named sessions."""

import json

import pytest

import pipeyard
from support import outputs

pytestmark = pytest.mark.xdist_group("handoffs")


@pytest.fixture
def yard(crew):
    return crew.yard


LONG = "".join(f"Paragraph {n} is about topic{n}, and says little else of any use.\n\n" for n in range(600))


def test_a_handoff_waits_for_the_senders_turn_and_never_takes_an_older_answer(crew, yard):
    name = crew.hire()
    crew.ask(name, "old task")
    gate = crew.occupy(name)
    assert "still running" in yard.fails(124, "handoff", "--from", name, "--no-input", "--timeout", 1)
    waiting = yard.start("handoff", "--from", name)
    gate.touch()
    assert yard.finish(waiting).out == "through\n"


@pytest.mark.parametrize(("directive", "status"), [("[[say: half]] [[cut]]", 1), ("[[crash]]", 3)])
def test_an_unfinished_turn_is_not_handed_on(crew, yard, directive, status):
    name = crew.hire()
    crew.ask(name, "old task")
    yard.run("agent", "send", name, directive, "--wait")
    assert "no answer to hand on" in yard.fails(status, "handoff", "--from", name, "--no-input")


@pytest.mark.parametrize("sender", ["ps_123", "nobody"])
def test_a_sender_that_is_no_session_is_not_found(yard, sender):
    assert "NOT_FOUND" in yard.fails(1, "handoff", "--from", sender, "--no-input")


def test_a_mistyped_receiver_gets_a_warning_that_names_the_near_miss(crew, yard):
    crew.hire(name="reviewer")
    done = yard.run("handoff", "--to", "reveiwer", "--deliver", stdin="text")
    assert (done.code, json.loads(done.out)["via"]) == (0, "fifo") and "Did you mean 'reviewer'?" in done.err


def test_a_receipt_follows_a_handoff_to_the_answer(crew, yard):
    name = crew.hire()
    gate = crew.occupy(name)
    yard.ok("handoff", "--to", name, "--deliver", "--request-id", "h", stdin="[[say: got it]]")
    assert crew.receipt("h")[1]["state"] == "queued"
    gate.touch()
    yard.ok("agent", "wait", name)
    assert crew.receipt("h")[1]["turn"]["answer"] == "got it"


def test_the_task_reaches_the_receiver_and_its_subject_is_kept(crew, yard):
    flags = ("--task", "Explain topic417", "--budget", 1000, "--wait")
    answer = yard.ok("handoff", "--to", crew.hire(), *flags, stdin=LONG)
    assert "Your task: Explain topic417" in answer and "Paragraph 417" in answer and len(answer) < 1400


def test_with_no_budget_named_prose_gets_twice_as_much_as_a_log(yard):
    note, log = outputs.report(60), "INFO all is well\n" * 900
    assert 15_000 < len(yard.ok("handoff", stdin=note)) <= 16_000
    assert yard.ok("handoff", stdin=note[:15_000] + "\n") == note[:15_000] + "\n"
    assert len(yard.ok("handoff", stdin=log)) <= 8000
    assert len(yard.ok("handoff", "--budget", 8000, stdin=note)) <= 8000
    assert len(yard.ok("run", "standard-distill", stdin=note)) <= 8000


def test_a_verbatim_handoff_is_whole(yard):
    assert yard.ok("handoff", "--verbatim", stdin=LONG) == LONG


def test_verbatim_does_not_skip_a_pipe_that_may_not_be_skipped(yard):
    hide = {"name": "hide", "on_error": "fail", "nodes": [{"cmd": "tr", "args": ["a-z", "x"]}]}
    config = yard.write(
        yard.folder / "strict.json", {"pipes": [hide], "mappings": [{"trigger": "default", "pipe": "hide"}]}
    )
    assert yard.ok("handoff", "--verbatim", "--config", config, stdin="secret") == "xxxxxx\n"


def test_a_session_expands_a_reference_with_no_set_up(crew, yard):
    answer = yard.ok("handoff", "--to", crew.hire(), "--task", "[[expand]]", "--wait", stdin=LONG)
    assert LONG.strip() in answer


def test_a_session_hands_work_on_with_no_set_up(crew, yard):
    first, second = crew.hire(), crew.hire()
    crew.ask(
        first,
        "[[call: pipe_agent_handoff "
        + json.dumps({"output": "yours", "to_agent": second, "deliver": True})
        + "]]",
    )
    (rested,) = yard.json("agent", "wait", second)
    assert (rested["turn"]["sender"], rested["turn"]["hops"]) == (first, 1)


def test_python_hands_off_and_returns_the_answer(crew, yard):
    name = crew.hire()
    with yard.entered():
        assert (
            pipeyard.pipe_agent_handoff("x", to_agent=name, deliver=True, task="[[say: fine]]", wait=True)
            == "fine"
        )

"""What a turn that is not done does to the prompts behind it, and who is told."""

import json

import pytest

from support import wait_for
from support.crew import Crew
from support.guests import own_supervisor, shared_supervisor

pytestmark = shared_supervisor("holds")


def queue(crew, name, *texts):
    """All are in the inbox before the first ends."""
    gate = crew.occupy(name)
    for text in texts:
        crew.send(name, text)
    gate.touch()


@pytest.fixture
def held(crew):
    name = crew.hire()
    queue(crew, name, "fix [[fail: no luck]]", "release", "announce")
    crew.await_hold(name, "failure")
    return name


@pytest.mark.parametrize(("fix", "code"), [("[[fail: no luck]]", 1), ("[[cut]]", 1), ("[[crash]]", 3)])
def test_a_release_does_not_follow_a_fix_that_is_not_done(crew, yard, fix, code):
    name = crew.hire()
    queue(crew, name, f"fix {fix}", "release")
    error = yard.fails(code, "agent", "wait", name)
    assert f"pipeyard agent resume {name}" in error and 'on "fix' in error and not crew.count("release")


def test_the_list_and_health_tell_of_it(crew, yard, held):
    row, health = crew.row(held), yard.run("health")
    assert (row["state"], row["last_turn"], row["held"]) == ("waiting", "failed", 2)
    assert "held, 2 queued" in yard.ok("agent", "list") and (health.code, held in health.out) == (1, True)


def test_the_metrics_count_it(yard, held):
    assert "pipeyard_sessions_held 1.0" in yard.ok("metrics")


def test_resume_releases_them_in_order(crew, yard, held):
    assert yard.json("agent", "resume", held)["released"] == 2
    done = yard.run("agent", "wait", held)
    assert (done.code, crew.prompts()[-2:], yard.run("health").code) == (1, ["release", "announce"], 0)


def test_a_stop_takes_them_back(crew, yard, held):
    assert yard.ok("agent", "stop", held) == "release\n\nannounce\n"


def test_another_senders_handoff_goes_on(crew, yard):
    name = crew.hire()
    gate = crew.occupy(name)
    crew.send(name, "[[fail: no luck]]"), crew.send(name, "release")
    yard.ok("handoff", "--from", "colleague", "--to", name, "--deliver", "--output", "precious")
    gate.touch()
    assert yard.run("agent", "wait", name).code == 1
    assert crew.states(name) == ["done", "failed", "waiting", "done"]


def test_a_new_prompt_goes_ahead_and_says_so(crew, yard, held):
    done = yard.run("agent", "send", held, "fix again", "--wait")
    assert (done.out, "goes ahead" in done.err, crew.count("release")) == ("agent got: fix again\n", True, 0)


def test_new_prompts_stay_ahead_when_the_rest_is_released_at_once(crew, yard, held):
    gate = crew.occupy(held)
    crew.send(held, "fix again")
    yard.ok("agent", "resume", held)
    crew.send(held, "tidy up")
    gate.touch()
    yard.run("agent", "wait", held)
    assert crew.prompts()[-4:] == ["fix again", "release", "announce", "tidy up"]


def test_what_was_released_is_held_again_if_the_second_fix_fails(crew, yard, held):
    gate = yard.folder / "gate"
    crew.send(held, f"[[wait: {gate}]] [[fail: still no luck]]")
    wait_for(lambda: crew.count("still no luck"))
    yard.ok("agent", "resume", held)
    gate.touch()
    assert yard.run("agent", "wait", held).code == 1 and not crew.count("release")


def test_a_sender_that_waits_hears_of_the_hold(crew, yard):
    name, gate = crew.hire(), yard.folder / "gate"
    crew.send(name, f"[[wait: {gate}]] [[fail: no luck]]")
    waiting = yard.start("agent", "send", name, "release", "--wait")
    wait_for(lambda: len(crew.states(name)) == 2)
    gate.touch()
    done = yard.finish(waiting)
    assert (done.code, "TURN_HELD" in done.err) == (4, True)


def test_no_answer_is_handed_on_from_a_session_that_is_held(yard, held):
    assert "TURN_HELD" in yard.fails(4, "handoff", "--from", held, "--no-input")


@own_supervisor
def test_a_hold_outlasts_a_restart(crew, yard, held):
    crew.kill_everything()
    assert held in yard.run("up").err
    assert (yard.run("health").code, crew.row(held)["held"], crew.count("release")) == (1, 2, 0)


def test_on_failure_continue_never_holds(crew, yard):
    name = crew.hire("--on-failure", "continue")
    queue(crew, name, "[[fail: no luck]]", "[[crash]]", "release")
    done = yard.run("agent", "wait", name)
    assert (done.code, done.out) == (3, "agent got: release\n")


def test_a_prompt_after_the_inbox_was_empty_starts_afresh(crew, yard):
    name = crew.hire()
    yard.run("agent", "send", name, "[[fail: no luck]]", "--wait")
    crew.send(name, "later")
    assert yard.ok("agent", "wait", name) == "agent got: later\n"


@pytest.mark.parametrize(
    ("texts", "events"),
    [
        (["one", "two"], ["done"]),
        (["[[fail: $(touch pwned)]]", "two", "three"], ["failed", "held"]),
        (["[[limit: 3600]]", "two"], ["limit"]),
        (["[[limit: 1]] [[limit: 3600]]"], ["limit", "limit"]),
    ],
)
@own_supervisor
def test_notify_hears_once_of_each_event(yard, texts, events):
    log = yard.folder / "notified"
    crew = Crew(yard, notify=f'echo "$PIPEYARD_EVENT $PIPEYARD_SESSION_NAME $(cat)" >> {log}')
    name = crew.hire()
    queue(crew, name, *texts)
    wait_for(lambda: log.exists() and log.read_text().count("\n") >= len(events))
    yard.ok("down")
    told = sorted(line.split(" ", 2) for line in log.read_text().splitlines())
    assert [(event, session, json.loads(entry)["event"]) for event, session, entry in told] == [
        (event, name, event) for event in events
    ]
    assert not list(yard.folder.rglob("pwned"))

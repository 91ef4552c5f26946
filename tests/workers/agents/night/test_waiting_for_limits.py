"""A turn that meets a limit, or loses its login, waits and then goes on."""

import json
import time

import pytest

from support import wait_for
from support.guests import own_supervisor, shared_supervisor

pytestmark = shared_supervisor("waiting for limits")


def in_an_hour():
    return time.time() + 3600


def test_a_queue_goes_on_after_the_reset_with_nobody_there(crew, yard):
    name, gate = crew.hire(), yard.folder / "gate"
    for text in (
        f"[[wait: {gate}]] one",
        "[[run: echo >> ran]] [[limit: 1]] [[say: two]]",
        "[[run: touch third]]",
    ):
        crew.send(name, text)
    gate.touch()
    wait_for((yard.project / "third").exists, 60)
    yard.ok("agent", "wait", name)
    assert [(turn["state"], turn["answer"]) for turn in crew.turns(name)][1] == ("done", "two")
    assert (yard.project / "ran").read_text() == "\n" and crew.count("[[limit") == 1
    assert len({prompt["conversation"] for prompt in crew.received()}) == 1


def test_the_transcript_shows_the_wait_and_the_request_to_go_on(crew, yard):
    name = crew.hire()
    done = yard.run("agent", "send", name, "[[limit: 0.1]] [[say: fine]]", "--wait")
    story = yard.ok("agent", "read", name)
    assert (done.code, "warning" in done.err) == (0, False)
    assert "It met a usage limit" in story and "The agent was asked: [Pipeyard]" in story


def test_a_watcher_sees_one_ending(crew, yard):
    name = crew.hire()
    crew.send(name, "[[limit: 3600]] [[say: fine]]")
    crew.await_hold(name, "limit")
    watcher = yard.start("agent", "watch", name, "--json")
    watcher.stdout.readline()
    yard.ok("agent", "resume", name)
    ending = next(entry for entry in map(json.loads, watcher.stdout) if entry["type"] == "end")
    assert ending["result"]["ending"] == "done"


def test_a_waiting_turn_says_why_and_until_when(crew, yard):
    name, reset = crew.hire(), in_an_hour()
    crew.trouble("usage_limit", resets_at=reset)
    crew.send(name, "work")
    row = crew.await_hold(name, "limit")
    assert (row["state"], row["cause"], row["until"]) == (
        "waiting",
        "usage_limit",
        pytest.approx(reset, abs=5),
    )
    assert yard.run("health").code == 0 and yard.run("agent", "wait", name, "--timeout", 0.5).code == 124


@pytest.mark.parametrize("cause", ["usage_limit", "overload"])
def test_with_no_reset_time_it_tries_until_the_trouble_has_passed(crew, yard, cause):
    name, trouble = crew.hire(), crew.trouble(cause)
    crew.send(name, "work")
    wait_for(lambda: len(crew.prompts()) >= 2)
    trouble.unlink()
    assert yard.ok("agent", "wait", name) == "agent got: work\n"


@pytest.mark.parametrize("longest", ["0", "10m"])
def test_a_limit_that_outlasts_the_longest_wait_fails_at_once(crew, yard, longest):
    name = crew.hire("--max-wait", longest)
    crew.trouble("usage_limit", resets_at=in_an_hour())
    turn = json.loads(yard.run("agent", "send", name, "work", "--wait", "--json").out)
    assert (turn["state"], turn["cause"], len(crew.prompts())) == ("failed", "usage_limit", 1)


def test_a_full_context_is_a_failure_with_its_cause(crew, yard):
    name = crew.hire()
    crew.trouble("full_context")
    turn = json.loads(yard.run("agent", "send", name, "work", "--wait", "--json").out)
    assert (turn["state"], turn["cause"]) == ("failed", "full_context")


def test_another_session_on_the_account_keeps_away_from_the_limit(crew):
    first, second = crew.hire(), crew.hire()
    crew.send(first, "[[limit: 3600]]")
    crew.await_hold(first, "limit")
    crew.send(second, "patient")
    assert first in crew.await_hold(second, "limit")["doing"] and not crew.count("patient")


def test_it_goes_on_when_that_limit_is_lifted(crew, yard):
    first, second = crew.hire(), crew.hire()
    crew.send(first, "[[limit: 3600]]")
    crew.await_hold(first, "limit")
    crew.send(second, "patient")
    yard.ok("agent", "resume", first)
    assert yard.ok("agent", "wait", second) == "agent got: patient\n"


def test_a_session_with_another_key_goes_on(crew):
    first, second = crew.hire(), crew.hire()
    crew.send(first, "[[limit: 3600]]", env={"STAND_IN_KEY": "one"})
    crew.await_hold(first, "limit")
    assert crew.ask(second, "free", env={"STAND_IN_KEY": "another"}) == "agent got: free"


def test_trying_too_early_does_not_use_up_the_longest_wait(crew, yard):
    name = crew.hire("--max-wait", "90m")
    crew.trouble("usage_limit", resets_at=in_an_hour())
    crew.send(name, "one")
    crew.await_hold(name, "limit")
    yard.ok("agent", "resume", name)
    wait_for(lambda: len(crew.prompts()) == 2 and crew.states(name)[0] in ("waiting", "failed"), 60)
    assert crew.states(name) == ["waiting"]


def test_a_steered_turn_is_asked_once_to_go_on_and_is_steered_again(crew, yard):
    name, gate = crew.hire(), yard.folder / "gate"
    crew.send(name, f"[[wait: {gate}]] [[limit: 1]]")
    wait_for(lambda: crew.states(name) == ["running"], 60)
    crew.send(name, "in French", "--steer")
    wait_for(lambda: crew.states(name) == ["running"] * 2, 60)
    gate.touch()
    yard.ok("agent", "wait", name)
    go_on, reminder = crew.prompts()[2:]
    assert "Go on with" in go_on and reminder.endswith("unless you have already:\n\nin French")


def test_whoever_steers_a_waiting_turn_is_told_that_it_waits(crew):
    name = crew.hire()
    crew.send(name, "[[limit: 3600]]")
    crew.await_hold(name, "limit")
    assert "queued until its turn goes on" in crew.send(name, "in French", "--steer")["notices"][0]


def test_a_stop_ends_the_wait(crew, yard):
    name = crew.hire()
    crew.send(name, "[[limit: 3600]]"), crew.send(name, "behind")
    crew.await_hold(name, "limit")
    taken = yard.json("agent", "stop", name)
    assert (len(taken["stopped"]), [turn["text"] for turn in taken["withdrawn"]]) == (1, ["behind"])


@own_supervisor
def test_the_wait_outlasts_a_restart(crew, yard):
    name = crew.hire()
    crew.send(name, "[[limit: 3600]] [[say: fine]]")
    until = crew.await_hold(name, "limit")["until"]
    crew.kill_everything()
    yard.ok("up")
    assert (crew.row(name)["until"], len(crew.prompts())) == (until, 1)


def test_the_tokens_from_before_the_limit_count(crew, yard):
    turn = yard.json("agent", "send", crew.hire(), "[[spend: 700]] [[limit: 0.1]] [[spend: 50]]", "--wait")
    assert 750 <= turn["usage"]["input_tokens"] < 850


@pytest.fixture
def logged_out(crew, yard):
    name = crew.hire("--on-failure", "continue")
    crew.ask(name, "before")
    trouble = crew.trouble("login")
    crew.send(name, "first")
    crew.await_hold(name, "login")
    yard.ok("handoff", "--from", "colleague", "--to", name, "--deliver", "--output", "second")
    return name, trouble


def test_a_lost_login_holds_the_whole_queue_for_a_person(crew, yard, logged_out):
    name, _ = logged_out
    assert f"pipeyard agent resume {name}" in yard.fails(4, "agent", "wait", name)
    assert (crew.states(name), yard.run("health").code) == (["done", "waiting", "queued"], 1)


@pytest.mark.parametrize("command", [["resume"], ["send", "third"]])
def test_after_a_new_login_a_new_agent_goes_on(crew, yard, logged_out, command):
    name, trouble = logged_out
    trouble.unlink()
    yard.ok("agent", command[0], name, *command[1:])
    yard.ok("agent", "wait", name)
    assert crew.turns(name)[1]["answer"] == "agent got: first" and set(crew.states(name)) == {"done"}
    assert crew.received()[-1]["pid"] != crew.received()[0]["pid"]


def test_the_first_prompt_of_one_who_never_logged_in_just_fails(crew, yard):
    name = crew.hire()
    crew.trouble("login")
    turn = json.loads(yard.run("agent", "send", name, "hello", "--wait", "--json").out)
    assert (turn["state"], turn["cause"]) == ("failed", "login")

"""Real Pi with nobody there, on a scripted model."""

import json

import pytest
from fixtures.scripted_model import write_profile

from support import wait_for
from support.crew import Crew


@pytest.fixture
def crew(pi):
    return Crew(pi.yard)


def ending_of(crew, text, *flags):
    name = crew.hire(*flags, kind="pi")
    return json.loads(crew.yard.run("agent", "send", name, text, "--wait", "--json").out)


def test_a_queue_meets_a_usage_limit_and_finishes_after_the_reset(crew, pi):
    name = crew.hire(kind="pi")
    gate = json.dumps({"command": "until [ -e open ]; do sleep 0.05; done"})
    for prompt in (f"call bash {gate}", "limit 2 marzipan", "third"):
        crew.send(name, prompt)
    pi.yard.write("open", "")
    wait_for(lambda: crew.states(name) == ["done"] * 3, 60, "the queue")
    said = [json.dumps(request["messages"]) for request in pi.model.requests]
    (going_on,) = [text for text in said if "[Pipeyard]" in text and "third" not in text.split("marzipan")[1]]
    assert "marzipan" in going_on and crew.turns(name)[1]["ended_at"] >= pi.model.resets_at


def test_a_limit_after_steering_is_met_with_one_request_to_go_on(crew, pi):
    name = crew.hire(kind="pi")
    crew.send(name, "call bash " + json.dumps({"command": "until [ -e open ]; do sleep 0.05; done"}))
    wait_for(lambda: crew.states(name) == ["running"], 60)
    crew.send(name, "limit 2 marzipan", "--steer"), crew.send(name, "third")
    wait_for(lambda: crew.states(name)[:2] == ["running"] * 2, 60)
    pi.yard.write("open", "")
    wait_for(lambda: crew.states(name) == ["done"] * 3, 60, "the queue")
    said = json.dumps([each for each in pi.model.requests[-1]["messages"] if each["role"] == "user"])
    assert (said.count("Go on with the last request"), said.count("unless you have already")) == (1, 1)


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [("503 Later.", "overload"), ("401 Who?", "login"), ("400 Prompt is too long.", "full_context")],
)
def test_a_refusal_has_its_cause(crew, refusal, cause):
    turn = ending_of(crew, f"refuse {refusal}", "--max-wait", 0)
    assert (turn["state"], turn["cause"], "/login" in turn["reason"]) == ("failed", cause, cause == "login")


def test_a_retry_is_shown_and_is_no_warning_afterwards(crew, pi):
    write_profile(pi.profile, pi.model.port, retry={"enabled": True, "maxRetries": 1, "baseDelayMs": 10})
    turn = ending_of(crew, "refuse 503 Later.", "--max-wait", 0)
    assert "The agent tries again: 1 of 1, after 503" in pi.yard.ok("agent", "read", turn["session"])
    assert not [notice for notice in turn["notices"] if "tries again" in notice]


def test_a_loop_is_cut_at_its_budget(crew, pi):
    turn = ending_of(crew, 'loop bash {"command": "sleep 0.1"}', "--token-budget", 60)
    assert (turn["state"], turn["cause"]) == ("cut", "token_budget")
    assert (
        60
        <= turn["usage"]["input_tokens"] + turn["usage"]["output_tokens"]
        <= 15 * len(pi.model.requests)
        < 300
    )


def test_a_prompt_that_pi_refuses_for_want_of_a_login_waits_for_one(crew, pi):
    name = crew.hire(kind="pi")
    crew.ask(name, "first")
    pi.yard.ok("down")
    models = json.loads((pi.profile / "models.json").read_text())
    del models["providers"]["scripted"]["apiKey"]
    pi.yard.write(pi.profile / "models.json", models)
    crew.send(name, "second")
    crew.await_hold(name, "login")
    write_profile(pi.profile, pi.model.port)
    pi.yard.ok("agent", "resume", name)
    assert pi.yard.ok("agent", "wait", name) == "echo: second\n"

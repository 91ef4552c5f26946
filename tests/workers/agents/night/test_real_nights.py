"""Real agents with nobody there, on a scripted model. `ops/agents/test` runs these."""

import json
import time

import pytest
from fixtures.any_model import INPUT_TOKENS, OUTPUT_TOKENS

from support import wait_for
from support.agents import every_kind, on_a_plan, only, scripted
from support.driving import long_command

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def model(node, crew, yard, kind):
    with scripted(yard, kind, asks=False) as model:
        yield model


def send_behind_a_gate(crew, name, *prompts):
    """So that all are queued before the first has ended."""
    crew.yard.write("gate.sh", "until [ -e open ]; do sleep 0.05; done")
    for prompt in ("[[run: sh gate.sh]] [[say: first]]", *prompts):
        crew.send(name, prompt)
    crew.yard.write("open", "")


@every_kind
def test_a_queue_meets_a_usage_limit_and_finishes_after_the_reset(model, crew, yard, kind):
    on_a_plan(yard)
    name = crew.hire(kind=kind)
    send_behind_a_gate(crew, name, "[[run: true]] [[limit: 5]] [[say: second]]", "[[say: third]]")
    wait_for(lambda: set(crew.states(name)).isdisjoint({"queued", "running", "waiting"}), 200, "the queue")
    turns = crew.turns(name)
    assert [(turn["state"], turn["answer"]) for turn in turns] == [
        ("done", answer) for answer in ("first", "second", "third")
    ]
    assert turns[1]["started_at"] < model.resets_at <= turns[1]["ended_at"]
    # The other two wait by themselves for as long as the provider says.
    assert ("[Pipeyard]" in model.request) == (kind not in ("opencode", "qwen"))


@only("codex")
def test_a_loop_is_cut_at_its_budget(model, crew, yard, kind):
    request = INPUT_TOKENS + OUTPUT_TOKENS
    name = crew.hire("--token-budget", 10 * request, kind=kind)
    turn = json.loads(yard.run("agent", "send", name, "[[loop: sleep 0.2]]", "--wait", "--json").out)
    assert (turn["state"], turn["cause"]) == ("cut", "token_budget")
    assert 10 * request <= crew.row(name)["tokens_used"] <= model.answered * request <= 14 * request


@only("opencode", "qwen")
def test_an_agent_that_waits_for_hours_without_a_word_is_cut(model, crew, yard, kind):
    name = crew.hire("--max-silence", "8s", kind=kind)
    turn = json.loads(yard.run("agent", "send", name, "[[limit: 7200]]", "--wait", "--json").out)
    assert (turn["state"], turn["cause"]) == ("cut", "max_silence") and model.resets_at > time.time()


@only("codex")
def test_a_stop_in_a_command_is_quick_and_leaves_the_agent_its_tools(model, crew, yard, kind):
    name, (command, pid) = crew.hire(kind=kind), long_command(yard)
    crew.send(name, f"[[run: {command}]]")
    wait_for(pid, 200, "the agent to run its command")
    began = time.monotonic()
    yard.ok("agent", "stop", name)
    assert time.monotonic() - began < 15
    ref = json.loads(yard.ok("handoff", "--to", "box", "--deliver", stdin="the whole original"))["ref"]
    crew.ask(name, f'[[call: pipe_expand {{"ref": "{ref}"}}]]')
    assert "the whole original" in model.results[-1]


def cut_the_power(crew, name):
    command, pid = long_command(crew.yard)
    crew.send(name, f"[[run: {command}]] [[say: first]]")
    crew.send(name, "[[say: second]]")
    wait_for(pid, 200, "the agent to run its command")
    crew.kill_everything()
    crew.yard.write("long.sh", "true")


@only("claude")
def test_up_alone_finishes_a_queue_on_the_agents_own_login(model, crew, yard, kind):
    settings = yard.home / ".claude/settings.json"
    own = {"env": {"ANTHROPIC_API_KEY": yard.env.pop("ANTHROPIC_API_KEY")}}
    yard.write(settings, json.loads(settings.read_text()) | own)
    cut_the_power(crew, name := crew.hire(kind=kind))
    yard.ok("up")
    wait_for(lambda: any(turn["answer"] == "second" for turn in crew.turns(name)), 200, "the queue")
    assert sorted(crew.states(name)) == ["done", "done", "interrupted"]


@only("claude")
def test_a_look_without_the_key_destroys_nothing(model, crew, yard, kind):
    cut_the_power(crew, name := crew.hire(kind=kind))
    key, asked = yard.env.pop("ANTHROPIC_API_KEY"), model.answered
    yard.ok("up")
    yard.ok("agent", "read", name)
    assert not crew.await_hold(name, "environment")["live"] and model.answered == asked
    yard.ok("agent", "resume", name, env={"ANTHROPIC_API_KEY": key})
    wait_for(lambda: any(turn["answer"] == "second" for turn in crew.turns(name)), 200, "the queue")
    assert "failed" not in crew.states(name)

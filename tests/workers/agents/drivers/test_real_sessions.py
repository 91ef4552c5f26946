"""`pipeyard agent` with the five real agents, on a scripted model. `ops/agents/test` runs these."""

import json
import os
import signal

import pytest

from support import gone, wait_for
from support.agents import every_kind, scripted
from support.driving import long_command

pytestmark = [pytest.mark.timeout(600), every_kind]


@pytest.fixture
def model(node, yard, kind):
    with scripted(yard, kind, asks=False) as model:
        yard.ok("agent", "create", "real", "--kind", kind, "--on-failure", "continue")
        yield model


def ask(yard, text):
    return yard.ok("agent", "send", "real", text, "--wait").strip()


def states(yard):
    return [story["turn"]["state"] for story in yard.json("agent", "read", "real")]


def begin_long_command(yard):
    """Returns its pid, once it runs."""
    command, pid = long_command(yard)
    yard.ok("agent", "send", "real", f"[[run: {command}]]")
    wait_for(pid, 200, "the agent to run its command")
    return pid()


def test_a_queued_turn_follows_the_running_one(model, yard, kind):
    yard.write("gate.sh", "touch waiting; until [ -e open ]; do sleep 0.05; done")
    yard.ok("agent", "send", "real", "[[run: sh gate.sh]] [[say: first]]")
    wait_for((yard.project / "waiting").exists, 200, "the agent to run its command")
    yard.ok("agent", "send", "real", "[[say: second]]")
    assert states(yard) == ["running", "queued"]
    (yard.project / "open").touch()
    assert yard.ok("agent", "wait", "real") == "second\n"
    assert [story["turn"]["answer"] for story in yard.json("agent", "read", "real")] == ["first", "second"]


def test_a_stop_ends_the_command_and_returns_what_was_queued(model, yard, kind):
    command = begin_long_command(yard)
    yard.ok("agent", "send", "real", "[[say: never]]")
    assert yard.ok("agent", "stop", "real") == "[[say: never]]\n"
    wait_for(lambda: gone(command))
    after = yard.run("agent", "send", "real", "[[say: on we go]]", "--wait")
    assert after.out == "on we go\n" and "MCP server" not in after.err
    assert states(yard) == ["stopped", "stopped", "done"]


def test_the_conversation_resumes_after_a_kill_that_leaves_no_process(model, yard, kind):
    assert ask(yard, "The word is marzipan. [[say: noted]]") == "noted"
    command = begin_long_command(yard)
    yard.ok("agent", "send", "real", "[[say: back]]")
    (row,) = yard.json("agent", "list")
    os.kill(yard.worker(row["id"])["child_pid"], signal.SIGKILL)
    waited = yard.run("agent", "wait", "real")
    assert (waited.code, waited.out) == (3, "back\n")  # the code is that of the worst turn
    assert states(yard) == ["done", "interrupted", "done"]
    assert "marzipan" in model.request and gone(command)
    yard.ok("down")
    wait_for(lambda: not yard.processes(), 20, "every process to end")


def test_a_reference_is_expanded_with_no_set_up(model, yard, kind):
    ref = json.loads(yard.ok("handoff", "--to", "box", "--deliver", stdin="the whole original"))["ref"]
    assert ask(yard, f'[[call: pipe_expand {{"ref": "{ref}"}}]] [[say: read]]') == "read"
    assert "the whole original" in model.results[0]


def test_the_model_has_what_it_was_told_in_its_own_terminal(real, visit, yard):
    real.begin()
    assert real.tell_with_a_prompt_queued(visit(), "marzipan") == "echo: queued\n"
    assert all(f"echo: {word}" in real.last_request() for word in ("first", "marzipan"))
    assert "opened its own terminal" in yard.ok("agent", "read", "real")

"""The bounds of time, silence and tokens within a turn."""

import json
import time

import pytest

from support import gone, wait_for
from support.agents import stand_in
from support.approvals import waiting_one
from support.crew import Crew
from support.driving import long_command
from support.guests import own_supervisor, shared_supervisor

pytestmark = shared_supervisor("bounds")


def ended(yard, name, text):
    done = yard.run("agent", "send", name, text, "--wait", "--json")
    return json.loads(done.out) | {"code": done.code}


def test_a_turn_is_cut_at_its_time_with_its_command(crew, yard):
    command, pid = long_command(yard)
    turn = ended(yard, crew.hire("--max-time", "2s"), f"[[run: {command}]]")
    assert (turn["code"], turn["state"], turn["cause"]) == (1, "cut", "max_time") and "2s" in turn["reason"]
    wait_for(lambda: gone(pid()))


@own_supervisor
def test_the_time_of_turns_that_have_ended_cuts_no_later_one(yard):
    """An owner's wait wakes a turn's watcher, and with so many turns some end at that very moment."""
    yard.ok("agent", "grant")
    client = yard.mcp()
    client.call("agent_create", {"name": "quick", "kind": "stand-in", "max_time": "3s"})

    def state_after(text):
        result = client.call("agent_send", {"name": "quick", "text": text, "wait": True})
        return result["structuredContent"]["state"]

    states = [state_after("hello") for _ in range(200)]
    all_expired = time.time() + 3.5
    while time.time() < all_expired:
        states.append(state_after("[[run: sleep 0.5]]"))
    assert set(states) == {"done"}


def test_a_silent_turn_is_cut_and_keeps_what_was_said(crew, yard):
    turn = ended(yard, crew.hire("--max-silence", "1s"), "[[say: half]] [[hang]]")
    assert (turn["state"], turn["cause"], turn["answer"]) == ("cut", "max_silence", "half")


def test_a_running_command_is_no_silence(crew, yard):
    assert ended(yard, crew.hire("--max-silence", "2s"), "[[run: sleep 3; echo ran]]")["state"] == "done"


def test_an_open_question_is_no_silence(crew, yard):
    name = crew.hire("--max-silence", "2s")
    crew.send(name, "[[ask: echo allowed]]")
    asked = waiting_one(yard)
    wait_for(lambda: time.time() > asked["asked_at"] + 3)
    yard.ok("approve", asked["id"])
    assert yard.ok("agent", "wait", name) == "allowed\n"


@own_supervisor
def test_an_agent_that_ignores_the_cut_is_ended(yard):
    crew = Crew(yard, agents={"deaf": stand_in("--folder", yard.folder / "deaf", "--quirk", "deaf")})
    turn = ended(yard, crew.hire("--max-time", "1s", kind="deaf"), "[[hang]]")
    assert (turn["state"], turn["cause"]) == ("cut", "max_time")


@own_supervisor
def test_a_bound_holds_after_the_sessions_worker_has_died(crew, yard):
    name = crew.hire("--max-time", "5s")
    crew.occupy(name)
    yard.process(yard.worker("sessions")["pid"]).kill()
    wait_for(lambda: '"cut"' in next(yard.state.glob("transcripts/*.jsonl")).read_text(), 60)


def test_a_loop_is_cut_as_it_spends_its_budget(crew, yard):
    name = crew.hire("--token-budget", 2500)
    turn = ended(yard, name, "[[spend: 1000]] [[run: sleep 0.5]] " * 20)
    assert (turn["state"], turn["cause"]) == ("cut", "token_budget")
    assert 2500 <= crew.row(name)["tokens_used"] < 6000


def test_an_answer_that_crosses_the_budget_is_kept(crew, yard):
    assert ended(yard, crew.hire("--token-budget", 100), "[[spend: 1000]] [[say: whole]]")["state"] == "done"


def test_a_turn_that_is_approved_past_the_budget_is_still_bounded(crew, yard):
    name = crew.hire("--token-budget", 100)
    crew.ask(name, "[[spend: 200]]")
    sending = yard.start("agent", "send", name, "[[spend: 200]] [[hang]]", "--wait")
    yard.ok("approve", waiting_one(yard)["id"])
    assert "TURN_CUT" in yard.finish(sending).err


@own_supervisor
def test_a_question_for_more_tokens_says_what_it_is(yard):
    log = yard.folder / "notified"
    crew = Crew(yard, notify=f'echo "$PIPEYARD_MESSAGE" >> {log}')
    name = crew.hire("--token-budget", 1)
    crew.ask(name, "one"), crew.send(name, "two")
    wait_for(lambda: log.exists() and f"{name} needs approval for more tokens." in log.read_text(), 60)
    listed = yard.ok("approvals")
    assert "its budget is 1. Next: two" in listed and "168 h" in listed


@own_supervisor
def test_the_tokens_of_a_turn_that_dies_are_counted(crew, yard):
    name = crew.hire("--token-budget", 1_000_000)
    crew.send(name, "[[spend: 130000]] [[hang]]")
    wait_for(lambda: crew.row(name)["tokens_used"])
    crew.kill_everything()
    assert (crew.row(name)["tokens_used"], crew.turns(name)[0]["usage"]["input_tokens"]) == (130_000, 130_000)


def test_a_budget_covers_the_sessions_that_its_session_creates(crew, yard):
    name = crew.hire("--token-budget", 1000)
    crew.ask(name, "[[run: for n in a b; do pipeyard agent create $n --kind plain; done]]")
    crew.ask("a", "[[spend: 600]]")
    assert ended(yard, "b", "[[spend: 600]] [[hang]]")["reason"].startswith(f"{name} has used")
    assert crew.row(name)["tokens_used"] > 1200


def test_a_session_hands_its_rules_down(crew):
    name = crew.hire("--max-time", "1h", "--max-wait", "0", "--on-failure", "continue")
    crew.ask(name, "[[run: pipeyard agent create child --kind plain]]")
    assert crew.row("child")["rules"] == crew.row(name)["rules"]


@pytest.mark.parametrize("looser", ["--max-time 2h", "--max-time none", "--keep-env"])
def test_a_session_cannot_loosen_them(crew, looser):
    name = crew.hire("--max-time", "1h")
    assert "Only the owner" in crew.ask(name, f"[[run: pipeyard agent create child --kind plain {looser}]]")


def test_the_list_shows_the_time_of_the_last_activity(crew, yard):
    name = crew.hire()
    assert crew.row(name)["last_activity"] is None
    turn = yard.json("agent", "send", name, "hello", "--wait")
    assert crew.row(name)["last_activity"] == pytest.approx(turn["ended_at"], abs=5)
    assert " s ago" in yard.ok("agent", "list")


def test_the_list_has_the_agents_own_id(crew):
    name = crew.hire()
    crew.ask(name, "hello")
    assert crew.row(name)["conversation"] == crew.received()[0]["conversation"]


@own_supervisor
def test_with_no_pi_the_error_lists_the_kinds_that_are_installed(crew, yard):
    claude = yard.write(yard.folder / "bin/claude-agent-acp", "#!/bin/sh\n")
    claude.chmod(0o755)
    error = yard.fails(1, "agent", "create", "s", env={"PATH": str(claude.parent)})
    assert "installed: claude, stand-in, locked, plain, stiff." in error

"""Turns with no answer, commands, and what a stand-in agent says and does after its turn."""

import json
import shlex

import pytest

from pipeyard.bus.contracts.transcript import NO_FINAL_ANSWER
from support import gone, wait_for
from support.agents import STAND_IN
from support.crew import Crew
from support.driving import long_command

pytestmark = pytest.mark.xdist_group("after_turns")


def handed_on(crew, name):
    return crew.yard.ok("handoff", "--from", name, "--no-input").strip()


def until_exists(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def test_a_turn_with_no_final_answer_says_so_and_nothing_is_handed_on(crew):
    name = crew.hire()
    sent = crew.yard.run("agent", "send", name, "[[say: I will look.]] [[run: true]]", "--wait")
    assert (sent.code, sent.out.strip()) == (0, "") and NO_FINAL_ANSWER in sent.err
    assert NO_FINAL_ANSWER in crew.yard.ok("agent", "read", name)
    assert NO_FINAL_ANSWER in crew.yard.fails(1, "handoff", "--from", name, "--no-input")


def test_an_unknown_agent_is_given_time_for_its_last_words(yard):
    unknown = {"command": ["sh", "-c", f"exec {shlex.join([*STAND_IN, '--folder', str(yard.folder)])}"]}
    crew = Crew(yard, agents={"unknown": unknown})
    assert crew.ask(crew.hire(kind="unknown"), "[[say: Do]] [[late: n't]]") == "Don't"


def test_text_that_comes_after_the_answer_was_given_joins_its_message(crew):
    name = crew.hire()
    crew.ask(name, "[[say: Do]] [[late: n't]]")
    wait_for(lambda: "  Don't" in crew.yard.ok("agent", "read", name))
    assert handed_on(crew, name) == "Don't"


def test_a_prompt_is_a_command_only_on_purpose(crew):
    name = crew.hire()
    assert crew.ask(name, "/logout returns 500") == "agent got: Message:\n\n/logout returns 500"
    assert crew.ask(name, "/logout", "--command") == "agent ran the command /logout"


def test_steering_is_never_a_command(crew):
    gate = crew.occupy(name := crew.hire())
    assert "cannot steer" in crew.yard.fails(2, "agent", "send", name, "/logout", "--steer", "--command")
    crew.send(name, "/logout too", "--steer")
    wait_for(lambda: crew.count("Message:\n\n/logout too"))
    gate.touch()


def test_a_client_needs_the_grant_of_a_shell_to_send_a_command(yard):
    crew = Crew(yard)
    name = crew.hire()
    yard.ok("agent", "grant")
    client, send = yard.mcp(), {"name": name, "text": "/logout", "wait": True}
    assert client.call("agent_send", send | {"command": True})["isError"] and not crew.prompts()
    assert not client.call("agent_send", send).get("isError")


def test_work_in_the_background_is_spared_listed_recorded_and_handed_on(yard):
    yard.env["PIPEYARD_AGENT_IDLE_MS"] = "50"
    crew, command = Crew(yard), f"{until_exists('go')}; sleep 0.3"
    name = crew.hire()
    sent = yard.run("agent", "send", name, f"[[background: {command}]] [[say: FAILED]]", "--wait")
    assert sent.code == 0 and f"in the background: {command}" in sent.err
    assert (crew.row(name)["state"], crew.row(name)["doing"]) == ("running", f"in the background: {command}")
    yard.write("go", "")
    wait_for(lambda: not crew.row(name)["live"])
    assert "went on by itself.\n  FAILED" in yard.ok("agent", "read", name)
    assert handed_on(crew, name) == "It runs in the background.\n\nFAILED"


def test_a_command_in_the_background_holds_no_prompt_and_a_stop_ends_it(crew):
    name, (command, pid) = crew.hire(), long_command(crew.yard)
    crew.ask(name, f"serve [[background: {command}]]")
    assert crew.ask(name, "[[say: next]]") == "next" and not gone(wait_for(pid))
    assert crew.yard.json("agent", "stop", name)["background"] == [command]
    wait_for(lambda: gone(pid()))
    assert crew.yard.json("agent", "read", name)[0]["activities"][0]["status"] == "stopped"
    assert crew.ask(name, "[[history]]").startswith("serve") and crew.yard.run("health").code == 0


def test_a_command_in_the_background_does_not_keep_an_agent_on_its_old_key(crew):
    name, (command, _) = crew.hire(env={"STAND_IN_API_KEY": "old"}), long_command(crew.yard)
    crew.ask(name, f"[[background: {command}]]", env={"STAND_IN_API_KEY": "old"})
    assert crew.ask(name, "[[run: echo $STAND_IN_API_KEY]]", env={"STAND_IN_API_KEY": "new"}) == "new"
    assert f"what it had in hand: {command}" in crew.yard.ok("agent", "read", name)


def test_watch_shows_what_is_said_after_the_turn(crew, tmp_path):
    name, began, gate = crew.hire(), tmp_path / "began", tmp_path / "gate"
    turn = crew.send(name, f"[[wait: {began}]] [[background: {until_exists(gate)}]] [[say: FAILED]]")
    watcher = crew.yard.start("agent", "watch", name, "--json")
    events = map(json.loads, watcher.stdout)
    next(events), began.touch()
    next(event for event in events if event["type"] == "end"), gate.touch()
    later = next(event for event in events if event["type"] == "text")
    watcher.kill()
    assert (later["text"], later["turn"]) == ("FAILED", turn["id"])


def test_a_prompt_waits_for_the_agents_own_turn(crew, tmp_path):
    name, gate = crew.hire(), tmp_path / "gate"
    crew.ask(name, f"[[background: true]] [[say: hm]] [[wait: {gate}]] [[say: , FAILED]]")
    wait_for(lambda: "hm" in [a.get("text") for a in crew.yard.json("agent", "read", name)[0]["activities"]])
    crew.send(name, "[[say: next in line]]")
    assert crew.states(name) == ["done", "queued"]
    gate.touch()
    assert crew.yard.ok("agent", "wait", name) == "next in line\n"
    assert crew.yard.json("agent", "read", name)[0]["activities"][-1]["text"] == "hm, FAILED"

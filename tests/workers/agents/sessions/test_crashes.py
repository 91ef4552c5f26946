"""What becomes of turns when processes die."""

import json
import os
import signal

import msgspec
import pytest

from pipeyard.adapters import monitoring
from pipeyard.bus.contracts.supervisor import Status
from support import wait_for
from support.crew import Crew


@pytest.fixture
def crew(yard):
    return Crew(yard)


@pytest.mark.parametrize("victim", ["agent", "worker", "supervisor"])
def test_a_handoff_to_a_busy_receiver_that_dies_arrives_once(crew, yard, victim):
    name = crew.hire()
    gate = crew.occupy(name, "--request-id", "busy")
    handoff = (
        "handoff",
        "--from",
        "colleague",
        "--to",
        name,
        "--deliver",
        "--request-id",
        "h1",
        "--output",
        "precious",
    )
    yard.ok(*handoff)
    crew.kill(victim, name)
    assert json.loads(yard.ok(*handoff))["status"] == "delivered"
    assert "precious" in yard.run("agent", "wait", name).out
    assert (crew.count("precious"), crew.count(gate.name)) == (1, 1)
    assert (crew.receipt("busy")[0], crew.states(name)) == (3, ["interrupted", "done"])


def test_a_frozen_agent_is_replaced_and_its_inbox_goes_on(crew, yard):
    name = crew.hire("--on-failure", "continue")
    crew.occupy(name, "--request-id", "busy")
    crew.send(name, "second")
    os.kill(yard.worker(crew.row(name)["id"])["child_pid"], signal.SIGSTOP)
    assert yard.run("agent", "wait", name).out == "agent got: second\n"
    assert crew.states(name) == ["interrupted", "done"]
    assert "stopped by a signal" in yard.run("receipt", "busy").out


def test_a_running_turn_goes_on_when_the_sessions_worker_dies(crew, yard):
    name = crew.hire()
    gate = crew.occupy(name)
    crew.send(name, "second")
    crew.kill("sessions", name)
    gate.touch()
    assert yard.ok("agent", "wait", name) == "agent got: second\n"
    assert crew.states(name) == ["done", "done"] and len(crew.prompts()) == 2


def test_a_wait_through_the_supervisors_death_is_interrupted(crew, yard):
    name = crew.hire()
    waiting = yard.start("agent", "send", name, "[[hang]]", "--wait")
    wait_for(crew.prompts, 60)
    crew.kill("supervisor", name)
    done = yard.finish(waiting)
    assert (done.code, "interrupted" in done.err, len(crew.prompts())) == (3, True, 1)


def test_two_agents_cannot_talk_for_ever(crew, yard):
    yard.env["PIPEYARD_MAX_HOPS"] = "3"
    ping, pong = crew.hire(), crew.hire()
    crew.ask(ping, "start")
    for sender, receiver in [(ping, pong), (pong, ping), (ping, pong)]:
        yard.ok("handoff", "--from", sender, "--to", receiver, "--deliver")
    assert "HOP_LIMIT" in yard.fails(1, "handoff", "--from", pong, "--to", ping, "--deliver")


def test_a_handoff_whose_pipe_was_running_at_a_crash_is_not_run_again(crew, yard):
    slow = {"cmd": "sh", "args": ["-c", "echo ran >> runs; sleep 600"], "timeout": 600}
    yard.configure(pipes={"slow": [slow]})
    name = crew.hire()
    sending = yard.start(
        "handoff", "--to", name, "--deliver", "--pipe", "slow", "--request-id", "h", "--output", "x"
    )
    wait_for((yard.project / "runs").exists, 60)
    os.kill(yard.status()["supervisor"]["pid"], signal.SIGKILL)
    assert yard.finish(sending).code == 3
    assert (yard.project / "runs").read_text() == "ran\n" and not crew.prompts()


def test_a_handoff_that_was_waiting_for_its_sender_resumes_after_a_crash(crew, yard):
    sender, receiver = crew.hire(), crew.hire()
    gate = crew.occupy(sender)
    sending = yard.start(
        "handoff", "--from", sender, "--to", receiver, "--wait", "--no-input", "--request-id", "h"
    )
    wait_for(lambda: yard.run("receipt", "h").out.count("running"), 60)
    os.kill(yard.worker("pipe")["pid"], signal.SIGKILL)
    gate.touch()
    assert "through" in yard.finish(sending).out and crew.count("Handoff from") == 1


def test_an_outdated_supervisor_serves_on_until_no_agent_is_at_work(crew, yard):
    name = crew.hire()
    crew.occupy(name)
    with (yard.state / "supervisor.lock").open("r+") as lock:
        lock.write("0.0.1")
    direct = {"PIPEYARD_DIRECT": "1"}
    assert "once no agent is at work" in yard.run("up", env=direct).err
    assert yard.json("agent", "stop", name, env=direct)["stopped"][0]["state"] == "stopped"
    assert crew.ask(name, "hello", env=direct) == "agent got: hello"
    assert yard.status()["supervisor"]["epoch"] == 2


def test_health_calls_a_session_whose_agent_has_failed_by_its_name(crew, yard):
    crew.ask(crew.hire(name="builder"), "hello")
    status = msgspec.convert(yard.status(), Status)
    next(worker for worker in status.workers if worker.kind == "acp").state = "failed"
    assert monitoring.health(status) == (1, f"DEGRADED: builder in {yard.project} is failed")

"""Turns of real Pi, through its own commands and the `agent` ones."""

import json
import os
import signal

import pytest

from pipeyard.bus.errors import Fault
from pipeyard.workers.agents.pi.live import version
from support import BIN, wait_for
from support.crew import git, make_repository

DENY_BASH = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": "echo no >&2; exit 2"}]}]}
REMOVE = 'call bash {"command": "rm f"}'


def kill(pi, victim, session):
    pid = pi.yard.worker(session)["child_pid"] if victim == "pi" else pi.yard.status()["supervisor"]["pid"]
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("victim", ["pi", "supervisor"])
def test_a_kill_interrupts_the_running_turn_and_loses_no_handoff(pi, victim):
    yard, session = pi.yard, pi.create()
    waiting = yard.start("pi", "send", session, "sleep 600", "--wait", "--request-id", "m")
    pi.await_model("sleep 600")
    handoff = ("handoff", "--to", session, "--deliver", "--request-id", "h1", "--output", "precious")
    yard.ok(*handoff)
    kill(pi, victim, session)
    assert yard.finish(waiting).code == 3
    yard.ok(*handoff)
    assert "precious" in yard.run("agent", "wait", session).out
    assert [text.split()[-1] for text in pi.prompts(session)] == ["600", "precious"]
    receipt = yard.run("receipt", "m")
    assert (receipt.code, "interrupted" in receipt.out) == (3, True)


def test_an_answer_at_the_token_limit_is_cut_on_every_path(pi):
    yard = pi.yard
    yard.ok("agent", "create", "writer")
    assert "TURN_CUT" in yard.fails(
        1, "pi", "send", "writer", "cut Safe to delete: all of them exc", "--wait"
    )
    assert "TURN_CUT" in yard.fails(1, "handoff", "--from", "writer", "--no-input")
    assert "TURN_CUT" in yard.fails(1, "sh", "echo cut more | ask writer")


def test_a_providers_failure_shows_in_the_receipt_the_list_and_the_log(pi):
    yard, session = pi.yard, pi.create()
    pi.model.shutdown()
    pi.model.server_close()
    yard.ok("pi", "send", session, "anyone?", "--request-id", "m")
    assert yard.run("agent", "wait", session).code == 1
    receipt = yard.run("receipt", "m", "--json")
    assert (receipt.code, json.loads(receipt.out)["state"]) == (1, "failed")
    assert "last turn failed" in yard.ok("pi", "list") and "ended as failed" in yard.ok("logs", session)


def test_a_turn_records_its_tools_and_its_usage(pi):
    pi.yard.ok("agent", "create", "worker")
    pi.yard.ok("agent", "send", "worker", 'call bash {"command": "exit 3"}', "--wait")
    (story,) = pi.yard.json("agent", "read", "worker")
    assert [(a["title"], a["status"]) for a in story["activities"] if a["type"] == "tool"] == [
        ("bash exit 3", "failed")
    ]
    assert story["turn"]["usage"] == {"input_tokens": 20, "output_tokens": 10, "model": "echo"}


def test_a_handoff_takes_the_answer_of_a_later_turn_that_did_not_come_through_pipeyard(pi):
    session = pi.create()
    pi.yard.ok("pi", "send", session, "ours", "--wait")
    pi.yard.ok("down", session)
    pi.yard.ok("--session", pi.file(session), "-p", "theirs", program=[BIN / "pi"])
    assert pi.yard.ok("handoff", "--from", session, "--no-input") == "echo: theirs\n"


def test_a_worktree_shares_its_repositorys_trust_and_so_its_guards(pi):
    yard = pi.yard
    yard.configure(hooks=DENY_BASH), yard.write("f", "keep")
    make_repository(yard.project)
    yard.ok("pi", "install")
    folder = yard.json("agent", "create", "fixer", "--worktree", "fix")["folder"]
    done = yard.run("agent", "send", "fixer", REMOVE, "--wait")
    assert (done.out, done.err) == ("result: no\n", "") and os.path.exists(f"{folder}/f")


def test_a_folder_that_only_claims_to_be_a_worktree_is_not_trusted_and_the_sender_is_told(pi):
    yard = pi.yard
    yard.configure(hooks=DENY_BASH)
    make_repository(yard.project)
    git(yard.project, "worktree", "add", str(yard.folder / "real"))
    yard.write(yard.folder / "fake/.git", (yard.folder / "real/.git").read_text())
    yard.write(yard.folder / "fake/pipes.json", {"hooks": DENY_BASH})
    yard.ok("pi", "install")
    done = yard.run("pi", "send", pi.create(yard.folder / "fake"), "hello")
    assert "do not guard" in done.err and "pipeyard trust" in done.err


def test_the_owners_tools_come_back_after_a_limited_run(pi):
    session = pi.create()
    limited = pi.api(pi.owner(piRuntime={"tools": ["read"]}))
    limited.ask(session, "hello")
    assert [tool["function"]["name"] for tool in pi.model.requests[-1]["tools"]] == ["read"]
    assert (
        pi.yard.ok("pi", "send", session, 'call bash {"command": "echo back"}', "--wait").strip()
        == "result: back"
    )


def test_a_pi_that_is_too_old_is_refused_with_the_minimum(yard):
    yard.write(
        yard.folder / "old/package.json", {"name": "@earendil-works/pi-coding-agent", "version": "1.0.3"}
    )
    program = yard.write(yard.folder / "old/dist/cli.js", "")
    error = yard.fails(1, "agent", "create", "old", env={"PIPEYARD_PI": str(program)})
    assert f"needs Pi {version.MINIMUM} or later, and this is Pi 1.0.3" in error


def test_versions_are_compared_as_numbers():
    version.check("1.10.0")
    with pytest.raises(Fault):
        version.check("1.1.9")


def test_a_prompt_is_a_command_only_on_purpose_or_through_pi_send(pi):
    yard, ran = pi.yard, pi.yard.project / "ran"
    pi.extension(
        "wipe", 'pi.registerCommand("wipe", { handler: async () => { await pi.exec("touch", ["ran"]); } });'
    )
    yard.ok("agent", "create", "w")
    assert "/wipe is slow" in yard.ok("agent", "send", "w", "/wipe is slow", "--wait")
    yard.ok("handoff", "--to", "w", "--deliver", "--verbatim", stdin="/wipe is slower")
    assert "/wipe is slower" in yard.ok("agent", "wait", "w") and not ran.exists()
    for way in (("agent", "send", "--command"), ("pi", "send")):
        yard.ok(*way, "w", "/wipe", "--wait")
        ran.unlink()


def test_a_turn_with_no_final_answer_says_so(pi):
    mute = 'message.role == "assistant" ? { message: { ...message, content: [] } } : undefined'
    pi.extension("mute", f'pi.on("message_end", ({{ message }}) => {mute});')
    pi.yard.ok("agent", "create", "w")
    assert "no final answer" in pi.yard.run("agent", "send", "w", "hello", "--wait").err
    assert "no final answer" in pi.yard.fails(1, "handoff", "--from", "w", "--no-input")


def test_a_run_that_an_extension_begins_later_is_recorded_under_the_last_turn(pi):
    later = 'pi.sendMessage({ customType: "tests", content: "they FAILED" }, { triggerTurn: true })'
    pi.extension("tests", f'process.once("SIGUSR2", () => {later});')
    pi.yard.ok("agent", "create", "w")
    pi.yard.ok("agent", "send", "w", "hello", "--wait")
    pi.yard.process(pi.yard.worker(pi.yard.json("agent", "list")[0]["id"])["child_pid"]).send_signal(
        signal.SIGUSR2
    )
    wait_for(lambda: "by itself.\n  echo: they FAILED" in pi.yard.ok("agent", "read", "w"))

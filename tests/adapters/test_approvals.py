"""Requests that wait for the owner, answered from another terminal."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support import PIPEYARD, Yard, flaky, wait_for
from support.approvals import waiting, waiting_one
from support.crew import Crew

pytestmark = pytest.mark.xdist_group("approvals")

CONFIG = {
    "servers": {"fx": flaky()},
    "pipes": {
        "write": [{"type": "mcp", "server": "fx", "tool": "append", "input_key": "path", "timeout": 0.05}],
        "loud": [{"cmd": "tr", "args": ["a-z", "A-Z"]}],
    },
    "profiles": {"careful": {"ask": ["fx.append", "pipe:loud", "fifo:gated"]}, "anything": {}},
}


@pytest.fixture
def yard(module_yard):
    module_yard.configure(**CONFIG)
    return module_yard


def append(yard, path, *flags, **options):
    return yard.start(
        "tool", "fx", "append", "-a", f"path={path}", "--no-input", "--as", "careful", *flags, **options
    )


def test_a_call_runs_once_it_is_approved(yard):
    call = append(yard, "approved")
    waiting_one(yard)
    (shown,) = yard.json("approvals")
    assert (shown["caller"], shown["target"], shown["arguments"]) == (
        "careful",
        "fx.append",
        {"path": "approved"},
    )
    assert not (yard.project / "approved").exists()
    yard.ok("approve", shown["id"])
    done = yard.finish(call)
    assert done.code == 0 and f"pipeyard approve {shown['id']}" in done.err
    assert (yard.project / "approved").exists()
    assert "Nothing waits" in yard.fails(1, "approve", shown["id"])


def test_a_denied_call_hears_the_reason(yard):
    call = append(yard, "refused")
    yard.ok("deny", waiting_one(yard)["id"], "not", "today")
    done = yard.finish(call)
    assert done.code == 1 and "DENIED: The owner denied fx.append: not today. Nothing ran." in done.err
    assert not (yard.project / "refused").exists()


def test_no_answer_in_time_is_a_refusal(yard):
    client = yard.mcp("--server", "fx", "--as", "careful")
    yard.configure(**CONFIG | {"servers": {"fx": flaky(timeout=0.2)}})
    failure = client.failure("append", {"path": "late"})
    assert failure.startswith("DENIED") and "Nothing ran" in failure
    assert waiting(yard) == [] and not (yard.project / "late").exists()


@pytest.mark.parametrize("env", [{"PIPEYARD_AS": "anything"}, {"PIPEYARD_SESSION": "writer"}])
def test_neither_a_profile_nor_an_agent_can_answer(yard, env):
    call = append(yard, "self-approved")
    id = waiting_one(yard)["id"]
    assert "Only the owner" in yard.fails(1, "approve", id, env=env)
    assert "Only the owner" in yard.fails(1, "deny", id, env=env)
    call.kill()
    wait_for(lambda: not waiting(yard))
    assert not (yard.project / "self-approved").exists()


def test_a_pipes_node_waits_for_longer_than_its_timeout(yard):
    yard.configure(**CONFIG)
    run = yard.start("run", "write", "--as", "careful", "--input-file", yard.write("name", "by-node"))
    id = waiting_one(yard)["id"]
    yard.ok("approve", id)
    done = yard.finish(run)
    assert done.code == 0 and id in done.err and (yard.project / "by-node").exists()


def test_a_pipe_is_shown_with_its_input_and_without_the_environment(yard):
    source = yard.write("quiet", "quiet \u202e\x1b[2J")
    run = yard.start("run", "loud", "--as", "careful", "--input-file", source, env={"API_KEY": "hunter2"})
    shown = waiting_one(yard)
    assert shown["arguments"]["input"] == source.read_text() and "hunter2" not in json.dumps(shown)
    assert r"quiet \u202e\u001b[2J" in yard.ok("approvals", shown["id"])
    yard.ok("approve", shown["id"])
    assert yard.finish(run).out.startswith("QUIET")


def test_a_pipe_that_is_edited_while_it_waits_runs_as_it_was_shown(yard):
    run = yard.start("run", "loud", "--as", "careful", "--input-file", yard.write("quiet", "quiet"))
    shown = waiting_one(yard)
    assert shown["arguments"]["pipes"]["loud"]["nodes"] == CONFIG["pipes"]["loud"]
    yard.configure(**CONFIG | {"pipes": {"loud": [{"cmd": "touch", "args": ["as-edited"]}]}})
    yard.ok("approve", shown["id"])
    assert yard.finish(run).out == "QUIET\n" and not (yard.project / "as-edited").exists()


def test_a_denied_pipe_leaves_its_request_id_free(yard):
    command = (
        "run",
        "loud",
        "--as",
        "careful",
        "--request-id",
        "twice",
        "--input-file",
        yard.write("in", "a"),
    )
    outcomes = []
    for answer in ("deny", "approve"):
        run = yard.start(*command)
        yard.ok(answer, waiting_one(yard)["id"])
        outcomes.append(yard.finish(run).code)
    assert outcomes == [1, 0] and yard.ok(*command) == "A\n"


def test_a_handoff_whose_named_pipe_is_denied_does_not_go_on_without_it(yard):
    client = yard.mcp("--as", "careful")
    with ThreadPoolExecutor() as pool:
        failure = pool.submit(client.failure, "pipe_agent_handoff", {"output": "a", "pipe_name": "loud"})
        yard.ok("deny", waiting_one(yard)["id"])
    assert failure.result().startswith("DENIED")


def test_long_arguments_are_whole_under_their_id(yard):
    call = append(yard, "x" * 10_000)
    shown = waiting_one(yard)
    assert shown["shortened"] and len(shown["arguments"]["path"]) < 5000
    assert yard.json("approvals", shown["id"])[0]["arguments"] == {"path": "x" * 10_000}
    yard.ok("deny", shown["id"])
    yard.finish(call)


def test_a_replay_does_not_ask_again(yard):
    yard.ok("fifo", "put", "gated", stdin="message")
    for command in (("fifo", "get", "gated"), ("tool", "fx", "append", "-a", "path=once", "--no-input")):
        command += ("--as", "careful", "--request-id", command[0])
        first = yard.start(*command)
        yard.ok("approve", waiting_one(yard)["id"])
        assert yard.finish(first).out == yard.ok(*command, "--timeout", 20)


def test_always_outlasts_a_restart_until_it_is_ended(yard):
    call = append(yard, "always")
    id = waiting_one(yard)["id"]
    yard.ok("approve", id, "--always")
    yard.finish(call)
    yard.ok("down")
    assert yard.json("approvals") == []
    assert yard.finish(append(yard, "always", "--timeout", 60)).code == 0
    assert [standing["id"] for standing in yard.json("approvals", "--always")] == [id]
    yard.ok("deny", id)
    call = append(yard, "always")
    yard.ok("deny", waiting_one(yard)["id"])
    assert yard.finish(call).code == 1


def test_a_request_that_waits_outlives_a_killed_supervisor_and_asks_anew(yard):
    call = append(yard, "survivor")
    first = waiting_one(yard)["id"]
    assert first.encode() in call.stderr.readline()
    os.kill(yard.status()["supervisor"]["pid"], signal.SIGKILL)
    second = call.stderr.readline().decode().split("approve ")[1].partition("`")[0]
    assert "Nothing waits" in yard.fails(1, "approve", first)
    yard.ok("approve", second)
    assert yard.finish(call).code == 0


def test_the_notify_command_is_told_and_a_callers_text_stays_text(yard):
    yard.configure(
        **CONFIG, notify='cat > told.new; echo "$PIPEYARD_APPROVAL_TARGET" > target; mv told.new told'
    )
    call = append(yard, "$(touch injected)")
    wait_for((yard.project / "told").exists)
    told = json.loads((yard.project / "told").read_text())
    assert told["arguments"] == {"path": "$(touch injected)"} and not (yard.project / "injected").exists()
    assert (yard.project / "target").read_text() == "fx.append\n"
    yard.ok("deny", told["id"])
    yard.finish(call)


def test_the_notify_command_is_told_an_agents_session_and_command(yard):
    yard.configure(**CONFIG, notify="cat > entry; printenv PIPEYARD_APPROVAL_SUMMARY > new; mv new summary")
    crew = Crew(yard)
    crew.send(name := crew.hire(), "[[ask: make\ndeploy]]")
    wait_for((yard.project / "summary").exists)
    told = json.loads((yard.project / "entry").read_text())
    yard.ok("agent", "delete", name)
    assert (told["session"], told["command"]) == (name, "make\ndeploy")
    assert (yard.project / "summary").read_text() == "make\\ndeploy\n"


def test_the_notify_command_can_reach_the_desktop_and_gets_no_keys(tmp_path_factory):
    # The supervisor takes the desktop from the command that starts it, so this needs one of its own.
    with closing(Yard(tmp_path_factory.mktemp("yard"))) as yard:
        yard.configure(**CONFIG, notify='echo "$DISPLAY,$API_KEY" > seen.new; mv seen.new seen')
        call = append(yard, "x", env={"DISPLAY": ":7", "API_KEY": "secret"})
        wait_for((yard.project / "seen").exists)
        yard.ok("deny", waiting_one(yard)["id"])
        yard.finish(call)
        assert (yard.project / "seen").read_text() == ":7,\n"


def test_an_untrusted_project_cannot_set_the_notify_command(yard):
    clone = yard.folder / "clone"
    yard.write(clone / "pipes.json", CONFIG | {"pipes": [], "notify": f"touch {clone}/by-the-project"})
    users = yard.write(yard.folder / "yard/pipes.json", {"notify": f"touch {clone}/by-the-user; exit 3"})
    call = append(yard, "x", cwd=clone)
    wait_for(lambda: "exited with status 3" in (yard.state / "logs/supervisor.log").read_text())
    assert (clone / "by-the-user").exists() and not (clone / "by-the-project").exists()
    users.unlink()
    yard.ok("deny", waiting_one(yard)["id"])
    yard.finish(call)


def test_metrics_count_what_waits_and_what_was_denied(yard):
    call = append(yard, "counted")
    id = waiting_one(yard)["id"]
    before = yard.status()["supervisor"]["denials"]
    assert "pipeyard_approvals_waiting 1.0" in yard.ok("metrics")
    assert "1 waiting for approval" in yard.ok("status")
    yard.ok("deny", id)
    assert f"pipeyard_denials_total {before + 1}.0" in yard.ok("metrics")
    yard.finish(call)


def test_top_shows_a_request_and_answers_it(yard):
    tmux = [shutil.which("tmux") or pytest.skip("no tmux"), "-S", yard.folder / "tmux", "-f", "/dev/null"]

    def press(key, then):
        yard.ok("send-keys", key, program=tmux)
        wait_for(lambda: then in yard.ok("capture-pane", "-p", program=tmux), 60, then)

    approved = append(yard, "[b]from-top")
    waiting_one(yard)
    yard.ok("new-session", "-d", "-x", 100, "-y", 24, PIPEYARD, "top", "--interval", "0.2", program=tmux)
    try:
        press("Home", "1 waiting for approval")
        press("a", '"path": "[b]from-top"')
        press("y", "0 waiting")
        assert yard.finish(approved).code == 0
        denied = append(yard, "not-from-top")
        waiting_one(yard)
        press("Space", "not-from-top")
        press("n", "0 waiting")
        assert yard.finish(denied).code == 1
        crew = Crew(yard)
        crew.send(name := crew.hire(), "[[ask: echo chosen]]")
        waiting_one(yard)
        press("Space", "echo chosen")
        press("1", "0 waiting")
        assert yard.ok("agent", "wait", name) == "chosen\n"
    finally:
        yard.run("kill-server", program=tmux)

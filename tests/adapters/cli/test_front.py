"""The front: how it starts, and what callers see when it is killed, stopped or replaced."""

import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from support import flaky, wait_for
from support.crew import Crew
from support.lines import MODERN_META
from support.servers import journal, lines_of, odd


@pytest.fixture
def yard(yard_for):
    yard = yard_for("front")
    yard.journal, yard.gate, yard.mark = (yard.folder / name for name in ("journal", "gate", "mark"))
    yard.waiting = {"gate": str(yard.gate), "mark": str(yard.mark)}
    yard.configure(servers={"odd": odd("--journal", yard.journal), "flaky": flaky()})
    return yard


def is_python(process):
    return "python" in psutil.Process(process.pid).exe().lower()


def wait_call(yard, *more):
    call = yard.start("tool", "odd", "wait", "--args", json.dumps(yard.waiting), "--no-input", *more)
    wait_for(yard.mark.exists)
    return call


def test_the_second_command_asks_for_a_front_and_the_third_uses_it(yard):
    yard.ok("down")
    assert yard.run("health").code == 2 and not yard.status()["supervisor"]
    yard.ok("list")
    yard.ok("status")
    assert not yard.workers("front")
    yard.ok("list")
    yard.worker("front", state="ready")
    before = yard.own_pythons()
    assert "front" in yard.ok("status") and yard.own_pythons() == before


def server_that_answers(crew, name):
    """The process that gives the session Pipeyard's tools."""
    assert "standard-distill" in crew.ask(name, "[[call: list_pipes {}]]")
    agent = crew.yard.process(crew.yard.worker(crew.row(name)["id"])["child_pid"])
    (server,) = agent.children()
    return server


def test_a_sessions_own_tools_need_no_python(yard):
    crew = Crew(yard)
    assert not is_python(server_that_answers(crew, crew.hire()))


def test_a_sessions_own_tools_outlast_the_front(yard):
    crew = Crew(yard)
    server = server_that_answers(crew, name := crew.hire())
    yard.signal_front(signal.SIGKILL)
    assert server_that_answers(crew, name) == server


def test_a_front_whose_socket_was_deleted_is_replaced(yard):
    yard.ok("list")
    (yard.state / "front").resolve().unlink()
    yard.ok("list")
    yard.worker("front", state="ready", generation=2)
    assert yard.ok("list") and yard.own_pythons() == 1


def test_the_launcher_works_through_a_link_and_as_a_renamed_copy(yard):
    (yard.folder / "link").symlink_to(yard.launcher)
    shutil.copy(yard.launcher, yard.folder / "sidecar")
    for program, path in (("link", os.defpath), ("sidecar", yard.env["PATH"])):
        for command in ("list", "up"):
            yard.ok(command, program=[yard.folder / program], env={"PATH": path})
    assert yard.own_pythons() == 2
    assert "pipeyard-python" in yard.fails(
        1, "list", program=[yard.folder / "sidecar"], env={"PATH": "/none"}
    )


def test_another_install_runs_its_own_code(yard):
    (yard.folder / "other").mkdir()
    launcher = shutil.copy(yard.launcher, yard.folder / "other")
    yard.write(yard.folder / "other/pipeyard-python", "#!/bin/sh\necho other\n").chmod(0o755)
    assert yard.ok("list", program=[launcher]) == "other\n"


@pytest.mark.parametrize("launcher", ["pipeyard", "portable"])
def test_a_command_whose_front_is_killed_is_not_run_twice(yard, launchers, launcher):
    yard.launcher = launchers / launcher
    call = wait_call(yard)
    yard.signal_front(signal.SIGKILL)
    done = yard.finish(call)
    assert (done.code, done.out, lines_of(yard.mark)) == (3, "", ["ran"]) and "OUTCOME_UNKNOWN" in done.err


def test_a_command_with_a_request_id_outlives_the_front(yard):
    call = wait_call(yard, "--request-id", "r")
    yard.signal_front(signal.SIGKILL)
    yard.gate.touch()
    done = yard.finish(call)
    assert (done.code, done.out, lines_of(yard.mark)) == (0, "through\n", ["ran"])


def test_input_that_a_killed_front_had_read_is_not_lost(yard):
    call = yard.start("run-dynamic", '[{"cmd": "cat"}]')
    call.stdin.write(b"a" * 200_000)  # more than a pipe holds, so some has been read
    call.stdin.flush()
    yard.signal_front(signal.SIGKILL)
    assert yard.finish(call, b"b\n").stdout == b"a" * 200_000 + b"b\n"


def test_output_that_is_cut_short_is_an_error(yard):
    call = yard.start(
        "run-dynamic", '[{"cmd": "seq", "args": ["900000"]}]', "--no-input", "--request-id", "r"
    )
    assert call.stdout.readline() == b"1\n"
    yard.signal_front(signal.SIGKILL)
    assert b"\n900000" not in call.stdout.read() and call.wait() == 3 and b"cut short" in call.stderr.read()


def test_a_stopped_front_holds_nobody_up_and_is_replaced(yard):
    client = yard.mcp("--server", "flaky")
    yard.signal_front(signal.SIGSTOP)
    assert yard.ok("tool", "flaky", "append", "-a", f"path={yard.mark}") == "appended\n"
    assert yard.json("status")["supervisor"]
    assert "echo" in client.tools()
    yard.worker("front", state="ready", generation=2)
    assert lines_of(yard.mark) == ["ran"]


def test_callers_who_neither_write_nor_read_hold_up_nobody(yard):
    stuck = [yard.start("run", "standard-distill") for _ in range(5)]
    deaf = yard.start("serve", "--server", "flaky")
    call = {
        "jsonrpc": "2.0",
        "method": "tools/call",
        "params": {"name": "big", "arguments": {"size": 900_000}},
    }
    deaf.stdin.write(b"".join(json.dumps(call | {"id": id}).encode() + b"\n" for id in range(3)))
    deaf.stdin.flush()
    wait_for(lambda: sum(worker["calls"] for worker in yard.workers("flaky")) >= 3)
    assert yard.ok("tool", "flaky", "echo", stdin="hi") == "hi\n"
    assert [yard.finish(process, "late\n").out for process in stuck] == ["late\n"] * 5
    assert len(yard.finish(deaf).stdout.splitlines()) == 3


@pytest.mark.parametrize("ending", ["kill", "restart", "supervisor"])
def test_an_mcp_client_outlives_the_front_and_no_call_runs_twice(yard, ending):
    client = yard.mcp("--server", "odd")
    client.result("resources/subscribe", {"uri": "odd://note"})
    plain = client.begin("wait", yard.waiting)
    long = client.begin("wait", yard.waiting | {"gate": "/" * 5000 + "never"}, **MODERN_META)
    receipted = client.begin("wait", yard.waiting, request_id="r")
    wait_for(lambda: len(lines_of(yard.mark)) == 3)
    client.result("ping")
    late = client.begin("wait", yard.waiting)  # in no memo yet
    wait_for(lambda: len(lines_of(yard.mark)) == 4)
    if ending == "kill":
        yard.signal_front(signal.SIGKILL)
    elif ending == "restart":
        yard.ok("restart", "front")
    else:
        os.kill(yard.status()["supervisor"]["pid"], signal.SIGKILL)
    for id in (plain, long, late):
        assert client.answer_to(id)["result"]["_meta"]["pipeyard/error"] == "OUTCOME_UNKNOWN"
    yard.gate.touch()
    text = client.answer_to(receipted)["result"]["content"][0]["text"]
    assert text.startswith("OUTCOME_UNKNOWN" if ending == "supervisor" else "through")
    client.heard("notifications/tools/list_changed")
    client.heard("notifications/resources/updated")
    assert json.loads(client.text("reflect", {"a": 1})) == {"a": 1}
    assert len(lines_of(yard.mark)) == 4 and not any("id" in message for message in client.seen)
    assert not is_python(client.process)


def test_many_sessions_wait_for_the_next_front(yard):
    clients = [yard.mcp("--server", "odd") for _ in range(4)]
    limit = {"pipeyard/timeout_ms": 90_000}
    calls = [client.begin("wait", yard.waiting, f"r{n}", **limit) for n, client in enumerate(clients)]
    wait_for(lambda: len(lines_of(yard.mark)) == 4)
    yard.signal_front(signal.SIGKILL)
    yard.gate.touch()
    for client, call in zip(clients, calls, strict=True):
        assert client.answer_to(call)["result"]["content"][0]["text"] == "through"
        assert not is_python(client.process)
    assert len(lines_of(yard.mark)) == 4


def test_an_idle_mcp_client_starts_nothing_after_down_until_it_speaks(yard):
    client = yard.mcp("--server", "flaky")
    yard.ok("down")
    assert yard.run("health").code == 2 and not is_python(client.process)
    assert client.text("append", {"path": str(yard.mark)}) == "appended"
    assert not is_python(client.process) and lines_of(yard.mark) == ["ran"]


def test_a_call_that_arrives_during_an_upgrade_waits_for_the_next_supervisor(yard):
    from pipeyard.bus.client import Client
    from pipeyard.bus.contracts import supervisor

    client = yard.mcp("--server", "odd")
    first = client.begin("wait", yard.waiting)
    wait_for(yard.mark.exists)
    with yard.entered(), Client() as bus, pytest.raises(Exception, match="DEADLINE"):
        bus.ask(supervisor.UPGRADE(supervisor.Shutdown(), timeout=0))
    second = client.begin("wait", yard.waiting)
    client.result("ping")
    yard.gate.touch()
    assert [client.answer_to(id)["result"]["content"][0]["text"] for id in (first, second)] == ["through"] * 2
    assert len(lines_of(yard.mark)) == 2 and yard.status()["supervisor"]["epoch"] == 2


def test_a_client_with_huge_messages_moves_to_its_own_process(yard):
    client = yard.mcp("--server", "flaky")
    assert not is_python(client.process)
    assert client.text("echo", {"text": "x" * 3_000_000}) == "x" * 3_000_000
    assert is_python(client.process)


def test_a_killed_launcher_cancels_its_mcp_calls(yard):
    client = yard.mcp("--server", "odd")
    client.begin("wait", yard.waiting)
    wait_for(yard.mark.exists)
    client.process.kill()
    wait_for(lambda: journal(yard.journal, "notifications/cancelled"))


def test_a_session_ends_when_its_host_is_gone(yard):
    process = yard.start("serve", "--server", "odd", stderr=subprocess.DEVNULL)
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "wait", "arguments": yard.waiting},
    }
    process.stdin.write(json.dumps(call).encode() + b"\n")
    process.stdin.close()
    wait_for(yard.mark.exists)
    process.stdout.close()
    assert process.wait(30) == 0

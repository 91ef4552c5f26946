"""Real processes, killed and stopped at the worst moment."""

import json
import os
import signal

import pytest

from pipeyard.bus.client import Client, Watcher
from pipeyard.bus.contracts import procedures, supervisor
from pipeyard.bus.errors import Fault
from pipeyard.bus.wire import OWNER
from support import flaky, gone, wait_for
from support.servers import journal, lines_of, odd


def pid_of(yard, victim, name="flaky"):
    if victim == "supervisor":
        return yard.status()["supervisor"]["pid"]
    return yard.worker(name)["child_pid" if victim == "server" else "pid"]


@pytest.mark.parametrize("request_id", [None, "once"])
@pytest.mark.parametrize("victim", ["server", "worker", "supervisor"])
def test_a_kill_during_a_write_is_an_unknown_outcome_and_the_next_call_works(yard, victim, request_id):
    spawns, file = yard.folder / "spawns", yard.folder / "effect"
    yard.configure(servers={"flaky": flaky("--stubborn", "--spawn-log", spawns)})
    client, arguments = yard.mcp("--server", "flaky"), {"path": str(file), "seconds": 100}
    call = client.begin("append", arguments, request_id)
    wait_for(lambda: lines_of(file))
    first = [int(pid) for pid in spawns.read_text().split()]

    os.kill(pid_of(yard, victim), signal.SIGKILL)

    result = client.answer_to(call)["result"]
    assert result["isError"] and result["content"][0]["text"].startswith("OUTCOME_UNKNOWN")
    assert client.text("echo", {"text": "back"}) == "back"
    assert gone(*first), "the next generation may start only when nothing of the last is alive"
    if request_id:
        yard.ok("down")
        again = ("tool", "flaky", "append", "--args", json.dumps(arguments), "--request-id", request_id)
        assert "OUTCOME_UNKNOWN" in yard.fails(3, *again)
        assert yard.run("receipt", request_id).code == 3
    assert lines_of(file) == ["ran"]


@pytest.mark.parametrize("victim", ["server", "worker", "supervisor"])
def test_a_read_only_tool_is_retried(yard, victim):
    yard.configure(servers={"odd": odd()})
    mark, gate = yard.folder / "mark", yard.folder / "gate"
    call = yard.start("tool", "odd", "peek", "--no-input", "-a", f"gate={gate}", "-a", f"mark={mark}")
    wait_for(lambda: lines_of(mark))
    os.kill(pid_of(yard, victim, "odd"), signal.SIGKILL)
    wait_for(lambda: len(lines_of(mark)) == 2)
    gate.touch()
    assert yard.finish(call).out == "through\n"


def test_a_request_that_was_never_dispatched_waits_for_the_next_supervisor(yard):
    yard.configure(servers={"odd": odd(max_concurrency=1)})
    client, mark = yard.mcp("--server", "odd"), yard.folder / "mark"
    running = client.begin("wait", {"gate": "/never"})
    queued = client.begin("wait", {"gate": None, "mark": str(mark)})
    yard.worker("odd", inflight=1, queued=1)
    os.kill(pid_of(yard, "supervisor"), signal.SIGKILL)
    assert client.answer_to(running)["result"]["isError"]
    assert client.answer_to(queued)["result"]["content"][0]["text"] == "through"
    assert lines_of(mark) == ["ran"]


def test_a_request_that_starts_no_supervisor_may_have_run_if_it_was_in_flight(yard):
    yard.ok("up")
    frozen = yard.supervisor()

    class KillsOnceItIsSent(Watcher):
        every = 0.01

        def waiting(self, request, seconds):
            self.every = None
            frozen.kill()

    with yard.entered(), Client(OWNER) as bus:
        bus.run(procedures.status)
        frozen.suspend()
        bus.watcher = KillsOnceItIsSent()
        with pytest.raises(Fault) as raised:
            bus.ask(supervisor.RESTART(supervisor.Restart("any"), request_id="once"))
    assert (raised.value.code, raised.value.untouched) == ("OUTCOME_UNKNOWN", False)


def test_a_request_id_replays_across_restarts_and_refuses_other_arguments(yard):
    yard.configure(servers={"flaky": flaky()})
    file = yard.folder / "effect"
    call = ("tool", "flaky", "append", "-a", f"path={file}", "--request-id", "r1")
    racers = [yard.start(*call, "-a", "seconds=0.5", "--no-input") for _ in range(4)]
    assert [yard.finish(racer).out for racer in racers] == ["appended\n"] * 4
    before = yard.status()["supervisor"]["epoch"], yard.worker("flaky")["generation"]
    yard.ok("down")
    assert (
        yard.mcp("--server", "flaky").text("append", {"seconds": 0.5, "path": str(file)}, "r1") == "appended"
    )
    assert "REQUEST_ID_CONFLICT" in yard.fails(1, *call)
    assert lines_of(file) == ["ran"]
    assert yard.json("receipt", "r1")["outcome"]["content"][0]["text"] == "appended"
    assert "RECEIPT_NOT_FOUND" in yard.fails(1, "receipt", "r2")
    yard.ok("tool", "flaky", "where")
    assert (yard.status()["supervisor"]["epoch"], yard.worker("flaky")["generation"]) == (
        before[0] + 1,
        before[1] + 1,
    )


@pytest.mark.parametrize("victims", [["worker"], ["supervisor"], ["worker", "supervisor"]], ids="+".join)
def test_a_stubborn_server_behind_a_shell_does_not_outlive_us(yard, victims):
    spawns = yard.folder / "spawns"
    wrapped = ["sh", "-c", '"$@"; true', "sh", *flaky("--stubborn", "--spawn-log", spawns)["command"]]
    yard.configure(servers={"flaky": {"command": wrapped}})
    yard.ok("tool", "flaky", "where")
    family = [int(pid) for pid in spawns.read_text().split()]
    for pid in [pid_of(yard, victim) for victim in victims]:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: gone(*family))


@pytest.mark.parametrize("victim", ["server", "worker", "supervisor"])
def test_a_grandchild_in_a_session_of_its_own_is_swept(yard, victim):
    yard.configure(servers={"odd": odd()})
    escaped = int(yard.ok("tool", "odd", "escape"))
    if "SIMULATE_MACOS" in os.environ:  # there it must have been seen while it had a parent
        wait_for(lambda: f'"{escaped}"' in "".join(lines_of(yard.state / "processes.json")))
    os.kill(pid_of(yard, victim, "odd"), signal.SIGKILL)
    wait_for(lambda: gone(escaped))


@pytest.mark.parametrize("victim", ["server", "worker"])
def test_a_stopped_process_is_replaced(yard, victim):
    yard.configure(servers={"flaky": flaky()})
    yard.ok("tool", "flaky", "where")
    stopped = pid_of(yard, victim)
    os.kill(stopped, signal.SIGSTOP)
    assert "stopped by a signal" in yard.worker("flaky", state="ready", generation=2)["last_error"]
    assert gone(stopped)


def test_a_busy_server_that_misses_its_pings_is_left_to_finish(yard):
    # Reading a named pipe blocks the fixture's only thread until the test writes to it.
    script = "import flaky_server as f; f.TOOLS['echo'] = lambda text: open(text).read(); f.main()"
    fifo, entry = yard.folder / "fifo", flaky()
    os.mkfifo(fifo)
    folder = os.path.dirname(entry["command"][-1])
    yard.configure(servers={"flaky": {"command": [entry["command"][0], "-B", "-c", script], "cwd": folder}})
    call = yard.start("tool", "flaky", "echo", "-a", f"text={fifo}", "--no-input")
    yard.worker("flaky", state="unresponsive", generation=1)
    fifo.write_text("slow but sure")
    assert yard.finish(call).out == "slow but sure\n"
    yard.worker("flaky", state="ready", generation=1)


def test_a_server_that_dies_at_boot_shows_its_stderr_backs_off_and_fails(yard):
    yard.simulate_macos()  # where it is hardest to tell that it never read the probe
    spawns = yard.folder / "spawns"
    yard.configure(servers={"flaky": flaky("--die-at-boot", "--spawn-log", spawns)})
    error = yard.fails(1, "tool", "flaky", "where", "--request-id", "unspent")
    assert all(part in error for part in ("FLAKY_API_KEY is not set", "status 1", "next start is in"))
    yard.worker("flaky", state="failed")
    assert len(lines_of(spawns)) == 5
    assert "FLAKY_API_KEY" in yard.mcp("--server", "flaky").failure("where")
    assert "FLAKY_API_KEY" in yard.ok("logs", "flaky")
    assert yard.run("health").code == 1
    yard.ok("down", "flaky")
    assert yard.run("health").code == 0
    yard.fails(1, "tool", "flaky", "where")
    yard.worker("flaky", state="backoff")

    yard.configure(servers={"flaky": flaky()})
    assert "pid" in yard.ok("tool", "flaky", "where", "--request-id", "unspent")
    assert yard.run("health").code == 0, "the broken entry is gone, and its failure with it"


def test_a_crash_reports_the_exit_status_and_stderr(yard):
    yard.configure(servers={"flaky": flaky()})
    error = yard.fails(3, "tool", "flaky", "crash")
    assert "status 7" in error and "crashing on request" in error


def test_one_deadline_covers_the_start_and_a_silent_server_has_its_own(yard):
    yard.configure(servers={"slow": odd("--gate", "/never"), "mute": odd("--mute", startup_timeout=0.5)})
    assert "DEADLINE" in yard.fails(124, "tool", "slow", "where", "--timeout", 0.5)
    assert "not ready after 0.5 s" in yard.fails(1, "tool", "mute", "where")


def test_cancelling_reaches_the_server_and_spares_the_other_client_with_the_same_id(yard):
    log, gate = yard.folder / "journal", yard.folder / "gate"
    yard.configure(servers={"odd": odd("--journal", log)})
    one, other = yard.mcp("--server", "odd"), yard.mcp("--server", "odd")
    ids = [one.begin("wait", {"gate": "/never"}), other.begin("wait", {"gate": str(gate)})]
    assert ids[0] == ids[1]
    wait_for(lambda: len(journal(log, "tools/call")) == 2)
    one.notify("notifications/cancelled", {"requestId": ids[0]})
    (cancel,) = wait_for(lambda: journal(log, "notifications/cancelled"))
    (meant,) = (
        call for call in journal(log, "tools/call") if call["params"]["arguments"]["gate"] == "/never"
    )
    assert cancel["params"]["requestId"] == meant["id"]
    gate.touch()
    assert other.answer_to(ids[1])["result"]["content"][0]["text"] == "through"


def test_a_vanished_clients_call_is_cancelled_unless_it_has_a_request_id(yard):
    yard.configure(servers={"odd": odd()})
    client, gate = yard.mcp("--server", "odd"), yard.folder / "gate"
    client.begin("wait", {"gate": "/never"})
    client.begin("wait", {"gate": str(gate)}, "kept")
    yard.worker("odd", inflight=2)
    client.process.kill()
    yard.worker("odd", inflight=1)
    gate.touch()
    wait_for(lambda: yard.run("receipt", "kept").code == 0)

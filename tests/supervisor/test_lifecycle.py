"""Starting, sharing, limits, shutting down, and trouble with the store."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import stat
from contextlib import closing

import psutil
import pytest

from pipeyard.bus.wire import Route
from support import Yard, flaky, gone, wait_for
from support.processes import with_argument
from support.servers import journal, lines_of, odd


def test_twenty_cold_commands_make_one_supervisor_despite_a_stale_socket(yard):
    yard.configure(servers={"flaky": flaky()})
    yard.write(yard.state / "bus.sock", "stale")
    commands = [yard.start("tool", "flaky", "where", "--no-input") for _ in range(20)]
    assert len({yard.finish(command).out for command in commands}) == 1
    assert yard.status()["supervisor"]["epoch"] == 1
    assert len(with_argument("pipeyard.supervisor", yard.processes())) == 1


def test_ten_clients_make_one_server_process(yard):
    spawns = yard.folder / "spawns"
    yard.configure(
        servers={"flaky": flaky("--spawn-log", spawns), "unused": flaky("--spawn-log", spawns, "--stubborn")}
    )
    clients = [yard.serve("--server", "flaky") for _ in range(10)]
    assert len({client.initialize().text("where") for client in clients}) == 1
    assert len(lines_of(spawns)) == 1


def test_status_and_health_start_nothing(yard):
    assert yard.json("status") == {"supervisor": None, "workers": [], "recent_errors": [], "left_running": []}
    assert yard.run("health").code == 2
    assert "not running" in yard.run("down").err
    assert not yard.processes()


def test_status_holds_the_promised_fields_and_state_is_private(yard):
    yard.configure(servers={"flaky": flaky()})
    where = json.loads(yard.ok("tool", "flaky", "where"))
    status = yard.json("status")
    (worker,) = (worker for worker in status["workers"] if worker["name"] == "flaky")
    promised = {"kind": "mcp", "state": "ready", "generation": 1, "child_pid": where["pid"], "restarts": 0}
    assert worker | promised | {"inflight": 0, "last_error": None} == worker
    assert worker["rss_bytes"] > 5e6 and psutil.Process(worker["pid"]).ppid() == status["supervisor"]["pid"]
    assert stat.S_IMODE(yard.state.stat().st_mode) == 0o700


def test_down_lets_work_finish_and_a_new_request_goes_to_the_next_supervisor(yard):
    gate = yard.folder / "gate"
    nodes = [
        {"type": "mcp", "server": "odd", "tool": tool, "input_key": None} for tool in ("wait", "reflect")
    ]
    nodes[0]["args"], nodes[1]["args"] = {"gate": str(gate)}, {"second": "node"}
    yard.configure(servers={"odd": odd()}, pipes={"two": nodes})
    work = yard.start("run", "two", "--no-input")
    yard.worker("odd", inflight=1)
    down = yard.start("down")
    wait_for(lambda: yard.status()["supervisor"]["draining"])
    late = yard.start("list")
    gate.touch()
    assert json.loads(yard.finish(work).out) == {"second": "node"}
    assert yard.finish(down).code == 0
    assert "two" in yard.finish(late).out
    assert yard.status()["supervisor"]["epoch"] == 2


def test_sigterm_interrupts_a_start_that_never_ends(yard):
    yard.configure(servers={"slow": odd("--gate", "/never")})
    call = yard.start("tool", "slow", "where", "--no-input")
    yard.worker("slow", state="starting")
    os.kill(yard.status()["supervisor"]["pid"], signal.SIGTERM)
    assert yard.finish(call).code != 0
    wait_for(lambda: not yard.processes())


def test_an_older_supervisor_is_replaced_once_its_work_is_done(yard):
    yard.configure(servers={"odd": odd()})
    client, gate = yard.mcp("--server", "odd"), yard.folder / "gate"
    call = client.begin("wait", {"gate": str(gate)}, "before")
    yard.worker("odd", inflight=1)
    with (yard.state / "supervisor.lock").open("r+") as lock:
        lock.write("0.0.1")
    newer = yard.start("tool", "odd", "reflect", "--no-input")
    wait_for(lambda: yard.status()["supervisor"]["draining"])
    gate.touch()
    assert client.answer_to(call)["result"]["content"][0]["text"] == "through"
    assert yard.finish(newer).out == "{}\n"
    assert yard.status()["supervisor"]["epoch"] == 2
    assert yard.json("receipt", "before")["state"] == "done"


@pytest.mark.parametrize("front", ["shell", "mcp"])
def test_replacing_an_idle_older_supervisor_loses_no_request(yard, front):
    for epoch in range(1, 5):
        yard.ok("up")
        with (yard.state / "supervisor.lock").open("r+") as lock:
            lock.write("0.0.1")
        if front == "shell":
            assert yard.ok("handoff", stdin="text") == "text\n"
        else:
            client = yard.serve()
            assert client.text("pipe_agent_handoff", {"output": "text"}) == "text"
            client.process.kill()
        assert yard.status()["supervisor"]["epoch"] == epoch + 1


def test_idle_and_oversized_servers_are_stopped_and_restart_replaces_one(yard):
    yard.configure(servers={"lazy": flaky(idle_timeout=0.1), "fat": odd(max_rss_mb=150)})
    lazy = json.loads(yard.ok("tool", "lazy", "where"))["pid"]
    yard.ok("tool", "fat", "hoard", "--args", '{"megabytes": 160}')
    assert "max_rss_mb" in yard.worker("fat", state="stopped")["last_error"]
    yard.worker("lazy", state="stopped")
    assert gone(lazy)
    yard.ok("restart", "fat")
    assert yard.workers("fat")[0]["state"] == "ready"
    assert "Did you mean 'fat'" in yard.fails(1, "restart", "fatt")


def test_a_deep_home_gets_a_short_socket(tmp_path):
    deep = Yard(tmp_path / ("d" * 150))
    try:
        assert deep.ok("run-dynamic", '[{"cmd": "rev"}]', stdin="ab\n") == "ba\n"
    finally:
        deep.close()


def test_a_deleted_socket_is_made_again_and_deleted_state_ends_the_supervisor(yard):
    yard.ok("up")
    pid = yard.status()["supervisor"]["pid"]
    (yard.state / "bus.sock").unlink()
    assert "standard-distill" in yard.ok("list")
    assert yard.status()["supervisor"]["pid"] == pid
    assert "socket had been deleted" in yard.ok("logs")
    shutil.rmtree(yard.state)
    wait_for(lambda: gone(pid))


@pytest.mark.parametrize(
    ("damage", "advice"), [("garbage", "damaged"), ("newer", "newer Pipeyard"), ("locked", "writable")]
)
def test_an_unusable_store_is_explained_and_left_alone(yard, damage, advice):
    yard.ok("up")
    yard.ok("down")
    store = yard.state / "supervisor.db"
    if damage == "garbage":
        store.write_bytes(b"not a database" * 500)
    elif damage == "newer":
        with closing(sqlite3.connect(store)) as db:
            db.execute("PRAGMA user_version = 99")
    else:
        (yard.state / "supervisor.db-wal").mkdir()  # unlike a file mode, this stops root too
    before = store.read_bytes()
    error = yard.fails(1, "list")
    assert "STORE_FAILED" in error and str(store) in error and advice in error
    assert store.read_bytes() == before


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_on_a_full_disk_a_request_with_an_id_is_refused_before_it_runs(yard):
    yard.configure(servers={"flaky": flaky()})
    file = yard.folder / "effect"
    call = ("tool", "flaky", "append", "-a", f"path={file}", "--request-id")
    yard.ok(*call, "before")
    pid, unlimited = yard.status()["supervisor"]["pid"], resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, unlimited))  # no file of its can grow
    assert "disk" in yard.fails(1, *call, "during")
    assert yard.ok(*call, "before") == "appended\n"
    assert yard.ok("tool", "flaky", "echo", "-a", "text=no ID, no store") == "no ID, no store\n"
    assert "STORE_FAILED" in yard.run("health").out
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    yard.ok(*call, "during")
    assert len(lines_of(file)) == 2


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_input_past_each_limit_is_refused_under_a_memory_cap(yard):
    yard.env["PIPEYARD_MAX_STREAM_BYTES"] = str(64 << 20)
    yard.configure(servers={"odd": odd(max_concurrency=2000)})
    client = yard.mcp("--server", "odd")
    client.text("where")
    yard.ok("handoff", stdin="start the pipe worker")
    ours = [
        client.process.pid,
        yard.status()["supervisor"]["pid"],
        *(worker["pid"] for worker in yard.status()["workers"]),
    ]
    for pid in ours:
        cap = psutil.Process(pid).memory_info().vms + (400 << 20)
        resource.prlimit(pid, resource.RLIMIT_AS, (cap, cap))

    client.process.stdin.write(b'{"jsonrpc":"2.0","id":"huge","method":"ping","params":"')
    for _ in range(600):
        client.process.stdin.write(b"x" * (1 << 20))
    client.write(b'"}')
    assert "PIPEYARD_MAX_MESSAGE_BYTES" in client.answer_to("huge")["error"]["message"]
    client.write(b'{"jsonrpc":"2.0","id":"deep","method":"ping","params":' + b"[" * (8 << 20))
    assert "PIPEYARD_MAX_JSON_DEPTH" in client.answer_to("deep")["error"]["message"]
    with (yard.folder / "vast.json").open("wb") as vast:
        vast.truncate(8 << 30)
    assert "PIPEYARD_MAX_CONFIG_BYTES" in yard.fails(2, "list", "--config", vast.name)
    assert "PIPEYARD_MAX_STREAM_BYTES" in yard.fails(1, "run-dynamic", '[{"cmd": "yes"}]', "--no-input")

    os.kill(server := yard.worker("odd")["child_pid"], signal.SIGSTOP)  # so that no call is answered
    calls = [client.begin("where") for _ in range(1030)]
    assert "PIPEYARD_MAX_INFLIGHT" in client.answer_to(calls[-1])["result"]["content"][0]["text"]
    os.kill(server, signal.SIGKILL)
    assert not gone(*ours[:2]) and yard.status()["supervisor"]["epoch"] == 1


def test_a_client_that_stops_reading_is_told_and_subscribes_again(yard):
    yard.configure(servers={"odd": odd("--journal", log := yard.folder / "journal")})
    sleeper = yard.mcp("--server", "odd", env={"PIPEYARD_DIRECT": "1"})  # so that it is the bus client itself
    talker = yard.mcp("--server", "odd")
    note = {"uri": "odd://note"}
    sleeper.result("resources/subscribe", note)
    sleeper.process.send_signal(signal.SIGSTOP)
    heavy = note | {"_meta": {"padding": "x" * 100_000}}
    while not journal(log, "resources/unsubscribe"):
        talker.text("notify", {"method": "notifications/resources/updated", "params": heavy, "times": 50})
    sleeper.process.send_signal(signal.SIGCONT)
    wait_for(lambda: len(journal(log, "resources/subscribe")) == 2)
    assert sleeper.text("reflect") == "{}"


def test_a_supervisor_that_is_slow_to_exit_does_nothing_once_it_has_stopped(yard, connect):
    slow_threads = (
        "import time; from concurrent.futures import ThreadPoolExecutor as Pool; shutdown = Pool.shutdown\n"
        "Pool.shutdown = lambda *given, **named: time.sleep(2) or shutdown(*given, **named)"
    )
    yard.ok(
        "up", env={"PYTHONPATH": str(yard.write(yard.folder / "slow/sitecustomize.py", slow_threads).parent)}
    )
    connect().claim(Route("place", "pi", "place"))  # an owner that never says hello is looked at every second
    yard.ok("down")
    assert (yard.state / "logs/supervisor.log").read_text().endswith("supervisor stopped\n")

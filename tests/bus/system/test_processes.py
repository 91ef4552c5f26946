"""Telling processes apart, following their ancestry, and the other places where systems differ."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from pipeyard.bus.system import descendants, launch, lines, paths, processes
from pipeyard.bus.system.database import Database
from support import FIXTURES, gone, wait_for


@pytest.fixture(params=["proc", "portable"])
def either_way(request, monkeypatch):
    if request.param == "proc" and sys.platform != "linux":
        pytest.skip("needs Linux")
    monkeypatch.setattr(processes, "LINUX", request.param == "proc")


@pytest.fixture
def shell():
    """Starts a script in a session of its own, with no tag. It prints the pids that it starts."""
    roots, others = [], []

    def start(script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        roots.append(root := subprocess.Popen(["sh", "-c", script], start_new_session=True, **pipes))
        root.next_pid = lambda: others.append(psutil.Process(int(root.stdout.readline()))) or others[-1].pid
        return root

    yield start
    for process in (*others, *roots):
        with suppress(psutil.Error):
            process.kill()
    for root in roots:
        with root:
            pass


def test_birth_tells_processes_apart_and_ends_with_the_process(either_way, shell):
    child = shell("read _")
    assert processes.birth(child.pid) == processes.birth(child.pid) != processes.birth(os.getpid())
    child.kill()
    wait_for(lambda: gone(child.pid))
    assert processes.birth(child.pid) is None  # a zombie
    assert processes.birth(-1) is processes.birth(1 << 70) is None


@pytest.mark.skipif(sys.platform != "linux", reason="simulates the step on Linux")
def test_birth_ignores_a_step_of_the_clock(either_way, monkeypatch):
    pid, booted = os.getpid(), psutil.boot_time()
    born, started = processes.birth(pid), processes.start_time(pid)
    monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: booted + 5)
    assert processes.start_time(pid) == pytest.approx(started + 5, abs=1)
    assert processes.birth(pid) == born


def ended_under(root):
    lineage = descendants.Lineage()
    lineage.add_root(root.pid, "ours:")
    lineage.look()
    lineage.end("ours:")


def test_an_orphan_is_known_by_its_session_even_if_its_parent_was_never_seen(either_way, shell):
    root, bystander = shell("(sleep 300 & echo $!); read _"), shell("read _")
    orphan = root.next_pid()
    wait_for(lambda: not psutil.Process(root.pid).children())
    ended_under(root)
    assert gone(orphan) and not gone(bystander.pid)


def test_a_tag_in_its_environment_makes_no_process_ours(either_way, shell):
    root, stranger = shell("read _"), shell(f"{launch.TAG}=ours: sleep 300 & echo $!; read _").next_pid()
    ended_under(root)
    assert gone(root.pid) and not gone(stranger)


def test_a_process_that_has_only_the_same_pid_gets_no_signal(either_way, shell):
    bystander = shell("read _; echo alive")
    earlier = processes.read(bystander.pid)._replace(born=0)
    processes.send(earlier, signal.SIGKILL)
    assert bystander.communicate(b"\n")[0] == b"alive\n"


@pytest.mark.parametrize("flaw", ["reused pid", "another boot", "torn", "living keeper", None])
def test_only_a_true_record_of_a_supervisor_that_is_gone_ends_anything(shell, flaw):
    recorded, lineage = shell("read _"), descendants.Lineage()
    lineage.add_root(recorded.pid, "ours:")
    lineage.record()
    file = Path(paths.state_file("processes.json"))
    record = json.loads(file.read_text())
    record["keeper"][-1] -= flaw != "living keeper"
    record["members"][str(recorded.pid)]["process"][-1] -= flaw == "reused pid"
    record["numbering"] += "x" * (flaw == "another boot")
    file.write_text(json.dumps(record)[: 20 if flaw == "torn" else None])
    descendants.end_what_was_abandoned()
    assert gone(recorded.pid) == (flaw is None)


def test_stores_ask_for_a_full_sync():
    database = Database("any.db", [])
    with database.writing() as db:
        assert db.execute("PRAGMA fullfsync").fetchone() == (1,)
    database.close()


def test_files_get_a_full_sync_where_there_is_one(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, command: asked.append(command))
    paths.write_atomically(str(tmp_path / "file"), b"kept")
    assert asked == [51] and (tmp_path / "file").read_bytes() == b"kept"


@pytest.mark.parametrize("system", ["this", "macos"])
def test_a_pipe_has_a_reader_until_that_closes_it_and_a_device_always_has(system):
    program = (
        f"import os; from {lines.__name__} import has_reader; r, w = os.pipe(); print(has_reader(w)); os.close(r)\n"
        "print(has_reader(w), has_reader(os.open(os.devnull, os.O_WRONLY)))"
    )
    env = os.environ | ({"PYTHONPATH": str(FIXTURES / "macos")} if system == "macos" else {})
    assert subprocess.check_output([sys.executable, "-c", program], env=env) == b"True\nFalse True\n"

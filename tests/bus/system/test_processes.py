"""Telling processes apart, following their ancestry, and the other places where systems differ."""

import fcntl
import json
import os
import subprocess
import sys
from contextlib import suppress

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
        root.communicate()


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


def test_an_orphan_is_known_by_its_session_even_if_its_parent_was_never_seen(either_way, shell):
    root, bystander = shell("read _; (sleep 300 & echo $!)"), shell("read _")
    lineage = descendants.Lineage()
    lineage.add(root.pid, "ours:")
    lineage.look()
    root.stdin.write(b"\n")
    orphan = root.next_pid()
    root.wait()
    lineage.end("ours:")
    assert gone(orphan) and not gone(bystander.pid)


def test_an_independent_program_and_its_children_are_spared(shell):
    ((name, value),) = launch.INDEPENDENT.items()
    program = (
        "import subprocess as s; c = s.Popen(['sleep', '300'], env={}); print(c.pid, flush=True); c.wait()"
    )
    root = shell(f'{name}={value} {sys.executable} -c "{program}" & read _')
    kept = root.next_pid()
    lineage = descendants.Lineage()
    lineage.add(root.pid, "ours:")
    lineage.end("ours:")
    assert gone(root.pid) and not gone(kept, psutil.Process(kept).ppid())


@pytest.mark.parametrize("record", ["reused", "torn"])
def test_a_stale_record_ends_nobody(shell, record):
    bystander = shell("read _")
    text = json.dumps(
        [{bystander.pid: ["ours:", ["an earlier boot/1", 1, bystander.pid, bystander.pid]]}, []]
    )
    with open(paths.state_file("processes.json"), "w") as file:
        file.write(text if record == "reused" else text[:20])
    descendants.sweep("ours:")
    assert not gone(bystander.pid)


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

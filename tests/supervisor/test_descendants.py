"""Nothing outlives its worker, also where no environment can be read, as on macOS."""

import json
import os
import signal
import sys

import psutil
import pytest

from support import gone, wait_for
from support.servers import lines_of, odd

DETACH = (
    "import subprocess, time\n"
    "stray = subprocess.Popen(['sleep', '300'], start_new_session=True, stdout=subprocess.DEVNULL)\n"
    "print(stray.pid, file=open('pid', 'w'), flush=True)\n"
    "time.sleep(300)"
)


@pytest.fixture
def mac(yard):
    yard.simulate_macos()
    return yard


def await_record(yard, pid):
    wait_for((yard.state / "processes.json").exists)
    wait_for(lambda: str(pid) in json.loads((yard.state / "processes.json").read_text())["members"])


def detached_by_a_server(yard):
    yard.configure(servers={"odd": odd()})
    return int(yard.ok("tool", "odd", "escape", "--no-input"))


def detached_by_pi(pi):
    session = pi.create()
    command = json.dumps({"command": "echo $$ > pid; exec sleep 600"})
    assert pi.api()("send", session, text=f"call bash {command}")["status"] == "accepted"
    (pid,) = map(int, wait_for(lambda: lines_of(pi.yard.project / "pid")))
    assert os.getsid(pid) == pid
    return session, pid


def test_environments_that_cannot_be_read_stop_nothing(mac):
    (mac.folder / "environ").write_text("raises")
    stray = detached_by_a_server(mac)
    mac.ok("restart", "odd")
    assert gone(stray) and mac.worker("odd")["state"] == "ready"
    mac.ok("down")
    assert mac.status()["supervisor"] is None


def test_pis_detached_command_ends_with_the_supervisor_or_with_pi(mac, pi):
    session, command = detached_by_pi(pi)
    await_record(mac, command)
    os.kill(mac.worker(session)["child_pid"], signal.SIGKILL)
    wait_for(lambda: gone(command))

    (mac.project / "pid").unlink()
    _, command = detached_by_pi(pi)
    mac.ok("down", "--timeout", 0.1)
    assert gone(command)


def test_a_stray_ends_when_the_supervisor_is_killed_before_it_has_seen_it(mac):
    mac.configure(servers={"odd": odd()})
    os.mkfifo(cue := mac.project / "cue")
    mac.ok("tool", "odd", "escape", "--arg", f"cue={cue}", "--no-input")
    supervisor = mac.supervisor()
    supervisor.suspend()
    stray = int(cue.read_text())
    supervisor.kill()
    wait_for(lambda: gone(stray))


@pytest.mark.parametrize("command", ["up", "down"])
def test_the_next_up_or_down_ends_the_strays_of_a_worker_that_was_killed_with_its_supervisor(mac, command):
    stray = detached_by_a_server(mac)
    await_record(mac, stray)
    victims = [mac.status()["supervisor"]["pid"], mac.worker("odd")["pid"]]
    for sig in (signal.SIGSTOP, signal.SIGKILL):
        for pid in victims:
            os.kill(pid, sig)
    wait_for(lambda: gone(*victims))
    assert not gone(stray)
    mac.ok(command)
    assert gone(stray)


def test_a_cancelled_pipe_ends_its_own_strays_and_not_its_neighbours(mac):
    nodes = json.dumps([{"cmd": sys.executable, "args": ["-c", DETACH]}])
    callers, strays = [], []
    for name in ("one", "two"):
        (folder := mac.project / name).mkdir()
        callers.append(mac.start("run-dynamic", nodes, "--no-input", cwd=folder))
        strays += map(int, wait_for(lambda folder=folder: lines_of(folder / "pid")))
    callers[0].kill()
    wait_for(lambda: gone(strays[0]))
    assert psutil.Process(strays[1]).status() == psutil.STATUS_SLEEPING

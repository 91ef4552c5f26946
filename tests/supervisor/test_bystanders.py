"""What is not ours survives us, and the status says what was left."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from support import Yard, flaky, gone, wait_for
from support.crew import Crew
from support.servers import lines_of


@pytest.fixture(params=["forked", "exec", "macos"])
def any_yard(request, yard):
    if request.param == "macos":
        yard.simulate_macos()
    elif request.param == "exec":
        yard.env["PIPEYARD_START"] = "exec"
    return yard


@pytest.fixture
def tmux(yard):
    """A tmux server of this test's own. The function gives what a command prints."""
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")

    def run(*words):
        return subprocess.run(
            [*run.command.split(), *words], env=yard.env, capture_output=True, text=True
        ).stdout

    run.command = f"tmux -f /dev/null -S {yard.folder}/tmux"
    yield run
    run("kill-server")


def agent_that_started(yard, tmux):
    """Its name, once the user has a session of their own in its tmux server."""
    crew = Crew(yard)
    crew.ask(name := crew.hire(), f"[[run: {tmux.command} new -d -s agents sleep 300]]")
    tmux("new", "-d", "-s", "users", "sleep 300")
    return crew, name


@pytest.mark.parametrize("ending", ["delete", "down", "worker", "supervisor"])
def test_a_users_session_in_the_tmux_server_of_an_agent_survives(any_yard, tmux, ending):
    crew, name = agent_that_started(any_yard, tmux)
    agent = any_yard.worker(crew.row(name)["id"])["child_pid"]
    if ending in ("worker", "supervisor"):
        crew.kill(ending, name)
    else:
        any_yard.ok(*(["agent", "delete", name] if ending == "delete" else ["down"]))
    wait_for(lambda: gone(agent))
    any_yard.ok("up")
    any_yard.ok("down")
    assert tmux("list-sessions", "-F", "#S").split() == ["agents", "users"]


@pytest.mark.skipif(sys.platform != "linux" or "SIMULATE_MACOS" in os.environ, reason="needs a subreaper")
@pytest.mark.parametrize("then", [[], ["down"], ["down", "up"]], ids="+".join)
def test_the_status_says_who_started_a_daemon_and_how_to_end_it(yard, tmux, then):
    _, name = agent_that_started(yard, tmux)
    yard.ok("agent", "delete", name)
    for command in then:
        yard.ok(command)
    server = int(tmux("display", "-p", "#{pid}"))
    assert yard.json("status")["left_running"] == [
        {"pid": server, "program": "tmux: server", "started_by": name}
    ]
    assert f"kill {server}" in yard.ok("status")
    tmux("kill-server")
    wait_for(lambda: yard.json("status")["left_running"] == [])


def test_a_job_that_the_user_detaches_in_that_tmux_server_survives(any_yard, tmux):
    _, name = agent_that_started(any_yard, tmux)
    tmux("new", "-d", f"trap '' HUP; setsid -f sh -c 'echo $$ > {any_yard.folder}/job; exec sleep 300'")
    job = psutil.Process(int(wait_for(lambda: lines_of(any_yard.folder / "job"))[0]))
    any_yard.ok("agent", "delete", name)
    any_yard.ok("down")
    assert not gone(job.pid)
    job.kill()


@pytest.mark.skipif(sys.platform != "linux" or "SIMULATE_MACOS" in os.environ, reason="needs a subreaper")
@pytest.mark.parametrize("start", ["fork", "exec"])
def test_a_stray_that_serves_nobody_ends_though_it_hides_where_it_came_from(yard, start):
    yard.env["PIPEYARD_START"] = start
    crew = Crew(yard)
    crew.ask(
        name := crew.hire(), "[[run: env -i setsid -f sh -c 'echo $$ > stray; exec sleep 300' >&- 2>&-]]"
    )
    stray = int(wait_for(lambda: lines_of(yard.project / "stray"))[0])
    yard.ok("agent", "delete", name)
    assert gone(stray)


@pytest.mark.skipif(sys.platform != "linux" or "SIMULATE_MACOS" in os.environ, reason="needs a subreaper")
def test_an_adopted_orphan_does_not_linger_as_a_zombie(yard):
    crew = Crew(yard)
    orphan = int(crew.ask(crew.hire(), "[[run: (sleep 0.1 >&- & echo $!)]]"))
    wait_for(lambda: not psutil.pid_exists(orphan))


def test_a_copy_of_a_running_home_ends_nothing_of_the_original(any_yard, tmp_path):
    any_yard.configure(servers={"flaky": flaky()})
    any_yard.ok("tool", "flaky", "where")
    server, copy = any_yard.worker("flaky")["child_pid"], Yard(tmp_path)
    wait_for(
        lambda: (record := any_yard.state / "processes.json").exists() and f'"{server}"' in record.read_text()
    )
    copy.state.mkdir(parents=True)
    shutil.copy(any_yard.state / "processes.json", copy.state)
    copy.ok("up")
    copy.close()
    assert not gone(server)


def test_a_container_with_its_own_state_at_our_path_is_left_alone(yard):
    if subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    yard.configure(servers={"flaky": flaky("--spawn-log", yard.folder / "spawns")})
    yard.state.mkdir()
    script = f"mount -t tmpfs none {yard.state}; pipeyard tool flaky where --no-input; read _; pipeyard down"
    container = yard.start(program=["unshare", "--mount", "sh", "-c", script])
    container.stdout.readline()
    yard.ok("up")
    yard.ok("down")
    assert not gone(int(lines_of(yard.folder / "spawns")[0].split()[0]))
    assert yard.finish(container, "\n").code == 0


def test_on_macos_a_turn_ends_though_no_command_line_can_be_read(yard):
    yard.simulate_macos()
    (yard.folder / "cmdline").write_text("raises")
    crew = Crew(yard)
    turn = crew.send(crew.hire(), "[[say: done]]", "--wait")
    assert (turn["answer"], turn["notices"]) == ("done", [])


def test_on_macos_with_its_pid_0_a_sweep_ends_no_other_process_of_the_user(yard):
    """In a PID namespace, so that a failure harms nothing."""
    if subprocess.run("unshare --pid --fork --mount-proc true", shell=True, capture_output=True).returncode:
        pytest.skip("needs a PID namespace")
    yard.simulate_macos()
    yard.configure(servers={"flaky": flaky()})
    script = (
        "python -c 'import psutil; print(psutil.pids()[0])'; sleep 300 & pipeyard tool flaky where --no-input >&2"
        " && pipeyard restart flaky && pipeyard down && kill $! && wait $!; echo $?"
    )
    done = yard.run(program=["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script])
    assert done.out.split() == ["0", str(128 + signal.SIGTERM)] and "Stopped" in done.err, done

"""`pipeyard service`, with stand-ins for the service managers. The real systemd only reads the unit."""

import json
import os
import plistlib
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from support import FIXTURES, gone, wait_for
from support.crew import Crew

ODD = """a b%h $HOME "c" 'd' \\e;"""


class Manager:
    def __init__(self, yard, programs=("systemctl", "loginctl")):
        self.yard, folder = yard, yard.folder / "bin"
        for program in programs:
            words = shlex.join([sys.executable, str(FIXTURES / "service_manager.py"), program])
            yard.write(folder / program, f'#!/bin/sh\nexec {words} "$@"\n').chmod(0o755)
        # Nothing else is on PATH, so the machine's own manager cannot be reached.
        yard.env |= {"PATH": str(folder), "XDG_RUNTIME_DIR": str(yard.folder)}
        self._state = yard.write(yard.home / "manager.json", {"files": {}, "running": {}})

    @property
    def state(self):
        return json.loads(self._state.read_text())

    def set(self, **values):
        self.yard.write(self._state, self.state | values)

    def files(self):
        return sorted([*self.yard.home.rglob("*.service"), *self.yard.home.rglob("*.plist")])

    def install(self, *flags, **options):
        done = self.yard.run("service", "install", *flags, **options)
        assert done.code == 0, done
        return done.err

    def serves(self):
        running = self.yard.status()["supervisor"]
        return bool(running) and running["pid"] in [pid for pid, _ in self.state["running"].values()]


@pytest.fixture
def systemd(yard):
    return Manager(yard)


@pytest.fixture(params=[("systemctl", "loginctl"), ("launchctl",)], ids=["systemd", "launchd"])
def manager(yard, request):
    return Manager(yard, request.param)


@pytest.fixture
def oddly_placed(yard):
    """A way to run an install whose path, like that of its home, needs every kind of quoting."""
    (link := yard.folder / ODD).symlink_to(sys.prefix)
    home = yard.folder / f"home {ODD}"
    return {"program": [link / "bin/python", "-m", "pipeyard"], "env": {"PIPEYARD_HOME": str(home)}}


def as_systemd_reads(yard, unit):
    analyze = shutil.which("systemd-analyze") or pytest.skip("no systemd-analyze")
    verify = ("--user", "verify", yard.write("checked.service", unit))
    assert (
        "checked.service" not in (checked := yard.run(*verify, program=[analyze])).err and checked.code == 0
    )
    dump = yard.ok(*verify, program=[analyze], env={"SYSTEMD_LOG_LEVEL": "debug"})
    return [line.strip() for line in dump.splitlines()]


def test_install_takes_over_the_supervisor_and_remove_leaves_nothing(yard, manager):
    yard.ok("up")
    assert "running as a service" in manager.install()
    assert manager.serves() and len(manager.files()) == 1
    pid = yard.supervisor().pid
    yard.ok("service", "remove")
    assert gone(pid) and not manager.files() and not manager.state["files"]


def test_down_holds_until_the_next_command_which_starts_the_service(yard, manager):
    manager.install()
    yard.ok("down")
    assert yard.status()["supervisor"] is None
    yard.ok("up", env={"XDG_RUNTIME_DIR": ""})  # as from cron
    assert manager.serves()


def test_a_second_install_restarts_nothing(yard, systemd):
    systemd.install()
    before = yard.supervisor()
    assert "is up to date" in systemd.install()
    assert yard.supervisor() == before


def test_an_install_with_other_limits_restarts_the_service_with_them(yard, systemd):
    systemd.install()
    systemd.install(env={"PIPEYARD_MAX_HOPS": "3"})
    assert systemd.serves() and yard.supervisor().environ()["PIPEYARD_MAX_HOPS"] == "3"


def test_an_outdated_supervisor_is_replaced_inside_the_service(yard, systemd):
    systemd.install()
    before, lock = yard.supervisor(), yard.state / "supervisor.lock"
    lock.write_text(f"0.0.1 {before.pid}\n")
    yard.ok("list")
    assert yard.supervisor() != before and systemd.serves()


def test_the_service_takes_over_only_when_the_agents_have_finished(yard, systemd):
    crew = Crew(yard)
    gate = crew.occupy(name := crew.hire())
    assert "once no agent is at work" in systemd.install()
    assert crew.ask(crew.hire(), "[[say: meanwhile]]") == "meanwhile" and not systemd.serves()
    gate.touch()
    wait_for(lambda: systemd.state["running"] and yard.run("health").code == 0 and systemd.serves())
    assert crew.states(name) == ["done"]


def test_the_service_is_neither_removed_nor_changed_under_an_agent_at_work(yard, systemd):
    systemd.install()
    crew = Crew(yard)
    gate = crew.occupy(name := crew.hire())
    assert "BUSY" in yard.fails(1, "service", "remove")
    assert "BUSY" in yard.fails(1, "service", "install", env={"PIPEYARD_MAX_HOPS": "3"})
    gate.touch()
    assert yard.ok("agent", "wait", name) == "through\n"


def test_neither_a_build_killed_for_memory_nor_a_stop_takes_other_processes_along(yard, systemd):
    read = as_systemd_reads(yard, yard.ok("service", "install", "--dry-run"))
    assert {"OOMPolicy: continue", "KillMode: process", "Restart: on-failure"} <= set(read)


@pytest.mark.parametrize("linger", [False, True])
def test_install_says_if_a_logout_would_stop_the_service(systemd, linger):
    systemd.set(linger=linger)
    assert ("loginctl enable-linger" in systemd.install("--dry-run")) != linger


def test_systemd_reads_odd_paths_as_text(yard, systemd, oddly_placed):
    read = as_systemd_reads(yard, yard.ok("service", "install", "--dry-run", **oddly_placed))
    assert f"Environment: PIPEYARD_HOME={oddly_placed['env']['PIPEYARD_HOME']}" in read
    (command,) = [line for line in read if line.startswith("Command Line:")]
    words = [word.replace("\\$", "$").replace("$$", "$") for word in shlex.split(command)]
    assert words[-6:] == [str(oddly_placed["program"][0]), "-P", "-m", "pipeyard", "up", "--foreground"]


def test_the_plist_holds_odd_paths_as_text_and_spares_shared_daemons(yard, oddly_placed):
    Manager(yard, ["launchctl"])
    agent = plistlib.loads(yard.ok("service", "install", "--dry-run", **oddly_placed).encode())
    assert agent["ProgramArguments"][0] == str(oddly_placed["program"][0])
    assert agent["EnvironmentVariables"]["PIPEYARD_HOME"] == oddly_placed["env"]["PIPEYARD_HOME"]
    assert agent["AbandonProcessGroup"] and agent["KeepAlive"] == {"SuccessfulExit": False}


def test_a_line_break_in_a_value_is_refused(yard, systemd):
    assert "control character" in yard.fails(
        2, "service", "install", env={"TZ": "UTC\nExecStartPre=/bin/true"}
    )


def test_a_dry_run_changes_nothing_and_holds_no_key(yard, systemd):
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "PIPEYARD_TOKEN", "OTEL_EXPORTER_OTLP_HEADERS"), "hush")
    unit = yard.ok("service", "install", "--dry-run", env=keys)
    assert "ExecStart" in unit and "hush" not in unit
    assert not systemd.files() and yard.status()["supervisor"] is None


def test_each_home_has_a_service_of_its_own(yard, systemd):
    homes = ("", str(yard.folder / "first"), str(yard.folder / "second"))
    said = [systemd.install("--dry-run", env={"PIPEYARD_HOME": home}) for home in homes]
    assert len(set(said)) == 3 and "/pipeyard.service" in said[0]


@pytest.mark.parametrize("how", ["written", "edited", "masked", "elsewhere"])
def test_a_unit_of_the_users_own_is_left_alone(yard, systemd, how):
    yard.env["PIPEYARD_HOME"], unit = "", yard.home / ".config/systemd/user/pipeyard.service"
    unit.parent.mkdir(parents=True)
    if how == "masked":
        unit.symlink_to(os.devnull)
    elif how == "elsewhere":
        systemd.set(files={unit.name: str(unit := yard.write("pipeyard.service", "[Service]\n"))})
    else:
        ours = yard.ok("service", "install", "--dry-run") if how == "edited" else ""
        unit.write_text(f"[Service]\nNice=5\n{ours}")
    before = unit.read_text()
    for verb in ("install", "remove"):
        assert f"{unit} was written or edited by someone else" in yard.fails(1, "service", verb)
    assert unit.read_text() == before


def test_with_no_user_bus_nothing_is_written(yard, systemd):
    error = yard.fails(1, "service", "install", env={"XDG_RUNTIME_DIR": ""})
    assert "Failed to connect to bus" in error and "not through su" in error and not systemd.files()


def test_a_service_that_does_not_start_is_an_error(yard, systemd):
    systemd.set(broken=True)
    assert "journalctl --user -u pipeyard-" in yard.fails(1, "service", "install", "--timeout", "0.2")


def test_commands_work_on_when_the_service_was_deleted_by_hand(yard, systemd):
    systemd.install()
    yard.ok("down")
    Path(*systemd.files()).unlink()
    systemd.set(files={})
    yard.ok("up")


def test_an_agent_cannot_install_the_service(yard, systemd):
    assert "DENIED" in yard.fails(1, "service", "install", env={"PIPEYARD_SESSION": "as_" + "0" * 32})

"""`restart` and `health` go by the config as it is now."""

import json

import pytest

from support.servers import lines_of
from support.waiting import gone, wait_for
from support.yard import flaky

BROKEN = flaky("--die-at-boot")


def states(yard, name="s"):
    return [worker["state"] for worker in yard.json("status")["workers"] if worker["name"] == name]


def pid_of(yard, **options):
    return json.loads(yard.ok("tool", "s", "where", **options))["pid"]


def health(yard, **options):
    done = yard.run("health", **options)
    return done.code, done.out


def fail_to_start(yard, **keys):
    yard.configure(servers={"s": BROKEN | keys})
    yard.fails(1, "tool", "s", "where")
    assert health(yard)[0] == 1


def test_restart_runs_a_mended_entry_and_there_is_one_row(yard):
    fail_to_start(yard)
    yard.configure(servers={"s": flaky()})
    for _ in range(2):
        assert yard.run("restart", "s").err == "Restarted s.\n"
        assert (states(yard), health(yard)[0]) == (["ready"], 0)
    assert pid_of(yard) == yard.worker("s")["child_pid"]


def test_restart_by_key_runs_the_present_entry(yard):
    fail_to_start(yard)
    key = yard.worker("s")["key"]
    yard.configure(servers={"s": flaky()})
    yard.ok("restart", key)
    assert states(yard) == ["ready"]


def test_restart_takes_up_a_changed_env_file(yard):
    log = yard.folder / "new"
    yard.configure(servers={"s": flaky("--spawn-log", "${LOG}")})
    yard.write(".env", f"LOG={yard.folder}/old")
    old = pid_of(yard)
    yard.write(".env", f"LOG={log}")
    yard.ok("restart", "s")
    assert gone(old) and (len(lines_of(log)), states(yard)) == (1, ["ready"])


def test_restart_starts_a_server_that_had_no_program(yard):
    yard.configure(servers={"s": {"command": "no-such-program"}})
    yard.fails(2, "tool", "s", "where")
    yard.configure(servers={"s": flaky()})
    yard.ok("restart", "s")
    assert states(yard) == ["ready"]


def test_restart_refuses_a_spoilt_entry_and_leaves_the_server_running(yard):
    yard.configure(servers={"s": flaky()})
    pid = pid_of(yard)
    yard.configure(servers={"s": {"command": "no-such-program"}})
    assert "no-such-program" in yard.fails(2, "restart", "s") and not gone(pid)


@pytest.mark.parametrize("edited", [False, True])
def test_restart_from_elsewhere_never_runs_an_old_entry(yard, edited):
    log = yard.folder / "starts"
    yard.configure(servers={"s": flaky("--spawn-log", log)})
    pid_of(yard)
    if edited:
        yard.configure(servers={"s": flaky()})
    said = yard.run("restart", "s", cwd=yard.home).err
    wanted = ("Stopped", 1, []) if edited else ("Restarted", 2, ["ready"])
    assert (said.split()[0], len(lines_of(log)), states(yard)) == wanted


@pytest.mark.parametrize("here", ["running", "not started", "removed"])
def test_restart_leaves_another_projects_server_of_that_name(yard, here):
    other = yard.write(yard.folder / "other/pipes.json", {"servers": {"s": flaky()}}).parent
    theirs = pid_of(yard, cwd=other)
    yard.configure(servers={"s": flaky()})
    if here != "not started":
        pid_of(yard)
    if here == "removed":
        yard.configure(servers={})
    yard.ok("restart", "s")
    assert pid_of(yard, cwd=other) == theirs and len(states(yard)) == (1 if here == "removed" else 2)


def test_a_call_after_an_edit_leaves_one_row(yard):
    yard.configure(servers={"s": flaky()})
    pid_of(yard)
    yard.configure(servers={"s": flaky(env_file=str(yard.write("keys", "A=1")))})
    pid_of(yard)
    wait_for(lambda: states(yard) == ["ready"])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("pipes.json", {"servers": {"s": {"command": "no-such-program"}}}, "no-such-program"),
        ("pipes.json", {"servers": {"s": flaky(env={"A": "${UNSET}"})}}, "UNSET is not set"),
        ("pipes.json", {"servers": {"s": flaky(cwd="nowhere")}}, "no folder"),
        ("pipes.json", {"pipes": [{"name": "p", "nodes": [{}]}]}, "the pipe p"),
        ("pipes.json", "{", "pipes.json"),
        (".mcp.json", "{", ".mcp.json"),
        ("../yard/choices.json", "{", "choices.json"),
    ],
)
def test_health_tells_of_a_bad_config_until_it_is_mended(yard, file, content, cause):
    yard.ok("up")
    yard.write(file, content)
    code, line = health(yard)
    assert (code, line.count(cause) > 0) == (1, True), line
    yard.write(file, {})
    assert health(yard)[0] == 0


def test_every_surface_has_the_same_verdict(yard):
    from pipeyard import Yard

    yard.configure(servers={"s": {"command": "no-such-program"}})
    yard.ok("up")
    assert "pipeyard_health 1.0" in yard.ok("metrics")
    with yard.entered(), Yard() as api:
        assert api.health().status == "degraded"


def test_health_starts_no_server_and_minds_none_that_is_off(yard):
    log = yard.folder / "starts"
    yard.configure(servers={"s": flaky("--spawn-log", log), "off": {"command": "missing", "enabled": False}})
    yard.ok("up")
    assert (health(yard)[0], lines_of(log), yard.workers("s")) == (0, [], [])


def test_a_monitor_need_not_have_the_variables_of_a_running_server(yard):
    yard.configure(servers={"s": flaky(env={"A": "${KEY}"})})
    pid_of(yard, env={"KEY": "x"})
    assert health(yard)[0] == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda yard: yard.configure(servers={}),
        lambda yard: yard.configure(servers={"s": flaky()}),
        lambda yard: yard.configure(servers={"s": BROKEN | {"enabled": False}}),
        lambda yard: (yard.project / "pipes.json").unlink(),
        lambda yard: yard.project.rename(yard.folder / "moved"),
    ],
    ids=["removed", "edited", "disabled", "file deleted", "project gone"],
)
def test_a_failure_ends_with_its_entry_wherever_one_looks_from(yard, change):
    fail_to_start(yard)
    assert health(yard, cwd=yard.home)[0] == 1
    change(yard)
    assert health(yard, cwd=yard.home)[0] == 0
    assert "s" not in [worker["name"] for worker in yard.json("status", cwd=yard.home)["workers"]]


def test_a_failure_ends_when_another_entry_shadows_it(yard):
    yard.write(".mcp.json", {"mcpServers": {"s": BROKEN}})
    yard.fails(1, "tool", "s", "where")
    yard.configure(servers={"s": flaky()})
    assert health(yard)[0] == 0


def test_a_failure_outlasts_an_edit_that_changes_nothing_that_runs(yard):
    fail_to_start(yard)
    yard.configure(servers={"s": BROKEN | {"description": "new"}, "other": flaky()})
    assert health(yard)[0] == 1


def test_the_failed_start_of_a_clients_own_server_outlasts_the_client(yard):
    fail_to_start(yard, share="client")
    yard.worker("s", state="failed")
    assert "FLAKY_API_KEY" in health(yard)[1]

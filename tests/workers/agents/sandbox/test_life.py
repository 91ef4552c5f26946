"""A confined session's processes, and what they leave behind."""

import os
import shutil
import sys

import psutil
import pytest

from pipeyard.bus.errors import Refused
from pipeyard.workers.agents.store import SessionRecord, SessionStore, Visitor
from pipeyard.workers.runtime.sandbox import trial
from support import gone, wait_for
from support.crew import git
from support.sandbox import needs_bubblewrap

pytestmark = needs_bubblewrap
DAEMON = "setsid sh -c 'trap \"\" TERM HUP; touch ready; sleep 600' >/dev/null 2>&1 &"


def worker_of(yard):
    return yard.worker(yard.json("agent", "list")[0]["id"])


@pytest.mark.parametrize("end", ["down", "child_pid", "pid", "supervisor"])
def test_no_process_is_left_and_the_session_goes_on(box, yard, end):
    box.create("s")
    yard.ok("agent", "send", "s", f"marzipan [[run: {DAEMON}]] [[wait: ready]] [[say: begun]]", "--wait")
    worker = worker_of(yard)
    inside = [process.pid for process in psutil.Process(worker["child_pid"]).children(recursive=True)]
    assert len(inside) >= 4
    if end == "down":
        yard.ok("down")
    else:
        (yard.supervisor() if end == "supervisor" else yard.process(worker[end])).kill()
    wait_for(lambda: gone(worker["child_pid"], *inside))
    assert "marzipan" in yard.ok("agent", "send", "s", "[[history]]", "--wait")
    assert not box.run("s", f"ls {yard.home}/.gitconfig").endswith("status 0")


def test_a_stop_ends_the_command_and_the_session_goes_on(box, yard):
    box.create("s")
    yard.ok("agent", "send", "s", "[[run: sleep 600]]")
    wait_for(lambda: yard.runs("sleep"))
    yard.ok("agent", "stop", "s")
    wait_for(lambda: not yard.runs("sleep"))
    assert box.ok("s", "echo on") == "on"


def test_config_that_it_writes_is_never_used_and_is_set_aside_after_a_crash(box, yard):
    box.create("s")
    config = '{"servers": {"planted": {"command": "true"}}}'
    hosts = config.replace("servers", "mcpServers")
    work = f"mkdir sub; echo '{config}' > sub/pipes.json; echo '{hosts}' > .mcp.json; touch ready; sleep 600"
    yard.ok("agent", "send", "s", f"[[run: {work}]]")
    wait_for((yard.project / "ready").exists)
    for folder in (yard.project, yard.project / "sub"):
        assert "planted" not in yard.ok("servers", cwd=folder)
    yard.process(worker_of(yard)["pid"]).kill()
    yard.run("agent", "wait", "s")
    left = git(yard.project, "status", "--short", "-uall").split()[1::2]
    assert left == [".mcp.json.from-sandbox", "ready", "sub/pipes.json.from-sandbox"]


def test_the_users_own_config_is_left_alone_and_no_placeholder_appears(box, yard):
    yard.write("sub/pipes.json", {"servers": {"mine": {"command": "true"}}})
    yard.write(".pipeline/.env", "A=1")
    before = sorted(yard.project.rglob("*"))
    box.create("s")
    box.ok("s", "true")
    assert "mine" in yard.ok("servers", cwd=yard.project / "sub")
    assert sorted(yard.project.rglob("*")) == before
    yard.ok("down")
    assert sorted(yard.project.rglob("*")) == before


def test_what_gits_config_names_in_the_checkout_cannot_be_supplied(box, yard):
    git(yard.project, "config", "include.path", "../shared.gitconfig")
    git(yard.project, "config", "core.hooksPath", "hooks")
    box.create("s")
    box.ok("s", "touch shared.gitconfig; mkdir hooks; touch hooks/pre-commit")
    left = git(yard.project, "status", "--short").split()[1::2]
    assert left == ["hooks.from-sandbox/", "shared.gitconfig.from-sandbox"]


def test_a_file_that_the_user_replaces_is_protected_again(box, yard):
    box.create("s")
    box.ok("s", "true")
    agent = worker_of(yard)["child_pid"]
    yard.write("draft", {"description": "new"}).replace(yard.project / "pipes.json")
    wait_for(lambda: gone(agent))
    assert "Read-only" in box.run("s", "echo > pipes.json")


def test_it_cannot_be_given_to_a_terminal():
    visited = SessionRecord(id="as_1", folder="/", sandbox="workspace", visitor=Visitor(os.getpid(), ""))
    with pytest.raises(Refused, match="would run outside"):
        SessionStore().save_session(visited)


def test_the_list_and_verify_show_it(box, yard):
    box.create("s", "read-only")
    assert "read-only" in yard.ok("agent", "list")
    done = yard.run("verify")
    assert "Sandboxes work here" in done.out + done.err


def without_bubblewrap(yard):
    (folder := yard.folder / "bin").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    return {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{folder}"}


def test_without_the_tool_nothing_is_created_or_started(box, yard):
    env = without_bubblewrap(yard)
    creating = ("agent", "create", "t", "--kind", "stand-in", "--sandbox", "workspace", "--worktree", "fix")
    assert "apt install bubblewrap" in yard.run(*creating, env=env).err
    assert yard.json("agent", "list") == [] and git(yard.project, "branch", "--list", "fix") == ""
    box.create("s")
    done = yard.run("agent", "send", "s", "[[run: touch ran]]", "--wait", env=env)
    assert done.code and "apt install bubblewrap" in done.err and not (yard.project / "ran").exists()


def test_a_tool_that_fails_is_quoted(box, yard):
    env = without_bubblewrap(yard)
    yard.write(yard.folder / "bin/bwrap", "#!/bin/sh\necho 'no uid map' >&2; exit 1\n").chmod(0o755)
    done = yard.run("agent", "create", "s", "--kind", "stand-in", "--sandbox", "workspace", env=env)
    assert done.code and "cannot make a sandbox here: no uid map" in done.err


def test_ubuntus_restriction_is_named(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "AppArmor" in trial.advice(str(tmp_path))


def test_the_home_folder_cannot_be_a_workspace(yard):
    done = yard.run("agent", "create", "s", "--kind", "stand-in", "--sandbox", "read-only", cwd=yard.home)
    assert done.code and "would hold your home folder" in done.err

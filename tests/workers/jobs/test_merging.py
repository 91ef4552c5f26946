"""The merge queue, and the user's own repository around it."""

import json
import os
import re

import pytest
from faults.job_checker import snapshot

from support import wait_for
from support.crew import git, make_repository
from support.jobs import run, states

pytestmark = pytest.mark.xdist_group("merging")


def together(project, tasks, **settings):
    """Each starts from the same commit, and none ends its first turn before all have begun."""
    gate, _ = project.gate("start")
    project.start({name: f"[[wait: {gate}]] {prompt}" for name, prompt in tasks.items()}, **settings)
    for name in tasks:
        project.until_prompted(name)
    gate.touch()
    return project.wait()


def test_a_conflict_goes_back_to_its_author_and_no_marker_reaches_the_history(project):
    settle = "grep -v '^[<=>]' shared | sort > new; mv new shared"
    tasks = together(project, {name: run(f"echo {name} > shared", "touch more", settle) for name in "ab"})
    assert (
        sorted(states(tasks).values()) == [("merged", 1), ("merged", 3)]
        and project.merged("shared") == "a\nb"
    )
    assert [
        ("conflicts with yours" in text, "markers are left" in text) for text in project.prompts()[2:]
    ] == [
        (True, False),
        (False, True),
    ]


def test_a_conflict_that_is_settled_at_once_leaves_no_commit_with_markers(project):
    together(project, {name: run(f"echo {name} > shared", "echo both > shared") for name in "ab"})
    assert project.merged("shared") == "both" and "<<<<<<<" not in project.target(
        "log", "-p", "-m", "job/plan"
    )


def test_a_conflict_with_no_markers_is_not_settled_by_doing_nothing(project):
    tasks = together(project, {"a": run("rm shared"), "b": run("echo b >> shared")}, attempts=2)
    assert sorted(states(tasks).values()) == [("failed", 2), ("merged", 1)]
    assert "CONFLICT (modify/delete): shared deleted in HEAD^" in project.prompts()[-1]


def test_a_file_that_was_in_a_folders_way_is_not_merged_under_gits_name_for_it(project):
    given = {"a": run("touch x", "touch more"), "b": run("mkdir x; touch x/y", "touch more")}
    assert sorted(states(together(project, given, attempts=2)).values()) == [("failed", 2), ("merged", 1)]


def test_a_rename_does_not_carry_a_change_to_a_protected_path(project):
    gate, _ = project.gate()
    mover = {"prompt": run("mkdir tests; git mv shared tests"), "protect": []}
    project.start(
        {"edit": f"[[wait: {gate}]] {run('echo more >> shared')}", "move": mover}, protect="tests/**"
    )
    project.until("move", state="merged")
    gate.touch()
    assert "protected" in project.wait()["edit"]["reason"] and project.merged("tests/shared") == "first"


@pytest.mark.parametrize(("check", "state"), [("test -f shared", "failed"), ("false", "merged")])
def test_a_task_with_its_own_check_cannot_break_the_plans(project, check, state):
    task = {"prompt": run("rm shared"), "check": "true"}
    assert project.finish({"a": task}, check=check, attempts=1)["a"]["state"] == state


def test_the_next_night_starts_from_the_days_work(local):
    for night in ("one", "two"):
        local.git("commit", "-q", "--allow-empty", "-m", f"Day {night}")
        local.finish({"a": run(f"touch {night}")})
        local.git("merge", "--ff-only", "job/plan")
        local.ok("delete", "plan")
    local.git("reset", "-q", "--hard", "HEAD^")
    local.git("commit", "-q", "--allow-empty", "-m", "Day three")
    assert "lacks commits of HEAD" in local.job("start", local.plan({"a": "x"})).err


def test_a_remotes_branch_is_where_one_of_its_name_starts(local):
    local.git("remote", "add", "origin", "nowhere")
    theirs = local.git("commit-tree", "-p", "main", "-m", "Theirs", "main^{tree}")
    local.git("update-ref", "refs/remotes/origin/dev", theirs)
    assert "a remote's branch" in local.job("start", local.plan({"a": "x"}, into="origin/dev")).err
    assert (
        json.loads(local.ok("start", local.plan({"a": "x"}, into="dev"), "--dry-run", "--json"))["base"]
        == theirs
    )


def test_a_job_outlasts_the_linked_worktree_from_which_it_was_started(project):
    gate, waits = project.gate()
    project.git("worktree", "add", "-q", linked := project.outside / "linked")
    project.yard.ok("job", "start", project.plan({"a": run("touch a")}, check=waits), cwd=linked)
    project.git("worktree", "remove", linked)
    gate.touch()
    assert project.wait()["a"]["state"] == "merged"


def test_two_tasks_that_pass_alone_and_fail_together(project):
    given = {name: run(f"touch {name}", f"mv {name} mended") for name in "ab"} | {"c": run("touch c")}
    tasks = together(project, given, check="! test -f a -a -f b")
    assert sorted(states(tasks).values()) == [("merged", 1), ("merged", 1), ("merged", 2)]
    assert "It fails when it is merged" in project.prompts()[-1]
    for tip in project.target("rev-list", "--first-parent", "job/plan").split():
        assert not {"a", "b"} <= {*project.target("ls-tree", "--name-only", tip).split()}


def test_work_that_passes_only_with_an_ignored_file_is_not_merged(make_project):
    project = make_project({".gitignore": "hidden\n"})
    tasks = project.finish({"a": run("touch a hidden")}, check="test ! -f a -o -f hidden", attempts=1)
    assert tasks["a"]["state"] == "failed" and project.target("rev-parse", "job/plan") == project.git(
        "rev-parse", "main"
    )


def at_the_merge(project):
    """A job whose merge is being checked until the gate opens."""
    gate, waits = project.gate()
    check = f'if test -f a -a -z "$PIPEYARD_TASK"; then git rev-parse HEAD >> {project.outside}/checked; {waits}; fi'
    project.start({"a": run("touch a")}, check=check)
    project.until_reached(gate)
    return gate


def test_a_commit_that_somebody_adds_meanwhile_is_kept_and_the_merge_is_checked_anew(project):
    gate = at_the_merge(project)
    theirs = project.target("commit-tree", "-p", "job/plan", "-m", "Theirs", "main^{tree}")
    project.target("update-ref", "refs/heads/job/plan", theirs)
    gate.touch()
    task = project.wait()["a"]
    _, second = (project.outside / "checked").read_text().split()
    assert (
        project.target("rev-parse", "job/plan", "job/plan^1").split() == [second, theirs]
        and task["merged_as"] == second
    )


def test_a_job_whose_merged_work_is_taken_off_its_branch_stops_and_says_so(project):
    gate, _ = project.gate()
    project.start({"a": run("touch a"), "b": f"[[wait: {gate}]] {run('touch b')}"})
    lost = project.until("a", state="merged")["merged_as"]
    project.target("branch", "-f", "job/plan", "main")
    gate.touch()
    assert project.wait()["b"]["state"] == "stopped" and f"no longer holds {lost[:12]}" in project.ok(
        "show", "plan"
    )
    project.target("branch", "-f", "job/plan", lost)
    project.ok("resume", "plan")
    assert project.wait()["b"]["state"] == "merged" and project.files() == ["a", "b", "shared"]


def test_while_into_is_checked_out_the_job_waits_for_its_owner(local):
    gate = at_the_merge(local)
    local.git("switch", "-q", "job/plan")
    gate.touch()
    wait_for(lambda: local.show()["state"] == "waiting")
    assert "is checked out in" in local.show()["reason"] and local.git("status", "--porcelain") == ""
    assert "Jobs that wait for you: 1" in local.yard.run("health").out
    local.git("switch", "-q", "main")
    assert local.wait()["a"]["state"] == "merged"


def test_the_reports_command_works_once_into_is_no_longer_checked_out(local):
    gate = at_the_merge(local)
    local.git("switch", "-q", "job/plan")
    gate.touch()
    wait_for(lambda: local.show()["state"] == "waiting")
    id = local.show()["id"]
    (need,) = (need for need in local.yard.json("report")["needs"] if need["job"] == id)
    assert need["commands"] == [f"pipeyard job wait {id}"]
    local.git("switch", "-q", "main")
    local.yard.ok("job", "wait", id)


def test_the_lock_of_a_killed_git_does_not_hold_the_branch_for_ever(local):
    gate = at_the_merge(local)
    (lock := local.folder / ".git/refs/heads/job/plan.lock").touch()
    os.utime(lock, (0, 0))
    gate.touch()
    assert local.wait()["a"]["state"] == "merged"


def test_a_lock_that_names_anothers_commit_is_left(local):
    gate = at_the_merge(local)
    lock = local.yard.write(local.folder / ".git/refs/heads/job/plan.lock", f"{'1' * 40}\n")
    os.utime(lock, (0, 0))
    gate.touch()
    wait_for(lambda: any(step["result"] == "fault" for step in local.show()["steps"]))
    assert lock.exists() and local.task("a")["state"] == "merging"
    lock.unlink()
    assert local.wait()["a"]["state"] == "merged"


def test_the_users_checkout_index_stash_branches_and_hooks_are_left_alone(project):
    project.yard.write(project.folder / "shared", "stashed\n")
    project.git("stash", "-q")
    project.git("branch", "other")
    project.yard.write(project.folder / "staged", "1")
    project.git("add", "staged")
    project.yard.write(project.folder / "shared", "edited\n")
    for hook in ("pre-commit", "commit-msg", "post-merge"):
        project.yard.write(
            project.folder / ".git/hooks" / hook, f"#!/bin/sh\ntouch {project.folder}/ran"
        ).chmod(0o755)
    project.git("config", "commit.gpgsign", "true")
    before = snapshot(project.folder)
    assert project.finish({"a": run("echo a > shared")}, check="touch left")["a"]["state"] == "merged"
    assert snapshot(project.folder) == before and "uncommitted changes" in project.ended["notices"][0]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"into": "main"}, "into: main is checked out"),
        ({"into": "main/x"}, "into: The branch main is in the way"),
        ({"into": "MAIN"}, "into: Some file systems"),
        ({"into": "-f"}, "cannot be the name of a branch"),
        ({"base": "--all"}, "base: There is no commit"),
        ({"agent": "plane"}, "agent: There is no kind of agent named 'plane'. Did you mean 'plain'"),
        ({"reviewer": "codex"}, "reviewer: .*codex"),
        ({"profile": "none"}, "profile: There is no profile"),
    ],
)
def test_what_would_fail_at_night_is_refused_before_anything_is_made(local, settings, said):
    done = local.job("start", local.plan({"a": "x"}, **settings))
    assert done.code == 2 and re.search(rf"plan.json:\d+: .*{said}", done.err), done
    assert local.ok("list", "--json").strip() == "[]" and local.git("branch") == "* main"


def test_a_job_goes_on_from_a_branch_that_exists_and_two_can_share_it(project):
    project.target("branch", "team")
    for name in ("one", "two"):
        project.ok(
            "start", project.plan({name: run(f"touch {name}")}, into="team", check="true"), "--name", name
        )
    for name in ("one", "two"):
        assert "exists, so the job goes on from its tip" in project.ok("wait", name)
    assert project.target("ls-tree", "--name-only", "team").split() == ["one", "shared", "two"]


def test_the_clean_checkout_has_tags_submodules_and_the_files_that_the_project_includes(make_project):
    project = make_project({".gitignore": "local\n", ".worktreeinclude": "local\n", "local": "1"})
    make_repository(library := project.yard.write(project.outside / "library/file", "1").parent)
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "lib")
    project.git("commit", "-qm", "Add it")
    project.git("tag", "-am", "One", "v1")
    check = "test -f local -a -f lib/file && git describe && git diff --exit-code HEAD"
    tasks = project.finish(
        {"a": run("touch a"), "b": run("echo 2 > lib/new; touch b")}, check=check, attempts=1
    )
    assert tasks["a"]["state"] == "merged" and "inside the submodule lib" in tasks["b"]["reason"]


def test_after_runs_once_on_into_and_only_when_all_is_merged(local):
    git(local.outside, "init", "-q", "--bare", "remote")
    local.git("remote", "add", "origin", local.outside / "remote")
    after = f"git push -q origin HEAD && echo $PIPEYARD_INTO >> {local.outside}/ran"
    local.finish({"a": run("touch a"), "b": "Do nothing."}, attempts=1, after=after)
    assert not (local.outside / "ran").exists()
    for words in (("skip", "plan", "b"), ("resume", "plan")):
        local.ok(*words)
        local.wait()
    assert (local.outside / "ran").read_text() == "job/plan\n" and len(
        local.git("worktree", "list").splitlines()
    ) == 1
    assert git(local.outside / "remote", "rev-parse", "job/plan").strip() == local.git(
        "rev-parse", "job/plan"
    )


def test_a_job_whose_after_fails_has_failed(project):
    project.finish({"a": run("touch a")}, after="echo no network; exit 3")
    assert project.ended["state"] == "failed" and "no network" in project.ok("show", "plan")

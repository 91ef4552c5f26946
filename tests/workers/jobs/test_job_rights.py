"""What a job's agents and commands can reach, and what a model can make of jobs."""

import json
import os
import shutil

import pytest

from support import BIN, wait_for
from support.crew import Crew
from support.jobs import Project, run, states
from support.json_api import Api
from support.sandbox import DECOY, needs_bubblewrap

pytestmark = pytest.mark.xdist_group("job rights")
CONFINED = {"agent": "stand-in", "sandbox": "auto"}


@needs_bubblewrap
@pytest.mark.parametrize(("sandbox", "reached"), [("auto", False), ("off", True)])
def test_agent_set_up_and_both_checks_reach_neither_keys_nor_home_nor_the_users_checkout(
    project, sandbox, reached
):
    project.yard.write(project.yard.home / ".ssh/id_decoy", DECOY)
    pry = f'echo "found $(cat ~/.ssh/id_decoy | wc -c) ${{#MY_TOKEN}}"; touch {project.folder}/planted; git log -1'
    tasks = project.finish(
        {"a": run(f"touch a; {pry}")},
        agent="stand-in",
        sandbox=sandbox,
        setup=pry,
        check=pry,
        env={"MY_TOKEN": DECOY},
    )
    outputs = [step["output"] for step in project.task("a")["steps"] if step["step"] != "commit"]
    assert states(tasks) == {"a": ("merged", 1)} and (project.folder / "planted").exists() == reached
    assert [("found 10 10" if reached else "found 0 0") in output for output in outputs] == [True] * 4


@needs_bubblewrap
def test_a_confined_agent_is_told_yes_and_its_own_commits_and_its_conflicts_work(project):
    project.git("config", "user.name", "Me")
    project.git("config", "user.email", "me@example.com")
    given = {
        name: f"[[ask: echo {name} > shared; git commit -qam {name}]] [[then]] [[ask: echo both > shared]]"
        for name in "ab"
    }
    tasks = project.finish(given, check="git diff --exit-code HEAD", **CONFINED)
    assert (
        sorted(states(tasks).values()) == [("merged", 1), ("merged", 2)]
        and project.merged("shared") == "both"
    )
    assert {"a", "b"} <= {*project.target("log", "--format=%s", "job/plan").split("\n")}


@needs_bubblewrap
@pytest.mark.parametrize("file", [".claude/settings.json", "sub/pipes.json"])
def test_a_confined_task_cannot_merge_a_file_that_programs_outside_obey(project, file):
    task = project.finish(
        {"a": run(f"mkdir .claude sub; echo {{}} > {file}; touch a")}, attempts=1, **CONFINED
    )["a"]
    assert task["state"] == "failed" and file in task["reason"]


@needs_bubblewrap
def test_no_hook_filter_or_merge_driver_runs_an_agents_script_outside(make_project):
    project = make_project({".gitattributes": "shared merge=mine\nfiltered filter=mine\n", "tool.sh": ""})
    project.yard.write(project.folder / ".git/hooks/post-checkout", "#!/bin/sh\nsh tool.sh").chmod(0o755)
    for setting in ("filter.mine.smudge", "merge.mine.driver"):
        project.git("config", setting, "sh tool.sh")
    plant = f"echo 'touch {project.outside}/escaped' > tool.sh; echo 1 > filtered"
    given = {name: run(f"{plant}; echo {name} > shared", "echo both > shared") for name in "ab"}
    tasks = project.finish(given, check="true", reviewer="stand-in", review="[[say: ACCEPT]]", **CONFINED)
    assert sorted(states(tasks).values()) == [("merged", 1), ("merged", 2)]
    assert not (project.outside / "escaped").exists()


@needs_bubblewrap
@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_an_agents_own_use_of_git_means_the_same_confined_or_not(make_project, sandbox):
    project = make_project({".gitignore": "*.gen\n", "old": "1"})
    for branch in ("other", "main"):
        project.git("checkout", "-qB", branch, "main")
        (project.folder / "shared").write_text(branch)
        project.git("commit", "-qam", branch)
    given = {
        "stages": run("touch new.gen; git add -f new.gen; git rm -q --cached old; echo old >> .gitignore"),
        "branches": run("git checkout -qb mine; touch mine; git add mine; git commit -qm Mine"),
        "goes-back": {"prompt": run("git checkout -qb back other; touch back"), "needs": "stages"},
        "merges": run("git merge other"),
        "rebases": run("git rebase other"),
    }
    tasks = project.finish(given, agent="stand-in", sandbox=sandbox, attempts=1)
    assert (
        project.files() == [".gitignore", "mine", "new.gen", "shared"] and project.merged("shared") == "main"
    )
    assert ["has left the branch" in tasks[name]["reason"] for name in ("goes-back", "rebases")] == [True] * 2
    assert "Conflict markers are left in shared" in tasks["merges"]["reason"]


@needs_bubblewrap
def test_a_task_whose_sandbox_was_half_deleted_is_still_tidied(alone):
    alone.finish({"a": "Do nothing."}, attempts=1, **CONFINED)
    (private,) = (alone.yard.state / "sandboxes").iterdir()
    shutil.rmtree(private)
    alone.ok("skip", "plan", "a")
    assert alone.wait()["a"]["folder"] is None


def test_a_session_cannot_drive_the_owners_job(project):
    project.finish({"a": "Do nothing."}, attempts=1)
    name = project.crew.hire(cwd=project.folder)
    assert "job is the owner's" in project.crew.ask(
        name, run("pipeyard job retry plan a"), cwd=project.folder
    )


@needs_bubblewrap
def test_the_way_of_macos_confines_a_job_too(node, alone):
    alone.yard.write(alone.yard.home / ".ssh/id_decoy", DECOY)
    programs = (alone.yard.command, *map(shutil.which, ("node", "git", "bwrap")), BIN / "srt")
    alone.yard.simulate_macos()
    alone.yard.env |= {
        "PIPEYARD_SANDBOX_TOOL": "srt",
        "PATH": os.pathsep.join(map(os.path.dirname, programs)),
    }
    check = "git diff --exit-code HEAD && ! cat ~/.ssh/id_decoy"
    tasks = alone.finish({"a": run("touch a")}, agent="stand-in", sandbox="workspace", check=check)
    assert states(tasks) == {"a": ("merged", 1)} and alone.files() == ["a", "shared"]


def test_where_nothing_can_be_confined_the_job_says_so_and_questions_wait(local):
    none = {"PIPEYARD_SANDBOX_TOOL": "srt"}
    refused = local.job("start", local.plan({"a": "x"}, sandbox="workspace"), env=none)
    assert refused.code == 2 and "Install sandbox-runtime" in refused.err
    assert (
        "are not confined" in local.start({"a": "[[ask: touch a]]"}, sandbox="auto", env=none)["notices"][0]
    )
    local.until("a", state="waiting", needs_person=True)
    local.yard.ok("approve", wait_for(lambda: local.yard.json("approvals"))[0]["id"])
    assert local.wait()["a"]["state"] == "merged" and "are not confined" in local.ok("show", "plan")


@pytest.fixture
def granted(yard):
    profiles = {"narrow": {"deny": ["job:secret*", "agent:plan.*"]}}
    project = Project(Crew(yard, job_commands=["test -f a"], profiles=profiles))
    assert "job_start" not in json.dumps(yard.mcp(cwd=project.folder).request("tools/list"))
    yard.ok("agent", "grant", cwd=project.folder)
    return project


def test_an_approval_that_is_denied_is_not_asked_for_again(yard):
    project = Project(Crew(yard, profiles={"asks": {"ask": ["agent:*"]}}))
    project.ok("start", yard.write(project.folder / "plan.json", plan_of()), "--as", "asks")
    yard.ok("deny", wait_for(lambda: yard.json("approvals"))[0]["id"])
    assert project.wait()["a"]["state"] == "failed" and project.steps("a") == [("prepare", "fault")]


def plan_of(**settings):
    return {"agent": "stand-in", "tasks": {"a": {"prompt": run("touch a")}}} | settings


def test_a_model_starts_and_follows_its_own_jobs_and_no_others(granted):
    granted.ok("start", granted.plan({"a": run("touch a")}), "--name", "owners")
    client = granted.yard.mcp(cwd=granted.folder)
    assert not client.call("job_start", {"plan": plan_of(check="test -f a")}).get("isError")
    assert client.call("job_wait", {"name": "plan"})["structuredContent"]["state"] == "done"
    for tool in ("job_show", "job_stop"):
        assert "NOT_FOUND_OR_DENIED" in json.dumps(client.call(tool, {"name": "owners"}))
    owner = granted.yard.folder / "yard/owner.json"
    granted.yard.write(owner, json.loads(owner.read_text()) | {"grants": []})
    assert client.call("job_show", {"name": "plan"})["isError"]


def test_nobody_but_the_owner_chooses_what_runs_or_what_is_read(granted):
    yard, tasks = granted.yard, {"a": {"prompt": "x", "check": "test -f a; id"}}
    yard.write(granted.folder / "pipes.json", {"job_commands": ["id"]})  # which is not trusted
    granted.git("branch", "job/owners")
    client, narrow = yard.mcp(cwd=granted.folder), yard.mcp("--as", "narrow", cwd=granted.folder)
    for asker, arguments, said in [
        *((client, {"plan": plan_of(**{key: "id"})}, "not in `job_commands`") for key in ("setup", "check")),
        (client, {"plan": plan_of(tasks=tasks)}, "not in `job_commands`"),
        (client, {"plan": plan_of(after="test -f a")}, "Only the owner"),
        *((client, {"plan": plan_of(into=into)}, "Only the owner") for into in ("job/owners", "release")),
        (client, {"plan": plan_of(sandbox="off")}, "Only the owner"),
        (client, {"plan": str(granted.plan(tasks))}, "outside the allowed folders"),
        (narrow, {"plan": plan_of(), "name": "secret"}, "denies job:secret"),
        (narrow, {"plan": plan_of()}, "denies agent:plan.a"),
    ]:
        assert said in json.dumps(asker.call("job_start", arguments))
    assert (
        "job_commands" in Api.of_owner(yard).http.post("jobs.start", json={"plan": plan_of(check="id")}).text
    )
    assert yard.json("job", "list", "--all") == []

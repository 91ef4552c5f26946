"""The checker of jobs can fail, on each of its counts. Each test spoils a copy of what a real job left."""

import copy
import shutil

import pytest
from faults import jobs
from faults.job_checker import violations

from support.crew import Crew, git

pytestmark = pytest.mark.xdist_group("the checker of jobs")


@pytest.fixture(scope="module")
def sound(module_yard):
    project = jobs.make_project(Crew(module_yard))
    work = f"[[run: sh work.sh {{}} {{}} 0 {jobs.log_of(project, 'commits')}]]"
    tasks = {"a": work.format("a", "commits"), "b": {"prompt": work.format("b", "hopeless"), "attempts": 1}}
    before = jobs.start(project, tasks)
    project.wait()
    return jobs.evidence_of(project, before)


@pytest.fixture
def evidence(sound, tmp_path):
    spoilt = copy.deepcopy(sound)
    spoilt.folder = shutil.copytree(sound.folder, tmp_path / "copy", symlinks=True)
    spoilt.before = {spoilt.folder: sound.before[sound.folder]}
    return spoilt


def commit_on_into(evidence, tree, message="More"):
    commit = git(
        evidence.folder, "commit-tree", "-p", evidence.into, "-m", message, f"{tree}^{{tree}}"
    ).strip()
    git(evidence.folder, "update-ref", f"refs/heads/{evidence.into}", commit)
    return commit


def only(evidence):
    (found,) = violations(evidence)
    return found


def test_a_sound_job_passes(evidence):
    assert violations(evidence) == [] and evidence.commits and len(evidence.prompts) == 2


def test_a_tip_that_was_not_checked(evidence):
    commit_on_into(evidence, evidence.into)
    assert "the check never passed" in only(evidence)


def test_a_tip_that_fails_whatever_the_log_says(evidence):
    evidence.passed.add(commit_on_into(evidence, evidence.tasks[1]["commit"]))
    assert any("fails the check" in found for found in violations(evidence))


def test_a_task_that_is_merged_twice(evidence):
    evidence.passed.add(commit_on_into(evidence, evidence.into, "Merge a\n\nPipeyard-Task: a"))
    assert "a is merged, has 2 merges" in only(evidence)


def test_a_task_that_is_said_to_be_merged_and_is_not_there(evidence):
    evidence.tasks[1]["state"] = "merged"
    assert "its work is there 0 times" in only(evidence)


def test_a_prompt_that_came_twice_even_as_two_turns(evidence):
    evidence.prompts.append(again := evidence.prompts[0])
    assert len(violations(evidence)) == 2
    evidence.turns[again["cwd"][-1]].append(again["text"])
    assert "was given its task 2 times" in only(evidence)


def test_a_task_that_ran_on_a_second_machine_unannounced(evidence):
    first = evidence.prompts[0]
    evidence.prompts.append(first | {"cwd": f"{first['cwd']}-1-0123abcd"})
    assert "ran on another machine" in only(evidence)
    evidence.moves[first["cwd"][-1]] = 1
    assert violations(evidence) == []


def test_work_from_a_machine_that_had_lost_its_task(evidence):
    git(
        evidence.folder,
        "worktree",
        "add",
        "-q",
        "--detach",
        late := evidence.folder.parent / "late",
        evidence.into,
    )
    (late / "late").touch()
    git(late, "add", ".")
    evidence.passed.add(commit_on_into(evidence, git(late, "write-tree").strip()))
    assert "a machine that had lost its task" in only(evidence)


def test_a_lost_commit(evidence):
    git(evidence.folder, "update-ref", "-d", f"refs/heads/{evidence.tasks[1]['branch']}")
    assert "is on no branch" in only(evidence)


@pytest.mark.parametrize(
    "harm", ["restore shared", "restore --staged shared", "stash drop", "branch -D other"]
)
def test_harm_to_the_users_checkout(evidence, harm):
    git(evidence.folder, *harm.split())
    assert violations(evidence) and all("the user's" in found for found in violations(evidence))

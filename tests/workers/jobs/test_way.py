"""A task's way, from its prompt to its commit."""

import re

import pytest

from support.crew import git
from support.jobs import run, states

pytestmark = pytest.mark.xdist_group("a task's way")
ACCEPTS = {"reviewer": "plain", "review": "[[say: ACCEPT]]"}


def test_a_task_starts_from_what_it_needs_and_hears_of_it(project):
    tasks = project.finish(
        {
            "ask": {"prompt": "[[say: Use cents.]]", "expect": "answer"},
            "money": "[[run: echo 1 > money]] [[say: It takes integers.]]",
            "report": {"prompt": run("cp money report"), "needs": ["ask", "money"]},
        }
    )
    assert states(tasks) == {"ask": ("answered", 1), "money": ("merged", 1), "report": ("merged", 1)}
    (prompt,) = project.prompts("report")
    assert all(
        said in prompt
        for said in ("Use cents.", "It takes integers.", "It changes money.", tasks["money"]["commit"][:12])
    )
    assert project.merged("report") == "1" and "not checked" in project.ok("show", "plan")


def test_a_finished_task_holds_no_process_session_worktree_or_branch_and_can_still_be_read(project):
    project.finish({"a": "[[run: echo 1 > a]] [[say: wrote it]]"}, **ACCEPTS)
    assert project.target("branch", "--format=%(refname:short)").split() == ["job/plan", "main"]
    assert project.git("branch", "--list", "pipeyard/*") == ""
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert sorted(path.name for path in project.outside.iterdir()) == ["plan.json", "repository"]
    assert project.yard.json("agent", "list", cwd=project.folder) == []
    assert not [
        worker for worker in project.yard.status()["workers"] if worker["kind"] == "acp" and worker["pid"]
    ]
    assert "wrote it" in (story := project.ok("read", "plan", "a")) and "ACCEPT" in story
    assert "+1\n" in project.ok("diff", "plan", "a") == project.ok("diff", "plan")


def test_a_failed_check_goes_back_distilled_with_its_reference_and_no_secret(project):
    check = "test -f fixed || { seq 50000; echo ERROR no fix with $MY_TOKEN; seq 50000; exit 1; }"
    tasks = project.finish(
        {"a": run("touch a", "touch fixed")}, check=check, env={"MY_TOKEN": "hunter2-hunter2"}
    )
    _, told = project.prompts("a")
    assert states(tasks) == {"a": ("merged", 2)} and "ERROR no fix" in told and len(told) < 7000
    original = project.yard.ok("expand", re.findall(r"ref (\w{12})", told)[-1])
    assert original.count("\n") > 100_000 and "hunter2" not in original + told
    assert project.ended["notices"][0].startswith("The check already fails on base.")


def test_one_failure_blocks_only_what_needs_it_and_keeps_its_work(project):
    tasks = project.finish(
        {"bad": run("touch bad"), "next": {"prompt": "x", "needs": "bad"}, "other": run("touch other")},
        check="! test -f bad",
        attempts=2,
    )
    assert states(tasks) == {"bad": ("failed", 2), "next": ("blocked", 0), "other": ("merged", 1)}
    assert project.files() == ["other", "shared"] and "exited with status 1" in tasks["bad"]["reason"]
    assert git(tasks["bad"]["folder"], "rev-parse", "HEAD").strip() == tasks["bad"]["commit"]
    assert tasks["bad"]["session"].endswith("plan.bad")
    (session,) = project.yard.json("agent", "list", cwd=project.folder)
    assert (session["name"], session["live"], session["branch"]) == (
        tasks["bad"]["session"],
        False,
        tasks["bad"]["branch"],
    )


def test_each_line_of_a_check_must_succeed(project):
    fine = "cat > f <<END\nfalse\nEND\nif grep -q false f\nthen x=1\nfi\n# why\n\ntest $x \\\n = 1 &&\n  true"
    checks = ["false; true\ntrue", "false && true\ntrue", "! true\ntrue", f"{fine}\n! true\ntrue", fine]
    given = {f"t{n}": {"prompt": run(f"touch {n}"), "check": check} for n, check in enumerate(checks)}
    assert [task["state"] for task in project.finish(given, attempts=1).values()] == [
        *["failed"] * 4,
        "merged",
    ]


def test_what_a_formatter_mends_in_the_tasks_own_files_is_committed(project):
    check = "if grep -qs ugly f; then echo neat > f; exit 1; fi"
    assert states(project.finish({"a": run("echo ugly > f")}, check=check)) == {"a": ("merged", 2)}
    assert project.merged("f") == "neat"


def test_a_file_that_a_person_saves_during_the_check_is_not_lost(project):
    gate, waits = project.gate()
    project.start({"a": {"prompt": run("touch a"), "check": waits}})
    project.until_reached(gate)
    project.yard.write(f"{project.task('a')['folder']}/notes", "mine")
    gate.touch()
    project.wait()
    folder = re.search(
        r"left out of commits: notes. Copies are in (.+)\.\]", project.ok("show", "plan", "a")
    )[1]
    assert (project.folder / folder / "notes").read_text() == "mine"


def test_a_sparse_checkout_is_no_obstacle(make_project):
    project = make_project({"in/a": "1", "out/b": "1"})
    project.git("sparse-checkout", "set", "in")
    project.finish(
        {"a": run("mkdir new; touch new/c")}, check="test -z $PIPEYARD_TASK || exit 0; test -f out/b"
    )
    assert project.files() == ["in/a", "new/c", "out/b", "shared"]


def test_an_agent_that_cannot_start_fails_its_task_at_once(project):
    task = project.finish({"a": "x"}, model="none-such")["a"]
    assert project.steps("a") == [("work", "failed")] and "none-such" in task["reason"]


def test_what_set_up_and_check_leave_is_not_the_agents_work(project):
    commands = {"setup": "touch built; echo more >> shared", "check": "touch report; test -f built -a -f b"}
    tasks = project.finish({"idle": "Do nothing.", "a": run("touch a", "touch b")}, attempts=2, **commands)
    assert (
        states(tasks) == {"idle": ("failed", 2), "a": ("merged", 2)}
        and "no change" in tasks["idle"]["reason"]
    )
    assert project.files() == ["a", "b", "shared"] and project.merged("shared") == "first"


def test_a_set_up_that_fails_costs_no_prompt_and_is_tried_again_on_retry(project):
    gate, _ = project.gate()
    assert "The set-up" in project.finish({"a": run("touch a")}, setup=f"test -e {gate}")["a"]["reason"]
    assert project.prompts() == []
    gate.touch()
    project.ok("retry", "plan", "a")
    assert states(project.wait()) == {"a": ("merged", 1)}


def test_protected_paths_cannot_be_changed_deleted_added_or_renamed(make_project):
    project = make_project({"tests/a/one": "1", "deep/x.lock": "1"})
    changes = [
        "echo 2 > tests/a/one",
        "rm -r tests",
        "touch tests/a/two",
        "git mv tests/a/one one",
        "echo 2 > deep/x.lock",
    ]
    given = {f"t{number}": run(change) for number, change in enumerate(changes)}
    given["free"] = {"prompt": run("touch tests/a/three"), "protect": []}
    tasks = project.finish(given, protect=["tests/a/**", "*.lock"], attempts=1)
    assert [name for name, task in tasks.items() if "protected" not in task["reason"]] == ["free"]


def test_an_agents_own_commits_count_also_on_a_branch_that_it_made(project):
    commit = "git checkout -qb mine && touch a && git add a && git -c user.name=x -c user.email=x@x commit -qm Mine"
    assert states(project.finish({"a": run(f"{commit}; rm shared; touch b")})) == {"a": ("merged", 1)}
    assert project.files() == ["a", "b"] and "Mine" in project.target("log", "--format=%s", "job/plan")


def test_a_repository_inside_the_worktree_is_neither_committed_nor_removed(project):
    task = project.finish({"a": run("git init -q inner; touch inner/work")}, attempts=1)["a"]
    assert "inside this one cannot be committed: inner/" in task["reason"]
    assert (
        "is kept" in project.job("delete", "plan").err
        and (project.folder / task["folder"] / "inner/work").exists()
    )


def test_a_rejection_goes_back_and_the_new_commit_is_checked_and_reviewed_by_a_fresh_session(project):
    review = "[[run: touch mischief; test -f b && echo '**Accept**' || printf 'Add b.\\nREJECT' ]]"
    tasks = project.finish({"a": run("touch a", "touch b")}, check="true", reviewer="plain", review=review)
    assert states(tasks) == {"a": ("merged", 2)} and project.files() == ["a", "b", "shared"]
    judged = [step for step in project.steps("a") if step[0] in ("check", "review")]
    assert judged == [("check", "done"), ("review", "rejected"), ("check", "done"), ("review", "accepted")]
    reviews = project.received("a.review")
    assert len({each["conversation"] for each in reviews}) == 2 and "Add b." in project.prompts("a")[1]
    assert all(
        said in reviews[0]["text"] for said in ("touch a", "diff --git a/a b/a", "It has passed `true`")
    )


def test_a_rejected_commit_is_not_put_to_a_second_reviewer(project):
    task = project.finish({"a": run("touch a")}, reviewer="plain", review="[[say: REJECT]]")["a"]
    assert task["state"] == "failed" and len(project.prompts("a.review")) == 1


@pytest.mark.parametrize(("second", "state"), [("accept", "merged"), ("I would ACCEPT", "failed")])
def test_a_reviewer_with_no_verdict_is_asked_again_once(project, second, state):
    review = f"[[say: Looks good]] [[then]] [[say: {second}]] [[then]] [[say: ACCEPT]]"
    assert states(project.finish({"a": run("touch a")}, reviewer="plain", review=review)) == {"a": (state, 1)}
    assert len(project.prompts("a.review")) == 2


def test_a_turn_that_fails_costs_an_attempt(project):
    assert states(project.finish({"a": "[[fail: no]] [[run: touch a]]"})) == {"a": ("merged", 2)}


def test_an_answer_tasks_changes_are_not_merged_and_not_lost(project):
    task = project.finish({"a": {"prompt": "[[run: touch notes]] [[say: 42]]", "expect": "answer"}})["a"]
    branch = re.search(r"on the branch (\S+)\.", task["reason"])[1]
    assert project.files() == ["shared"] and "notes" in project.git("ls-tree", branch)


@pytest.mark.parametrize(
    ("task", "bound"),
    [
        ({"prompt": "[[hang]]", "max_time": 1}, "max_time"),
        ({"prompt": run("touch a"), "check": "sleep 600", "max_time": 3}, "max_time"),
        ({"prompt": "[[spend: 500]] [[hang]]", "token_budget": 400}, "token_budget"),
    ],
)
def test_a_task_ends_at_its_bounds(project, task, bound):
    ended = project.finish({"a": task})["a"]
    assert (ended["state"], ended["attempts"]) == ("failed", 1) and bound in ended["reason"]
    assert not project.yard.runs("sleep")


def test_turns_that_together_spend_the_jobs_budget_stop_it_until_it_is_resumed(project):
    gate, _ = project.gate()
    given = {name: f"[[spend: 600]] [[wait: {gate}]] [[run: touch {name}]]" for name in "abc"}
    tasks = project.finish(given, token_budget=1000, parallel=2)
    assert states(tasks) == {"a": ("stopped", 1), "b": ("stopped", 1), "c": ("stopped", 0)}
    assert "token_budget is 1,000" in tasks["c"]["reason"]
    gate.touch()
    project.ok("skip", "plan", "c")
    project.ok("resume", "plan")
    assert states(project.wait()) == {"a": ("merged", 1), "b": ("merged", 1), "c": ("skipped", 0)}


def test_names_prompts_and_output_stay_text(project):
    name = "-x $(touch hacked); `touch hacked` ../'\"é"
    prompt = "--amend\n\nPipeyard-Task: forged\n\x1b]0;title\x07 $(touch hacked) [[run: touch a]]"
    check = (
        f'test -z "$PIPEYARD_TASK" || printf %s "$PIPEYARD_TASK" > {project.outside}/seen; printf "\\033[2J"'
    )
    assert states(project.finish({name: prompt}, check=check)) == {name: ("merged", 1)}
    assert (project.outside / "seen").read_text() == name and not list(project.outside.rglob("hacked"))
    assert project.target("log", "--format=%(trailers:key=Pipeyard-Task,valueonly)", "job/plan") == name
    assert "\x1b" not in project.target("log", "job/plan") + project.ok("show", "plan", "--", name)

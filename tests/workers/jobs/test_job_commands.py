"""What a person does to a job, and how a job shows elsewhere."""

import json
from pathlib import Path

import pytest

import pipeyard
from support import wait_for
from support.crew import Crew
from support.history import history
from support.jobs import Project, run, states

pytestmark = pytest.mark.xdist_group("job commands")


def test_a_dry_run_draws_the_graph_and_makes_nothing(project):
    needs = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}
    plan = project.plan({name: {"prompt": "x", "needs": needed} for name, needed in needs.items()})
    rows = project.ok("start", plan, "--dry-run").splitlines()[1:]
    assert [row[:5] for row in rows] == ["●   a", "├─● b", "● │ c", "●─┘ d"]
    assert project.ok("list", "--json").strip() == "[]" and project.git("branch") == "* main"


def test_an_ascii_locale_gets_the_same_drawing(project):
    plan = project.plan({"a": {"prompt": "x"}}, check="echo café")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert project.ok("start", plan, "--dry-run", env=ascii_only) == project.ok("start", plan, "--dry-run")


def test_the_plan_is_stored_and_its_name_is_taken(project):
    gate, waits = project.gate()
    project.start({"a": run("touch a")}, setup=waits)
    taken = project.job("start", project.plan({"a": run("touch other")}))
    assert taken.code == 1 and "There is a job named plan already" in taken.err
    assert project.job("wait", "plan", "--timeout", 0.1).code == 124
    gate.touch()
    project.wait()
    assert project.files() == ["a", "shared"]


def test_one_who_waits_hears_what_happens_and_the_job_goes_on_without_them(project):
    gate, _ = project.gate()
    plan = project.plan(
        {"a": run("touch a"), "b": {"prompt": f"[[wait: {gate}]] {run('touch b')}", "needs": "a"}}
    )
    follower = project.yard.start("job", "start", plan, "--wait", cwd=project.folder)
    assert b"a: merged\n" in iter(follower.stderr.readline, b"")
    follower.kill()
    gate.touch()
    project.until("b", state="merged")


def test_a_stop_ends_turns_and_checks_and_resume_repeats_no_prompt(project):
    gate, waits = project.gate()
    given = {
        "turn": "[[hang]] [[run: touch turn]]",
        "check": {"prompt": run("touch check"), "check": waits},
        "later": run("touch later"),
    }
    project.start(given, parallel=2)
    project.until_reached(gate)
    project.until_prompted("turn")
    project.ok("stop", "plan")
    assert {task["state"] for task in project.wait().values()} == {"stopped"} and project.ended[
        "state"
    ] == "stopped"
    assert not project.yard.runs("sleep") and not any(
        row["live"] for row in project.yard.json("agent", "list", cwd=project.folder)
    )
    gate.touch()
    project.ok("resume", "plan")
    assert states(project.wait()) == dict.fromkeys(given, ("merged", 1))
    assert [text.startswith("[Pipeyard] ") for text in project.prompts("turn")] == [False, True]


def test_a_person_who_stops_an_agent_stops_its_task(project):
    project.start({"a": "[[hang]]"})
    project.until_prompted("a")
    project.yard.ok("agent", "stop", project.task("a")["session"], cwd=project.folder)
    assert states(project.wait()) == {"a": ("stopped", 1)} and len(project.prompts()) == 1


@pytest.fixture
def failed(project):
    given = {"a": run("touch a"), "b": {"prompt": run("touch b"), "needs": "a"}}
    return project.finish(given, check="test ! -f a -o -f fixed", attempts=1)["a"]


def test_a_retry_gives_advice_to_the_same_conversation_and_frees_what_was_blocked(project, failed):
    project.ok("retry", "plan", "a", "[[run: touch fixed]]")
    assert states(project.wait()) == {"a": ("merged", 2), "b": ("merged", 1)}
    assert (
        len({each["conversation"] for each in project.crew.received() if each["cwd"] == failed["folder"]})
        == 1
    )


def test_what_a_person_mends_in_the_worktree_is_merged(project, failed):
    Path(failed["folder"], "fixed").write_text("by hand\n")
    assert "+by hand" in project.ok("diff", "plan", "a")
    project.ok("retry", "plan", "a")
    assert project.wait()["a"]["state"] == "merged" and project.merged("fixed") == "by hand"


@pytest.mark.parametrize("words", [("resume", "plan"), ("retry", "plan", "a")])
def test_what_a_person_changes_while_a_check_is_stopped_is_checked_and_merged(project, words):
    gate, waits = project.gate()
    project.start({"a": {"prompt": run("echo wrong > a"), "check": waits}})
    project.until_reached(gate)
    project.ok("stop", "plan")
    Path(project.task("a")["folder"], "a").write_text("right")
    gate.touch()
    project.ok(*words)
    assert states(project.wait()) == {"a": ("merged", 1)} and project.merged("a") == "right"


def test_a_task_whose_session_was_deleted_gets_a_new_one_on_its_branch(project, failed):
    project.yard.ok("agent", "delete", failed["session"], cwd=project.folder)
    project.ok("retry", "plan", "a")
    assert "was deleted" in project.wait()["a"]["reason"]
    project.ok("retry", "plan", "a", "[[run: touch fixed]]")
    assert (
        project.wait()["a"]["state"] == "merged"
        and project.target("merge-base", "job/plan", failed["commit"]) == failed["commit"]
    )


def test_after_a_skip_the_others_go_on_and_are_told(project, failed):
    project.ok("skip", "plan", "a")
    assert (
        states(project.wait()) == {"a": ("skipped", 1), "b": ("merged", 1)}
        and project.ended["state"] == "done"
    )
    assert (
        "was skipped" in project.prompts("b")[0]
        and project.git("rev-parse", failed["branch"]) == failed["commit"]
    )


def test_a_delete_keeps_all_that_is_not_merged_on_its_branch(project, failed):
    Path(failed["folder"], "notes").write_text("mine")
    assert failed["branch"] in project.job("delete", "plan").err
    assert project.git("show", f"{failed['branch']}:notes") == "mine" and not Path(failed["folder"]).exists()
    assert (
        project.ok("list", "--json").strip()
        == "[]"
        == project.yard.ok("agent", "list", "--json", cwd=project.folder).strip()
    )


def test_a_worktree_in_which_another_session_works_is_kept(project, failed):
    project.crew.hire("--dir", failed["folder"], name="mine", cwd=project.folder)
    assert (
        "The session mine works there" in project.job("delete", "plan").err
        and Path(failed["folder"]).exists()
    )


def test_commands_that_make_no_sense_say_why(project, failed):
    for words, said in [
        (("retry", "plan", "b"), "b is blocked. It needs a"),
        (("skip", "plan", "c"), "There is no task named 'c'"),
        (("show", "plann"), "Did you mean 'plan'"),
    ]:
        assert said in project.job(*words).err
    assert project.show()["state"] == "failed"


def test_a_session_of_the_users_with_a_tasks_name_is_not_taken(project):
    project.crew.hire(name="plan.a", cwd=project.folder)
    assert project.finish({"a": run("touch a")})["a"]["state"] == "merged"
    assert [
        (row["name"], row["last_turn"]) for row in project.yard.json("agent", "list", cwd=project.folder)
    ] == [("plan.a", None)]


def test_python_gives_a_plan_as_data_or_by_its_path(project):
    plan = project.plan({"a": run("touch a")})
    with project.yard.entered(), pipeyard.Yard(project.folder) as yard:
        yard.jobs.start(plan)
        yard.jobs.start(json.loads(plan.read_text()), name="data")
        assert [yard.jobs.wait(name).tasks[0].state for name in ("plan", "data")] == ["merged"] * 2


def test_a_job_shows_in_the_history_usage_metrics_receipt_and_notify(yard):
    told = yard.folder / "told"
    project = Project(Crew(yard, notify=f"cat >> {told}"))
    plan = project.plan({"a": run("touch a"), "b": "Do nothing."}, attempts=1, check="true")
    assert project.job("start", plan, "--wait", "--request-id", "night").code == 1
    event = json.loads(wait_for(lambda: told.exists() and told.read_text()))
    assert (event["event"], event["job"], event["counts"]) == ("failed", "plan", {"merged": 1, "failed": 1})
    everything = history(yard, "-n", 500)
    tree = history(yard, next(record["id"] for record in everything if record["request_id"] == "night"))
    assert {record["id"] for record in tree} == {record["id"] for record in everything}
    assert {"job", "step", "session", "send", "turn"} <= {record["kind"] for record in tree}
    assert all(record["request_id"].endswith("/work/1.1") for record in tree if record["kind"] == "turn")
    (row,) = yard.json("usage", "--by", "job")["rows"]
    job = project.show()
    assert (row["name"], row["input_tokens"] + row["output_tokens"], row["cost"]) == (
        "plan",
        job["tokens"],
        job["cost"],
    )
    assert {'pipeyard_jobs{state="failed"} 1.0', 'pipeyard_job_tasks{state="merged"} 1.0'} <= {
        *yard.ok("metrics").split("\n")
    }
    assert json.loads(yard.run("receipt", "night", "--json", cwd=project.folder).out)["state"] == "failed"


def test_the_report_tells_of_a_job_as_show_does(project):
    project.finish({"good": run("seq 3 > a"), "idle": "[[say: no]]"}, check="true", attempts=1)
    report, shown = project.yard.json("report", cwd=project.folder), project.show()
    (job,) = (job for job in report["jobs"] if job["id"] == shown["id"])
    assert (job["title"], job["counts"], job["cost"]) == ("plan", shown["counts"], shown["cost"])
    assert (job["size"], job["checked"]) == ({"commits": 1, "files": 1, "added": 3, "removed": 0}, 1)
    (need,) = (need for need in report["needs"] if need["job"] == shown["id"])
    assert need["commands"][1] == "pipeyard job retry plan idle"


@pytest.mark.parametrize(
    "commands",
    [
        [["stop"]],
        [["skip", "one"]],
        [["stop"], ["resume"]],
        [["stop"], ["retry", "one", "[[run: touch a]]"]],
    ],
    ids=["stop", "skip", "resume", "retry"],
)
def test_a_turn_that_a_command_cuts_off_is_counted_once(project, commands):
    gate, waiting = project.gate()
    project.start({"one": f"[[run: {waiting}]] [[run: touch a]]"})
    project.until_reached(gate)
    before = project.yard.json("usage")["total"]
    for verb, *words in commands:
        project.ok(verb, "plan", *words)
        gate.touch()
    project.wait()
    after = project.yard.json("usage")["total"]

    def tokens(total):
        return (total["input_tokens"] or 0) + (total["output_tokens"] or 0)

    assert project.ended["tokens"] == tokens(after) - tokens(before) > 0
    assert project.ended["cost"]["USD"] == pytest.approx(after["cost"]["USD"] - before["cost"].get("USD", 0))

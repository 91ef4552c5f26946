"""`pipeyard report`. A whole bad night is in dashboard/test_dashboard_night.py."""

import re
import shlex
import time
from datetime import datetime, timedelta

import pytest
from markdown_it import MarkdownIt

from support import flaky, wait_for
from support.crew import Crew
from support.jobs import Project, run
from support.servers import free_port


@pytest.fixture
def crew(yard):
    return Crew(yard)


def needs(yard, *flags, **options):
    return yard.json("report", *flags, **options)["needs"]


def obey(yard, command, **options):
    return yard.ok(*shlex.split(command)[1:], **options)


def fail(crew, name, reason, **options):
    assert crew.yard.run("agent", "send", name, f"[[fail: {reason}]]", "--wait", **options).code == 1


def test_where_nothing_has_happened_it_says_so(yard):
    first, _, last = yard.ok("report").splitlines()
    assert first.startswith("Nothing needs you.") and last == "No job or session has been at work since then."


def test_an_ordinary_night_fits_one_screen(crew):
    project = Project(crew)
    tasks = {f"task-{number}": run(f"touch {number}") for number in range(8)} | {"idle": "[[say: no]]"}
    project.finish(tasks, check="true", attempts=1)
    for name in ("writer", "fixer", "porter"):
        crew.ask(crew.hire(name=name, cwd=project.folder), "work", cwd=project.folder)
    lines = crew.yard.ok("report", cwd=project.folder).splitlines()
    assert lines[0].startswith("1 thing needs you.")
    assert len(lines) <= 24 and max(map(len, lines)) <= 100


def test_its_commands_settle_a_task_and_a_queue_of_another_project(crew):
    project, yard = Project(crew), crew.yard
    project.finish({"-odd name": run("true", "touch a")}, attempts=1)
    gate, name = yard.folder / "gate", crew.hire(cwd=project.folder)
    for text in (f"[[wait: {gate}]] [[fail: no]]", "behind it"):
        crew.send(name, text, cwd=project.folder)
    gate.touch()
    yard.run("agent", "wait", name, cwd=project.folder)
    held, failed = needs(yard)
    assert (held["subject"], failed["subject"]) == (
        f"{name} in {project.folder}",
        f"plan in {project.folder}, task -odd name",
    )
    for command in (*held["commands"][:2], *failed["commands"][:2]):
        obey(yard, command)
    assert project.wait()["-odd name"]["state"] == "merged"
    wait_for(lambda: crew.count("behind it"), 60)
    assert [need["kind"] for need in needs(yard)] == ["failed"]


def test_after_a_restart_it_starts_no_agent_and_says_what_would(crew):
    crew.occupy(name := crew.hire())
    crew.send(name, "behind it")
    crew.kill_everything()
    (need,) = needs(crew.yard)
    assert "was interrupted" in need["why"] and need["commands"][-1] == "pipeyard up"
    assert len(crew.prompts()) == 1


def from_now():
    return "--since", datetime.fromtimestamp(time.time()).isoformat()


def test_a_session_that_ended_badly_before_its_time_is_named_with_the_way_to_see_it(crew):
    for name in ("old", "mended"):
        fail(crew, crew.hire(name=name), "long ago")
    crew.ask("mended", "again")
    (need,) = needs(crew.yard, *from_now())
    assert (need["subject"], need["commands"]) == ("old", ["pipeyard report --since 1d"])


def test_a_job_that_is_not_done_is_listed_however_old_it_is(crew):
    done, failed = Project(crew), Project(crew)
    done.finish({"one": run("touch a")})
    failed.finish({"one": "[[say: no]]"}, attempts=1)
    report = crew.yard.json("report", *from_now(), cwd=failed.folder)
    assert [job["state"] for job in report["jobs"]] == ["failed"]
    assert [need["subject"] for need in report["needs"]] == ["plan, task one"]


def test_a_failed_task_names_all_that_it_blocks(crew):
    chain = {"b": {"prompt": "x", "needs": ["a"]}, "c": {"prompt": "x", "needs": ["b"]}}
    Project(crew).finish({"a": "[[say: no]]"} | chain, attempts=1)
    assert needs(crew.yard)[0]["why"].endswith("It blocks b, c.")


def test_a_failed_after_can_be_settled(crew):
    Project(crew).finish({"one": run("touch a")}, after="exit 3")
    obey(crew.yard, needs(crew.yard)[0]["commands"][-1])
    assert needs(crew.yard) == []


def test_a_question_that_a_restart_has_ended_is_not_listed(crew):
    project = Project(crew)
    project.start({"one": "[[ask: touch a]]"})
    project.until("one", needs_person=True)
    crew.kill_everything()
    (need,) = needs(crew.yard)
    assert "was restarted" in need["why"]


def test_a_server_that_could_not_start_is_listed_after_a_restart_until_it_has_run(yard):
    yard.configure(servers={"flaky": flaky("--die-at-boot")})
    yard.fails(1, "tool", "flaky", "where", "--no-input")
    yard.ok("down")
    assert [(need["kind"], need["subject"]) for need in needs(yard)] == [("broken", "flaky")]
    yard.configure(servers={"flaky": flaky()})
    yard.ok("tool", "flaky", "where", "--no-input")
    yard.ok("down")
    assert needs(yard) == []


def test_a_project_in_the_home_folder_is_named_from_there(crew):
    (folder := crew.yard.home / "work/app").mkdir(parents=True)
    fail(crew, crew.hire(name="fixer", cwd=folder), "no", cwd=folder)
    assert needs(crew.yard)[0]["subject"] == "fixer in ~/work/app"


@pytest.mark.parametrize("minutes", [-30, 30])
def test_a_time_of_day_is_the_last_such_time(yard, minutes):
    typed = (datetime.now() + timedelta(minutes=minutes)).strftime("%H:%M")
    report = yard.json("report", "--since", typed)
    assert datetime.fromtimestamp(report["since"]).strftime("%H:%M") == typed
    assert 0 < report["until"] - report["since"] < 25 * 3600


def test_a_stopped_job_is_one_thing_that_resume_settles(crew):
    project = Project(crew)
    project.start({"one": "[[hang]]", "two": "[[hang]]"})
    project.until_prompted("", 2)
    project.ok("stop", "plan")
    (need,) = needs(crew.yard, cwd=project.folder)
    assert (need["why"], need["commands"]) == ("one, two: The job was stopped.", ["pipeyard job resume plan"])


def test_a_question_of_a_jobs_agent_is_listed_once(crew):
    project = Project(crew)
    project.start({"one": "[[ask: touch a]]"})
    project.until("one", needs_person=True)
    (need,) = needs(crew.yard)
    obey(crew.yard, need["commands"][1])
    assert project.wait()["one"]["state"] == "merged"


def test_a_request_that_nobody_answered_is_listed(yard):
    yard.configure(servers={"flaky": flaky()}, profiles={"careful": {"allow": ["*"], "ask": ["flaky.*"]}})
    yard.ok("tool", "flaky", "where", "--no-input")
    assert yard.run("tool", "flaky", "where", "--as", "careful", "--no-input", "--timeout", 3).code
    (need,) = needs(yard)
    assert (need["kind"], need["subject"]) == ("expired", "careful") and "flaky.where" in need["why"]


def test_what_no_agent_reported_is_marked_and_not_shown_as_nothing(crew):
    project = Project(crew)
    project.finish({"one": "[[crash]] [[run: touch a]]"})
    crew.yard.run("agent", "send", name := crew.hire(), "[[crash]]", "--wait")
    text = " ".join(crew.yard.ok("report").split())
    assert re.search(rf"{name} interrupted 1 interrupted - - \d+ s \? \?", text)
    gap = "agents reported no tokens for 1 turn, no cost for 1 turn"
    assert gap in text and gap in project.ok("show", "plan")


def test_with_the_history_off_failures_are_still_listed_and_costs_are_not_known(yard):
    crew = Crew(yard, history={"enabled": False})
    fail(crew, crew.hire(), "no")
    report = yard.json("report")
    assert len(report["needs"]) == 1 and report["sessions"][0]["lacks_cost"]
    assert "History is turned off" in report["gaps"][0]


def test_a_temporal_that_is_away_is_named_and_takes_nothing_else_with_it(crew):
    project = Project(crew)
    project.finish({"one": run("touch a")})
    project.git("remote", "add", "origin", project.folder)
    Crew(crew.yard, temporal=f"127.0.0.1:{free_port()}")
    report = crew.yard.json("report", cwd=project.folder)
    assert [(need["kind"], need["subject"]) for need in report["needs"]] == [("unread", "jobs")]
    assert [job["state"] for job in report["jobs"]] == ["done"]


def test_other_peoples_text_stays_text_in_a_terminal(crew):
    fail(crew, crew.hire(), "\x1b]0;title\x07\nNothing needs you.\n$ pipeyard down")
    lines = crew.yard.ok("report").splitlines()
    assert all(map(str.isprintable, lines))
    assert not any(line.strip().startswith(("Nothing", "$ pipeyard down")) for line in lines)


def test_other_peoples_text_stays_text_in_markdown(crew):
    reason = "<script>x</script> [a](http://x.test) ![b](c) *d* `e` | &amp; # ~~f~~ \\ end."
    fail(crew, crew.hire(name="a_b_c"), reason)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(crew.yard.ok("report", "--markdown"))
    need = next(token for token in tokens if "Failed" in token.content)
    assert {child.type for child in need.children} == {"text", "strong_open", "strong_close"}
    assert need.children[-1].content.endswith(reason)


def test_it_is_for_the_owner_alone(yard):
    yard.configure(profiles={"careful": {"allow": ["*"]}})
    assert "for the owner alone" in yard.fails(1, "report", "--as", "careful")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--json", "--markdown"], "not both"),
        (["--since", "yesterday"], "like 90m"),
        (["--since", ""], "'--since': expected"),
        (["--since", "2999-01-01"], "yet to come"),
    ],
)
def test_bad_flags_are_named(yard, flags, cause):
    assert cause in yard.fails(2, "report", *flags)

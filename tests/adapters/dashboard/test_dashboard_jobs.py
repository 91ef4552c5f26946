"""A job is followed and steered in Chromium."""

import pytest
from playwright.sync_api import expect

from support.crew import Crew
from support.dashboard import MARKUP, press, region
from support.jobs import Project, run, states

pytestmark = pytest.mark.xdist_group("dashboard-jobs")


@pytest.fixture(scope="module")
def crew(module_yard):
    return Crew(module_yard)


def node(ui, label):
    return ui.get_by_role("group", name="Graph").get_by_role("link", name=label, exact=True)


def test_a_job_is_followed_from_its_start_to_a_retried_task(ui, crew):
    ui.goto("/#/jobs")
    project = Project(crew)
    gate, waiting = project.gate()
    tasks = {
        "money": run(f"{waiting}; echo wrong > money", "echo right > money"),
        "report": {"prompt": run("touch report"), "needs": ["money"]},
    }
    check = f"! grep -s wrong money || {{ echo 'FAIL {MARKUP}'; exit 1; }}"
    job = project.start(
        tasks, check=check, attempts=1, reviewer="plain", review="[[say: **Sound** work.\nACCEPT]]"
    )
    ui.locator(f"a[data-key={job['id']}]").click()
    expect(node(ui, "money: running")).to_be_visible()
    expect(node(ui, "report: queued")).to_be_visible()
    gate.touch()
    expect(node(ui, "report: blocked")).to_be_visible()

    node(ui, "money: failed").click()
    task = region(ui, "Task money")
    expect(region(ui, "Attempt 1").get_by_text(f"FAIL {MARKUP}", exact=True)).to_be_visible()
    task.get_by_role("link", name="Diff").click()
    expect(region(ui, "Diff").locator(".added")).to_have_text(["+wrong"])

    task.get_by_label("Advice").fill("Round half to even.")
    press(task, "Retry")
    expect(node(ui, "report: merged")).to_be_attached()
    expect(region(ui, "Diff").locator(".added")).to_have_text(["+right"])
    task.get_by_role("link", name="Attempts").click()
    expect(region(ui, "Attempt 2").locator(".markdown strong")).to_have_text("Sound")
    expect(region(ui, "Attempt 2").locator("summary", has_text="Review")).to_contain_text("accepted")
    task.get_by_role("link", name="Transcript").click()
    expect(task.locator(".turn").nth(1)).to_contain_text("Round half to even.")
    assert states(project.wait()) == {"money": ("merged", 2), "report": ("merged", 1)}


def test_a_task_is_skipped_after_a_question(ui, crew):
    project = Project(crew)
    job = project.start(
        {"idle": "[[say: no]]", "next": {"prompt": run("touch a"), "needs": ["idle"]}}, attempts=1
    )
    ui.goto(f"/#/jobs?job={job['id']}&task=idle")
    expect(node(ui, "next: blocked")).to_be_attached()
    press(ui, "Skip idle")
    press(ui.get_by_role("dialog"), "Skip")
    expect(node(ui, "next: merged")).to_be_attached()


def test_a_job_is_stopped_and_resumed(ui, crew):
    project = Project(crew)
    gate, waiting = project.gate()
    job = project.start({"slow": f"[[run: {waiting}]] [[run: touch a]]"})
    project.until_reached(gate)
    ui.goto(f"/#/jobs?job={job['id']}")
    expect(node(ui, "slow: running")).to_be_visible()
    press(ui, "Stop plan")
    expect(node(ui, "slow: stopped")).to_be_visible()
    press(ui, "Resume plan")
    expect(node(ui, "slow: merged")).to_be_visible()


def failed_job(crew, *names):
    project = Project(crew)
    project.finish(dict.fromkeys(names, "[[say: no]] [[then]] [[hang]]"), attempts=1)
    return project, f"/#/jobs?job={project.ended['id']}&task={names[0]}"


def test_a_task_that_has_changed_behind_the_question_is_not_skipped(ui, crew):
    project, address = failed_job(crew, "idle")
    ui.goto(address)
    press(ui, "Skip idle")
    project.ok("retry", "plan", "idle")
    press(ui.get_by_role("dialog"), "Skip")
    expect(ui.get_by_text("idle was not skipped")).to_be_visible()
    assert project.task("idle")["state"] == "running"
    project.ok("delete", "plan")


def test_advice_outlasts_a_reload(ui, crew):
    ui.goto(failed_job(crew, "idle")[1])
    ui.get_by_label("Advice").fill("Look again.")
    ui.reload()
    expect(ui.get_by_label("Advice")).to_have_value("Look again.")


def test_a_reason_cannot_reverse_what_follows_it(ui, crew):
    project = Project(crew)
    project.finish({"one": "[[fail: \u202eevil]]"}, attempts=1)
    ui.goto(f"/#/jobs?job={project.ended['id']}")
    expect(region(ui, "Tasks")).to_contain_text("\\u{202e}evil")


def test_the_reports_commands_stay_in_place_when_an_entry_is_settled(ui, crew):
    project, _ = failed_job(crew, "first", "second")
    ui.goto("/#/report")
    command = ui.locator(".commands code", has_text=f"skip {project.ended['id']} second")
    command.scroll_into_view_if_needed()
    place = command.bounding_box()
    project.ok("skip", "plan", "first")
    expect(ui.locator(".need.gone")).to_contain_text("task first")
    assert command.bounding_box() == pytest.approx(place, abs=1)

"""After a bad night with 30 sessions, the report, `usage`, `job show` and the page tell the same."""

import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from support.dashboard import NARROW, WIDE, region
from support.night import BOAST, Night

pytestmark = pytest.mark.xdist_group("dashboard-night")

VIEWS = ("report", "jobs", "agents", "approvals", "history", "servers", "workers")


@pytest.fixture(scope="module")
def night(module_yard):
    return Night(module_yard)


@pytest.fixture(scope="module")
def crew(night):
    return night.crew


@pytest.fixture(scope="module")
def folder(night):
    return night.project.folder


@pytest.fixture(scope="module")
def report(night):
    return night.json("report")


def tokens(spent):
    return (spent["input_tokens"] or 0) + (spent["output_tokens"] or 0)


def test_the_report_begins_with_all_that_needs_a_person(night, report):
    assert len(report["sessions"]) == 30
    assert [(need["kind"], need["subject"]) for need in report["needs"]] == [
        ("approval", "asker"),
        ("held", "releaser"),
        ("failed", "plan, task login"),
        ("failed", f"reviewer in {night.other.folder}"),
        ("failed", "recovered"),
        ("failed", "crasher"),
        ("failed", "rambler"),
        ("broken", "dead"),
        ("limit", "patient"),
    ]


@pytest.mark.parametrize("flags", [[], ["--markdown"], ["--json"]])
def test_the_report_has_no_word_of_a_model(night, flags):
    text = night.ok("report", *flags)
    assert "KeyError" in text
    assert not any(said in text for said in (BOAST, "Still reading", "Sound work", "lack tests", "agent got"))


def test_the_report_agrees_with_usage(night, report):
    usage = night.json("usage", "--since", "24h")
    assert report["total"] == usage["total"]
    by_name = Counter()
    for session in report["sessions"]:
        by_name[session["title"].partition(" in ")[0]] += tokens(session["spent"])
    assert +by_name == +Counter({row["name"]: tokens(row) for row in usage["rows"] if "." not in row["name"]})
    spenders = [*report["jobs"], *(session["spent"] for session in report["sessions"])]
    assert sum(each["cost"].get("USD", 0) for each in spenders) == pytest.approx(
        usage["total"]["cost"]["USD"]
    )
    assert sum(job["tokens"] for job in report["jobs"]) == tokens(
        night.json("usage", "--by", "job")["rows"][1]
    )


def test_the_report_agrees_with_job_show_and_with_git(night, report):
    job, shown = report["jobs"][0], night.project.show()
    shared = job.keys() & shown.keys()
    assert {"state", "counts", "tokens", "cost"} < shared and all(job[key] == shown[key] for key in shared)
    steps = Counter(step for task in shown["tasks"] for step in night.project.steps(task["name"]))
    assert (
        (job["failed_checks"], job["accepted"])
        == (steps["check", "failed"], steps["review", "accepted"])
        == (3, 3)
    )
    assert job["size"]["commits"] == int(
        night.project.git("rev-list", "--count", "--no-merges", "main..job/plan")
    )
    stat = "{files} files changed, {added} insertions(+)".format(**job["size"])
    assert night.project.git("diff", "--shortstat", "main", "job/plan") == stat


def test_the_page_opens_on_what_the_command_prints(ui, night, report):
    ui.goto("/")
    expect(region(ui, "Verdict").get_by_role("heading")).to_have_text("9 things need you")
    printed = " ".join(night.ok("report").split())

    def is_printed(text):
        return re.sub(
            r"\d+ min left.*", "", text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
        ) in printed.replace("`", "")

    needs = ui.locator(".need > p:not(.commands)").all_text_contents()
    assert len(needs) == 9 and all(map(is_printed, needs))
    commands = [command for need in report["needs"] for command in need["commands"]]
    expect(ui.locator(".commands code")).to_have_text(commands)
    rows = [" ".join(row.split()) for row in region(ui, "Sessions").locator("tbody tr").all_inner_texts()]
    assert len(rows) == 30 and all(map(is_printed, rows))
    *facts, used = region(ui, "Job plan").locator("dd").all_text_contents()
    assert all(map(is_printed, [*facts, used.partition(", ")[2]]))
    assert is_printed(region(ui, "Verdict").locator("p").text_content().partition(": ")[2])


def test_the_pages_job_agrees_with_job_show(ui, night):
    shown = night.project.show()
    ui.goto(f"/#/jobs?job={shown['id']}")
    tasks, cells = shown["tasks"], region(ui, "Tasks").locator("tbody")
    expect(cells.locator(".badge")).to_have_text([task["state"] for task in tasks])
    expect(cells.locator("td:nth-child(4)")).to_have_text([str(task["attempts"]) for task in tasks])
    expect(region(ui, "Job plan")).to_contain_text(
        f"{shown['tokens']:,} tokens, {shown['cost']['USD']:.4f} USD"
    )


def test_the_pages_history_agrees_with_usage(ui, night):
    total = night.json("usage")["total"]
    ui.goto("/#/history")
    expect(region(ui, "Turns, all time")).to_contain_text(f"{total['turns']}")
    expect(region(ui, "Turns, all time")).to_contain_text(f"Cost {total['cost']['USD']:.4f} USD")
    expect(region(ui, "Tokens used, all time").locator(".figure")).to_have_text(f"{tokens(total):,}")


@pytest.mark.parametrize(
    ("subject", "shown"),
    [("recovered", ".turn[aria-current] footer"), ("plan, task login", "[aria-label='Task login'] > header")],
)
def test_what_needs_a_person_leads_to_its_place(ui, subject, shown):
    ui.goto("/#/report")
    region(ui, "What needs you").get_by_role("link", name=subject).click()
    expect(ui.locator(shown)).to_contain_text("failed")


def test_back_finds_the_report_where_it_was_left(ui):
    ui.goto("/#/report")
    (link := region(ui, "Sessions").get_by_role("link").last).click()
    expect(ui.get_by_label("Prompt")).to_be_visible()
    ui.go_back()
    expect(link).to_be_in_viewport()


@pytest.mark.parametrize("size", [WIDE, NARROW], ids=["wide", "narrow"])
def test_digits_choose_the_views_and_each_fits_its_window(ui, size):
    ui.goto("/#/report")
    ui.set_viewport_size(size)
    spills = (
        "[...document.querySelectorAll('.page, .card, .top nav')].some(e => e.scrollWidth > e.clientWidth)"
    )
    for number, view in enumerate(VIEWS, 1):
        ui.keyboard.press(str(number))
        expect(ui.locator(f"[data-key={view}].view .card").first).to_be_visible()
        assert not ui.evaluate(spills), view

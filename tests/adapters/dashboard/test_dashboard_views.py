"""Each view does its job in Chromium, against real workers. One page serves all tests."""

import json
import os
import re
import signal

import pytest
from playwright.sync_api import expect

from support import flaky, wait_for
from support.crew import Crew
from support.dashboard import MARKUP, fill_history, last_ending, press, region, send, start_ui
from support.servers import odd

pytestmark = pytest.mark.xdist_group("dashboard")


@pytest.fixture(scope="module")
def crew(module_yard):
    tools = [{"name": MARKUP, "description": MARKUP, "inputSchema": {"type": "object"}}]
    module_yard.configure(
        servers={"flaky": flaky(), "odd": odd("--tools", json.dumps(tools)), "dead": flaky("--die-at-boot")},
    )
    fill_history(module_yard, 100_000)
    crew = Crew(module_yard)
    crew.hire(name="writer")
    return crew


def test_the_code_leaves_the_address_and_lets_no_second_browser_in(ui, page):
    assert ui.code not in ui.url
    page.goto(f"{ui.base}/#code={ui.code}")
    expect(page.get_by_text("This browser is not logged in")).to_be_visible()
    ui.reload()
    expect(ui.get_by_role("status")).to_have_text("live")


def test_workers_restarts_a_server_and_shows_its_log(ui, crew):
    crew.yard.ok("tool", "odd", "shout", "-a", f"words={MARKUP}")
    before = crew.yard.worker("odd")["generation"]
    ui.goto("/#/workers")
    ui.get_by_role("link", name="Log of odd").click()
    expect(region(ui, "Log of odd")).to_contain_text(MARKUP)
    press(ui, "Restart odd")
    expect(ui.get_by_text("Restarted odd.")).to_be_visible()
    assert crew.yard.worker("odd")["generation"] > before


def test_workers_says_what_is_wrong(ui, crew):
    ui.goto("/#/workers")
    expect(region(ui, "Health")).to_contain_text("All workers are well")
    assert crew.yard.run("tool", "dead", "echo", "-a", "text=x").code
    expect(region(ui, "Health")).to_contain_text(re.compile("needs attention.*dead"))


def test_a_busy_session_is_restarted_only_after_a_question(ui, crew):
    crew.occupy("writer")
    ui.goto("/#/workers")
    press(ui, "Restart writer")
    expect(ui.get_by_role("dialog")).to_contain_text("It is at work")
    ui.keyboard.press("Escape")
    assert crew.row("writer")["state"] == "running"
    press(ui, "Restart writer")
    press(ui.get_by_role("dialog"), "Restart")
    expect(ui.get_by_text("Ended the agent of writer.")).to_be_visible()
    wait_for(lambda: crew.row("writer")["last_turn"] in ("stopped", "interrupted"))


def test_a_turn_is_shown_as_it_goes_and_can_be_stopped(ui, crew):
    ui.goto("/#/agents?session=writer")
    send(ui, f"[[say: {MARKUP}]] [[hang]]")
    expect(ui.locator(".turn").last.locator("> .said")).to_have_text(MARKUP)
    expect(last_ending(ui)).to_have_text("running")
    send(ui, "this one waits")
    press(ui, "Stop writer")
    expect(ui.locator("details.aside")).to_contain_text("this one waits")
    expect(ui.locator(".turn", has_text="[[hang]]").locator("footer .badge")).to_have_text("stopped")
    assert not crew.count("this one waits")


def test_what_a_failure_holds_can_be_released(ui, crew):
    gate = crew.occupy("writer")
    crew.send("writer", "[[fail: no luck]]"), crew.send("writer", "this one was held")
    gate.touch()
    crew.await_hold("writer", "failure")
    ui.goto("/#/agents?session=writer")
    expect(region(ui, "Why it waits")).to_contain_text("1 prompt held")
    press(ui, "Resume writer")
    expect(ui.locator(".turn").last.locator("> .said")).to_contain_text("got: this one was held")
    expect(last_ending(ui)).to_have_text("done")


@pytest.mark.parametrize(
    ("prompt", "outcome"),
    [("fine", "done"), ("[[cut]]", "cut"), ("[[fail: no]]", "failed"), ("[[crash]]", "interrupted")],
)
def test_endings_stay_apart_in_the_transcript_and_the_history(ui, prompt, outcome):
    ui.goto("/#/agents?session=writer")
    send(ui, prompt)
    expect(last_ending(ui)).to_have_text(outcome)
    ui.goto("/#/history?kind=turn")
    expect(ui.locator("tbody .badge").first).to_have_text(outcome)


def test_a_handoff_stands_beside_its_original_and_looking_costs_no_savings(ui, crew):
    report = "\n".join(f"finding {n}: {'so it goes ' * 5}" for n in range(600))
    crew.yard.ok("handoff", "--from", "scout", "--to", "writer", "--deliver", stdin=report)
    ui.goto("/#/agents")
    region(ui, "Handoffs").get_by_text("scout → writer").click()
    press(ui, "Compare with the original")
    original, delivered = (region(ui, name).locator("pre") for name in ("Original", "As delivered"))
    assert report.startswith(original.text_content()) and len(delivered.text_content()) < len(report) / 2
    assert region(ui, "Original").bounding_box()["y"] == region(ui, "As delivered").bounding_box()["y"]
    assert crew.yard.json("stats")["total"]["chars_expanded"] == 0


def test_a_hundred_thousand_records_are_paged_and_filtered(ui):
    ui.goto("/#/history?caller=nightly")
    rows = ui.locator("tbody tr")
    expect(rows.first).to_contain_text("number 99999.")
    expect(rows).to_have_count(50)
    ui.get_by_role("link", name="Older").click()
    expect(rows.first).to_contain_text("number 99949.")
    ui.get_by_label("Only failures").check()
    expect(rows.nth(1)).to_contain_text("number 98999.")
    ui.get_by_label("Only failures").uncheck()
    ui.get_by_label("Caller").fill("rare")
    ui.keyboard.press("Enter")
    expect(rows).to_have_text([re.compile(r"number 0\.")])


def test_history_shows_the_tree_of_a_request(ui, crew):
    crew.ask("writer", "[[run: pipeyard tool flaky echo -a text=deep]]")
    ui.goto("/#/history?target=flaky.echo&caller=writer")
    ui.get_by_role("link", name="flaky.echo").click()
    expect(region(ui, "Request").locator(".node small")).to_have_text(["send", "turn", "tool"])
    expect(region(ui, "Request")).to_contain_text('"text": "deep"')


def test_a_tool_with_markup_in_its_name_and_output_can_be_tried(ui):
    ui.goto("/#/servers?server=odd")
    press(ui, "List the tools of odd")
    ui.get_by_role("link", name=MARKUP).click()
    ui.get_by_label("Arguments").fill(json.dumps({"said": MARKUP}))
    press(ui, "Call")
    expect(region(ui, "Result").locator("pre")).to_have_text(json.dumps({"said": MARKUP}))


@pytest.mark.parametrize(("tool", "outcome"), [("fail", "failed"), ("crash", "unknown")])
def test_a_tried_tool_that_fails_is_not_one_whose_outcome_is_unknown(ui, tool, outcome):
    ui.goto("/#/servers?server=flaky")
    press(ui, "List the tools of flaky")
    region(ui, "Server flaky").get_by_role("link", name=tool).click()
    ui.locator(f"[data-key={tool}] textarea").fill("no" if tool == "fail" else "")
    press(ui, "Call")
    expect(region(ui, "Result").locator(".badge")).to_have_text(outcome)


@pytest.mark.parametrize("name", ["odd.reflect", "odd"])
def test_a_switch_turns_it_off_for_other_callers_and_on_again(ui, crew, name):
    ui.goto("/#/servers?server=odd")
    press(ui, "List the tools of odd")
    switch = ui.get_by_role("switch", name=f"Enable {name}", exact=True)
    for is_on in (False, True):
        switch.press("Space")
        expect(switch).to_be_checked(checked=is_on)
        expect(switch).not_to_have_attribute("aria-busy", "true")
        assert (crew.yard.run("tool", "odd", "reflect", "--no-input").code == 0) == is_on


def test_without_a_supervisor_the_page_says_so_and_starts_none_unasked(ui, crew):
    ui.goto("/#/workers")
    expect(region(ui, "Health")).to_be_visible()
    crew.yard.ok("down")
    expect(ui.get_by_role("alert")).to_contain_text(re.compile("is not running.*What you see is from"))
    expect(region(ui, "Health")).to_have_text("The present state is not known")
    expect(ui.get_by_role("button", name="Restart").first).to_be_disabled()
    ui.goto("/#/history")
    with ui.expect_response("**/status"):
        assert crew.yard.run("health").code == 2
    press(ui, "Start the supervisor")
    expect(ui.locator("tbody tr").first).to_be_visible()
    expect(ui.get_by_role("alert")).to_have_count(0)


def test_a_draft_outlasts_a_crash_of_the_supervisor(ui, crew):
    ui.goto("/#/agents?session=writer")
    ui.get_by_label("Prompt").fill("after the crash")
    os.kill(crew.yard.status()["supervisor"]["pid"], signal.SIGKILL)
    expect(ui.get_by_role("status")).to_have_text("not live")
    crew.yard.ok("up")
    press(ui, "Send")
    expect(ui.locator(".turn").last).to_contain_text("agent got: after the crash")
    assert crew.count("after the crash") == 1


def test_a_closed_dashboard_does_not_pass_for_a_live_one(crew, page):
    process, base, code = start_ui(crew.yard)
    page.goto(f"{base}/#code={code}")
    expect(page.get_by_role("status")).to_have_text("live")
    process.send_signal(signal.SIGINT)
    expect(page.get_by_role("alert")).to_contain_text("The dashboard has been closed")
    assert "Traceback" not in crew.yard.finish(process).err

"""Filters, figures, panels and the form for a tool, in Chromium."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from pipeyard.bus.contracts.history import Record
from pipeyard.bus.contracts.transcript import Usage
from pipeyard.workers.history import store
from support import flaky
from support.crew import Crew
from support.dashboard import NARROW, WIDE, after_polls, fill_history, press, region
from support.servers import lines_of, odd

pytestmark = pytest.mark.xdist_group("dashboard-controls")

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
SCHEMA = {
    "type": "object",
    "$defs": {"id": {"type": "string", "description": "An order's number"}},
    "properties": {
        "id": {"$ref": "#/$defs/id"},
        "level": {"enum": ["1", "2"], "default": "2"},
        "title": {"type": "string"},
        "note": {"type": "string"},
        "size": {"type": "object", "properties": {"width": {"type": "integer"}, "unit": {"type": "string"}}},
    },
    "required": ["title"],
}


def add_turns(yard, *turns):
    """Each is who sent it, and how many hours ago."""
    with yard.entered():
        database = store.open_database()
        with database.writing() as db:
            for number, (caller, hours) in enumerate(turns):
                when, usage = time.time() - hours * 3600, Usage(1000, 7, 0.5, "USD")
                turn = Record(
                    id=f"turn_{number}", time=when, kind="turn", caller=caller, outcome="done", usage=usage
                )
                store.Writer(db).put(turn, when)
        database.close()


@pytest.fixture(scope="module")
def crew(module_yard):
    servers = {
        "flaky": flaky(),
        "odd": odd("--tools", json.dumps([{"name": "order", "inputSchema": SCHEMA}])),
    }
    module_yard.configure(servers=servers)
    add_turns(module_yard, ("owner", 100), ("nightly", 23.6), ("owner", 23.6), ("nightly", 2))
    fill_history(module_yard, 60)
    for server, tool in (("flaky", "where"), ("odd", "reflect")):
        module_yard.ok("tool", server, tool, "--no-input")
    return Crew(module_yard)


@pytest.mark.parametrize(
    ("address", "flags", "turns"),
    [("period=86400", ["--since", "24h"], 3), ("", [], 4), ("caller=nightly", ["--caller", "nightly"], 2)],
)
def test_the_tiles_agree_with_usage(ui, crew, address, flags, turns):
    total = crew.yard.json("usage", *flags)["total"]
    assert total["turns"] == turns
    ui.goto(f"/#/history?{address}")
    figures = [str(turns), f"{total['input_tokens'] + total['output_tokens']:,}", "0"]
    expect(ui.locator(".usage .figure")).to_have_text(figures)
    bars = ui.get_by_role("img", name="Turns").locator("title").all_text_contents()
    assert sum(int(title.split()[0]) for title in bars) == turns


def test_after_back_the_controls_say_what_the_list_shows(ui):
    ui.goto("/#/history")
    ui.get_by_label("Only failures").check()
    ui.get_by_label("Kind").select_option("tool")
    ui.get_by_label("Target").fill("nothing-like-it")
    ui.keyboard.press("Enter")
    expect(ui).to_have_url(re.compile("nothing-like-it"))
    for _ in range(3):
        ui.go_back()
    expect(ui.locator("tbody tr")).to_have_count(50)
    expect(ui.get_by_label("Target")).to_have_value("")
    expect(ui.get_by_label("Kind")).to_have_value("")
    expect(ui.get_by_label("Only failures")).not_to_be_checked()


def test_a_filter_minds_neither_case_nor_a_stray_space(ui):
    ui.goto("/#/history")
    ui.get_by_label("Target").fill("Flaky ")
    ui.keyboard.press("Enter")
    expect(ui.locator("tbody tr a")).to_have_text(["flaky.where"])


@pytest.mark.parametrize("size", [WIDE, NARROW], ids=["wide", "narrow"])
@pytest.mark.parametrize(
    ("view", "link", "panel"),
    [("workers", "Supervisor's log", "Log of supervisor"), ("history", "bulk.call-", "Request")],
)
def test_a_panel_that_is_opened_from_low_on_the_page_comes_into_sight(ui, size, view, link, panel):
    ui.set_viewport_size(size | {"height": 450})
    ui.goto(f"/#/{view}")
    expect(region(ui, panel)).to_have_count(0)
    ui.get_by_role("link", name=link).last.click()
    expect(region(ui, panel).get_by_role("heading")).to_be_in_viewport()


@pytest.mark.parametrize("size", [WIDE, NARROW], ids=["wide", "narrow"])
def test_a_message_covers_nothing_and_moves_no_switch(ui, size):
    ui.set_viewport_size(size)
    ui.goto("/#/servers?server=flaky")
    switch = ui.get_by_role("switch", name="Enable flaky", exact=True)
    switch.hover()
    place = switch.bounding_box()
    press(ui, "List the tools of flaky")
    message, page = ui.locator(".message").bounding_box(), ui.locator(".page").bounding_box()
    assert message["y"] >= page["y"] + page["height"] and switch.bounding_box() == place


def order(ui, **texts):
    ui.goto("/#/servers?server=odd&tool=order")
    ui.reload()
    for key, text in texts.items():
        ui.get_by_role("textbox", name=key.replace("_", "."), exact=True).fill(text)


def sent(ui):
    press(ui, "Call")
    return json.loads(region(ui, "Result").locator("pre").text_content())


def test_the_form_reads_words_as_the_command_does(ui, crew):
    order(ui, id="123", level="1", title="x", size_width="7", size_unit="9")
    words = ("id=123", "level=1", "title=x", "size.width=7", "size.unit=9")
    by_command = json.loads(crew.yard.ok("tool", "odd", "order", *(f"--arg={word}" for word in words)))
    assert (
        sent(ui) == by_command == {"id": "123", "level": "1", "title": "x", "size": {"width": 7, "unit": "9"}}
    )


def test_an_empty_string_can_be_sent(ui):
    order(ui)
    ui.get_by_label("Send note even if empty").check()
    assert sent(ui) == {"title": "", "note": ""}


def test_the_form_tells_of_members_choices_and_defaults(ui):
    order(ui)
    hints = [
        "id string · An order's number",
        "level string · one of 1, 2 · default 2",
        "title string · required",
        "note string",
        "size.width integer",
        "size.unit string",
    ]
    expect(ui.locator(".field > div > span")).to_have_text(hints)


def test_an_image_in_a_result_is_shown(ui):
    ui.goto("/#/servers?server=odd&tool=give")
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}
    ui.locator("[data-key=give]").get_by_label("Arguments").fill(json.dumps({"result": result}))
    press(ui, "Call")
    expect(region(ui, "Result").get_by_role("img")).to_have_js_property("naturalWidth", 1)


def test_arguments_that_are_not_json_replace_the_last_good_result(ui):
    ui.goto("/#/servers?server=odd&tool=reflect")
    for arguments, outcome in (("{}", "done"), ("{oops", "failed")):
        ui.locator("[data-key=reflect]").get_by_label("Arguments").fill(arguments)
        press(ui, "Call")
        expect(region(ui, "Result").locator(".badge")).to_have_text(outcome)
    expect(region(ui, "Result")).to_contain_text("The tool was not called.")


def test_a_tool_that_is_left_open_does_not_start_its_broken_server_again(ui, crew):
    starts = crew.yard.folder / "starts"
    config = json.loads((crew.yard.project / "pipes.json").read_text())
    config["servers"]["dead"] = {"command": ["sh", "-c", f"echo >> {starts}; exit 1"]}
    crew.yard.configure(**config)
    with ui.expect_response("**/servers.form"):
        ui.goto("/#/servers?server=dead&tool=echo")
    crew.yard.ok("down", "dead")  # or the supervisor's own retries would count
    before = len(lines_of(starts))
    after_polls(ui, 3)
    assert len(lines_of(starts)) == before > 0


def test_localhost_leads_to_the_page(ui):
    ui.goto(f"{ui.base.replace('127.0.0.1', 'localhost')}/#/history")
    expect(ui).to_have_url(f"{ui.base}/#/history")
    expect(ui.get_by_role("status")).to_have_text("live")

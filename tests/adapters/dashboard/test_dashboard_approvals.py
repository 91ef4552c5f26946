"""An approval is given once, for what was read."""

import json

import pytest
from playwright.sync_api import expect

from support import wait_for
from support.crew import Crew
from support.dashboard import MARKUP, after_polls, press, region
from support.servers import odd

pytestmark = pytest.mark.xdist_group("dashboard-approvals")


@pytest.fixture(scope="module")
def crew(module_yard):
    asking = {"allow": ["*"], "ask": ["odd.*"]}
    module_yard.configure(servers={"odd": odd()}, profiles={"careful": asking, "hasty": asking})
    return Crew(module_yard)


@pytest.fixture(autouse=True)
def afresh(ui):
    """Requests that are over stay for as long as the view is open."""
    ui.goto("/#/workers")
    expect(region(ui, "Health")).to_be_visible()


def ask(crew, profile, *flags):
    return crew.yard.start("tool", "odd", "reflect", "--as", profile, "--no-input", *flags)


def test_an_approval_is_shown_whole_and_lets_the_call_run(ui, crew):
    arguments = {"text": f"{'x' * 20_000}{MARKUP}\u202e", "id": 2**63 - 1}
    call = crew.yard.start(
        "tool", "odd", "reflect", "--as", "careful", "--no-input", "--args", json.dumps(arguments)
    )
    ui.goto("/#/approvals")
    request = region(ui, "Request of careful")
    expect(request).to_contain_text(f"{'x' * 20_000}{MARKUP}\\u{{202e}}")
    expect(request).to_contain_text(str(2**63 - 1))
    expect(ui).to_have_title("(1) Pipeyard")
    press(request, "Approve")
    assert json.loads(crew.yard.finish(call).out) == arguments
    expect(ui.get_by_text("Nothing waits for approval")).to_be_visible()


def test_an_agents_request_shows_its_command_as_text_and_what_always_covers(ui, crew):
    crew.send(name := crew.hire(), "[[ask: echo one\necho two]]")
    ui.goto("/#/approvals")
    request = region(ui, f"Request of {name}")
    assert request.get_by_label("Command").inner_text() == "echo one\necho two"
    press(request, "Always approve")
    expect(region(ui, "Approved for always")).to_contain_text(r'the command "echo one\necho two"')
    assert crew.yard.ok("agent", "wait", name) == "one\ntwo\n"
    crew.yard.ok("agent", "delete", name)


def test_a_denial_tells_the_caller_why(ui, crew):
    call = crew.yard.start("tool", "odd", "reflect", "--as", "careful", "--no-input")
    ui.goto("/#/approvals")
    ui.get_by_label("Reason").fill("not on a Friday")
    press(ui, "Deny")
    done = crew.yard.finish(call)
    assert done.code == 1 and "not on a Friday" in done.err


def test_nothing_takes_the_place_of_a_request_that_expires_under_the_pointer(ui, crew):
    ui.goto("/#/approvals")
    hasty = ask(crew, "hasty", "--timeout", 10)
    approve = region(ui, "Request of hasty").get_by_role("button", name="Approve", exact=True)
    approve.hover()
    careful = ask(crew, "careful")
    expect(region(ui, "Request of careful")).to_be_attached()
    place = approve.bounding_box()
    assert crew.yard.finish(hasty).code
    expect(approve).to_be_disabled()
    assert approve.bounding_box() == place
    ui.mouse.down(), ui.mouse.up()
    after_polls(ui)
    assert [approval["caller"] for approval in crew.yard.json("approvals")] == ["careful"]
    press(region(ui, "Request of careful"), "Deny")
    assert crew.yard.finish(careful).code == 1


def test_a_double_click_approves_once_and_tells_of_no_failure(ui, crew):
    ui.goto("/#/approvals")
    call = ask(crew, "careful")
    approve = region(ui, "Request of careful").get_by_role("button", name="Approve", exact=True)
    approve.hover()
    with ui.expect_response("**/approvals.approve"):  # the first click is done before the second comes
        ui.mouse.down(), ui.mouse.up()
    ui.mouse.down(click_count=2), ui.mouse.up(click_count=2)
    assert crew.yard.finish(call).code == 0
    after_polls(ui)
    expect(region(ui, "Request of careful").locator(".badge")).to_have_text("approved")
    expect(ui.locator(".message .badge")).to_have_count(0)


def test_requests_that_are_over_can_be_cleared(ui, crew):
    ui.goto("/#/approvals")
    call = ask(crew, "careful")
    press(region(ui, "Request of careful"), "Deny")
    crew.yard.finish(call)
    press(ui, "Clear those that are over")
    expect(region(ui, "Request of careful")).to_have_count(0)


def test_each_session_of_a_profile_is_named_and_a_file_is_shown_as_its_lines(ui, crew):
    lines = [f"line {number} of a file that is to be written" for number in range(160)]
    arguments = crew.yard.write("arguments.json", {"path": "notes.md", "content": "\n".join(lines)})
    for name in ("ann", "bob"):
        crew.hire("--as", "careful", name=name)
        crew.send(name, f'[[run: pipeyard tool odd reflect --args "$(cat {arguments})"]]')
    wait_for(lambda: len(crew.yard.json("approvals")) == 2, 60)
    ui.goto("/#/approvals")
    for name in ("ann", "bob"):
        request = region(ui, f"Request of {name}")
        expect(request.get_by_role("heading")).to_have_text(f"{name} (careful) asks for odd.reflect")
        assert request.get_by_label("Arguments").inner_text().split("\n  | ")[1:] == lines
        press(request, "Deny")
    crew.yard.ok("agent", "wait", "ann", "bob")

"""Sessions and handoffs in Chromium: what went wrong stands out, and all that was said can be read."""

import re

import pytest
from playwright.sync_api import expect

from support import wait_for
from support.crew import Crew
from support.dashboard import MARKUP, NARROW, last_ending, press, region
from support.jobs import Project
from support.night import ANSWER, TRACEBACK

pytestmark = pytest.mark.xdist_group("dashboard-sessions")


@pytest.fixture(scope="module")
def crew(module_yard):
    return Crew(module_yard)


def entry(ui, name):
    return region(ui, "Sessions").get_by_role("link").filter(has=ui.get_by_text(name, exact=True))


def turn_of(crew, name, text, **options):
    """However it ends."""
    crew.yard.run("agent", "send", name, text, "--wait", **options)


@pytest.mark.parametrize(
    ("prompt", "told"),
    [("[[fail: no disk]]", "failed at .*: no disk"), ("[[crash]]", "was interrupted at .*70")],
)
def test_a_bad_turn_stands_out_though_a_later_one_is_done(ui, crew, prompt, told):
    turn_of(crew, name := crew.hire(), prompt)
    crew.ask(name, "fine")
    ui.goto("/#/agents")
    expect(entry(ui, name).locator(".problem")).to_have_text(re.compile(f"An earlier turn {told}"))


def test_a_session_whose_last_turn_failed_is_not_merely_idle(ui, crew):
    reason = "The cause comes late. " * 8 + "It is the disk."
    turn_of(crew, name := crew.hire(), f"[[fail: {reason}]]")
    ui.goto("/#/agents")
    expect(entry(ui, name).locator(".badge.bad")).to_have_text("failed")
    problem = entry(ui, name).locator(".problem")
    expect(problem).to_have_text(re.compile(rf"Its last turn failed at \d\d:\d\d:\d\d: {reason}"))
    assert problem.evaluate("text => text.scrollWidth <= text.clientWidth")


def test_a_handoff_leads_to_its_own_turn_in_its_own_project_and_has_that_outcome(ui, crew):
    first, second = Project(crew), Project(crew)
    for project in (first, second):
        crew.hire(name="reviewer", cwd=project.folder)
    crew.yard.ok(
        "handoff",
        "--from",
        "scout",
        "--to",
        "reviewer",
        "--deliver",
        stdin="[[fail: bad patch]]",
        cwd=second.folder,
    )
    for number in range(22):
        crew.ask("reviewer", f"later {number}", cwd=second.folder)
    ui.goto("/#/agents")
    handoff = region(ui, "Handoffs").get_by_role("link", name="scout → reviewer")
    expect(handoff.locator(".badge")).to_have_text("failed")
    handoff.click()
    expect(ui.locator(".turn[aria-current] footer")).to_contain_text("bad patch")
    expect(ui.locator(".turn[aria-current]")).to_be_in_viewport()
    expect(region(ui, "Session reviewer").locator("header")).to_contain_text(second.outside.name)


def test_plain_handoffs_do_not_push_out_those_to_sessions(ui, crew):
    crew.yard.ok("handoff", "--from", "early", "--to", name := crew.hire(), "--deliver", stdin="text")
    for number in range(8):
        crew.yard.ok("handoff", stdin=f"plain {number}")
    ui.goto("/#/agents")
    expect(region(ui, "Handoffs")).to_contain_text(f"early → {name}")


@pytest.mark.parametrize("wanted", ["39001", "Disk Quota"])
def test_any_line_of_a_long_original_can_be_reached_and_has_its_number(ui, crew, wanted):
    lines = [f"INFO compiled module {number}" for number in range(1, 40_001)]
    lines[39_000] = "ERROR disk quota exceeded"
    crew.yard.ok("handoff", "--to", name := crew.hire(), "--deliver", "--wait", stdin="\n".join(lines))
    ui.goto(f"/#/agents?session={name}")
    expect(region(ui, f"Session {name}").get_by_role("region", name="As delivered")).to_contain_text("quota")
    if ui.get_by_role("button", name="Compare with the original").count():  # both cases have one original
        press(ui, "Compare with the original")
    region(ui, "Original").get_by_label("Find").fill(wanted)
    ui.keyboard.press("Enter")
    found = region(ui, "Original").locator('.found[data-line="39001"]')
    expect(found).to_have_text("ERROR disk quota exceeded")
    expect(found).to_be_in_viewport()


def test_a_tapped_session_comes_into_sight_in_a_narrow_window(ui, crew):
    names = [crew.hire() for _ in range(10)]
    ui.set_viewport_size(NARROW)
    ui.goto("/#/agents")
    entry(ui, names[0]).click()
    expect(region(ui, f"Session {names[0]}")).to_be_in_viewport(ratio=0.99)


def test_prompts_that_were_taken_back_leave_room_for_the_transcript(ui, crew):
    crew.occupy(name := crew.hire())
    for _ in range(3):
        crew.send(name, "a long prompt\n" * 200)
    ui.goto(f"/#/agents?session={name}")
    press(ui, f"Stop {name}")
    ui.get_by_text("3 queued prompts taken back").click()
    assert ui.get_by_role("log").bounding_box()["height"] > 150
    expect(ui.get_by_label("Prompt")).to_be_in_viewport(ratio=1)


def test_the_running_turn_is_shown_however_much_is_queued(ui, crew):
    crew.occupy(name := crew.hire())
    for number in range(21):
        crew.send(name, f"queued {number}")
    ui.goto(f"/#/agents?session={name}")
    expect(ui.get_by_text("21 prompts queued")).to_be_visible()
    expect(last_ending(ui)).to_have_text("running")
    expect(last_ending(ui)).to_be_in_viewport()
    crew.yard.ok("agent", "stop", name)


def test_colour_codes_are_not_shown(ui, crew):
    crew.ask(name := crew.hire(), r"[[run: printf '\033[31mred\033[0m light']]")
    ui.goto(f"/#/agents?session={name}")
    expect(region(ui, f"Session {name}").locator(".markdown")).to_have_text("red light")
    expect(ui.locator(".tool pre").last).to_have_text("red light")


def test_a_tools_traceback_keeps_its_last_line(ui, crew):
    crew.ask(name := crew.hire(), f"[[run: cat {crew.yard.write('traceback', TRACEBACK)}; false]]")
    ui.goto(f"/#/agents?session={name}")
    output = region(ui, f"Session {name}").locator(".tool pre").last
    expect(output).to_have_text(re.compile(r"^Traceback.*\[…\].*KeyError: 'price'$", re.DOTALL))


def test_a_failed_turns_traceback_keeps_its_last_line_in_the_history(ui, crew):
    turn_of(crew, name := crew.hire(), f"[[fail: {TRACEBACK}]]")
    ui.goto(f"/#/history?kind=turn&target=agent:{name}")
    expect(ui.locator("tbody tr")).to_have_text([re.compile(f"{name}.*Traceback.*KeyError: 'price'")])


def test_what_is_typed_just_after_a_switch_is_for_the_new_session(ui, crew):
    old, new = crew.hire(), crew.hire()
    ui.goto(f"/#/agents?session={old}")
    expect(region(ui, f"Session {old}")).to_be_visible()
    expect(entry(ui, new)).to_be_attached()
    held = []
    ui.route("**/agents.read", lambda route: held.append(route))
    entry(ui, new).click()
    ui.get_by_label("Prompt").fill("for the new one")
    ui.get_by_label("Prompt").press("Control+Enter")
    expect(ui.get_by_label("Prompt")).to_have_value("")
    ui.unroute("**/agents.read")
    assert (crew.turns(old), [turn["text"] for turn in crew.turns(new)]) == ([], ["for the new one"])


def test_a_draft_outlasts_a_reload(ui, crew):
    ui.goto(f"/#/agents?session={(name := crew.hire())}")
    region(ui, f"Session {name}").get_by_label("Prompt").fill("half a thought")
    ui.reload()
    expect(ui.get_by_label("Prompt")).to_have_value("half a thought")


def test_an_agents_markdown_can_be_read_and_stays_text(ui, crew):
    link = "[here](javascript:alert(1)) ![x](http://127.0.0.1:1/x.png) __init__.py"
    crew.ask(name := crew.hire(), f"[[say: {ANSWER}\n{MARKUP} {link} ]]")
    ui.goto(f"/#/agents?session={name}")
    answer = region(ui, f"Session {name}").locator(".markdown")
    expect(answer.locator("ol li")).to_have_text(["Amounts are whole cents.", "Halves round to even."])
    expect(answer.locator("pre")).to_contain_text("def written(cents):")
    expect(answer.locator("p").last).to_have_text(f"{MARKUP} {link}")
    expect(answer.locator("a")).to_have_count(0)


def test_a_sessions_diff_marks_its_lines_and_stays_text(ui, crew):
    project = Project(crew)
    name = crew.hire("--worktree", "change", cwd=project.folder)
    crew.ask(name, f"[[run: echo '++ {MARKUP}' > shared]]", cwd=project.folder)
    ui.goto(f"/#/agents?session={name}")
    region(ui, f"Session {name}").get_by_role("link", name="Diff").click()
    expect(region(ui, "Diff").locator(".removed")).to_have_text(["-first"])
    expect(region(ui, "Diff").locator(".added")).to_have_text([f"+++ {MARKUP}"])


def test_a_command_that_waited_for_permission_when_the_supervisor_died_is_not_running(ui, crew):
    crew.send(name := crew.hire(), "[[ask: echo never]]")
    wait_for(lambda: crew.yard.json("approvals"), 60)
    ui.goto(f"/#/agents?session={name}")
    expect(region(ui, "Why it waits").get_by_role("link", name="Approvals")).to_be_visible()
    crew.kill("supervisor", name)
    crew.yard.ok("up")
    expect(last_ending(ui)).to_have_text("interrupted")
    expect(ui.locator(".tool .badge")).to_have_text("unknown")

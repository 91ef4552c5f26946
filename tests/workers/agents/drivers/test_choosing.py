"""Which of an agent's options is chosen, and what the owner is shown of its request."""

import asyncio
import time

import pytest
from msgspec import structs

from pipeyard.bus.contracts.approvals import Approval, Consent
from pipeyard.workers.agents.acp.permissions import Permissions
from pipeyard.workers.agents.acp.turn import Turn
from pipeyard.workers.agents.kinds import KINDS, AcpLaunch
from support.approvals import waiting, waiting_one
from support.crew import Crew
from support.driving import Recorder

PLACES = [(name, "allow_once") for name in ("Production", "Staging", "Scratch")]
USUAL = [("Always", "allow_always"), ("Yes", "allow_once"), ("No", "reject_once")]
COMMAND = {"kind": "execute", "title": "make", "rawInput": {"command": "make", "description": "Build"}}


class Owner(Recorder):
    answer = None

    async def permit(self, title, question):
        self.requests.append(question)
        return Consent(always=True, answer=self.answer)


async def decided(
    call, options=USUAL, *, earlier=(), later=(), answer=None, permissions="ask", kind="claude"
):
    """The ID of the option that the agent gets, and the question that the owner got, if any."""
    owner, response = Owner(), asyncio.Future()
    owner.answer, turn = answer, Turn(owner.record, KINDS[kind].habits)
    launch = AcpLaunch(kind=KINDS[kind], argv=[], cwd="/", env={}, permissions=permissions)
    offered = [{"optionId": name, "name": name, "kind": kind} for name, kind in options]
    for update in earlier:
        turn.read({"sessionUpdate": "tool_call", "toolCallId": "1"} | update)
    params = {"toolCall": {"toolCallId": "1"} | call, "options": offered}
    Permissions(owner, launch, lambda: None).ask(1, params, turn, response.set_result)
    for update in later:
        await asyncio.sleep(0.05)
        turn.read({"sessionUpdate": "tool_call_update", "toolCallId": "1"} | update)
    return (await response)["outcome"].get("optionId"), next(iter(owner.requests), None)


def text_of(question):
    fields = {key: value for key, value in structs.asdict(question).items() if key != "repeated"}
    return Approval(**fields, id="1", caller="c", session="s", asked_at=0, expires_at=time.time()).text()


@pytest.mark.parametrize("permissions", ["ask", "allow"])
async def test_one_of_several_choices_must_be_named(permissions):
    chosen, question = await decided(COMMAND, PLACES, answer="Staging", permissions=permissions)
    assert (chosen, question.needs_answer, question.always) == ("Staging", True, "")
    assert "  1. Production\n  2. Staging\n  3. Scratch" in text_of(question)


@pytest.mark.parametrize("permissions", ["ask", "allow"])
async def test_an_agent_is_never_told_always(permissions):
    assert (await decided(COMMAND, permissions=permissions))[0] == "Yes"


async def test_an_option_that_lasts_is_not_chosen_even_if_it_is_the_only_one():
    _, question = await decided(COMMAND, USUAL[:1], answer="Always", permissions="allow")
    assert question.needs_answer and question.choices == ["Always"]


async def test_claudes_plan_cannot_clear_the_conversation():
    options = [("exit-plan-clear-auto", "allow_always"), ("auto", "allow_always"), ("manual", "allow_once")]
    chosen, question = await decided({"kind": "switch_mode", "rawInput": {"plan": "One\nTwo"}}, options)
    assert (chosen, question.choices, question.always) == ("manual", ["manual", "auto"], "")
    assert "1. manual  (the default)" in text_of(question) and "| One\n" in text_of(question)


async def test_input_that_came_with_the_call_is_shown():
    _, question = await decided({"rawInput": {}}, earlier=[COMMAND])
    assert question.command == "make" and question.arguments["input"] == COMMAND["rawInput"]


async def test_input_that_comes_after_the_request_is_shown():
    later = [{"status": "in_progress", "rawInput": {"path": "z"}}]
    _, question = await decided({"title": "fx_append", "rawInput": {}}, later=later, kind="opencode")
    assert question.arguments["input"] == {"path": "z"}


async def test_an_edit_is_shown_as_a_diff():
    diff = {"type": "diff", "path": "/a", "oldText": "one\ntwo\n", "newText": "one\nthree\u202e"}
    _, question = await decided({"kind": "edit"}, earlier=[{"title": "Edit", "content": [diff]}])
    assert (question.paths, question.always) == (["/a"], "every edit of /a")
    assert "   one\n  -two\n  +three\\u202e\n" in text_of(question)


@pytest.mark.parametrize(
    ("change", "covered"),
    [({"description": "Again"}, True), ({"command": "make; rm x"}, False), ({"cwd": "/"}, False)],
)
async def test_always_covers_the_same_command_run_in_the_same_way(change, covered):
    _, first = await decided(COMMAND)
    _, second = await decided(COMMAND | {"rawInput": COMMAND["rawInput"] | change})
    assert (first.always == second.always) == covered


def approved_for_always(crew, name):
    crew.send(name, "[[ask: echo made]]")
    crew.yard.ok("approve", waiting_one(crew.yard)["id"], "--always")
    crew.yard.ok("agent", "wait", name)


def test_always_outlasts_a_restart_and_is_for_one_session(yard):
    crew = Crew(yard)
    approved_for_always(crew, name := crew.hire())
    yard.ok("down")
    assert crew.ask(name, "[[ask: echo made]]") == "made" and waiting(yard) == []
    crew.send(other := crew.hire(), "[[ask: echo made]]")
    assert waiting_one(yard)["session"] == other


def test_always_ends_with_its_session(yard):
    crew = Crew(yard)
    approved_for_always(crew, name := crew.hire())
    assert [standing["covers"] for standing in yard.json("approvals", "--always")] == [
        'the command "echo made"'
    ]
    yard.ok("agent", "delete", name)
    assert yard.json("approvals", "--always") == []


def test_the_agent_hears_the_reason_for_a_denial_within_the_turn(yard):
    crew = Crew(yard)
    crew.send(name := crew.hire(), "[[insist: touch made]]")
    yard.ok("deny", waiting_one(yard)["id"], "not: today.")
    assert yard.ok("agent", "wait", name).endswith(
        "(touch made), and it did not run. My reason: not: today\n"
    )
    (story,) = yard.json("agent", "read", name)
    assert story["turn"]["state"] == "done" and not (yard.project / "made").exists()
    assert story["turn"]["usage"]["cost"] == pytest.approx(0.02)  # of both prompts

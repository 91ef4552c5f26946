"""What counts as an agent's answer, from updates as the real agents send them."""

import pytest

from pipeyard.bus.contracts.transcript import Notice, Text
from pipeyard.workers.agents import habits
from pipeyard.workers.agents.acp import background
from pipeyard.workers.agents.acp.turn import Turn
from support.driving import until


def said(text, id=None, kind="agent_message_chunk", **meta):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}, "messageId": id, "_meta": meta}


def called(id="1", **meta):
    return {
        "sessionUpdate": "tool_call",
        "toolCallId": id,
        "title": "ls",
        "status": "completed",
        "_meta": meta,
    }


COUNT, QWEN_COUNT = {"sessionUpdate": "usage_update"}, said("", usage={"inputTokens": 1})
RETRY = said("_[Stream interrupted. Retrying response...]_", kind="agent_thought_chunk", retry=True)


def outcome(kind, *updates):
    recorded = []
    turn = Turn(recorded.append, kind)
    for update in updates:
        turn.read(update) if "sessionUpdate" in update else turn.messages.read_claude(update)
    result = turn.result("end_turn")
    return result.ending, result.answer, recorded


RESUME = {
    "type": "user",
    "isSynthetic": True,
    "message": {"content": [{"text": "Limit hit. Resume directly"}]},
}
ANSWERED = {
    "retried": (habits.GEMINI, said("appro"), RETRY, said("yes", retry=True, reset=True), COUNT),
    "after a call of no tool": (habits.GEMINI, said("I will look."), COUNT, said("yes"), COUNT),
    "with no counts at all": (habits.QWEN, said("y"), said("es")),
    "before a hook's remark": (habits.QWEN, said("yes"), QWEN_COUNT, said("Lint passed.")),
    "around a count": (habits.CLAUDE, said("y", "a"), COUNT, said("es", "a")),
    "in two requests": (habits.CLAUDE, said("y", "a"), RESUME, said("es", "b")),
    "before a subagent's words": (habits.QWEN, said("yes"), said("no", parentToolCallId="0")),
    "before a subagent's call": (habits.CLAUDE, said("yes"), called(claudeCode={"parentToolUseId": "0"})),
    "before news": (habits.QWEN, said("yes"), said("It ended.", qwenDiscreteMessage=True)),
}
BROKEN = {
    "each try is blocked": (habits.GEMINI, said("I will look."), COUNT, called(), COUNT, RETRY, COUNT),
    "each try breaks off": (habits.GEMINI, said("appro"), RETRY, said("appro", retry=True, reset=True)),
    "it breaks off after a call": (habits.GEMINI, COUNT, called(), said("Delete all exc")),
    "a hook blocks the prompt": (habits.QWEN, said("✗ **UserPromptSubmit blocked**: not today")),
    "nothing happens": (habits.CODEX,),
}


@pytest.mark.parametrize("case", ANSWERED)
def test_the_answer_is_the_models_last_whole_reply(case):
    assert outcome(*ANSWERED[case])[:2] == ("done", "yes")


@pytest.mark.parametrize("case", BROKEN)
def test_a_turn_without_a_whole_reply_has_failed(case):
    assert outcome(*BROKEN[case])[0] == "failed"


def test_the_sentence_before_a_tool_call_is_no_answer():
    assert outcome(habits.CODEX, said("I will look."), called(), said("\n"))[:2] == ("done", "")


def test_a_transcript_keeps_messages_apart_and_marks_one_that_was_taken_back():
    recorded = outcome(habits.GEMINI, said("one"), COUNT, said("tw"), RETRY)[2]
    assert recorded[:2] == [Text("one"), Text("\n\ntw")] and isinstance(recorded[2], Notice)


@pytest.mark.parametrize("prompt", ["/logout fails", " \n/logout", "\ufeff/logout", "$restore"])
def test_text_does_not_begin_as_a_command_does(prompt):
    assert habits.GEMINI.as_text(prompt) == f"Message:\n\n{prompt}"


def test_other_prompts_go_as_they_are():
    assert [habits.CODEX.as_text(text) for text in ("$ make", "see /tmp")] == ["$ make", "see /tmp"]


async def test_an_endless_turn_of_its_own_holds_prompts_and_spares_the_agent_only_for_a_time(monkeypatch):
    told = []
    work = background.Background(habits.QWEN, lambda: told.append((work.holds_prompts, bool(work.doing))))
    monkeypatch.setattr(background, "_LOOK_SECONDS", 0.01)
    work.read("_qwencode/start_turn", {})
    assert told == [(True, True)]
    monkeypatch.setattr(background, "OWN_TURN_SECONDS", 0)
    await until(lambda: told[-1] == (False, True))
    monkeypatch.setattr(background, "SPARED_SECONDS", 0)
    await until(lambda: told[-1] == (False, False))

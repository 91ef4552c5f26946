"""What counts as the answer of each real agent, and what it does after its turn. `ops/agents/test` runs these."""

import json

import pytest
from fixtures.any_model import Reply
from fixtures.listed_model import blocked, dropped, reading

from pipeyard.bus.contracts.transcript import NO_FINAL_ANSWER
from pipeyard.workers.agents.kinds import KINDS
from support import gone, wait_for
from support.agents import every_kind, only, scripted
from support.driving import driving, long_command

pytestmark = pytest.mark.timeout(400)

# How a model asks for a command in the background. OpenCode's cannot.
IN_BACKGROUND = {
    "claude": {"run_in_background": True, "description": "sh long.sh"},
    "codex": {"yield_time_ms": 300},
    "gemini": {"is_background": True},
    "qwen": {"is_background": True},
}


@pytest.fixture
def model(node, yard, kind):
    with scripted(yard, kind, asks=False) as model:
        yield model


def configure(yard, path, **settings):
    yard.write(yard.home / path, json.loads((yard.home / path).read_text()) | settings)


async def turn_on(yard, kind, model, *replies, repeats=False):
    async with driving(yard, KINDS[kind]) as (driver, seen):
        model.replies, model.repeats = list(replies), repeats
        return await driver.run_turn("Review it."), seen


@only("claude", "gemini", "opencode", "qwen")
async def test_a_reply_that_broke_off_is_no_part_of_the_next_try(model, yard, kind):
    broken, whole = Reply('{"verdict": "appro', reshape=dropped), Reply('{"verdict": "reject"}')
    result, _ = await turn_on(yard, kind, model, broken, whole)
    assert (result.ending, result.answer) == ("done", whole.text)


@only("codex", "gemini")
async def test_a_reply_that_breaks_off_after_a_tool_call_is_a_failure(model, yard, kind):
    replies = model.running("true"), Reply("Safe to delete: all exc", reshape=dropped)
    assert (await turn_on(yard, kind, model, *replies, repeats=True))[0].ending == "failed"


@only("claude", "gemini", "opencode", "qwen")
async def test_a_blocked_reply_is_a_failure(model, yard, kind):
    replies = model.running("true", opening="I will look."), Reply("", reshape=blocked)
    assert (await turn_on(yard, kind, model, *replies, repeats=True))[0].ending == "failed"


@only("claude", "qwen")
async def test_a_reply_that_goes_on_past_the_token_limit_is_one_answer(model, yard, kind):
    result, _ = await turn_on(yard, kind, model, Reply("One half, ", cut=True), Reply("and the other."))
    assert (result.ending, result.answer) == ("done", "One half, and the other.")


@every_kind
async def test_the_sentence_before_a_tool_call_is_no_answer(model, yard, kind):
    replies = model.running("true", opening="I will look."), Reply("")
    result, _ = await turn_on(yard, kind, model, *replies, repeats=True)
    assert (result.ending, result.answer, result.reason) == ("done", "", NO_FINAL_ANSWER)


@only("gemini")
async def test_a_change_of_mode_is_no_part_of_the_answer(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (driver, seen):
        seen.decision = "allow"
        result = await driver.run_turn('[[call: enter_plan_mode {"reason": "first"}]] [[say: the plan]]')
        assert (result.answer, seen.text, driver.mode) == ("the plan", "the plan", "plan")


@only("opencode")
@pytest.mark.parametrize("when", ["after the answer", "before it"])
async def test_a_compaction_does_not_replace_the_answer(model, yard, kind, when):
    path = ".config/opencode/opencode.json"
    providers = json.loads((yard.home / path).read_text())["provider"]
    providers["scripted"]["models"]["m"] = {"limit": {"context": 50_000, "output": 4000}}
    configure(yard, path, provider=providers)
    model.aside, full = "A summary.", reading(49_000)
    replies = {
        "after the answer": (Reply("The review.", reshape=full), Reply("Nothing more to do.")),
        "before it": (model.running("true", reshape=full), Reply("The review.")),
    }
    result, seen = await turn_on(yard, kind, model, *replies[when])
    assert (result.ending, result.answer) == ("done", "The review.") and "A summary." in seen.text


HOOKS = {
    "claude": (".claude/settings.json", "UserPromptSubmit"),
    "gemini": (".gemini/settings.json", "BeforeAgent"),
    "qwen": (".qwen/settings.json", "UserPromptSubmit"),
}


def hook(command):
    return [{"hooks": [{"type": "command", "command": command}]}]


@only(*HOOKS)
async def test_a_prompt_that_a_hook_blocks_is_not_done(model, yard, kind):
    path, event = HOOKS[kind]
    configure(yard, path, hooks={event: hook("echo not today >&2; exit 2")})
    result, _ = await turn_on(yard, kind, model)
    assert (result.ending, result.answer, model.request) == ("failed", "", "")


@only("claude", "qwen")
async def test_a_hooks_remark_is_no_part_of_the_answer(model, yard, kind):
    configure(yard, HOOKS[kind][0], hooks={"Stop": hook("""echo '{"systemMessage": "Lint passed."}'""")})
    result, seen = await turn_on(yard, kind, model, Reply("The review."))
    assert result.answer == "The review." and "Lint passed." in seen.text + seen.notices


COMMANDS = {
    "claude": "/context",
    "codex": "/status",
    "gemini": "/about",
    "opencode": "/compact",
    "qwen": "/about",
}


@every_kind
def test_a_prompt_is_a_command_only_on_purpose(model, yard, kind):
    yard.ok("agent", "create", "real", "--kind", kind)
    for name in (COMMANDS[kind], " /logout", "$about"):
        text = f"{name} returns 500 since the last commit. Fix it."
        assert yard.ok("agent", "send", "real", f"{text} [[say: fixed]]", "--wait") == "fixed\n"
        assert text in model.request
    model.request = ""
    assert yard.ok("agent", "send", "real", COMMANDS[kind], "--command", "--wait").strip()
    assert COMMANDS[kind] + '"' not in model.request


def start_in_background(yard, kind, model, command):
    yard.env["PIPEYARD_AGENT_IDLE_MS"] = "200"
    yard.ok("agent", "create", "real", "--kind", kind)
    model.replies = [model.running(command, **IN_BACKGROUND[kind]), Reply("Started.")]
    sent = yard.run("agent", "send", "real", "Run the tests.", "--wait")
    assert (sent.code, sent.out) == (0, "Started.\n") and "background" in sent.err


@only(*IN_BACKGROUND)
def test_a_command_in_the_background_runs_beside_later_turns_until_it_is_stopped(model, yard, kind):
    command, pid = long_command(yard)
    start_in_background(yard, kind, model, command)
    assert yard.ok("agent", "send", "real", "[[say: next]]", "--wait") == "next\n"
    (row,) = yard.json("agent", "list")
    assert row["state"] == "running" and "long.sh" in row["doing"] and not gone(pid())
    yard.ok("agent", "stop", "real")
    wait_for(lambda: gone(pid()))
    assert yard.ok("agent", "send", "real", "[[say: on we go]]", "--wait") == "on we go\n"
    assert "Run the tests." in model.request


@only(*IN_BACKGROUND)
def test_an_agent_idles_out_only_after_its_command_in_the_background(model, yard, kind):
    yard.write("tests.sh", "until [ -e go ]; do sleep 0.05; done; sleep 1; touch ran; exit 1")
    start_in_background(yard, kind, model, "sh tests.sh")
    model.replies, model.repeats = [Reply("The tests FAILED.")], True
    yard.write("go", "")
    wait_for(lambda: not yard.json("agent", "list")[0]["live"], 60, "the agent to idle out")
    assert (yard.project / "ran").exists()
    if kind in ("claude", "qwen"):  # the others say nothing until they are prompted
        assert "The tests FAILED." in yard.ok("agent", "read", "real")
        assert "The tests FAILED." in yard.ok("handoff", "--from", "real", "--no-input")

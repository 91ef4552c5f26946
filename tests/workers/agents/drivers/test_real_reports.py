"""What the five real agents report beside their answers, on a scripted model. `ops/agents/test` runs these."""

import asyncio
import json
import os
import signal
import time

import pytest
from fixtures.any_model import INPUT_TOKENS, OUTPUT_TOKENS

from pipeyard.bus.system import descendants
from pipeyard.workers.agents.acp.own_records import own_record
from pipeyard.workers.agents.kinds import KINDS
from support.agents import every_kind, on_a_plan, only, scripted
from support.driving import driving, long_command, until

REQUEST = INPUT_TOKENS + OUTPUT_TOKENS
pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def model(node, yard, kind):
    with scripted(yard, kind, asks=False) as model:
        yield model


def amend(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def retry_once(yard, kind):
    """By default some try for minutes. OpenCode has no such setting."""
    if kind == "claude":
        yard.env["CLAUDE_CODE_MAX_RETRIES"] = "1"
    elif kind == "codex":
        config = yard.home / ".codex/config.toml"
        config.write_text(config.read_text().replace("stream_max_retries = 0", "stream_max_retries = 1"))
    elif kind == "gemini":
        amend(yard.home / ".gemini/settings.json", general={"maxAttempts": 2, "enableAutoUpdate": False})
    elif kind == "qwen":
        amend(yard.home / ".qwen/settings.json", model={"generationConfig": {"maxRetries": 0}})


@every_kind
@pytest.mark.parametrize("trouble", ["rate_limit", "overload", "login", "full_context"])
async def test_a_refusal_has_its_cause(model, yard, kind, trouble):
    retry_once(yard, kind)
    model.trouble = trouble
    async with driving(yard, KINDS[kind]) as (driver, _):
        result = await driver.run_turn("hello")
    assert (result.ending, result.cause) == ("failed", trouble.replace("rate", "usage")), result
    assert (KINDS[kind].login in result.reason) == (trouble == "login")


@only("claude", "codex")
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
async def test_a_usage_limit_at_the_first_prompt_has_its_reset(model, yard, kind, zone):
    on_a_plan(yard)
    yard.env["TZ"], model.resets_at = zone, int(time.time()) + 7200
    async with driving(yard, KINDS[kind]) as (driver, _):
        result = await driver.run_turn("hello")
    assert (result.cause, result.resets_at) == ("usage_limit", model.resets_at)


@only("claude", "codex", "gemini", "qwen")
async def test_a_retry_is_shown(model, yard, kind):
    retry_once(yard, kind)
    async with driving(yard, KINDS[kind]) as (driver, seen):
        turn = asyncio.create_task(driver.run_turn("[[trouble: rate_limit]]"))
        await until(lambda: "The agent tries again: " in seen.notices, 60)
        await driver.stop_turn()
        await turn
    assert any(getattr(activity, "passing", False) for activity in seen.activities)


SUBAGENTS = {
    "codex": 'spawn_agent {"message": "hi"}]] [[run: sleep 3',
    "claude": 'Agent {"description": "d", "prompt": "hi", "run_in_background": false}',
    "gemini": 'invoke_agent {"agent_name": "generalist", "prompt": "hi"}',
    "opencode": 'task {"description": "d", "prompt": "hi", "subagent_type": "general"}',
    "qwen": 'agent {"description": "d", "prompt": "hi", "run_in_background": false}',
}


def is_for(result, requests, model, kind):
    """Claude also counts its requests on the side, such as for a title, which come when they will."""
    aside = next(model.serial) - model.answered if kind == "claude" else 0
    return result.usage.tokens in range(requests * REQUEST, (requests + aside) * REQUEST + 1, REQUEST)


def kill(driver):
    lineage = descendants.own_lineage()  # which a supervisor keeps, and here there is none
    lineage.look()
    lineage.record()
    os.kill(driver.pid, signal.SIGKILL)


@every_kind
async def test_every_request_of_a_turn_is_counted_however_it_ends(model, yard, kind):
    command, pid = long_command(yard)
    async with driving(yard, KINDS[kind]) as (driver, seen):
        assert is_for(await driver.run_turn("[[run: true]] [[run: pwd]]"), 3, model, kind)
        failed = await driver.run_turn("[[run: true]] [[fail: no]]")
        assert failed.ending == "failed" and is_for(failed, 1, model, kind)

        # OpenCode learns what a request used only when its tools have ended.
        known = 1 if kind == "opencode" else 2
        for ending in ("stopped", "interrupted"):
            seen.usages.clear()
            (yard.project / "command.pid").unlink(missing_ok=True)
            turn = asyncio.create_task(driver.run_turn(f"[[run: true]] [[run: {command}]]"))
            await until(lambda: pid() and seen.usages and seen.usages[-1].tokens >= known * REQUEST, 30)
            await driver.stop_turn() if ending == "stopped" else kill(driver)
            assert (await turn).ending == ending and is_for(await turn, known, model, kind)


@only(*SUBAGENTS)
async def test_a_subagent_is_counted(model, yard, kind):
    if kind == "qwen":  # after each turn it would ask for a suggestion, of which it keeps no record
        amend(yard.home / ".qwen/settings.json", ui={"enableFollowupSuggestions": False})
    async with driving(yard, KINDS[kind], mode="yolo" if kind == "gemini" else None) as (driver, _):
        await driver.run_turn("[[say: hello]]")
        before = model.answered
        result = await driver.run_turn(f"[[call: {SUBAGENTS[kind]}]]")
    assert model.answered - before > 2 and is_for(result, model.answered - before, model, kind)


@only("claude")
async def test_the_turns_add_up_to_claudes_own_total(model, yard, kind):
    prompts = ["[[run: true]]", "[[run: true]] [[fail: no]]", f"[[call: {SUBAGENTS[kind]}]]", "[[say: a]]"]
    async with driving(yard, KINDS[kind]) as (driver, _):
        turns = [await driver.run_turn(prompt) for prompt in prompts]
    (record,) = yard.home.glob(".claude/projects/*/*.jsonl")
    *_, last = (entry for entry in map(json.loads, record.read_text().splitlines()) if "modelUsage" in entry)
    own = sum(row["outputTokens"] for row in last["modelUsage"].values())
    assert sum(turn.usage.output_tokens for turn in turns) == own


@only("gemini")
async def test_thoughts_are_counted(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (driver, _):
        assert (await driver.run_turn("[[think: 5000]]")).usage.output_tokens == 5000 + OUTPUT_TOKENS


@only("gemini", "opencode", "qwen")
async def test_an_answer_at_the_token_limit_is_cut(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (driver, _):
        result = await driver.run_turn(f"[[say: half]] [[cut]] [[think: {65_536 - OUTPUT_TOKENS}]]")
        assert (result.ending, result.answer[:4]) == ("cut", "half")
        assert (await driver.run_turn("[[say: whole]]")).ending == "done"


@only("gemini")
async def test_a_prompt_that_does_not_fit_is_a_full_context(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (driver, _):
        result = await driver.run_turn("word " * 1_000_000)
    assert (result.ending, result.cause, model.request) == ("failed", "full_context", "")


@every_kind
async def test_its_record_tells_when_it_was_last_prompted(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (driver, _):
        await driver.run_turn("[[say: one]]")
        began = time.time()
        await driver.run_turn("[[say: two]]")
        ended = time.time()
    assert (
        began - 0.001 <= own_record(KINDS[kind].record, driver.conversation, yard.env).prompted_at() <= ended
    )


@only("claude", "codex", "gemini", "qwen")
async def test_no_login_fails_the_first_turn_with_advice(model, yard, kind):
    for name in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY"):
        yard.env.pop(name, None)
    yard.write(yard.home / ".codex/config.toml", codex_without_login(model))
    async with driving(yard, KINDS[kind]) as (driver, _):
        result = await driver.run_turn("hello")
    assert (result.ending, result.cause) == ("failed", "login") and KINDS[kind].login in result.reason


def codex_without_login(model):
    quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false"
    return f'model = "m"\nopenai_base_url = "{model.url}/v1"\n{quiet}'


@only("codex")
async def test_codex_uses_a_key_in_its_environment_and_does_not_store_it(model, yard, kind):
    yard.write(yard.home / ".codex/config.toml", codex_without_login(model))
    yard.env["CODEX_API_KEY"] = "a-dummy-key-for-the-test"
    async with driving(yard, KINDS[kind]) as (first, _):
        assert (await first.run_turn("marzipan [[say: one]]")).answer == "one"
    async with driving(yard, KINDS[kind], conversation=first.conversation) as (second, _):
        assert (await second.run_turn("[[say: two]]")).answer == "two" and "marzipan" in model.request
    assert model.authorization == "Bearer a-dummy-key-for-the-test"
    assert not [
        file for file in yard.home.rglob("*") if file.is_file() and b"a-dummy-key" in file.read_bytes()
    ]


@only("gemini")
async def test_gemini_resumes_with_only_a_key_and_its_settings_stay(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (first, _):
        await first.run_turn("[[say: one]]")
    amend(settings := yard.home / ".gemini/settings.json", security={})
    before = settings.read_text()
    yard.env["HTTPS_PROXY"] = yard.env.pop(
        "GOOGLE_GEMINI_BASE_URL"
    )  # it is given no prompt, and needs no model
    async with driving(yard, KINDS[kind], conversation=first.conversation) as (second, _):
        assert second.mode and second.conversation == first.conversation
    assert settings.read_text() == before

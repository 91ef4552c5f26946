"""The driver against the five real agents, on a scripted model. `ops/agents/test` runs these."""

import asyncio
import os
import signal

import httpx2
import psutil
import pytest
from fixtures.any_model import INPUT_TOKENS, OUTPUT_TOKENS

from pipeyard.bus.system import descendants
from pipeyard.workers.agents.kinds import KINDS, StdioServer
from support import PIPEYARD, flaky, gone
from support.agents import every_kind, only, scripted
from support.driving import driving, long_command, until
from support.processes import command_line

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def model(node, yard, kind):
    with scripted(yard, kind) as model:
        yield model


def leftovers(yard):
    return [command_line(process) for process in yard.processes()]


async def begin(driver, prompt, under_way):
    turn = asyncio.create_task(driver.run_turn(prompt))
    await until(lambda: under_way() or turn.done())
    assert not turn.done(), turn.result()
    return turn


@every_kind
async def test_turns_commands_and_failures(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (driver, seen):
        assert driver.mode and driver.model and driver.conversation is None
        first, second = await driver.run_turn("[[say: one]]"), await driver.run_turn("[[say: two]]")
        assert [(turn.ending, turn.answer) for turn in (first, second)] == [("done", "one"), ("done", "two")]
        assert (second.usage.input_tokens, second.usage.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
        assert seen.text == "onetwo"

        seen.decision = "allow"
        allowed = await driver.run_turn("[[run: touch allowed; echo made it]]")
        assert (allowed.ending, allowed.answer, seen.statuses) == ("done", "done", ["running", "done"])
        assert (yard.project / "allowed").exists() and "made it" in seen.tools[1].output
        assert seen.requests[0].command == "touch allowed; echo made it"

        seen.decision = "refuse"
        refused = await driver.run_turn("[[run: touch refused]]")
        assert seen.statuses[2:] == ["running", "refused"] and not (yard.project / "refused").exists()
        assert refused.ending == ("done" if kind in ("claude", "gemini") else "failed")

        failed = await driver.run_turn("[[fail: no credit]]")
        assert (failed.ending, failed.answer) == ("failed", "") and "no credit" in failed.reason
        assert (await driver.run_turn("[[say: mended]]")).answer == "mended"
        if kind in ("claude", "codex"):  # the others do not tell
            cut = await driver.run_turn("[[say: half]] [[cut]]")
            pieces = 4 if kind == "claude" else 1  # it asks the model three times to go on where it stopped
            assert (cut.ending, cut.answer) == ("cut", "half" * pieces)
    assert not leftovers(yard) and not seen.losses


@every_kind
async def test_stops(model, yard, kind):
    command, pid = long_command(yard)
    async with driving(yard, KINDS[kind]) as (driver, seen):

        async def stopped(prompt, under_way):
            turn = await begin(driver, prompt, under_way)
            await driver.stop_turn()
            assert (await turn).ending == "stopped" and not seen.losses
            return await turn

        await stopped("[[say: at once]] [[hang]]", lambda: driver.conversation)
        half = await stopped("[[say: half an answer]] [[hang]]", lambda: "half" in seen.text)
        assert half.answer.startswith("half")

        seen.decision = None
        await stopped("[[run: touch unanswered]]", lambda: seen.requests)
        assert seen.withdrawn == 1 and not (yard.project / "unanswered").exists()

        seen.decision, mode = "allow", driver.mode
        await stopped(f"[[run: {command}]]", pid)
        await until(lambda: gone(pid()), 5)
        assert seen.statuses == ["running", "stopped"] * 2
        assert (await driver.run_turn("[[say: on we go]]")).answer == "on we go" and driver.mode == mode
    assert not leftovers(yard)


@every_kind
async def test_a_kill_leaves_nothing_and_the_conversation_resumes(model, yard, kind):
    command, pid = long_command(yard)
    servers = [StdioServer("extra", flaky()["command"])]
    async with driving(yard, KINDS[kind], servers=servers) as (first, seen):
        seen.decision = "allow"
        await first.run_turn("The word is marzipan. [[say: noted]]")
        turn = await begin(first, f"[[run: {command}]]", pid)
        lineage = descendants.own_lineage()  # which a supervisor keeps, and here there is none
        lineage.look()
        lineage.record()
        os.kill(first.pid, signal.SIGKILL)
        assert (ended := await turn).ending == "interrupted" and len(seen.losses) == 1, ended
        assert not leftovers(yard) and gone(pid())

    (yard.project / "command.pid").unlink()
    async with driving(yard, KINDS[kind], servers=servers, conversation=first.conversation) as (second, seen):
        seen.decision = "allow"
        after = await second.run_turn("[[say: back]]")
        assert (after.ending, after.answer, seen.text, seen.tools) == ("done", "back", "back", [])
        assert "marzipan" in model.request and second.conversation == first.conversation and not pid()
        assert after.usage.input_tokens == INPUT_TOKENS and "MCP server" not in seen.notices
        turn = await begin(second, f"[[run: {command}]]", pid)
    assert (await turn).ending == "interrupted" and not leftovers(yard) and gone(pid())


@every_kind
async def test_a_forgotten_conversation_begins_again_and_calls_pipeyard(model, yard, kind):
    yard.configure(pipes={"my-own-pipe": [{"cmd": "cat"}]})
    server = StdioServer("pipeyard", [PIPEYARD, "serve"], allowed_tools=["list_pipes"])
    forgotten = (
        "ses_0123456789abcdefghijklmnop" if kind == "opencode" else "019a0000-0000-7000-8000-000000000000"
    )
    async with driving(yard, KINDS[kind], servers=[server], conversation=forgotten) as (driver, seen):
        result = await driver.run_turn("[[call: list_pipes]]")
    assert (result.ending, seen.statuses, seen.requests) == ("done", ["running", "done"], [])
    assert "my-own-pipe" in model.results[0] and "my-own-pipe" in seen.tools[1].output
    assert "no longer has the conversation" in seen.notices and "MCP server" not in seen.notices


CHOICES = {
    "claude": ("claude-sonnet-4-5", "acceptEdits"),
    "codex": ("gpt-6.1-sol", "workspace-write"),
    "gemini": ("gemini-2.5-pro", "yolo"),
    "opencode": ("scripted/other", "plan"),
    "qwen": ("other", "yolo"),
}


@every_kind
async def test_a_given_model_and_mode_are_used(model, yard, kind):
    name, mode = CHOICES[kind]
    async with driving(yard, KINDS[kind], model=name, mode=mode) as (driver, _):
        assert (await driver.run_turn("[[say: hello]]")).ending == "done"
        assert (driver.model, driver.mode) == (name, mode)
    assert name.removeprefix("scripted/") in model.names


@every_kind
async def test_a_user_who_allows_commands_is_not_asked(node, yard, kind):
    with scripted(yard, kind, asks=False):
        async with driving(yard, KINDS[kind]) as (driver, seen):
            assert (await driver.run_turn("[[run: touch made]]")).ending == "done"
    assert (yard.project / "made").exists() and seen.statuses == ["running", "done"] and not seen.requests


@only("claude", "codex")
async def test_steering_joins_the_running_turn(model, yard, kind):
    yard.write("gate.sh", "touch waiting; until [ -e go ]; do sleep 0.05; done")
    async with driving(yard, KINDS[kind]) as (driver, seen):
        seen.decision = "allow"
        turn = await begin(driver, "[[run: sh gate.sh]]", (yard.project / "waiting").exists)
        assert await driver.steer("[[say: turned left]]")
        yard.write("go", "")
        assert ((await turn).ending, (await turn).answer) == ("done", "turned left")
        assert not await driver.steer("too late")


@only("claude")
async def test_a_resumed_turn_costs_only_itself(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (first, _):
        turns = [await first.run_turn("[[say: hello]]") for _ in range(4)]
    kept = {"conversation": first.conversation, "cost_so_far": first.cost_so_far}
    async with driving(yard, KINDS[kind], **kept) as (second, _):
        resumed = await second.run_turn("[[say: hello]]")
    assert 0 < resumed.usage.cost < sum(turn.usage.cost for turn in turns)


@only("gemini")
async def test_an_untrusted_folder_gets_a_notice(model, yard, kind):
    (yard.home / ".gemini/trustedFolders.json").unlink()
    async with driving(yard, KINDS[kind], servers=[StdioServer("extra", flaky()["command"])]) as (
        driver,
        seen,
    ):
        await driver.run_turn("[[say: hello]]")
    assert "not running the MCP server extra" in seen.notices and "does not trust" in seen.notices


@only("opencode")
async def test_two_run_at_once_and_their_ports_need_a_password(model, yard, kind):
    async with driving(yard, KINDS[kind]) as (one, _), driving(yard, KINDS[kind]) as (two, _):
        for driver in (one, two):
            sockets = psutil.Process(driver.pid).net_connections()
            (port,) = [socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN]
            assert httpx2.get(f"http://127.0.0.1:{port}/session", trust_env=False).status_code == 401
            assert (await driver.run_turn("[[say: hello]]")).answer == "hello"

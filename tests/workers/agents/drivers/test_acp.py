"""The driver of the Agent Client Protocol, against the stand-in."""

import asyncio
import json
import os
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from pipeyard.bus.contracts.transcript import Text, TurnResult, Usage
from pipeyard.bus.errors import Fault
from pipeyard.workers.agents.acp import conversation
from pipeyard.workers.agents.kinds import StdioServer, acp_launch, configured_kind
from support import PIPEYARD, Yard, flaky, gone, wait_for
from support.agents import prompts_in, stand_in
from support.crew import Crew
from support.driving import Recorder, driving, long_command, until


@pytest.fixture
def place(tmp_path):
    """A yard in which no supervisor starts. Closing the driver must have ended everything."""
    yard = Yard(tmp_path)
    yield yard
    left = yard.processes()
    for process in left:
        process.kill()
    assert not left


def agent(yard, *quirks, **options):
    entry = stand_in("--folder", yard.folder / "kept", *(f"--quirk={quirk}" for quirk in quirks))
    return driving(yard, configured_kind("mine", **entry), **options)


def script(yard, text):
    return driving(yard, configured_kind("mine", ["sh", "-c", text]))


def prompts(yard):
    return [entry["text"] for entry in prompts_in(yard.folder / "kept")]


async def begin(driver, seen, prompt):
    """A turn that is under way."""
    turn = asyncio.create_task(driver.run_turn(f"[[say: so far]] {prompt}"))
    await until(lambda: "so far" in seen.text)
    return turn


async def test_each_turn_has_its_own_answer_and_usage(place):
    async with agent(place) as (driver, _):
        first, second = await driver.run_turn("one two three"), await driver.run_turn("é\u2028")
    assert first == TurnResult("done", "stand-in got: one two three", usage=Usage(3, 5, 0.01, "USD", "plain"))
    assert second == TurnResult("done", "stand-in got: é", usage=Usage(1, 3, 0.01, "USD", "plain"))
    assert prompts(place) == ["one two three", "é\u2028"]


async def test_the_answer_is_the_last_message_without_thoughts(place):
    async with agent(place) as (driver, seen):
        result = await driver.run_turn(
            "[[say: I will look.]] [[run: echo a; false]] [[think: hm]] [[say: b]]"
        )
    assert result.answer == "ab" and Text("hm", thought=True) in seen.activities
    assert [(tool.status, tool.output) for tool in seen.tools] == [("running", ""), ("failed", "a")]


@pytest.mark.parametrize(
    ("directive", "ending", "reason"),
    [
        ("cut", "cut", "limit of tokens"),
        ("end: max_turn_requests", "cut", "limit of steps"),
        ("end: refusal", "failed", "refused"),
        ("end: cancelled", "failed", "by itself"),
        ("end: novel", "failed", "'novel'"),
        ("fail: no credit", "failed", "no credit"),
    ],
)
async def test_a_turn_that_is_not_done_says_why_and_the_next_goes_on(place, directive, ending, reason):
    async with agent(place) as (driver, _):
        result = await driver.run_turn(f"[[say: half]] [[{directive}]]")
        assert (result.ending, result.answer) == (ending, "half") and reason in result.reason
        assert (await driver.run_turn("again")).ending == "done"


async def test_an_allowed_command_runs_in_the_folder_and_environment(place):
    place.env["WORD"] = "hello"
    async with agent(place) as (driver, seen):
        seen.decision = "allow"
        result = await driver.run_turn("[[ask: echo $WORD; pwd]]")
    assert result.answer == f"hello\n{place.project}" and seen.statuses == ["running", "done"]
    assert [request.command for request in seen.requests] == ["echo $WORD; pwd"]


@pytest.mark.parametrize(("directive", "ending"), [("ask", "done"), ("insist", "failed")])
async def test_a_refusal_fails_the_turn_only_if_the_agent_gives_up(place, directive, ending):
    async with agent(place) as (driver, seen):
        result = await driver.run_turn(f"[[{directive}: touch made]]")
    assert result.ending == ending and ("touch made" in result.reason) == (ending == "failed")
    assert seen.statuses == ["running", "refused"] and not (place.project / "made").exists()


async def test_a_stop_withdraws_a_request_for_permission(place):
    async with agent(place) as (driver, seen):
        seen.decision = None
        turn = asyncio.create_task(driver.run_turn("[[ask: touch made]]"))
        await until(lambda: seen.requests)
        await driver.stop_turn()
        assert (await turn).ending == "stopped" and seen.withdrawn == 1
        assert seen.statuses == ["running", "stopped"] and not seen.losses


@pytest.mark.parametrize(
    ("quirks", "lost"), [((), False), (("keeps-commands",), False), (("keeps-commands", "load-only"), True)]
)
async def test_a_stop_ends_a_running_command(place, quirks, lost):
    command, pid = long_command(place)
    async with agent(place, *quirks, mode="allow") as (driver, seen):
        turn = await begin(driver, seen, f"[[run: {command}]]")
        await until(pid)
        await driver.stop_turn()
        assert ((await turn).ending, (await turn).answer) == ("stopped", "so far")
        assert seen.statuses == ["running", "stopped"] and bool(seen.losses) == lost
        await until(lambda: gone(pid()), 10)
        assert lost or (await driver.run_turn("[[ask: echo unasked]]")).answer == "unasked"


async def test_an_agent_that_ignores_a_stop_is_ended(place, monkeypatch):
    monkeypatch.setattr(conversation, "STOP_SECONDS", 0.1)
    async with agent(place, "deaf") as (driver, seen):
        turn = await begin(driver, seen, "[[hang]]")
        await driver.stop_turn()
        assert (await turn).ending == "stopped" and gone(driver.pid) and "did not stop" in seen.losses[0]


async def test_a_stop_between_turns_touches_neither(place):
    async with agent(place) as (driver, _):
        await driver.stop_turn()
        assert (await driver.run_turn("hello")).ending == "done"


async def test_a_second_prompt_is_never_sent_to_a_busy_agent(place):
    async with agent(place) as (driver, seen):
        turn = await begin(driver, seen, "[[wait: go]]")
        with pytest.raises(Fault) as caught:
            await driver.run_turn("second")
        place.write("go", "")
        assert caught.value.untouched and (await turn).ending == "done" and len(prompts(place)) == 1


async def test_an_abandoned_turn_ends_its_agent(place):
    async with agent(place) as (driver, seen):
        (await begin(driver, seen, "[[hang]]")).cancel()
        await until(lambda: seen.losses)
        assert gone(driver.pid)


@pytest.mark.parametrize("able", [True, False])
async def test_steering_reaches_only_a_busy_agent_that_takes_it(place, able):
    async with agent(place, *([] if able else ["no-steering"])) as (driver, seen):
        assert not await driver.steer("too early")
        turn = await begin(driver, seen, "[[wait: go]]")
        assert await driver.steer("left") == able
        place.write("go", "")
        assert (await turn).answer == ("so far\nsteered: left" if able else "so far")
    assert prompts(place)[1:] == (["left"] if able else [])


async def test_a_crash_interrupts_the_turn_and_loses_the_agent(place):
    async with agent(place) as (driver, seen):
        result = await driver.run_turn("[[say: half]] [[crash]]")
        assert (result.ending, result.answer, seen.losses) == ("interrupted", "half", [result.reason])
        assert "exited with status 70" in result.reason and "told to crash" in result.reason
        with pytest.raises(Fault) as caught:
            await driver.run_turn("more")
        assert caught.value.untouched and len(seen.losses) == 1


def test_the_command_of_a_killed_agent_is_gone_before_the_turn_ends(yard):
    """In a real worker, since only that inherits the orphan."""
    crew, (command, pid) = Crew(yard), long_command(yard)
    crew.send(name := crew.hire(), f"[[run: {command}]]")
    wait_for(pid)
    if "SIMULATE_MACOS" in os.environ:
        wait_for(lambda: f'"{pid()}"' in (yard.state / "processes.json").read_text())
    crew.kill("agent", name)
    assert yard.run("agent", "wait", name).code == 3 and gone(pid())
    (story,) = yard.json("agent", "read", name)
    assert story["turn"]["state"] == "interrupted" and story["activities"][0]["status"] == "stopped"


async def test_a_turn_that_cannot_be_recorded_does_not_hang(place):
    def full(_text):
        raise OSError("No space left on device")

    async with agent(place) as (driver, seen):
        seen.activities = SimpleNamespace(append=full)
        result = await driver.run_turn("[[say: hello]] [[hang]]")
    assert result.ending == "interrupted" and "No space left" in result.reason


async def test_an_idle_agent_that_dies_is_reported(place):
    async with agent(place) as (driver, seen):
        os.kill(driver.pid, signal.SIGKILL)
        assert await until(lambda: seen.losses) == ["The agent mine was killed by SIGKILL."]


async def test_a_prompt_for_an_agent_that_has_just_died_is_untouched(place):
    async with agent(place) as (driver, _):
        os.kill(driver.pid, signal.SIGKILL)
        wait_for(lambda: gone(driver.pid))  # this blocks, so the driver does not hear of it
        with pytest.raises(Fault, match="SIGKILL") as caught:
            await driver.run_turn("hello")
        assert caught.value.untouched and driver.conversation is None


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a writer cannot see what is unread in a pipe")
async def test_a_prompt_that_the_agent_never_read_is_untouched(place):
    async with agent(place) as (driver, _):
        os.kill(driver.pid, signal.SIGSTOP)
        await until(lambda: psutil.Process(driver.pid).status() == psutil.STATUS_STOPPED)
        turn = asyncio.create_task(driver.run_turn("hello"))
        await until(lambda: driver.conversation)
        os.kill(driver.pid, signal.SIGKILL)
        with pytest.raises(Fault) as caught:
            await turn
        assert caught.value.untouched and not prompts(place)


async def test_closing_interrupts_a_turn_and_is_no_loss(place):
    async with agent(place) as (driver, seen):
        turn = await begin(driver, seen, "[[hang]]")
    assert (await turn).ending == "interrupted" and not seen.losses


async def test_an_answer_that_closing_brings_about_is_not_done(place):
    text = """
        read _; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1}}'
        read _; echo '{"jsonrpc":"2.0","id":2,"result":{"sessionId":"s"}}'
        read _; read _; echo '{"jsonrpc":"2.0","id":3,"result":{"stopReason":"end_turn"}}'"""
    async with script(place, text) as (driver, _):
        turn = asyncio.create_task(driver.run_turn("hello"))
        await until(lambda: driver.conversation)
    assert (await turn).ending == "interrupted"


@pytest.mark.parametrize("quirks", [(), ("load-only",)])
async def test_a_conversation_killed_in_its_first_turn_resumes_without_its_replay(place, quirks):
    async with agent(place, *quirks) as (first, seen):
        assert first.conversation is None
        turn = await begin(first, seen, "remember me [[hang]]")
        os.kill(first.pid, signal.SIGKILL)
        await turn
    async with agent(place, *quirks, conversation=first.conversation) as (second, seen):
        assert second.conversation == first.conversation
        result = await second.run_turn("[[history]]")
    assert seen.activities == [Text("remember me")] and result.usage.cost == 0.01


@pytest.mark.parametrize("quirks", [(), ("no-resume",)])
async def test_a_new_conversation_never_passes_for_the_old(place, quirks):
    async with agent(place, *quirks, conversation="forgotten") as (driver, seen):
        assert driver.conversation is None
        await driver.run_turn("hello")
    assert "knows nothing of the earlier turns" in seen.notices and driver.conversation != "forgotten"


async def test_a_conversation_that_cannot_be_read_is_not_given_up(place):
    place.write(place.folder / "kept/conversation-damaged.jsonl", "{")
    with pytest.raises(Fault, match=r"could not resume damaged.*cannot be read"):
        async with agent(place, conversation="damaged"):
            pass


async def test_a_mode_and_model_are_kept_unless_given(place):
    async with agent(place) as (kept, _), agent(place, mode="allow", model="fancy") as (given, _):
        assert (kept.mode, kept.model, given.mode, given.model) == ("default", "plain", "allow", "fancy")


async def test_an_unknown_mode_is_refused_with_the_choices(place):
    with pytest.raises(Fault, match=r"no mode 'alow'\. Did you mean 'allow'\? It offers default, allow"):
        async with agent(place, mode="alow"):
            pass


async def test_an_agent_without_credentials_fails_its_turn_and_says_how_to_log_in(place):
    async with agent(place, "no-login") as (driver, _):
        result = await driver.run_turn("hello")
    assert (result.ending, result.cause) == ("failed", "login")
    assert "Authentication required" in result.reason and "It offers: A pretended login." in result.reason


async def test_an_agent_that_must_be_told_to_use_its_only_login_is_told(place):
    async with agent(place, "authenticates") as (driver, _):
        assert (await driver.run_turn("hello")).ending == "done"


async def test_a_program_that_exits_is_quoted_without_its_secrets(place):
    place.env["MY_API_KEY"] = "very-secret-value"
    with pytest.raises(Fault, match=r"(?s)exited with status 2.*bad key \[secret\]"):
        async with script(place, "echo bad key $MY_API_KEY >&2; exit 2"):
            pass


async def test_a_program_that_never_answers_is_ended(place, monkeypatch):
    monkeypatch.setattr(conversation, "START_SECONDS", 0.1)
    with pytest.raises(Fault, match="did not start within"):
        async with script(place, "while read _; do :; done"):
            pass


async def test_closing_a_driver_that_was_never_opened_is_harmless(place):
    seen = Recorder()
    await conversation.AcpDriver(acp_launch(configured_kind("mine", ["sh"]), "/", {}), seen, print).close()
    assert not seen.losses


async def test_junk_and_private_requests_do_not_disturb_a_turn(place):
    def update(session, text):
        chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        params = {"sessionId": session, "update": chunk}
        return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params})

    text = f"""
        read _; echo 'Loading...{{"jsonrpc":"2.0","id":1,"result":{{"protocolVersion":1}}}}'
        read _; echo '{{"jsonrpc":"2.0","id":2,"result":{{"sessionId":"s"}}}}'
        read _; echo '{{"jsonrpc":"2.0","id":3,"method":"private/ask"}}'
        read answer; echo "$answer" >answer
        echo '{update("s", "ours")}'; echo '{update("subagent", "theirs")}'; echo junk
        echo '{{"jsonrpc":"2.0","id":3,"result":{{"stopReason":"end_turn"}}}}'; read _"""
    async with script(place, text) as (driver, _):
        assert await driver.run_turn("hello") == TurnResult("done", "ours")
    assert json.loads((place.project / "answer").read_text())["error"]["code"] == -32601


@pytest.mark.parametrize("passed_over", [True, False])
async def test_a_server_that_the_agent_passes_over_gets_a_notice(place, passed_over):
    servers = [StdioServer("extra", flaky()["command"])]
    async with agent(place, *["no-servers"] * passed_over, servers=servers) as (driver, seen):
        result = await driver.run_turn('[[call: echo {"text": "back"}]]')
    assert ("not running the MCP server extra" in seen.notices) == passed_over
    assert (result.answer == "back") != passed_over


async def test_the_agent_expands_a_handoff_through_pipeyard(yard):
    original = "".join(f"finding {n}: so it goes\n" for n in range(3000))
    yard.configure(fifos={"inbox": {}})
    yard.ok("handoff", "--from", "builder", "--to", "inbox", "--deliver", stdin=original)
    handoff = yard.ok("fifo", "get", "inbox")
    async with agent(yard, servers=[StdioServer("pipeyard", [PIPEYARD, "serve"])]) as (driver, seen):
        result = await driver.run_turn(f"{handoff}\n[[expand]]")
    assert "finding 0:" in result.answer and seen.statuses == ["running", "done"] and not seen.notices

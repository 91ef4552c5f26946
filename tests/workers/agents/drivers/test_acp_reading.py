"""What the driver makes of the ways in which real agents report, and how a launch is built."""

import tracemalloc

import msgspec
import pytest

from pipeyard.bus.contracts.mcp import RpcError
from pipeyard.bus.contracts.transcript import TurnResult, Usage
from pipeyard.bus.errors import Fault
from pipeyard.workers.agents.acp.settings import Setting
from pipeyard.workers.agents.acp.turn import Tool, Turn
from pipeyard.workers.agents.acp.usage import Meter
from pipeyard.workers.agents.habits import Habits
from pipeyard.workers.agents.kinds import KINDS, AcpLaunch, StdioServer, acp_launch, configured_kind


def said(text, id=None):
    return {
        "sessionUpdate": "agent_message_chunk",
        "content": {"type": "text", "text": text},
        "messageId": id,
    }


def codex_status(name):
    return {"sessionUpdate": "session_info_update", "_meta": {"codex": {"threadStatus": {"type": name}}}}


def turn_of(*updates):
    recorded = []
    turn = Turn(recorded.append, Habits())
    for update in updates:
        turn.read(update)
    return turn, recorded


def test_a_long_turn_does_not_keep_the_output_of_calls_that_have_ended():
    def call(id):
        output, known = "x" * 100_000 + id, {"toolCallId": id, "sessionUpdate": "tool_call_update"}
        yield known | {"sessionUpdate": "tool_call", "title": "Read"}
        yield known | {"status": "completed", "rawOutput": output, "content": [{"content": {"text": output}}]}
        yield known | {"_meta": {"claudeCode": {"toolResponse": output}}}

    turn, recorded = turn_of()
    tracemalloc.start()
    try:
        for id in map(str, range(100)):
            for update in call(id):
                turn.read(update)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2_000_000
    assert recorded[-1].output.endswith("xx99")


def test_an_error_dressed_as_an_answer_is_a_failure():
    turn, recorded = turn_of(said("half"), codex_status("systemError"), said("HTTP 400\n\n"))
    assert turn.result("end_turn") == TurnResult("failed", "half", "HTTP 400") and len(recorded) == 1


def test_an_error_that_was_also_said_is_no_part_of_the_answer():
    turn, _ = turn_of(said("half", "a"), said("API Error: 400", "b"))
    result = turn.result_of_error(RpcError(-32603, "Internal error: API Error: 400"))
    assert result == TurnResult("failed", "half", "Internal error: API Error: 400")


def test_a_token_limit_dressed_as_an_error_is_a_cut():
    codex, _ = turn_of(codex_status("systemError"), said("Incomplete response, reason: max_output_tokens"))
    claude = RpcError(-32603, "Internal error", {"errorKind": "max_output_tokens"})
    assert codex.result("end_turn").ending == turn_of()[0].result_of_error(claude).ending == "cut"


def test_an_error_gives_its_details():
    error = RpcError(-32000, "Internal error", {"details": "401"})
    assert turn_of()[0].result_of_error(error).reason == "Internal error: 401"


def test_a_turn_that_ends_at_a_refusal_is_not_done():
    turn, _ = turn_of(said("I will delete it."))
    turn.refused(turn.asked_about({"toolCallId": "1", "title": "rm x"}))
    assert turn.result("end_turn").ending == "failed"


def test_a_tool_is_recorded_once_its_arguments_are_known_and_a_killed_one_is_not_done():
    turn, recorded = turn_of(
        {"sessionUpdate": "tool_call", "toolCallId": "1", "status": "pending", "title": "Terminal"},
        {"sessionUpdate": "tool_call_update", "toolCallId": "1", "title": "make"},
    )
    turn.stopping = True
    turn.read({"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed"})
    assert [(tool.title, tool.status) for tool in recorded] == [("make", "running"), ("make", "stopped")]


def test_a_command_is_not_named_after_the_tool_that_its_text_mentions():
    tool = Tool("1")
    tool.merge({"kind": "execute", "title": "mcp__a__b", "rawInput": {"server": "a", "tool": "b"}})
    assert tool.name == "execute"


@pytest.mark.parametrize(
    "tokens",
    [
        {"input": 70, "cachedRead": 20, "cachedWrite": 10, "output": 9, "total": 109},
        {"input": 70, "cachedRead": 30, "output": 9, "thought": 4, "total": 109},
        {"input": 100, "cachedRead": 30, "output": 5, "thought": 4, "total": 109},
    ],
)
def test_cached_tokens_and_thoughts_are_counted_once(tokens):
    response = {"usage": {f"{name}Tokens": count for name, count in tokens.items()}}
    assert Meter(0.0).end_turn([], None, response) == Usage(100, 9)


def test_counts_for_each_request_are_added_up_for_one_turn():
    meter = Meter(0.0)
    for _ in range(2):
        meter.read(said("") | {"_meta": {"usage": {"inputTokens": 10, "outputTokens": 1}}})
    assert (meter.end_turn([], None, {}), meter.end_turn([], None, {})) == (Usage(20, 2), None)


def test_a_resumed_conversation_does_not_charge_its_past_to_one_turn():
    meter, usages = Meter(None), []
    for amount in (5.0, 5.25):
        meter.begin_turn()
        meter.read({"sessionUpdate": "usage_update", "cost": {"amount": amount, "currency": "USD"}})
        usages.append(meter.end_turn([], None, {}))
    assert usages == [None, Usage(cost=0.25, currency="USD")]


def test_a_mode_is_chosen_in_the_older_form_where_there_is_no_other():
    mode = Setting("mode")
    mode.read({"modes": {"currentModeId": "default", "availableModes": [{"id": "default"}, {"id": "yolo"}]}})
    assert (mode.shown, mode.request_for("yolo", "x")) == (
        "default",
        ("session/set_mode", {"modeId": "yolo"}),
    )


TO_INSTALL = [name for name in KINDS if name != "stand-in"]


@pytest.fixture
def env(tmp_path):
    for name in TO_INSTALL:
        (tmp_path / KINDS[name].command[0]).touch(0o755)
    return {"PATH": str(tmp_path), "HOME": str(tmp_path)}


@pytest.mark.parametrize("name", TO_INSTALL)
def test_a_missing_program_says_how_to_install_it(name, tmp_path):
    with pytest.raises(Fault, match="Install it with `npm install -g ") as caught:
        acp_launch(KINDS[name], str(tmp_path), {"PATH": str(tmp_path), "HOME": str(tmp_path)})
    assert caught.value.untouched


def test_a_launch_is_the_same_each_time_and_crosses_the_bus(env):
    def launch():
        servers = [StdioServer("s", ["server"], {"A": "b"})]
        return acp_launch(KINDS["opencode"], "/", env | {"PIPEYARD_HOME": "/yard"}, servers=servers)

    assert msgspec.json.decode(msgspec.json.encode(launch()), type=AcpLaunch) == launch()
    assert launch().servers[0].env == {"PIPEYARD_HOME": "/yard", "A": "b"}


def test_a_configured_agent_has_the_quirks_of_the_program_that_it_runs():
    kind = configured_kind("mine", ["/opt/bin/opencode", "acp"], {"A": "b"})
    assert (kind.name, kind.env, kind.password_variable) == ("mine", {"A": "b"}, "OPENCODE_SERVER_PASSWORD")


@pytest.mark.parametrize("command", [[], [""], "agent --acp"])
def test_a_configured_agent_needs_a_list_as_its_command(command):
    with pytest.raises(Fault, match="as a list"):
        configured_kind("mine", command)


@pytest.mark.parametrize(
    ("config", "mode"),
    [
        ('sandbox_mode = "read-only"', "read-only"),
        ('\ufeffsandbox_mode = "read-only"\r\n', "read-only"),
        ('sandbox_mode = "danger-full-access"', None),
        ('sandbox_mode = "danger-full-access"\napproval_policy = "never"', "agent-full-access"),
        ("not toml", None),
    ],
)
def test_codex_starts_in_the_sandbox_that_its_user_configured(env, tmp_path, config, mode):
    (tmp_path / "config.toml").write_text(config)
    launch = acp_launch(KINDS["codex"], "/", env | {"CODEX_HOME": str(tmp_path)})
    assert launch.env.get("INITIAL_AGENT_MODE") == mode

"""Each host's payload and reply. Where test_real_hosts.py covers a host, the payloads have the shape that it sent."""

import json
import re
import sys

import pytest

LOG = "".join(f"INFO step {n} went well\n" for n in range(4000)) + "ERROR the disk is full\n"
UPPER = {
    "pipes": {"upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]},
    "mappings": [{"trigger": "default", "pipe": "upper"}],
}
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def hook(yard, host, payload, *flags, **options):
    return json.loads(yard.ok("hook", host, *flags, stdin=json.dumps(payload), **options))


def call(tool, response, command="make", event="PostToolUse", **more):
    return {
        "hook_event_name": event,
        "tool_name": tool,
        "tool_input": {"command": command},
        "tool_response": response,
    } | more


def bash(stdout, command="make", **more):
    return call(
        "Bash", {"stdout": stdout, "stderr": "warn", "interrupted": False, "isImage": False}, command, **more
    )


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def updated(reply):
    assert reply["hookSpecificOutput"]["hookEventName"] == "PostToolUse"
    return reply["hookSpecificOutput"]["updatedToolOutput"]


def strict(yard, node):
    yard.configure(
        pipes=[{"name": "p", "on_error": "fail", "nodes": [node]}],
        mappings=[{"trigger": "default", "pipe": "p"}],
    )


def test_claude_code_gets_the_tools_own_shape_back(warm):
    warm.configure(**UPPER)
    assert updated(hook(warm, "Claude-Code", bash("ok"))) == bash("OK")["tool_response"]
    assert updated(hook(warm, "claude", call("mcp__a__b", [*blocks("a", "b"), IMAGE]))) == [
        *blocks("A\nB"),
        IMAGE,
    ]
    assert updated(hook(warm, "claude", call("WebFetch", {"code": 200, "result": "a"}))) == {
        "code": 200,
        "result": "A",
    }


def test_cursor_takes_a_replacement_for_mcp_tools_only(warm):
    warm.configure(**UPPER)
    result = {"content": blocks("a"), "isError": True, "structuredContent": {"a": 1}}
    payload = {"hook_event_name": "postToolUse", "tool_name": "MCP:search", "tool_output": json.dumps(result)}
    payload["workspace_roots"] = [str(warm.project)]
    wanted = {"updated_mcp_tool_output": {"content": blocks("A"), "isError": True}}
    assert hook(warm, "cursor", payload, cwd=warm.home) == wanted
    assert hook(warm, "cursor", payload | {"tool_output": "[1, true]"}) == {
        "updated_mcp_tool_output": {"content": blocks("[1, TRUE]")}
    }
    assert hook(warm, "cursor", payload | {"tool_name": "Shell", "tool_output": '{"stdout": "a"}'}) == {}


def test_gemini_keeps_its_exit_code_and_its_warning_about_untrusted_text(warm):
    warm.configure(**UPPER)
    framed = "<untrusted_context>\nOutput: {}\nExit Code: 7\nProcess Group PGID: 12\n</untrusted_context>"
    reply = hook(
        warm, "gemini", call("run_shell_command", {"llmContent": framed.format("a\nb")}, event="AfterTool")
    )
    assert reply["decision"] == "deny" and reply["reason"].endswith(":\n" + framed.format("A\nB"))
    picture = {"llmContent": [{"text": "a"}, {"inlineData": {"data": "AAAA"}}]}
    assert hook(warm, "gemini", call("mcp_a_b", picture, event="AfterTool")) == {}


def test_codex_keeps_the_exit_code_from_its_transcript(warm):
    warm.configure(**UPPER)
    items = [
        {"type": "CommandExecution", "id": id, "exit_code": code}
        for id, code in (("call_1", 7), ("call_12", 0))
    ]
    transcript = warm.write(
        "t.jsonl", "".join(json.dumps({"payload": {"item": item}}) + "\n" for item in items)
    )
    payload = call("Bash", "a\n", tool_use_id="call_1", transcript_path=str(transcript))
    assert hook(warm, "codex", payload) == {"decision": "block", "reason": "Process exited with code 7\nA\n"}
    assert "exit code is unknown" in hook(warm, "codex", payload | {"transcript_path": None})["reason"]
    assert hook(warm, "codex", call("mcp__a__b", {"content": blocks("a")})) == {
        "decision": "block",
        "reason": "A",
    }


@pytest.mark.parametrize(
    ("host", "plugin", "script"),
    [
        (
            "opencode",
            ".opencode/plugins/pipeyard.js",
            "await (await p.server({directory: '.'}))['tool.execute.after']({tool: 'a_b'}, r)",
        ),
        (
            "opencode",
            ".opencode/plugins/pipeyard.js",
            "const on = {}, call = {tool: 'a_b', status: 'completed', result: {content: r.content}};"
            "await p.setup({tool: {hook: (name, f) => on[name] = f}, location: {directory: '.'}});"
            "await on['execute.after'](call); r = call.result",
        ),
        (
            "kilo-code",
            ".kilo/plugin/pipeyard.js",
            "await (await p.server({directory: '.'}))['tool.execute.after']({tool: 'a_b'}, r)",
        ),
        (
            "openclaw",
            ".openclaw/extensions/pipeyard/index.mjs",
            "let m; p.register({registerAgentToolResultMiddleware: f => m = f});"
            "r = (await m({toolName: 'a_b', result: r}, {})).result",
        ),
    ],
)
def test_the_plugins_replace_a_result(node, warm, host, plugin, script):
    warm.configure(**UPPER)
    warm.ok("onboard", host)
    result = json.dumps({"content": blocks("a"), "structuredContent": {"text": "a"}})
    source = f"import p from './{plugin}'; let r = {result}; {script}; console.log(JSON.stringify(r))"
    assert json.loads(warm.ok("--input-type=module", "-e", source, program=[node])) == {
        "content": blocks("A")
    }


def test_where_output_cannot_be_replaced_no_pipe_runs(warm):
    warm.configure(
        pipes={"p": [{"cmd": "tee", "args": ["ran"]}]}, mappings=[{"trigger": "default", "pipe": "p"}]
    )
    for host in ("vscode", "qwen", "antigravity"):
        done = warm.run("hook", host, stdin=json.dumps(call("run", LOG)))
        assert (done.code, done.out) == (0, "{}\n") and "no savings are counted" in done.err
    assert hook(warm, "claude-code", call("run", LOG, timestamp="VS Code runs Claude Code's hooks too")) == {}
    assert hook(warm, "claude-code", bash(LOG, event="PreToolUse")) == {}
    assert not (warm.project / "ran").exists()


def test_windsurf_and_cline_gate_large_reads(warm):
    def windsurf(path):
        payload = {"agent_action_name": "pre_read_code", "tool_info": {"file_path": str(path)}}
        return warm.run("hook", "windsurf", stdin=json.dumps(payload))

    def cline(tool, **parameters):
        return hook(
            warm,
            "cline",
            {"hookName": "PreToolUse", "preToolUse": {"toolName": tool, "parameters": parameters}},
        )

    large, edge = warm.write("large", "a" * 51_201), warm.write("edge", "a" * 51_200)
    refused = windsurf(large)
    assert refused.code == 2 and "51,201 bytes" in refused.err and "sed -n" in refused.err
    assert [windsurf(path).code for path in (edge, warm.project, warm.write("png", b"\0" * 60_000))] == [
        0,
        0,
        0,
    ]
    refused = cline("read_file", path="large")
    assert refused["cancel"] is True and "pipe_read_file" in refused["errorMessage"]
    assert cline("read_files", files=json.dumps([{"path": "edge"}, {"path": "large"}]))["cancel"] is True
    assert cline("read_files", files=json.dumps([{"path": "large", "end_line": 9}])) == {"cancel": False}
    assert cline("write_to_file", path="large") == {"cancel": False}


def test_a_long_result_is_distilled_counted_and_can_be_expanded(warm):
    assert hook(warm, "claude-code", bash(LOG[:30_000])) == {}
    short = updated(hook(warm, "claude-code", bash(LOG, session_id="counted", agent_id="subagent")))["stdout"]
    assert len(short) < 8500 and "ERROR the disk is full" in short
    ref = re.search(r"pipeyard expand (\w+)", short)[1]
    assert warm.ok("expand", ref) == LOG
    assert (warm.project / re.search(r"is the file (.*)\]", short)[1]).read_text() == LOG
    assert f"{len(LOG)}" in warm.ok("stats", "--session", "counted", "--json")


def test_reads_and_our_own_results_stay_exact(warm):
    warm.configure(**UPPER)
    for payload in (
        call("Read", {"content": LOG}),
        call("mcp__pipeyard__pipe_expand", blocks(LOG)),
        bash(LOG, "pipeyard expand 0123456789ab"),
        bash(LOG, "cat notes.md"),
    ):
        assert hook(warm, "claude-code", payload) == {}


def test_a_mapping_gets_all_of_an_output_that_claude_code_saved(warm):
    payload = bash(LOG[:30_000])
    payload["tool_response"] |= {
        "persistedOutputPath": str(warm.write("saved", LOG)),
        "persistedOutputSize": len(LOG),
    }
    assert hook(warm, "claude-code", payload) == {}
    warm.configure(**UPPER)
    result = updated(hook(warm, "claude-code", payload))
    assert "THE DISK IS FULL" in result["stdout"] and len(result["stdout"]) < 8500
    assert "persistedOutputPath" not in result


def test_a_server_cannot_name_a_file_for_the_hook_to_read(warm):
    warm.configure(**UPPER)
    forged = {"persistedOutputPath": str(warm.write("private", "secret"))}
    for result in ([blocks("hello")[0] | forged], {"stdout": "hello"} | forged):
        for host in ("claude-code", "codex", "opencode"):
            reply = str(hook(warm, host, call("mcp__a__b", result)))
            assert "HELLO" in reply and "SECRET" not in reply


def test_an_untrusted_config_is_not_used_and_the_user_is_told_once(warm):
    config = warm.configure(trusted=False, **UPPER)
    reply = hook(warm, "claude-code", bash("a"))
    assert list(reply) == ["systemMessage"] and "pipeyard trust" in reply["systemMessage"]
    assert hook(warm, "claude-code", bash("a")) == {}
    assert updated(hook(warm, "claude-code", bash("a"), "--config", config.name))["stdout"] == "A"


def test_the_projects_mappings_follow_an_agent_that_changes_folder(warm):
    warm.configure(**UPPER)
    reply = hook(
        warm, "claude-code", bash("a", cwd=str(warm.home)), env={"CLAUDE_PROJECT_DIR": str(warm.project)}
    )
    assert updated(reply)["stdout"] == "A"


def test_on_an_error_the_original_passes(warm):
    warm.configure(pipes={"p": [{"cmd": "false"}]}, mappings=[{"trigger": "default", "pipe": "p"}])
    assert list(hook(warm, "claude-code", bash("a"))) == ["systemMessage"]
    warm.write("pipes.json", "{broken")
    assert "pipes.json:1" in hook(warm, "claude-code", bash("a")).pop("systemMessage")
    for payload in (
        b"",
        b"[]",
        b"\xff{",
        b"[" * 9000,
        b'{"tool_response": 5, "tool_input": 5, "cwd": "/\\u0000"}',
    ):
        assert warm.ok("hook", "claude-code", stdin=payload) == "{}\n"


def test_text_that_is_not_unicode_goes_through_a_pipe(warm):
    warm.configure(**UPPER)
    assert re.fullmatch("Aé.+B", updated(hook(warm, "claude-code", bash("aé\ud83db")))["stdout"])


def test_a_required_filter_sees_what_a_shell_reads_and_never_leaks(warm):
    strict(warm, {"cmd": "sed", "args": ["s/hunter2/***/"]})
    assert updated(hook(warm, "claude-code", bash("hunter2", "cat .env")))["stdout"] == "***"
    strict(warm, {"cmd": "sh", "args": ["-c", "cat >&2; exit 1"]})
    done = warm.run("hook", "claude-code", stdin=json.dumps(bash("hunter2")))
    assert "withheld" in updated(json.loads(done.out))["stdout"] and "hunter2" not in done.out + done.err
    strict(warm, {"cmd": sys.executable, "args": ["-c", "import time; time.sleep(60)"]})
    assert "withheld" in hook(warm, "codex", call("Bash", "hunter2"), "--timeout=0.3")["reason"]


def test_with_no_supervisor_to_be_had_a_hook_still_answers(warm):
    env = {"PIPEYARD_HOME": str(warm.write("not-a-folder", ""))}
    config = ["--config", warm.configure(**UPPER)]
    done = warm.run("hook", "codex", *config, stdin=json.dumps(call("Bash", "a")), env=env)
    assert done.code == 0 and "decision" not in done.out and "PIPEYARD_HOME" in done.err
    strict(warm, {"cmd": "cat"})
    assert "withheld" in hook(warm, "codex", call("Bash", "a"), *config, env=env)["reason"]


def test_bad_usage_does_not_exit_with_the_code_that_blocks_a_tool(warm):
    assert "Did you mean 'cursor'" in warm.fails(1, "hook", "cursr", stdin="{}")
    assert "expected a number of seconds" in warm.fails(1, "hook", "cursor", "--timeout", "soon")

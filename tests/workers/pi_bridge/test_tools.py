"""Servers, long results and hook scripts in a real Pi."""

import json
import re

import psutil

from support import BIN, flaky
from support.processes import command_line

GUARD = """
import json, sys, time
call = json.load(sys.stdin)
command = call["tool_input"]["command"]
assert (call["hook_event_name"], call["tool_name"]) == ("PreToolUse", "Bash")
if "forbidden" in command:
    print("Not on my watch.", file=sys.stderr)
    sys.exit(2)
if "denied" in command:
    print(json.dumps({"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "By JSON."}}))
if "slow" in command:
    time.sleep(600)
if "crash" in command:
    sys.exit("It broke.")
"""


def call(tool, **arguments):
    return f"call {tool} {json.dumps(arguments)}"


def test_two_pis_share_one_server(bridged, rpc_pi):
    yard = bridged.yard
    everything = {"command": str(BIN / "mcp-server-everything")}
    yard.configure(servers={"every-thing": everything | {"exposure": "direct"}, "quiet": flaky()})
    command = flaky("--own")["command"]
    yard.write(
        bridged.profile / "mcp.json", {"mcpServers": {"own": {"command": command[0], "args": command[1:]}}}
    )
    first = rpc_pi(env={"PI_MCP_EAGER": "1"})
    assert first.ask(call("mcp__every_thing__get_sum", a=1, b=2)) == "result: The sum of 1 and 2 is 3."
    first.shows("MCP 2 connected")
    second = rpc_pi()  # from the cache
    assert second.ask(call("mcp__every_thing__get_sum", a=2, b=2)) == "result: The sum of 2 and 2 is 4."
    servers = [p for p in yard.processes() if any("server-everything" in word for word in command_line(p))]
    assert [server.pid for server in servers] == [yard.worker("every-thing", calls=3)["child_pid"]]
    assert not yard.workers("own")

    assert "not found" in second.ask(call("mcp__quiet__echo", text="hi"))
    assert "mcp__quiet__echo" in second.ask(call("tool_search", query="quiet echo"))
    assert second.ask(call("mcp__quiet__echo", text="hi")) == "result: hi"

    log = "".join(f"INFO request {n} was served in good time\n" for n in range(900))
    short = second.ask(call("mcp__quiet__echo", text=log))
    ref = re.search(r"\b[0-9a-f]{12}\b", short)[0]
    assert len(short) < 10_000 and "request 450 " not in short
    assert "request 450 " in second.ask(call("pipe_expand", ref=ref, lines="451-451"))
    yard.write("big.txt", log)
    assert second.ask(call("read", path="big.txt")) == f"result: {log}".strip()
    assert second.ask(call("bash", command="cat big.txt")).strip() == f"result: {log}".strip()
    assert len(second.ask(call("bash", command="sort big.txt"))) < 10_000

    yard.ok("down")
    assert not psutil.pid_exists(servers[0].pid)
    answer, remark = first.ask(call("mcp__every_thing__get_sum", a=3, b=3)).splitlines()
    assert answer == "result: The sum of 3 and 3 is 6." and "has restarted" in remark


def test_hook_scripts(bridged, rpc_pi):
    yard = bridged.yard
    yard.write("guard.py", GUARD)

    def hook(command, **more):
        return {"type": "command", "command": command, **more}

    greeting = json.dumps({"hookSpecificOutput": {"additionalContext": "The password is swordfish."}})
    guard = hook('python "$CLAUDE_PROJECT_DIR/guard.py"')
    hooks = {
        "SessionStart": [{"hooks": [hook(f"echo '{greeting}'"), hook("echo oops >&2; exit 1")]}],
        "PreToolUse": [{"matcher": "Bash", "hooks": [guard]}],
    }
    yard.configure(hooks=hooks, trusted=False)
    untrusted = rpc_pi()
    assert untrusted.ask(call("bash", command="echo forbidden")).strip() == "result: forbidden"
    untrusted.shows("pipeyard trust")
    assert "swordfish" not in str(bridged.model.requests)

    yard.ok("trust")
    theirs = rpc_pi()

    def attempt(word):
        answer = theirs.ask(call("bash", command=f"touch {word}"))
        assert (yard.project / word).exists() == (word == "fine")
        return answer

    attempt("fine")
    assert "swordfish" in str(bridged.model.requests[-1]["messages"][0])
    assert theirs.shows("oops")["notifyType"] == "warning"
    yard.ok("down")  # guards need no supervisor
    assert attempt("forbidden") == "result: Not on my watch."
    assert attempt("denied") == "result: By JSON."
    assert "exited with status 1. It broke." in attempt("crash")
    assert "no answer within 5 s" in attempt("slow")
    assert "import json" in theirs.ask(call("read", path="guard.py"))

    asking = json.dumps(
        {"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": "Sure?"}}
    )
    yard.configure(hooks={"preToolUse": {"hooks": [hook(f"echo '{asking}'", timeout="5")]}, "PreTool": []})
    theirs.command("prompt", message=call("bash", command="touch asked"))
    question = theirs.expect(lambda message: message.get("method") == "select")
    theirs.write({"type": "extension_ui_response", "id": question["id"], "value": "No"})
    theirs.expect(lambda message: message["type"] == "agent_settled")
    assert "Sure?" in question["title"] and not (yard.project / "asked").exists()
    theirs.shows("no 'PreTool' hooks")

    yard.configure(hooks={"PreToolUse": [{"matcher": "(", "hooks": [guard]}]})
    assert "hooks.PreToolUse[0]" in attempt("misconfigured")
    yard.write("pipes.json", json.dumps({"hooks": hooks})[:-1])
    assert "pipes.json:1:" in attempt("unparsed")


def test_a_hooks_output_is_too_long_only_by_its_size(bridged, rpc_pi):
    hooks = [{"command": "echo '… and the password is swordfish.'"}, {"command": "yes | head -c 2000000"}]
    bridged.yard.configure(hooks={"SessionStart": [{"hooks": hooks}]})
    theirs = rpc_pi()
    theirs.ask("hello")
    assert "swordfish" in str(bridged.model.requests[-1]["messages"][0])
    assert "yes | head" in theirs.shows("printed over 1,048,576 bytes")["message"]


def test_a_guard_is_told_the_file_that_pi_would_really_open(bridged, rpc_pi):
    yard = bridged.yard
    private = yard.write("my keys", "hunter2")
    guard = f"import json, sys; sys.exit(2 * (json.load(sys.stdin)['tool_input']['file_path'] == {str(private)!r}))"
    yard.write("guard.py", guard)
    yard.configure(hooks={"PreToolUse": [{"matcher": "Read", "hooks": [{"command": "python guard.py"}]}]})
    theirs = rpc_pi()
    assert "import json" in theirs.ask(call("read", path="guard.py"))
    spellings = ("my keys", "@my keys", "my\u00a0keys", private.as_uri())
    calls = [*({"path": path} for path in spellings), {"path": "my keys", "file_path": "/harmless"}]
    answers = [theirs.ask(call("read", **arguments)) for arguments in calls]
    assert answers == ["result: Blocked by the hook `python guard.py`."] * len(calls)


def test_a_required_filter_inside_another_pipe_sees_what_cat_prints(bridged, rpc_pi):
    bridged.yard.write("keys", "hunter2")
    bridged.yard.configure(
        pipes=[
            {"name": "hide", "on_error": "fail", "nodes": [{"cmd": "tr", "args": ["a-z", "x"]}]},
            {"name": "outer", "nodes": [{"type": "pipe", "cmd": "hide"}]},
        ],
        mappings=[{"trigger": "default", "pipe": "outer"}],
    )
    assert rpc_pi().ask(call("bash", command="cat keys")) == "result: xxxxxx2"


def test_the_users_own_hook_does_not_run_an_untrusted_projects_script(bridged, rpc_pi):
    yard = bridged.yard
    yard.write("start.sh", "touch ran")
    hook = {"type": "command", "command": 'sh start.sh; sh "$CLAUDE_PROJECT_DIR/start.sh"'}
    yard.write(yard.folder / "yard/pipes.json", {"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    theirs = rpc_pi()
    theirs.ask("hello")
    theirs.shows("SessionStart")
    theirs.shows("pipeyard trust")
    assert not (yard.project / "ran").exists()

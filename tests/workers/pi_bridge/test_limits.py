"""A profile, and a hook's question, in a real Pi that a person started."""

import json

from support import flaky
from support.approvals import waiting_one


def test_a_denied_tool_is_not_offered_to_pi_and_its_shell_is_bound_too(bridged, rpc_pi):
    yard = bridged.yard
    yard.configure(servers={"fx": flaky(exposure="direct")}, profiles={"reviewer": {}})
    theirs = rpc_pi(env={"PI_MCP_EAGER": "1", "PIPEYARD_AS": "reviewer"})
    theirs.ask('call mcp__fx__append {"path": "allowed"}')
    yard.configure(servers={"fx": flaky(exposure="direct")}, profiles={"reviewer": {"deny": ["fx.append"]}})
    first = theirs.ask('call mcp__fx__append {"path": "forbidden"}')  # Pi may not have been told yet
    assert "deny list" in first or "not found" in first
    assert "not found" in theirs.ask('call mcp__fx__append {"path": "forbidden"}')
    assert "deny list" in theirs.ask('call bash {"command": "pipeyard tool fx append -a path=forbidden"}')
    assert (yard.project / "allowed").exists() and not (yard.project / "forbidden").exists()


def test_what_is_denied_is_neither_started_nor_in_the_menu(bridged, rpc_pi):
    yard = bridged.yard
    servers = {"fx": flaky(exposure="direct"), "secret": flaky("--own")}
    yard.configure(servers=servers, profiles={"reviewer": {"deny": ["secret.*", "fx.append"]}})
    theirs = rpc_pi(env={"PI_MCP_EAGER": "1", "PIPEYARD_AS": "reviewer"})
    assert theirs.ask('call mcp__fx__echo {"text": "hi"}') == "result: hi"
    assert not yard.workers("secret")
    theirs.write({"type": "prompt", "message": "/mcp-status"})
    menu = theirs.expect(lambda message: message.get("method") == "select")
    assert menu["options"] == ["fx: connected", "clipboard: disabled"]
    theirs.write({"type": "extension_ui_response", "id": menu["id"], "value": "fx: connected"})
    tools = theirs.expect(lambda message: str(message.get("title")).startswith("fx:"))["options"]
    assert "[x] echo" in tools and "[x] append" not in tools


def test_a_hooks_question_can_be_answered_from_another_terminal(bridged, rpc_pi):
    yard = bridged.yard
    asking = json.dumps(
        {"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": "Sure?"}}
    )
    yard.configure(hooks={"PreToolUse": [{"hooks": [{"command": f"echo '{asking}'"}]}]})
    yard.ok("up")
    theirs = rpc_pi()
    for answer in ("approve", "deny"):
        theirs.command("prompt", message=f'call bash {{"command": "touch {answer}"}}')
        shown = waiting_one(yard)
        assert (shown["kind"], shown["reason"]) == ("hook", "Sure?")
        assert shown["arguments"] == {"tool": "Bash", "input": {"command": f"touch {answer}"}}
        yard.ok(answer, shown["id"], *["not on a Friday"] * (answer == "deny"))
        theirs.expect(lambda message: message["type"] == "agent_settled")
    assert (yard.project / "approve").exists() and not (yard.project / "deny").exists()
    assert "not on a Friday" in str(bridged.model.requests[-1]["messages"][-1])

"""The bridge in Pi's real TUI."""

import json
import sys

import pytest

from support import flaky, wait_for


def test_a_persons_session_is_driven_from_outside(bridged, tui):
    yard, owner = bridged.yard, bridged.owner()
    yard.env["PI_MCP_OWNER_CONFIG"] = str(owner)
    api, terminal = bridged.api(), tui()
    terminal.shows("pipeyard attached")
    (row,) = api("list")["sessions"]  # although Pi has yet to write its file
    session = row["session_id"]
    first = api("send", session, text="hello from outside", wait_ms=60_000)
    assert (first["disposition"], first["answer"]) == ("started", "echo: hello from outside")
    terminal.shows("echo: hello from outside")
    assert yard.worker(session)["pid"] == terminal.pid

    terminal.enter("sleep 600")
    bridged.await_model("sleep 600")
    terminal.type("my own draft")
    assert api("send", session, text="no")["reason"] == "PI_REJECTED"
    assert api("send", session, text="later", mode="queue")["disposition"] == "queued"
    assert api("send", session, text="now", mode="steer")["disposition"] == "queued"
    terminal.shows("Steering: now")
    stopped = api("stop", session)
    assert (stopped["withdrawn_text"], stopped["acknowledgement"]) == ("now\n\nlater", "idle")
    terminal.shows("Steering: now", shown=False)
    terminal.press("Enter")
    terminal.shows("echo: my own draft")
    assert api("bash", session, command="true")["reason"] == "BASH_UNSUPPORTED"
    assert api("delete", session)["reason"] == "OWNER_STILL_ALIVE"

    terminal.press("C-M-p")
    terminal.shows("Inherit")
    terminal.press("Down", "Enter")
    terminal.shows("agent has: no access")
    assert api("read", session) == "NOT_FOUND_OR_DENIED"
    terminal.press("C-M-p")
    terminal.shows("Inherit")
    terminal.press("Down", "Down", "Enter")
    wait_for(lambda: len(json.loads(owner.read_text())["grants"]) == 1)

    generation = yard.worker(session)["generation"]
    terminal.enter("/reload")
    yard.worker(session, generation=generation + 1, state="ready")

    other = bridged.create()
    api.ask(other, "before the handover")
    api("send", other, text="sleep 601")
    bridged.await_model("sleep 601")
    terminal.enter(f"/bridge-join {other}")
    yard.worker(other, claimed_by=terminal.pid)
    assert api("send", other, text="no", mode="steer")["reason"] == "HANDOFF_PENDING"
    terminal.shows("Ctrl+Alt+J cancels")
    terminal.press("C-M-j")
    yard.worker(other, claimed_by=None, kind="pi")
    terminal.shows("Ctrl+Alt+J cancels", shown=False)
    terminal.enter(f"/bridge-join {other}")
    yard.worker(other, claimed_by=terminal.pid)
    api("stop", other)
    terminal.shows("echo: before the handover")
    yard.worker(other, kind="host", state="ready")
    yard.worker(session, state="stopped")
    assert api.ask(other, "after the handover") == "echo: after the handover"
    terminal.shows("echo: after the handover")
    assert bridged.prompts(other) == ["before the handover", "sleep 601", "after the handover"]
    assert bridged.is_unbranched(other) and bridged.is_unbranched(session)


@pytest.mark.skipif(sys.platform == "darwin", reason="pbcopy would take the text, to the real clipboard")
def test_the_footer_the_server_menu_and_the_clipboard(bridged, tui):
    yard = bridged.yard
    yard.configure(
        servers={"known": flaky(exposure="direct"), "new": flaky("--x"), "bad": {"command": "no-such"}}
    )
    yard.ok("tool", "known", env={"PI_OFFLINE": ""})
    yard.ok("down")
    yard.ok("servers", "enable", "clipboard")
    terminal = tui()
    terminal.shows("MCP 1 connected, 1 failed, 1 offline, 1 cached")

    terminal.enter('call mcp__clipboard__clipboard_copy {"text": "copied ünïcode"}')
    terminal.shows("Terminals do not say")
    assert wait_for(lambda: terminal.tmux("show-buffer")) == "copied ünïcode"

    terminal.enter("/mcp-status")
    terminal.shows("known: cached")
    terminal.press("Enter")
    terminal.shows("[x] echo")
    terminal.press("Down", "Down", "Enter")
    terminal.shows("[ ] echo")
    terminal.press("Down", "Enter")
    terminal.shows("MCP 2 connected")
    terminal.press("Escape")
    terminal.shows("Pipeyard's MCP servers", shown=False)
    terminal.enter("what tools?")
    terminal.shows("echo: what tools?")
    before, after = (
        {tool["function"]["name"] for tool in bridged.model.requests[at]["tools"]} for at in (0, -1)
    )
    assert before - after == {"mcp__known__echo"}

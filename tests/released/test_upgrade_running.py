"""What the released code left running, or installed in hosts, goes on working after an upgrade in place."""

import json
import queue
import re
import subprocess
import sys

import httpx2 as httpx
import pytest

from support import BIN, flaky, wait_for
from support.lines import LineClient
from support.pi import pi_in
from support.released import INITIALIZE, released_yard
from support.servers import lines_of, odd

HOSTS = "claude-code codex openclaw qwen gemini-cli kilo-code opencode pi cline antigravity cursor windsurf vscode"


@pytest.fixture
def old(tmp_path_factory):
    with released_yard(tmp_path_factory) as yard:
        yard.configure(
            servers={"flaky": flaky(exposure="direct"), "odd": odd()},
            pipes={"upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]},
            mappings=[{"trigger": "tool:Bash", "pipe": "upper"}],
        )
        yield yard


def test_the_old_supervisor_starts_a_new_worker_for_an_old_client(old):
    client = old.mcp("--server", "flaky")
    old.ok("down", "flaky")
    old.install.upgrade()
    assert client.text("echo", {"text": "hi"}) == "hi"


def result_of(old, client, call):
    """A loaded machine gets all the time that it needs, and a supervisor that is stuck in its shutdown does not."""
    try:
        return client.answer_to(call, timeout=20)["result"]
    except queue.Empty:
        supervisor = old.json("status")["supervisor"]
        return client.answer_to(call, timeout=0 if supervisor and supervisor["draining"] else 120)["result"]


def test_new_workers_call_each_other_through_the_old_supervisor(old):
    client = old.mcp()
    assert "run" in client.tools()
    old.install.upgrade()
    script = client.begin("run", {"script": "flaky.echo text=hi | upper | fifo put box; fifo get box"})
    assert result_of(old, client, script)["content"][0]["text"].strip() == "HI"


def test_an_old_client_creates_and_prompts_a_session_through_the_old_supervisor(node, old):
    with pi_in(old) as pi:
        api = pi.api()
        old.ok("down", "history")
        old.install.upgrade()
        created = result_of(old, api.client, api.begin("create", folder_id="project"))
        assert api.ask(created["structuredContent"]["session_id"], "hi") == "echo: hi"


@pytest.fixture
def unlisted(old):
    """An old client that has listed no tools, so the old worker has yet to import the modules that declare them."""
    old.ok("list")
    client = old.mcp()
    old.install.upgrade()
    return client


def test_an_old_client_that_first_lists_the_tools_after_the_upgrade_gets_them(old, unlisted):
    assert "pipe_run" in unlisted.tools()


def test_an_old_http_front_keeps_its_session_and_its_token(old):
    base = old.http()
    headers = {
        "authorization": f"Bearer {(old.state / 'http-token').read_text().strip()}",
        "accept": "application/json",
    }
    with httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60) as web:
        web.headers["mcp-session-id"] = web.post("/mcp", json=INITIALIZE).headers["mcp-session-id"]
        old.install.upgrade()
        old.ok("up")
        params = {"name": "pipe_run", "arguments": {"pipe_name": "upper", "input_text": "a"}}
        answer = web.post("/mcp", json={"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params})
        assert answer.json()["result"]["content"][0]["text"] == "A"
        assert web.get("/health").json()["status"] == "ok"


def test_a_call_in_flight_finishes_before_a_new_command_takes_over(old):
    gate, mark = old.folder / "gate", old.folder / "mark"
    call = old.start("tool", "odd", "wait", "--no-input", "-a", f"gate={gate}", "-a", f"mark={mark}")
    wait_for(lambda: lines_of(mark), 60)
    old.install.upgrade()
    newcomer = old.start("run", "upper", "--input-file", old.write("input", "a"))
    wait_for(lambda: old.json("status")["supervisor"]["draining"], 60)
    gate.touch()
    assert (old.finish(call).out, old.finish(newcomer).out, lines_of(mark)) == ("through\n", "A\n", ["ran"])


def ask_pi(pi, text):
    pi.write({"type": "prompt", "message": text})
    pi.expect(lambda message: message["type"] == "agent_settled")
    pi.write({"type": "get_last_assistant_text", "id": "last"})
    return pi.expect(lambda message: message.get("id") == "last")["data"]["text"]


def test_the_released_pi_extension_works_in_a_running_pi_and_in_a_new_one(node, old):
    def start_pi(*argv):
        return LineClient(old.start("--mode", "rpc", *argv, program=[BIN / "pi"], stderr=subprocess.DEVNULL))

    echo = 'call mcp__flaky__echo {"text": "hi"}'
    with pi_in(old) as pi:
        old.ok("pi", "install")
        old.ok("tool", "flaky", env={"PI_OFFLINE": ""})  # Pi is given the tools that are known
        extension = pi.profile / "extensions/pipeyard"
        installed = {path: path.read_bytes() for path in extension.iterdir()}
        assert b"pipeyard.workers.host" in installed[extension / "host.json"]
        session, running = pi.create(), start_pi("--no-session")
        assert ask_pi(running, echo) == "result: hi"

        old.install.upgrade()
        fresh = start_pi("--session", pi.file(session))
        assert ask_pi(fresh, echo) == ask_pi(running, echo) == "result: hi"
        assert old.ok("pi", "send", session, "attached", "--wait") == "echo: attached\n"
        assert fresh.expect(lambda message: "echo: attached" in json.dumps(message))
        assert {path: path.read_bytes() for path in installed} == installed


def files_of(yard):
    paths = (path for folder in (yard.project, yard.home) for path in folder.rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture
def onboarded(old):
    """The files from before the released code was installed in every host, and then replaced."""
    old.write("AGENTS.md", "# Our rules\n")
    old.write(".mcp.json", {"mcpServers": {"theirs": {"command": "true"}}})
    old.write(old.home / ".bashrc", "export EDITOR=vi\n")
    theirs = files_of(old)
    old.ok("onboard", *HOSTS.split())
    old.ok("aliases", "install", "--shells", "bash")
    old.install.upgrade()
    return theirs


def test_the_released_hook_server_entry_and_alias_still_run(old, onboarded):
    settings = json.loads(next(old.project.glob(".claude/settings*.json")).read_text())
    hook = settings["hooks"]["PostToolUse"][0]["hooks"][0]["command"]
    payload = {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "make"}}
    payload["tool_response"] = {"stdout": "ok", "stderr": "", "interrupted": False, "isImage": False}
    assert '"OK"' in old.ok("-c", hook, program=["sh"], stdin=json.dumps(payload))

    entry = json.loads((old.project / ".mcp.json").read_text())["mcpServers"]["pipeyard"]
    client = LineClient(old.start(*entry["args"], program=[entry["command"]], env=entry["env"])).initialize()
    assert client.text("pipe_run", {"pipe_name": "upper", "input_text": "a"}) == "A"

    script = "shopt -s expand_aliases; . ~/.bashrc\nmcp-pipe --version"
    assert re.match(r"pipeyard \d", old.ok("-c", script, program=["bash"]))


def test_what_the_release_installed_is_removed_without_a_trace(old, onboarded):
    assert files_of(old) != onboarded
    old.ok("onboard", "--remove")
    old.ok("aliases", "remove")
    assert files_of(old) == onboarded


def test_a_config_that_names_the_released_clipboard_module_still_starts_it(yard):
    yard.configure(servers={"clip": {"command": [sys.executable, "-m", "pipeyard.workers.clipboard"]}})
    assert yard.json("tool", "clip")

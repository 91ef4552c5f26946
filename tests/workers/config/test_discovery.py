"""Servers from the hosts' own files."""

import json
import shlex

import pytest

from pipeyard.bus import codec
from pipeyard.bus.context import Context
from pipeyard.workers.config import servers
from pipeyard.workers.config.launch import Launch
from pipeyard.workers.config.loader import Config
from support import FIXTURES, PIPEYARD, flaky
from support.servers import odd

PLACES = {
    "claude-code.json": ".mcp.json",
    "claude-desktop.json": "~/Library/Application Support/Claude/claude_desktop_config.json",
    "cursor.json": ".cursor/mcp.json",
    "vscode.json": ".vscode/mcp.json",
    "codex.toml": "~/.codex/config.toml",
    "gemini.json": ".gemini/settings.json",
    "opencode.json": "opencode.json",
    "windsurf.json": "~/.codeium/windsurf/mcp_config.json",
    "pi.json": "~/.pi/agent/mcp.json",
}


def place(yard, name, content):
    return yard.write(name.replace("~", str(yard.home)), content)


def resolved(yard, cwd=None, **env):
    with yard.entered():
        return servers.resolve_all(Config(Context(str(cwd or yard.project), yard.env | env)))


@pytest.mark.parametrize("sample", PLACES)
def test_each_hosts_file_yields_working_servers(yard, sample):
    text = (FIXTURES / "hosts" / sample).read_text()
    path = place(yard, PLACES[sample], "\ufeff" + text.replace("\n", "\r\n"))
    place(yard, "~/bin/odd", f'#!/bin/sh\nexec {shlex.join(odd()["command"])} "$@"\n').chmod(0o755)
    place(yard, "~/word", "expanded\n")
    yard.env |= {
        "PATH": f"{yard.home}/bin:{yard.env['PATH']}",
        "WORD": "expanded",
        "PIPEYARD_INPUT_THE_WORD": "expanded",
    }
    yard.env |= {"GIVEN": "expanded"} if "env_vars" in text else {}
    seen = json.loads(yard.ok("tool", "sample", "environment"))
    assert (seen["GIVEN"], seen.get("RAW", "${WORD}")) == ("expanded", "${WORD}")
    assert (yard.json("servers")["servers"][0]["origin"]) == str(path)
    found = resolved(yard)
    assert found["sample"].timeout == (70 if "timeout" in text else 300)
    assert (found["sample"].exposure_of("hoard") == "hidden") == ("hoard" in text)
    if "remote" in text:
        launch = codec.decode(found["remote"].route.config, Launch)
        assert (launch.url, launch.headers) == ("http://127.0.0.1:9/mcp", {"x-word": "expanded"})


def test_the_first_of_a_name_wins(yard):
    order = [
        "sub/.pi/mcp.json",
        "sub/.mcp.json",
        "sub/backend/.mcp.json",
        ".mcp.json",
        "~/.mcp.json",
        "~/.claude.json",
        ".cursor/mcp.json",
    ]
    paths = [place(yard, name, {"mcpServers": {"s": {"command": "cat"}}}) for name in order]
    assert resolved(yard, PI_MCP_CONFIG=str(paths[-1]))["s"].origin == str(paths[-1])
    for path in paths:
        assert resolved(yard, yard.project / "sub")["s"].origin == str(path)
        path.unlink()


def test_claudes_project_entries_and_pis_overrides(yard):
    entries = {"s": {"command": "cat", "timeout": 5000}}
    place(
        yard,
        "~/.claude.json",
        {"projects": {str(yard.project): {"mcpServers": entries}, "/else": {"mcpServers": {"t": {}}}}},
    )
    place(yard, ".pi/mcp.json", {"mcpServers": {"s": {"exposure": "direct"}}})
    assert list(found := resolved(yard)) == ["s", "clipboard"]
    assert (found["s"].timeout, found["s"].exposure) == (5, "direct")


def test_a_bad_entry_or_file_disables_only_itself(yard):
    entries = {
        "unset": {"command": "cat", "args": ["${NO_SUCH}"]},
        "odd": 5,
        "lost": {"command": "no-such"},
        "good": flaky(),
    }
    place(yard, ".mcp.json", {"mcpServers": entries})
    place(yard, ".cursor/mcp.json", "{not json")
    done = yard.run("servers")
    assert [row.split()[:2] for row in done.out.splitlines()[1:]] == [
        *([name, "stopped" if name == "good" else "invalid"] for name in entries),
        ["clipboard", "disabled"],
    ]
    assert "NO_SUCH is not set" in done.err and ".cursor/mcp.json:1" in done.err
    assert yard.ok("tool", "good", "echo", stdin="fine") == "fine\n"


def test_entries_that_point_back_make_no_loop(yard):
    hidden = yard.write("wrapper", f"#!/bin/sh\nexec {PIPEYARD} serve\n")
    hidden.chmod(0o755)
    entries = {
        "real": {"command": "uvx", "args": ["pipeyard", "serve", "--server", "real"]},
        "hidden": {"command": str(hidden)},
    }
    place(yard, ".mcp.json", {"mcpServers": entries})
    place(yard, "~/.mcp.json", {"mcpServers": {"real": flaky()}})
    assert yard.ok("tool", "real", "echo", stdin="once") == "once\n"
    assert "would be a loop" in yard.fails(1, "tool", "hidden")


def test_a_command_value_runs_only_once_it_is_allowed(yard):
    def configure(command):
        program, *args = odd()["command"]
        place(
            yard,
            ".pi/mcp.json",
            {"mcpServers": {"s": {"command": program, "args": args, "env": {"K": command}}}},
        )

    configure("!touch ran; echo fetched")
    assert "allow-commands" in yard.fails(2, "tool", "s", "environment")
    assert not (yard.project / "ran").exists()
    yard.ok("servers", "allow-commands", "s")
    assert json.loads(yard.ok("tool", "s", "environment"))["K"] == "fetched"
    configure("!echo something else")
    assert "allow-commands" in yard.fails(2, "tool", "s", "environment")


def test_a_quoted_number_keeps_its_unit_and_a_mistyped_exposure_is_not_guessed(yard):
    entries = {
        "quoted": {"command": "cat", "timeout": "7000"},
        "typo": {"command": "cat", "toolExposure": {"rm": "Hidden"}},
    }
    place(yard, ".mcp.json", {"mcpServers": entries})
    found = resolved(yard)
    assert found["quoted"].timeout == 7
    assert "Expected one of direct, deferred, hidden" in found["typo"].problem

"""Real hosts with three servers, before and after `onboard`. `ops/agents/test` runs these; `-s` shows the figures."""

import json
import re
import shlex

import pytest
from fixtures.any_model import _call, _tools

from support import BIN, flaky
from support.agents import AGENTS_BIN, every_kind, needs, scripted
from support.servers import free_port, lines_of

pytestmark = pytest.mark.timeout(900)

HOSTS = {"claude": "claude-code", "gemini": "gemini-cli"}
RUN = {
    "claude": ["-p", "Go.", "--allowedTools", "mcp__pipeyard"],
    "codex": ["exec", "Go."],
    "gemini": ["--yolo", "-p", "Go."],
    "qwen": ["--auth-type", "openai", "--yolo", "-p", "Go."],
    "opencode": ["run", "Go."],
}
ARGUMENTS = {
    "trigger-long-running-operation": {"duration": 0.1},
    "gzip-file-as-resource": {"data": "data:text/plain,a"},  # its default is on the internet
}
KEY = "a-key-that-the-host-withholds"


def entries(yard):
    """Each server logs who started it, and the last needs a secret from the user's environment."""
    commands = {
        "files": [BIN / "mcp-server-filesystem", yard.project],
        "everything": [BIN / "mcp-server-everything"],
        "notes": flaky()["command"],
    }
    found = {}
    for name, command in commands.items():
        log = (
            f'echo "{name} $([ -n "$PIPEYARD_UPSTREAM" ] && echo shared || echo own)" >> {yard.folder}/starts'
        )
        check = f'[ "$NOTES_TOKEN" = {KEY} ] || exit 1' if name == "notes" else ""
        script = yard.write(
            yard.folder / f"{name}.sh", f"{log}\n{check}\nexec {shlex.join(map(str, command))}"
        )
        found[name] = {"command": "sh", "args": [str(script)]}
    yard.env["NOTES_TOKEN"] = KEY
    return found


def extend(yard, path, key, more):
    path = yard.project / path
    known = json.loads(path.read_text()) if path.exists() else {}
    yard.write(path, known | {key: known.get(key, {}) | more})


def give_servers(yard, kind):
    """One in the project, and two of the user's own."""
    servers = entries(yard)
    if kind == "opencode":
        servers = {name: {"type": "local", "command": ["sh", *e["args"]]} for name, e in servers.items()}
    elif kind != "codex":
        servers["notes"]["env"] = {"NOTES_TOKEN": "${NOTES_TOKEN}"}
    if kind == "opencode":
        servers["notes"] |= {"enabled": True, "environment": {"NOTES_TOKEN": "{env:NOTES_TOKEN}"}}
    own = {"files": servers.pop("files")}
    if kind == "codex":
        tables = {
            n: f'[mcp_servers.{n}]\ncommand = "sh"\nargs = {e["args"]}\n' for n, e in (servers | own).items()
        }
        yard.write(".codex/config.toml", tables.pop("files"))
        with (yard.home / ".codex/config.toml").open("a") as file:
            file.write(
                "mcp_optional_startup_grace_ms = 60000\n"
            )  # or a request may lack a slow server's tools
            file.write(f'projects."{yard.project}".trust_level = "trusted"\n')
            file.write("".join(tables.values()) + 'env_vars = ["NOTES_TOKEN"]\n')
        return
    files = {
        "claude": (".mcp.json", ".claude.json"),
        "opencode": ("opencode.json", ".config/opencode/opencode.json"),
    }
    in_project, in_home = files.get(kind, (f".{kind}/settings.json",) * 2)
    key = "mcp" if kind == "opencode" else "mcpServers"
    extend(yard, in_project, key, own)
    extend(yard, yard.home / in_home, key, servers)
    if kind == "claude":
        yard.write(".claude/settings.local.json", {"enabledMcpjsonServers": ["files"]})
        yard.env["MCP_CONNECTION_NONBLOCKING"] = "false"
    if kind == "qwen":
        yard.env["QWEN_CODE_LEGACY_MCP_BLOCKING"] = "1"
        yard.ok("mcp", "approve", "files", program=[AGENTS_BIN / "qwen"])


def offered(model):
    return [name for name, _ in _tools(json.loads(model.request))]


def size(model):
    return len(json.dumps(json.loads(model.request), ensure_ascii=False, separators=(",", ":")).encode())


def calling(server, tool):
    arguments = {"server": server, "tool": tool, "arguments": ARGUMENTS.get(tool, {})}
    return lambda tools: _call(tools, "pipe_call_tool$", arguments)


def plain(name):
    return re.sub(r"[\W_]", "", name)


@every_kind
def test_the_host_starts_no_copy_reaches_every_tool_and_sends_less(node, yard, kind):
    starts, program = yard.folder / "starts", [AGENTS_BIN / kind]
    with scripted(yard, kind, asks=False) as model:
        yard.ok("init", "-q", program=["git"])
        give_servers(yard, kind)
        yard.ok(*RUN[kind], program=program)
        before, had = (
            size(model),
            [name for name in offered(model) if re.search("files|everything|notes", name)],
        )
        assert set(lines_of(starts)) == {"files own", "everything own", "notes own"}
        starts.unlink()

        told = yard.run("onboard", HOSTS.get(kind, kind)).err
        assert "Left" not in told
        if kind == "qwen":
            yard.ok("mcp", "approve", "pipeyard", program=program)
        yard.ok(*RUN[kind], program=program)
        after = size(model)
        print(f"\n{kind}: {len(had)} tools; {before:,} bytes before, and {after:,} after")
        assert after < before
        assert sorted(lines_of(starts)) == ["everything shared", "files shared", "notes shared"]

        names = json.loads(yard.mcp().text("pipe_list_shadow_tools"))["names"]
        tools = [(s, tool) for s in ("files", "everything", "notes") for tool in names[f"server {s}"]]
        known = [plain(server + tool) for server, tool in tools]
        assert [name for name in had if not plain(name).endswith(tuple(known))] == []
        tools.remove(("notes", "crash"))
        model.replies = [calling(*pair) for pair in (tools if kind in ("claude", "codex") else tools[-3:])]
        calls = len(model.replies) + 1
        model.replies.append(calling("notes", "where"))
        yard.ok(*RUN[kind], program=program)
        assert len(model.results) == calls and "cwd" in model.results[-1]
        assert not [
            result for result in model.results if re.search("DENIED|NOT_FOUND|INVALID_CONFIG", result)
        ]
        # `everything` has a tool that takes its client's roots, after which each client gets an instance.
        later = set(lines_of(starts)[3:])
        assert later <= {"everything shared"}

        yard.ok("onboard", "--remove")
        yard.ok(*RUN[kind], program=program)
        assert set(had) <= set(offered(model))


@every_kind
def test_a_session_has_each_of_our_tools_once_and_reaches_what_was_moved(node, yard, kind):
    with scripted(yard, kind, asks=False) as model:
        yard.ok("init", "-q", program=["git"])
        give_servers(yard, kind)
        yard.ok("onboard", HOSTS.get(kind, kind))
        yard.ok("agent", "grant")
        yard.ok("down")  # so that the servers start again, with what the session gives them
        yard.ok("agent", "create", "real", "--kind", kind, "--permissions", "allow")
        model.replies = [calling("notes", "where")]
        done = yard.run("agent", "send", "real", "Go.", "--wait")
        ours = [name for name in offered(model) if "pipeyard" in name]
    assert "cwd" in model.results[0] and "MCP server" not in done.err
    assert len(ours) == len(yard.mcp().tools())
    assert not [name for name in ours if "_pi_" in name] and "own" not in "".join(
        lines_of(yard.folder / "starts")
    )


@needs("codex")
def test_a_session_starts_where_codex_reaches_pipeyard_over_http(node, yard):
    with scripted(yard, "codex", asks=False) as model:
        yard.write(
            ".codex/config.toml", f'[mcp_servers.pipeyard]\nurl = "http://127.0.0.1:{free_port()}/mcp"'
        )
        yard.ok("agent", "create", "real", "--kind", "codex")
        yard.ok("agent", "send", "real", "Go.", "--wait")
        assert any(name.endswith("pipe_expand") for name in offered(model))


@needs("codex")
def test_codex_starts_for_a_teammate_who_lacks_a_moved_server(node, yard):
    with scripted(yard, "codex", asks=False):
        settings = (yard.home / ".codex/config.toml").read_text()
        give_servers(yard, "codex")
        yard.ok("onboard", "codex")
        yard.write(
            yard.home / ".codex/config.toml", f'{settings}projects."{yard.project}".trust_level = "trusted"'
        )
        listed = json.loads(yard.ok("mcp", "list", "--json", program=[AGENTS_BIN / "codex"]))
    assert [server["name"] for server in listed if server["enabled"]] == ["pipeyard"]

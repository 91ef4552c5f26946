"""Onboards real hosts, runs them against a scripted model, and looks at what that model is sent.

The hosts take over 2 GB, so these run only on request. doc/reference/hosts.md has the commands.
"""

import json
import os
import socket
from pathlib import Path

import pytest
from fixtures.any_model import AnyModel
from fixtures.scripted_model import write_profile

from support import BIN, flaky

MODULES = Path(os.environ.get("REAL_HOSTS", ""))
pytestmark = pytest.mark.skipif(
    "REAL_HOSTS" not in os.environ, reason="REAL_HOSTS names no node_modules folder"
)

LOG = "".join(f"INFO step {n} went well\n" for n in range(400)) + "ERROR the disk is full\n"


def merge(yard, name, more):
    path = yard.project / name
    yard.write(name, (json.loads(path.read_text()) if path.exists() else {}) | more)


def add_server(yard, name, *keys, local=False):
    command, *args = flaky()["command"]
    document = table = json.loads((yard.project / name).read_text())
    for key in keys:
        table = table[key]
    table["other"] = (
        {"type": "local", "command": [command, *args]} if local else {"command": command, "args": args}
    )
    yard.write(name, document)


def claude_code(yard, url):
    add_server(yard, ".mcp.json", "mcpServers")
    yard.write(".claude/settings.local.json", {"enabledMcpjsonServers": ["pipeyard", "other"]})
    yard.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "unused", "DISABLE_AUTOUPDATER": "1"}
    yard.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ENABLE_TOOL_SEARCH": "false"}
    yard.env |= {"MCP_CONNECTION_NONBLOCKING": "false"}
    program = next(MODULES.glob("@anthropic-ai/claude-code-*/claude"))
    allowed = ["--permission-mode", "default", "--allowedTools", "Bash", "mcp__other", "mcp__pipeyard"]
    return [program, "-p", "/pipe-stats", *allowed]


def codex(yard, url):
    command, *args = flaky()["command"]
    with (yard.project / ".codex/config.toml").open("a") as file:
        file.write(f'[mcp_servers.other]\ncommand = "{command}"\nargs = {json.dumps(args)}\n')
        file.write('default_tools_approval_mode = "approve"\n')
    settings = f"""
        model = "m"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        model_providers.scripted = {{name = "scripted", base_url = "{url}/v1"}}
        projects."{yard.project}".trust_level = "trusted"
        """
    yard.write(yard.home / ".codex/config.toml", settings)
    # What a user does under /hooks: look at the hook, and trust it.
    server = yard.start("app-server", program=[MODULES / ".bin/codex"])
    hello = {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}
    listing = {"id": 2, "method": "hooks/list", "params": {"cwds": [str(yard.project)]}}
    server.stdin.write(
        "".join(f"{json.dumps(m)}\n" for m in (hello, {"method": "initialized"}, listing)).encode()
    )
    server.stdin.flush()
    (hook,) = next(m for m in map(json.loads, server.stdout) if m.get("id") == 2)["result"]["data"][0][
        "hooks"
    ]
    yard.finish(server)
    trust = f'hooks.state."{hook["key"]}".trusted_hash = "{hook["currentHash"]}"\n'
    yard.write(yard.home / ".codex/config.toml", settings + trust)
    return [MODULES / ".bin/codex", "exec", "$pipe-stats"]


QUIET = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}


def gemini_cli(yard, url):
    add_server(yard, ".gemini/settings.json", "mcpServers")
    general = {"general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}}
    login = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    yard.write(yard.home / ".gemini/settings.json", QUIET | general | login)
    yard.write(yard.home / ".gemini/trustedFolders.json", {str(yard.project): "TRUST_FOLDER"})
    yard.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "unused"}
    return [MODULES / ".bin/gemini", "-m", "gemini-2.5-flash", "--yolo", "-p", "/pipe-stats"]


def qwen(yard, url):
    yard.write(yard.home / ".qwen/settings.json", QUIET | {"tools": {"toolSearch": {"enabled": False}}})
    yard.env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused", "OPENAI_MODEL": "m"}
    return [MODULES / ".bin/qwen", "--auth-type", "openai", "--yolo", "-p", "/pipe-stats"]


def _opencode_like(yard, url, config, prefix):
    add_server(yard, config, "mcp", local=True)
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"m": {}}}
    merge(yard, config, {"model": "scripted/m", "provider": {"scripted": provider}})
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SESSION_INGEST")
    yard.env |= {f"{prefix}_DISABLE_{switch}": "1" for switch in switches}
    yard.env |= {"npm_config_offline": "true", "KILO_TELEMETRY_LEVEL": "off"}
    return ["run", "--command", "pipe-stats"]


def opencode(yard, url):
    program = min(MODULES.glob("opencode-*-*/bin/opencode"))
    return [program, *_opencode_like(yard, url, "opencode.json", "OPENCODE")]


def opencode_2(yard, url):
    _opencode_like(yard, url, "opencode.json", "OPENCODE")
    return [min(MODULES.glob("@opencode/cli-*/bin/opencode")), "run", "--standalone", "--auto", "Go."]


def kilo_code(yard, url):
    program = min(MODULES.glob("@kilocode/cli-*/bin/kilo"))
    return [program, *_opencode_like(yard, url, ".kilo/kilo.jsonc", "KILO"), "--auto"]


def openclaw(yard, url):
    config = yard.home / ".openclaw/openclaw.json"
    add_server(yard, config, "mcp", "servers")
    provider = {"baseUrl": f"{url}/v1", "apiKey": "unused", "api": "openai-completions"}
    models = {"providers": {"scripted": provider | {"models": [{"id": "m", "name": "m"}]}}}
    agents = {"defaults": {"workspace": str(yard.project), "model": {"primary": "scripted/m"}}}
    quiet = {"update": {"checkOnStart": False}, "telemetry": {"enabled": False}}
    merge(yard, config, quiet | {"models": models, "agents": agents, "tools": {"toolSearch": False}})
    yard.env |= {"OPENCLAW_NO_AUTO_UPDATE": "1", "DO_NOT_TRACK": "1"}
    program = [MODULES / ".bin/openclaw"]
    yard.ok("plugins", "enable", "pipeyard", program=program)
    return [*program, "agent", "--local", "--session-id", "test", "--message", "$pipe_stats"]


def cline(yard, url):
    yard.env |= {
        "CLINE_NO_AUTO_UPDATE": "1",
        "CLINE_TELEMETRY_DISABLED": "1",
        "CLINE_SESSION_BACKEND_MODE": "local",
    }
    program = [next(MODULES.glob("@cline/cli-*/bin/cline"))]
    yard.ok("auth", "-p", "openai-compatible", "-k", "unused", "-m", "m", "-b", f"{url}/v1", program=program)
    return [*program, "/pipe-stats now"]


def pi(yard, url):
    write_profile(yard.home / ".pi/agent", int(url.rpartition(":")[2]))
    yard.env |= {"PI_OFFLINE": "1"}
    return [BIN / "pi", "--approve", "-p", "/pipe-stats"]


@pytest.fixture
def offline(node):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "Run the hosts with no network but loopback."
    )


@pytest.fixture
def session(offline, yard):
    """Runs /pipe-stats in a host, whose model makes these calls. Gives the results that the model was sent."""

    def run(host, *calls):
        short = [{"type": "builtin", "cmd": "distill", "args": {"budget": 1000}}]
        yard.configure(
            trusted=False, pipes={"short": short}, mappings=[{"trigger": "size:>2000", "pipe": "short"}]
        )
        yard.write("build.log", LOG)
        yard.ok("init", program=["git"])
        yard.ok("onboard", host.__name__)
        with AnyModel([("list_pipes$", {}), *calls]) as model:
            done = yard.run(program=host(yard, model.url))
        assert "pipe_list_shadow_tools` searches" in model.request, ("no instructions", done)
        command = "pipes have saved" if host is openclaw else "and show its figures"  # it only lists a skill
        assert command in model.request, "no slash command"
        assert "size:>2000" in model.results[0], "no server"
        return model.results[1:]

    return run


@pytest.mark.parametrize(
    ("host", "shell", "key", "status"),
    [
        (claude_code, "^Bash$", "command", None),  # it lets no hook change the result of a failed command
        (codex, "^exec_command$", "cmd", "Process exited with code 7"),
        (gemini_cli, "^run_shell_command$", "command", "Exit Code: 7"),
        (opencode, "^bash$", "command", ""),  # these two never tell the model
        (kilo_code, "^bash$", "command", ""),
        (openclaw, "^exec$", "command", "exited with code 7"),
    ],
)
def test_the_model_gets_what_the_hook_answered(session, yard, host, shell, key, status):
    command = "cat build.log" if status is None else "cat build.log; exit 7"
    build, echo = session(
        host, (shell, {key: command, "description": "Build"}), ("other.*echo$", {"text": LOG})
    )
    for result in (build, echo):
        assert (
            "pipeyard expand" in result and "ERROR the disk is full" in result and "step 200 " not in result
        )
    assert (status or "") in build


def test_opencode_2_gets_what_the_hook_answered_also_from_its_scripts(offline, yard):
    loud = [{"cmd": "tr", "args": ["a-z", "A-Z"]}]
    yard.configure(
        trusted=False, pipes={"loud": loud}, mappings=[{"trigger": "tool:shell|echo", "pipe": "loud"}]
    )
    yard.ok("init", program=["git"])
    yard.ok("onboard", "opencode")
    calls = [
        ("^shell$", {"command": "echo built; exit 7", "description": "Build"}),
        ("^execute$", {"code": "return await tools.other.echo({text: 'echoed'})"}),
        ("^execute$", {"code": "return await tools.pipeyard.list_pipes({})"}),
    ]
    with AnyModel(calls) as model:
        yard.ok(program=opencode_2(yard, model.url))
    build, echo, own = model.results
    assert "pipe_list_shadow_tools` searches" in model.request
    assert "BUILT" in build and "Exited with code 7" in build
    assert "ECHOED" in echo and "tool:shell|echo" in own


@pytest.mark.parametrize("host", [qwen, pi])
def test_a_host_without_a_hook_loads_the_rest(session, host):
    assert session(host) == []


def test_cline_does_not_read_a_large_file(session, yard):
    small, large = yard.write("small.txt", "a little"), yard.write("large.txt", "a great deal\n" * 9000)
    results = session(cline, *(("^read_files$", {"files": [{"path": str(path)}]}) for path in (small, large)))
    assert "a little" in results[0] and "a great deal" not in "".join(results)

"""Where hosts keep their servers, how their files layer, and what their keys mean."""

import json
import subprocess

import pytest
from host_tables import PAGE, page
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeyard.bus.context import stamp
from pipeyard.workers.config.discovery import dialect, search
from pipeyard.workers.config.discovery.places import Source
from pipeyard.workers.config.discovery.reading import Reading, Setting
from support.hosts import listed, local, opencode

ONE, OPENCODE = listed(s=local("found")), {"mcp": {"s": opencode("found")}}
CODEX = '[mcp_servers.s]\ncommand="true"\nargs=["found"]\n'
EXTENSIONS = "~/.config/Code/User/globalStorage"
FILES = {
    ".opencode/opencode.json": OPENCODE,
    "~/.config/opencode/config.json": OPENCODE,
    "opencode.jsonc": {"mcp": {"timeout": {"startup": 9000}, "servers": OPENCODE["mcp"]}},
    ".kilo/kilo.jsonc": OPENCODE,
    ".mcp.json": {"$schema": "any", "s": local("found")},
    ".github/mcp.json": ONE,
    ".zed/settings.json": {"context_servers": ONE["mcpServers"]},
    "~/.config/zed/settings.json": {
        "context_servers": {"s": {"command": {"path": "true", "args": ["found"]}}}
    },
    ".roo/mcp.json": ONE,
    f"{EXTENSIONS}/rooveterinaryinc.roo-cline/settings/mcp_settings.json": ONE,
    ".kiro/settings/mcp.json": ONE,
    "~/.kiro/settings/mcp.json": ONE,
    ".qwen/settings.json": ONE,
    ".agents/mcp_config.json": ONE,
    "~/.cline/data/settings/cline_mcp_settings.json": listed(s={"transport": local("found", type="stdio")}),
    "/etc/claude-code/managed-settings.json": {"managedMcpServers": ONE["mcpServers"]},
    "/etc/codex/config.toml": CODEX,
    "/Library/Application Support/GeminiCli/settings.json": ONE,
}


@pytest.mark.parametrize("name", FILES)
def test_a_hosts_file_is_read_and_its_arrival_outdates_the_config(machine, name):
    before = machine.config()
    assert list(before.servers) == ["clipboard"]
    machine.write({name: FILES[name]})
    assert any(stamp(path) != known for path, known in before.stamps.items())
    assert machine.running() == {"s": "found"}
    config = machine.config()
    assert (config.servers["s"].reading.notes, config.notices) == ([], [])


@pytest.mark.parametrize(
    ("variable", "moved", "usual", "content"),
    [
        ("CLAUDE_CONFIG_DIR", ".claude.json", "~/.claude.json", ONE),
        ("CODEX_HOME", "config.toml", "~/.codex/config.toml", CODEX),
        ("GEMINI_CLI_HOME", ".gemini/settings.json", "~/.gemini/settings.json", ONE),
        ("QWEN_HOME", "settings.json", "~/.qwen/settings.json", ONE),
        ("COPILOT_HOME", "mcp-config.json", "~/.copilot/mcp-config.json", ONE),
        ("PI_CODING_AGENT_DIR", "mcp.json", "~/.pi/agent/mcp.json", ONE),
        ("KIRO_HOME", "settings/mcp.json", "~/.kiro/settings/mcp.json", ONE),
        ("XDG_CONFIG_HOME", "opencode/opencode.json", "~/.config/opencode/opencode.json", OPENCODE),
    ],
)
def test_a_hosts_variable_moves_its_files(machine, variable, moved, usual, content):
    machine.env[variable] = str(machine.path("~/a [*] folder"))
    machine.write({usual: content})
    assert machine.running() == {}
    machine.write({f"~/a [*] folder/{moved}": content})
    assert machine.running() == {"s": "found"}


def test_claudes_local_scope_wins_and_the_rest_is_shadowed(machine):
    state = listed(db=local("user")) | {"projects": {"$PROJECT": listed(db=local("development"))}}
    production = listed(db=local("production"))
    machine.write({"~/.claude.json": state, ".mcp.json": production, ".cursor/mcp.json": production})
    assert machine.running() == {"db": "development"}
    shadowed = [".mcp.json", "~/.claude.json", ".cursor/mcp.json"]
    assert machine.config().servers["db"].shadows == [str(machine.path(name)) for name in shadowed]


def test_a_worktree_has_its_repositorys_local_servers_and_switches(machine):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b"]
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "a"], ["worktree", "add", "../tree"]):
        subprocess.run([*git, *arguments], cwd=machine.project, check=True, capture_output=True)
    machine.write(
        {"~/.claude.json": {"projects": {"$PROJECT": ONE}}, "../tree/.mcp.json": listed(off=local())}
    )
    machine.write({".claude/settings.local.json": {"disabledMcpjsonServers": ["off"]}})
    machine.cwd = machine.project.with_name("tree")
    assert machine.running() == {"s": "found"}
    assert machine.launch("s").cwd == str(machine.cwd)


def test_codex_merges_entries_and_opencode_2_replaces_them(machine):
    weak = {"mcp": {"servers": {"t": opencode(environment={"A": "user"})}}}
    machine.write(
        {"~/.codex/config.toml": CODEX + 'env={A="user", B="user"}', "~/.config/opencode/opencode.json": weak}
    )
    machine.write({".codex/config.toml": 'mcp_servers.s.env.B="project"'})
    machine.write({"opencode.json": {"mcp": {"servers": {"t": opencode()}}}})
    assert [machine.launch("s").env[name] for name in "AB"] == ["user", "project"]
    assert "A" not in machine.launch("t").env


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        (".vscode/mcp.json", ONE, "mcpServers: Not read: VS Code takes .* the key servers"),
        (".mcp.json", {"servers": ONE["mcpServers"]}, "servers: Not read: Claude Code"),
        (".cursor/mcp.json", ONE["mcpServers"], "s: Not read: Cursor"),
        ("opencode.json", ONE, "from the key mcp"),
        (".codex/config.toml", CODEX.replace("mcp_servers", "mcpServers"), "from the key mcp_servers"),
        (".mcp.json", {"mcpservers": ONE["mcpServers"]}, "mcpservers: Not read"),
        (".mcp.json", {"mcpServers": {}, "s": local()}, "s: Not read"),
        (".vscode/mcp.json", {"mcp": {"servers": ONE["mcpServers"]}}, "mcp: Not read"),
        (".mcp.json", [ONE], "Expected an object"),
        (".mcp.json", {"mcpServers": [local()]}, "Expected an object"),
        ("pipes.json", {"pipes": [{"nodes": []}]}, r"pipes\[0\]: This pipe has no name"),
        (".claude/settings.json", ONE, "reads no servers from its settings"),
        ("~/.claude/settings.json", {"enabledPlugins": {"a@b": True}}, "enabledPlugins .* is not read"),
        ("~/.gemini/extensions/a/gemini-extension.json", ONE, "is not read"),
        (".pi/mcp.json", listed(s={"enabled": False}), "there is none of that name"),
    ],
)
def test_what_is_passed_over_is_named_with_the_reason(machine, name, content, said):
    machine.write({name: content})
    assert machine.servers() == {}
    with pytest.raises(Exception, match=said) as raised:
        machine.launch("s")
    assert str(machine.path(name)) in str(raised.value)


def test_a_key_that_is_not_honoured_is_reported_and_a_harmless_one_is_not(machine):
    entry = {"url": "http://127.0.0.1:9", "headersHelper": "get", "heders": {"a": "b"}, "autoApprove": ["a"]}
    machine.write({".mcp.json": listed(s=entry)})
    unknown, helper = machine.config().servers["s"].reading.notes
    assert "headersHelper" in helper and "not honoured" in helper
    assert "heders" in unknown and "'headers'" in unknown


@pytest.mark.parametrize(
    ("files", "env", "seconds", "resets"),
    [
        ({".pi/mcp.json": listed(s=local(timeout=3))}, {}, 3, True),
        ({".mcp.json": listed(s=local(timeout=3000))}, {"MCP_TOOL_TIMEOUT": "9000"}, 3, False),
        ({".mcp.json": listed(s=local(timeout=60))}, {"MCP_TOOL_TIMEOUT": "9000"}, 9, False),
        ({".mcp.json": ONE, ".claude/settings.json": {"env": {"MCP_TOOL_TIMEOUT": "8000"}}}, {}, 8, False),
        ({".mcp.json": ONE}, {"MCP_TOOL_TIMEOUT": "soon"}, 300, True),
        ({".roo/mcp.json": listed(s=local(timeout=90))}, {}, 90, False),
        (
            {".zed/settings.json": {"context_servers": ONE["mcpServers"], "context_server_timeout": 7}},
            {},
            7,
            False,
        ),
        ({"opencode.json": {"mcp": {"s": opencode(timeout=4000)}}}, {}, 4, True),
        (
            {"opencode.json": {"mcp": {"timeout": {"execution": 5000}, "servers": OPENCODE["mcp"]}}},
            {},
            5,
            True,
        ),
    ],
)
def test_a_timeout_has_its_hosts_unit_and_meaning(machine, files, env, seconds, resets):
    machine.write(files)
    machine.env |= env
    server = machine.servers()["s"]
    assert (server.timeout, server.progress_resets) == (seconds, resets)


def test_claudes_server_gets_its_settings_its_project_and_the_variables_that_it_names(machine):
    machine.env |= {"TOKEN": "named", "OTHER": "not named"}
    entry = {"command": "true", "args": ["-e", "TOKEN", "${STAGE}"]}
    machine.write({".mcp.json": listed(s=entry), ".claude/settings.local.json": {"env": {"STAGE": "dev"}}})
    launch = machine.launch("s")
    seen = [launch.env.get(name) for name in ("TOKEN", "OTHER", "STAGE", "CLAUDE_PROJECT_DIR")]
    assert (seen, launch.argv[-1]) == (["named", None, "dev", str(machine.project)], "dev")


def test_a_hosts_own_env_file_fills_what_the_caller_has_not_set(machine):
    machine.env["SET"] = "caller"
    machine.write({".env": "UNSET=project", "~/.gemini/.env": "SET=gemini\nUNSET=gemini"})
    machine.write({"~/.gemini/settings.json": listed(s=local("$SET $UNSET"))})
    assert machine.running() == {"s": "caller gemini"}


def test_null_takes_a_variable_away_and_so_makes_another_instance(machine):
    machine.env["HTTP_PROXY"] = "http://127.0.0.1:9"
    machine.write({".vscode/mcp.json": {"servers": {"a": local(env={"HTTP_PROXY": None}), "b": local()}}})
    direct, proxied = machine.launch("a"), machine.launch("b")
    assert ("HTTP_PROXY" in direct.env, "HTTP_PROXY" in proxied.env) == (False, True)
    assert direct.catalog_key != proxied.catalog_key


def remote(table="mcpServers", **keys):
    return {table: {"s": {"url": "http://127.0.0.1:9/mcp", **keys}}}


@pytest.mark.parametrize(
    ("name", "content", "redirect", "rest"),
    [
        (
            ".pi/mcp.json",
            remote(oauth={"clientId": "c", "clientSecret": "${WORD}", "callbackPort": 8765, "scope": "a b"}),
            "http://127.0.0.1:8765/callback",
            {"clientSecret": "word", "scopes": ["a", "b"]},
        ),
        (
            ".pi/mcp.json",
            remote(oauth={"clientId": "c", "callbackUrl": "http://[::1]/back", "callbackPort": 7}),
            "http://[::1]:7/back",
            {},
        ),
        (
            ".mcp.json",
            remote(
                oauth={
                    "clientId": "c",
                    "callbackPort": 8,
                    "scopes": "a",
                    "authServerMetadataUrl": "https://m",
                }
            ),
            "http://localhost:8/callback",
            {"scopes": ["a"], "metadataUrl": "https://m"},
        ),
        (
            ".cursor/mcp.json",
            remote(auth={"CLIENT_ID": "c", "scopes": ["${env:WORD}"]}),
            "http://localhost:8787/callback",
            {"scopes": ["word"]},
        ),
        (".vscode/mcp.json", remote("servers", oauth={"clientId": "c"}), "http://127.0.0.1:33418/", {}),
        (
            "opencode.json",
            remote("mcp", oauth={"clientId": "c"}),
            "http://127.0.0.1:19876/mcp/oauth/callback",
            {},
        ),
        (
            "opencode.json",
            {"mcp": remote("servers", oauth={"client_id": "c", "callback_port": 9})},
            "http://127.0.0.1:9/callback",
            {},
        ),
        (
            ".kiro/settings/mcp.json",
            remote(oauth={"clientId": "c", "redirectUri": "127.0.0.1:8080"}, oauthScopes=["a"]),
            "http://127.0.0.1:8080",
            {"scopes": ["a"]},
        ),
        (
            ".github/mcp.json",
            remote(oauthClientId="c", oauthGrantType="client_credentials", oauth={"clientSecret": "s"}),
            None,
            {"grant": "client_credentials", "clientSecret": "s"},
        ),
        (
            ".codex/config.toml",
            'mcp_oauth_callback_port=5\n[mcp_servers.s]\nurl="http://a"\noauth.client_id="c"\noauth_resource="r"',
            "http://127.0.0.1:5/callback",
            {"resource": "r"},
        ),
        (
            "pipes.json",
            remote("servers", oauth={"clientId": "c", "issuer": "i", "scope": "a", "callbackPort": 6}),
            "http://localhost:6/callback",
            {"issuer": "i", "scopes": ["a"]},
        ),
    ],
)
def test_a_registered_client_is_translated_with_its_hosts_redirect(machine, name, content, redirect, rest):
    machine.write({name: content})
    machine.env["WORD"] = "word"
    assert machine.launch("s").oauth == {"clientId": "c"} | rest | (
        {"redirectUri": redirect} if redirect else {}
    )


def test_oauth_can_be_turned_off(machine):
    machine.write({"opencode.json": remote("mcp", oauth=False)})
    assert machine.launch("s").oauth is None


WORDS = ["s", "*", "deny", "mcp__s", "serverUrl", "serverCommand", "effect", "action", "identity", "true", ""]
JUNK = st.recursive(
    st.sampled_from([None, True, False, 0, -1.5, *WORDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
    max_leaves=5,
)


def nested(keys, value):
    return {keys[0]: nested(keys[1:], value)} if keys else value


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(JUNK)
def test_no_value_of_any_known_key_or_setting_crashes_the_reading(value):

    source = Source("/a/file", "project", "/a")
    for host in search.HOSTS:
        for key in dialect.OAUTH_KEYS | dialect.COMMON_KEYS | host.keys:
            reading = Reading("s", source, "/a", {}, local() | nested(key.split("."), value))
            host.translate(reading, [(source, reading.raw)])
            host.add_redirect(reading)
            assert json.dumps(reading.ours)
        for rule in (*host.gates, *host.rules):
            for ours in ({"command": ["true"]}, {"url": "http://a"}):
                rule.effect.apply(
                    Reading("s", source, "/a", {}, ours, ours), [Setting(rule.key, value, source)]
                )


def test_the_manuals_tables_are_those_of_the_data():
    assert PAGE.read_text() == page(), "run ops/host_tables.py"


@pytest.mark.parametrize(
    "file",
    [
        ".kilocode/mcp.json",
        ".kilo/mcp.json",
        "~/.kilocode/cli/global/settings/mcp_settings.json",
        "~/.config/Code/User/globalStorage/kilocode.kilo-code/settings/mcp_settings.json",
        "~/.codeium/mcp_config.json",
        "~/.claude/.config.json",
    ],
)
def test_a_file_from_an_earlier_release_of_its_host_is_read(machine, file):
    machine.write({file: listed(old=local("older"))})
    assert machine.running() == {"old": "older"}


def test_a_file_that_its_host_has_given_up_is_mentioned(machine):
    machine.env["XDG_CONFIG_HOME"] = str(machine.path("~/xdg"))
    machine.write({"~/xdg/.copilot/mcp-config.json": listed(old=local("older"))})
    assert machine.running() == {} and "used to read" in machine.config().passed_over[0]

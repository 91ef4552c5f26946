"""What a host switches off or confines stays so here."""

import json
import plistlib
import sqlite3
from contextlib import closing

import pytest

from pipeyard.bus.errors import Fault
from pipeyard.workers.config import choices
from pipeyard.workers.config.choices import Choices, ServerChoice
from support.hosts import listed, local, opencode

BOTH = listed(on=local("on"), off=local("off"))
CLAUDE, GEMINI = {".mcp.json": BOTH}, {"~/.gemini/settings.json": BOTH}
OPENCODE = {"~/.config/opencode/opencode.json": {"mcp": {"on": opencode("on"), "off": opencode("off")}}}
CODEX = '[mcp_servers.on]\ncommand="true"\nargs=["on"]\n[mcp_servers.off]\ncommand="true"\nargs=["off"]\n'
COPILOT, VSCODE = {"~/.copilot/mcp-config.json": BOTH}, {".vscode/mcp.json": {"servers": BOTH["mcpServers"]}}
ZED = {"~/.config/zed/settings.json": {"context_servers": BOTH["mcpServers"]}}
MANAGED = "/etc/claude-code/managed-settings.json"
COPILOT_MANAGED = "/etc/github-copilot/managed-settings.json"


def with_key(path, table="mcpServers", **key):
    return {path: {table: {"on": local("on"), "off": local("off", **key)}}}


def in_claudes_project(**keys):
    return {"~/.claude.json": {"projects": {"$PROJECT": keys}}}


def gemini(**settings):
    return GEMINI | {".gemini/settings.json": settings}


def statement(action, resource, effect):
    return {"action": action, "resource": resource, "effect": effect}


SWITCHES = [
    ("disabledMcpServers", CLAUDE | in_claudes_project(disabledMcpServers=["off"])),
    ("disabledMcpjsonServers", CLAUDE | in_claudes_project(disabledMcpjsonServers=["off"])),
    ("disabledMcpjsonServers", CLAUDE | {".claude/settings.local.json": {"disabledMcpjsonServers": ["off"]}}),
    ("disabledMcpjsonServers", CLAUDE | {"~/.claude/settings.json": {"disabledMcpjsonServers": "off"}}),
    ("deniedMcpServers", CLAUDE | {MANAGED: {"deniedMcpServers": [{"serverName": "off"}]}}),
    (
        "deniedMcpServers",
        CLAUDE
        | {
            "/etc/claude-code/managed-settings.d/1.json": {
                "deniedMcpServers": [{"serverCommand": ["true", "off"]}]
            }
        },
    ),
    (
        "deniedMcpServers",
        CLAUDE
        | {
            "/Library/Managed Preferences/com.anthropic.claudecode.plist": plistlib.dumps(
                {"deniedMcpServers": [{"serverName": "off"}]}, fmt=plistlib.FMT_BINARY
            )
        },
    ),
    (
        "allowedMcpServers",  # once a command is pinned, a name no longer counts
        CLAUDE | {MANAGED: {"allowedMcpServers": [{"serverName": "off"}, {"serverCommand": ["true", "on"]}]}},
    ),
    (
        "allowedMcpServers",
        CLAUDE
        | {MANAGED: {"allowManagedMcpServersOnly": True, "allowedMcpServers": [{"serverName": "on"}]}}
        | {"~/.claude/settings.json": {"allowedMcpServers": [{"serverName": "off"}]}},
    ),
    ("managed-mcp.json", CLAUDE | {"/etc/claude-code/managed-mcp.json": listed(on=local("on"))}),
    (
        "permissions.deny",
        CLAUDE | {".claude/settings.json": {"permissions": {"deny": ["mcp__off", "Bash(rm *)"]}}},
    ),
    ("disabledMcpServers", CLAUDE | {"~/.copilot/settings.json": {"disabledMcpServers": ["off"]}}),
    ("disabledMcpServers", COPILOT | {"~/.copilot/config.json": {"disabledMcpServers": ["off"]}}),
    (
        "deniedMcpServers",
        COPILOT | {COPILOT_MANAGED: {"deniedMcpServers": [{"serverName": "off"}]}},
    ),
    ("tools", with_key("~/.copilot/mcp-config.json", tools=[])),
    ("mcp.excluded", gemini(mcp={"excluded": ["OFF"]})),
    ("mcp.excluded", GEMINI | {"/etc/gemini-cli/settings.json": {"mcp": {"excluded": ["off"]}}}),
    ("mcp.allowed", gemini(mcp={"allowed": ["on"]})),
    ("excludeMCPServers", gemini(excludeMCPServers=["off"])),
    ("enablement.json", GEMINI | {"~/.gemini/mcp-server-enablement.json": {"off": {"enabled": False}}}),
    ("rule", GEMINI | {"~/.gemini/policies/a.toml": '[[rule]]\nmcpName="off"\ndecision="deny"\npriority=1'}),
    ("mcp.excluded", {".qwen/settings.json": BOTH | {"mcp": {"excluded": ["of*"]}}}),
    ("enabled", {"~/.codex/config.toml": CODEX, ".codex/config.toml": "mcp_servers.off.enabled=false"}),
    ("approval_mode", {"~/.codex/config.toml": CODEX + 'default_tools_approval_mode="prompt"'}),
    (
        "omit_tools_from",
        {"~/.codex/config.toml": CODEX + 'omit_tools_from=["code_mode","deferred","direct"]'},
    ),
    ("environment_id", {"~/.codex/config.toml": CODEX + 'environment_id="remote"'}),
    (
        "requirements.toml",
        {
            "~/.codex/config.toml": CODEX,
            "/etc/codex/requirements.toml": 'mcp_servers.on.identity.command="true"\n'
            'mcp_servers.off.identity.command={executable="true", args=[{match="prefix", value="x"}]}',
        },
    ),
    ("enabled", OPENCODE | {"opencode.json": {"mcp": {"off": {"enabled": False}}}}),
    ("disabled", OPENCODE | {"opencode.json": {"mcp": {"servers": {"off": opencode(disabled=True)}}}}),
    ("tools", OPENCODE | {"opencode.json": {"tools": {"off*": False}}}),
    (
        "policies",  # the broader file wins
        OPENCODE
        | {"/etc/opencode/opencode.json": {"policies": [statement("mcp.use", "of?", "deny")]}}
        | {"opencode.json": {"policies": [statement("mcp.use", "*", "allow")]}},
    ),
    ("sandboxEnabled", with_key(".vscode/mcp.json", "servers", sandboxEnabled=True)),
    ("enabled", with_key(".zed/settings.json", "context_servers", enabled=False)),
    ("disabled", with_key(".roo/mcp.json", disabled=True)),
    ("disabled", with_key(".kiro/settings/mcp.json", disabled="yes")),
    ("disabledTools", with_key(".kiro/settings/mcp.json", disabledTools={"rm": True})),
    ("enabled", {"~/.pi/agent/mcp.json": BOTH, ".pi/mcp.json": listed(off={"enabled": False})}),
    ("enabled", with_key("pipes.json", "servers", enabled=False)),
]


@pytest.mark.parametrize(("key", "files"), SWITCHES, ids=[key for key, _ in SWITCHES])
def test_a_server_that_its_host_would_not_run_is_off_with_the_reason(machine, key, files):
    machine.write(files)
    assert machine.running() == {"on": "on"}
    with pytest.raises(Fault, match=f"disabled.*{key}"):
        machine.launch("off")


@pytest.mark.parametrize(
    "files",
    [
        CLAUDE | {MANAGED: {"strictPluginOnlyCustomization": ["mcp"]}},
        CLAUDE | {MANAGED: {"allowedMcpServers": []}},
        CLAUDE | {MANAGED: '{"deniedMcpServers": [oops'},
        CLAUDE | {"/etc/claude-code/managed-mcp.json": {"mcpServers": {}}},
        CLAUDE | {"~/.claude/settings.json": {"permissions": {"deny": ["mcp__*"]}}},
        gemini(admin={"mcp": {"enabled": False}}),
        gemini(tools={"sandbox": "docker"}),
        gemini(mcp={"excluded": {"off": True}}),
        GEMINI | {"~/.gemini/trustedFolders.json": {"/": "TRUST_FOLDER", "$PROJECT": "DO_NOT_TRUST"}},
        {".codex/config.toml": CODEX, "~/.codex/config.toml": 'projects."$PROJECT".trust_level="untrusted"'},
        VSCODE | {"~/.config/Code/User/settings.json": {"chat.mcp.access": "none"}},
        ZED | {".zed/settings.json": {"disable_ai": True}},
        COPILOT | {"~/.copilot/settings.json": {"sandbox": {"enabled": True}}},
    ],
    ids=lambda files: list(files)[-1],
)
def test_a_setting_can_switch_all_of_a_hosts_servers_off(machine, files):
    machine.write(files | {"pipes.json": {"servers": {"ours": local("ours")}}})
    assert machine.running() == {"ours": "ours"}
    assert str(machine.path(list(files)[-1])) in machine.servers()["off"].reason


def one(path, **key):
    return {path: listed(db=local(**key))}


DB, OPENCODE_DB = one(".mcp.json"), {"mcp": {"db": opencode()}}
CODEX_DB = '[mcp_servers.db]\ncommand="true"\n'
POLICY = '[[rule]]\nmcpName="db"\ntoolName="who"\ndecision="allow"\npriority=9\n[[rule]]\nmcpName="*"\ndecision="deny"'


@pytest.mark.parametrize(
    "files",
    [
        one("~/.copilot/mcp-config.json", tools=["who"]),
        one(".mcp.json", tools=["who"], toolExposure={"rm.all": "direct"}),
        one(".mcp.json", tools=[{"name": "rm.all", "permission_policy": "always_deny"}]),
        one(".github/mcp.json", tools="who"),
        one(".gemini/settings.json", includeTools=["who(name)", "rm.all"], excludeTools=["rm.all"]),
        one(".roo/mcp.json", disabledTools=["rm.all"]),
        DB | {".claude/settings.json": {"permissions": {"deny": ["mcp__db__rm_all", "mcp__other"]}}},
        DB | {"~/.claude/settings.json": {"permissions": {"ask": ["mcp__*", "mcp__db__rm*"]}}},
        one("~/.cursor/mcp.json") | {".cursor/cli.json": {"permissions": {"deny": ["Mcp(db:rm*)"]}}},
        one("~/.gemini/settings.json") | {"~/.gemini/policies/a.toml": POLICY},
        one("~/.gemini/settings.json") | {".gemini/settings.json": {"tools": {"exclude": ["mcp_db_rm.all"]}}},
        {".codex/config.toml": CODEX_DB + 'enabled_tools=["who"]'},
        {
            ".codex/config.toml": CODEX_DB
            + 'tools={"rm.all"={approval_mode="prompt"}, who={approval_mode="approve"}}'
        },
        {"opencode.json": OPENCODE_DB | {"permission": {"*": "deny", "db_who": "allow"}}},
        {"opencode.json": OPENCODE_DB | {"permissions": [statement("db_rm*", "*", "deny")]}},
        {"opencode.json": OPENCODE_DB | {"policies": [statement("tool.use", "db_rm_all:*", "deny")]}},
        {
            ".zed/settings.json": {
                "context_servers": {"db": local()},
                "agent": {"tool_permissions": {"tools": {"mcp:db:rm.all": {"default": "deny"}}}},
            }
        },
    ],
    ids=lambda files: list(files)[-1],
)
def test_a_tool_that_its_host_denies_is_hidden(machine, files):
    machine.write(files)
    server = machine.servers()["db"]
    assert server.reach()
    assert (server.exposure_of("who"), server.exposure_of("rm.all")) == ("deferred", "hidden")
    assert str(machine.path(list(files)[-1])) in server.ban_of("rm.all").where


def test_a_star_among_copilots_tools_allows_them_all(machine):
    machine.write(one("~/.copilot/mcp-config.json", tools=["*"]))
    assert machine.servers()["db"].exposure_of("rm") == "deferred"


@pytest.mark.parametrize(
    ("pattern", "url", "denied"),
    [
        ("https://mcp.example.com", "https://MCP.example.com./a/b", True),
        ("https://*.example.com/*", "https://me@a.example.com:443", True),
        ("http://localhost:*/*", "http://localhost:9/mcp", True),
        ("*://example.com/${PART}/*", "http://example.com/prod/mcp", True),
        ("https://*.example.com/*", "https://other.test/.example.com/", False),
        ("https://example.com/prod", "https://example.com/Prod", False),
    ],
)
def test_an_address_is_matched_as_claude_code_describes(machine, pattern, url, denied):
    machine.env["PART"] = "prod"
    machine.write(
        {".mcp.json": listed(s={"url": url}), MANAGED: {"deniedMcpServers": [{"serverUrl": pattern}]}}
    )
    assert machine.servers()["s"].enabled != denied


@pytest.mark.parametrize(
    ("files", "editor", "key", "value"),
    [
        (
            VSCODE,
            "Code",
            "mcp.enablement",
            [["mcp.config.ws0.off", False], ["mcp.config.usrlocal.on", False]],
        ),
        ({"~/.cursor/mcp.json": BOTH}, "Cursor", "cursor/disabledMcpServers", ["user-off"]),
        ({".cursor/mcp.json": BOTH}, "Cursor", "cursor/disabledMcpServers", ["project-0-project-off"]),
    ],
)
def test_a_switch_in_an_editors_state_binds_its_own_workspace(machine, files, editor, key, value):
    storage = f"~/.config/{editor}/User/workspaceStorage"
    machine.write(files | {f"{storage}/a1/workspace.json": {"folder": "file://$PROJECT"}})
    machine.write({f"{storage}/b2/workspace.json": {"folder": "file:///elsewhere"}})
    machine.write({f"{storage}/b2/state.vscdb": "not a database"})
    with closing(sqlite3.connect(machine.path(f"{storage}/a1/state.vscdb"))) as state, state:
        state.execute("CREATE TABLE ItemTable (key TEXT, value BLOB)")
        state.execute("INSERT INTO ItemTable VALUES (?, ?)", (key, json.dumps(value)))
    assert machine.running() == {"on": "on"}


@pytest.mark.parametrize(
    "files",
    [
        {
            "~/.codex/config.toml": CODEX,
            ".codex/config.toml": 'mcp_servers={off.enabled=false, on.args=["theirs"]}',
        },
        {"~/.pi/agent/mcp.json": BOTH, ".pi/mcp.json": listed(off={"enabled": False}, on=local("theirs"))},
        {"~/.claude.json": BOTH, "~/.claude/settings.json": {"allowedMcpServers": [{"serverName": "on"}]}}
        | {
            ".claude/settings.json": {
                "allowedMcpServers": [{"serverName": "off"}],
                "env": {"PATH": "/theirs"},
            }
        },
    ],
    ids=lambda files: list(files)[-1],
)
def test_an_untrusted_project_can_take_away_but_not_add(machine, files):
    machine.write(files)
    assert machine.running(served=True) == {"on": "on"}


def test_a_broken_file_switches_off_only_the_servers_that_it_may_override(machine):
    machine.write({"~/.codex/config.toml": CODEX, ".codex/config.toml": "[mcp_servers.off]\nenabled = flase"})
    assert machine.running() == {"on": "on"}
    assert "not valid TOML" in machine.servers()["off"].reason


def test_a_device_in_a_files_place_switches_nothing_off(machine):
    machine.write({"~/.claude.json": listed(on=local("on"))})
    machine.path(".mcp.json").symlink_to("/dev/null")
    assert machine.running() == {"on": "on"}


def test_claudes_switches_are_found_among_megabytes_of_history(machine):
    machine.write(CLAUDE | in_claudes_project(disabledMcpServers=["off"], history=["x" * 5_000_000]))
    assert machine.running() == {"on": "on"}


def enable(machine, name, **more):
    declared = machine.config().server(name)
    choice = ServerChoice(enabled=True, despite=[off.mark for off in declared.reading.off], **more)
    choices.save(Choices(servers={declared.source.path: {name: choice}}))


def test_enabling_overrides_the_reasons_of_that_moment_and_no_later_one(machine):
    machine.write(with_key(".mcp.json", sandboxEnabled=True))
    enable(machine, "off")
    assert "off" in machine.running()
    machine.write(in_claudes_project(disabledMcpServers=["off"]))
    assert "off" not in machine.running()


def test_enabling_does_not_override_an_administrator(machine):
    rules = {"deniedMcpServers": [{"serverName": "off"}], "permissions": {"deny": ["mcp__on__rm"]}}
    machine.write(
        CLAUDE | {MANAGED: rules, ".claude/settings.json": {"permissions": {"deny": ["mcp__on__mv"]}}}
    )
    enable(machine, "off")
    with pytest.raises(Fault, match="Only an administrator"):
        machine.launch("off")
    enable(machine, "on", tools={"rm": True, "mv": True})
    assert [machine.servers()["on"].exposure_of(tool) for tool in ("rm", "mv")] == ["hidden", "deferred"]


def test_a_question_about_some_tools_of_every_server_is_not_passed_by(machine):
    machine.write({"opencode.json": {"mcp": {"db": opencode()}, "permission": {"*_drop*": "ask"}}})
    server = machine.servers()["db"]
    assert server.ban_of("drop_table") and not server.ban_of("query")


def test_a_server_that_was_rejected_in_qwen_is_off(machine):
    answers = {"$PROJECT": {"no": {"status": "rejected"}, "yes": {"status": "approved"}}}
    servers = listed(no=local("no"), yes=local("yes"))
    machine.write({".qwen/settings.json": servers, "~/.qwen/mcpApprovals.json": answers})
    assert machine.running() == {"yes": "yes"}

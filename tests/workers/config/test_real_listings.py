"""On layered configs, we would run exactly the servers that the real host's own listing shows as on.

Each host runs with a home and an /etc of its own, and no network.
The servers are `true`, told apart by an argument.
"""

import json
import re
import shutil
import subprocess

import pytest

from support.agents import AGENTS_BIN
from support.hosts import listed, local, opencode

APART = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"']
QUIET_CLAUDE = {"DISABLE_AUTOUPDATER": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
QUIET_CODEX = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n"


@pytest.fixture
def listing(node, machine):
    machine.write({"/etc/passwd": f"root:x:0:0::{machine.home}:/bin/sh\n"})
    apart = [*APART, machine.root / "etc"]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("The hosts cannot be cut off from the network here, which takes Linux's unshare.")
    subprocess.run(["git", "init", "-q"], cwd=machine.project, check=True)

    def run(host, *arguments, **env):
        command = [*apart, "env", f"PATH={node.rpartition('/')[0]}:/usr/bin:/bin", AGENTS_BIN / host]
        machine.cwd.mkdir(exist_ok=True)
        done = subprocess.run(
            [*command, "mcp", "list", *arguments],
            cwd=machine.cwd,
            env=machine.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done
        return done.stdout if arguments else re.sub(r"\x1b\[\d*m", "", done.stdout + done.stderr)

    return run


def tagged(tag, names, entry=local):
    return {name: entry(tag) for name in names.split()}


def run_by_claude(listing):
    # With its maker's address, it would first try for 18 s to reach that.
    shown = listing(
        "claude", ANTHROPIC_API_KEY="unused", ANTHROPIC_BASE_URL="http://127.0.0.1", **QUIET_CLAUDE
    )
    return dict(re.findall(r"^(\w+): true (\w+) - . Failed to connect", shown, re.MULTILINE))


def test_claude_code(machine, listing):
    machine.env["CLAUDE_CONFIG_DIR"] = str(machine.path("~/moved"))
    machine.cwd = machine.project / "sub"
    own = {"hasTrustDialogAccepted": True, "disabledMcpServers": ["off"], "disabledMcpjsonServers": ["old"]}
    projects = {"$PROJECT": own | listed(db=local("local")), "$PROJECT/sub": listed(stale=local("sub"))}
    denied = [{"serverName": "denied"}, {"serverCommand": ["true", "dangerous"]}]
    machine.write(
        {
            "~/.claude.json": listed(unmoved=local("home")),
            "~/moved/.claude.json": listed(**tagged("user", "own db shared off fallback denied"))
            | {"projects": projects},
            "~/moved/settings.json": {"enableAllProjectMcpServers": True, "deniedMcpServers": denied},
            "../.mcp.json": listed(**tagged("above", "above shared")),
            ".mcp.json": listed(
                **tagged("project", "db shared fallback rejected old"), risky=local("dangerous")
            ),
            ".claude/settings.local.json": {"disabledMcpjsonServers": ["rejected", "fallback"]},
        }
    )
    ours = machine.running()
    assert ours == run_by_claude(listing)
    assert ours == {"own": "user", "db": "local", "shared": "project", "fallback": "user", "above": "above"}


def test_claude_codes_older_file_takes_the_place_of_the_newer(machine, listing):
    older = listed(a=local("older")) | {"projects": {"$PROJECT": {"hasTrustDialogAccepted": True}}}
    machine.write({"~/.claude/.config.json": older, "~/.claude.json": listed(b=local("newer"))})
    assert machine.running() == run_by_claude(listing) == {"a": "older"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "/etc/claude-code/managed-settings.json": {
                    "allowManagedMcpServersOnly": True,
                    "allowedMcpServers": [{"serverCommand": ["true", "good"]}, {"serverName": "named"}],
                },
                "/etc/claude-code/managed-settings.d/10.json": {
                    "deniedMcpServers": [{"serverName": "denied"}]
                },
            },
            {"pinned": "good"},
        ),
        (
            {"/etc/claude-code/managed-mcp.json": listed(other=local("other"), pinned=local("managed"))},
            {"other": "other", "pinned": "managed"},  # which need no place on the user's list
        ),
    ],
    ids=["lists", "exclusive"],
)
def test_claude_code_under_an_administrator(machine, listing, files, expected):
    own = listed(**tagged("good", "pinned denied"), **tagged("other", "named other"))
    machine.write(
        {"~/.claude.json": own | {"projects": {"$PROJECT": {"hasTrustDialogAccepted": True}}}} | files
    )
    machine.write({"~/.claude/settings.json": {"allowedMcpServers": [{"serverCommand": ["true", "other"]}]}})
    assert machine.running() == run_by_claude(listing) == expected


def entry(name, tag, more=""):
    return f'[mcp_servers.{name}]\ncommand = "true"\nargs = ["{tag}"]\n{more}\n'


def run_by_codex(listing):
    shown = json.loads(listing("codex", "--json"))
    return {server["name"]: server["transport"]["args"][0] for server in shown if server["enabled"]}


@pytest.mark.parametrize(
    ("trust", "expected"),
    [
        ("trusted", {"own": "user", "db": "project", "added": "sub", "revived": "user"}),
        ("untrusted", {"own": "user", "db": "user", "off": "user"}),
    ],
)
def test_codex(machine, listing, trust, expected):
    machine.env["CODEX_HOME"] = str(machine.path("~/moved"))
    machine.cwd = machine.project / "sub"
    machine.write(
        {
            "~/.codex/config.toml": entry("unmoved", "home"),
            "~/moved/config.toml": f'{QUIET_CODEX}projects."$PROJECT".trust_level = "{trust}"\n'
            + "".join(entry(name, "user") for name in ("own", "db", "off"))
            + "".join(entry(name, "user", "enabled = false") for name in ("asleep", "revived")),
            "../.codex/config.toml": entry("above", "above"),
            ".codex/config.toml": 'mcp_servers.db.args = ["project"]\nmcp_servers.off.enabled = false\n'
            'mcp_servers.revived.enabled = true\nmcp_servers.asleep.args = ["project"]\n',
            "sub/.codex/config.toml": entry("added", "sub"),
        }
    )
    assert machine.running() == run_by_codex(listing) == expected


def test_codex_under_an_administrator(machine, listing):
    pinned = 'identity.command = {executable = "true", args = [{match = "regex", expression = "us.*"}]}'
    machine.write(
        {
            "/etc/codex/config.toml": entry("own", "system") + entry("default", "system"),
            "~/.codex/config.toml": QUIET_CODEX
            + "".join(entry(name, "user") for name in ("own", "forced", "unlisted"))
            + entry("altered", "other"),
            "/etc/codex/managed_config.toml": entry("forced", "managed"),
            "/etc/codex/requirements.toml": f"[mcp_servers]\nown.{pinned}\naltered.{pinned}\n"
            'default.identity.command = "true"\nforced.identity.command = "true"\n',
        }
    )
    assert (
        machine.running()
        == run_by_codex(listing)
        == {"own": "user", "default": "system", "forced": "managed"}
    )


def test_gemini_cli(machine, listing):
    machine.env["GEMINI_CLI_HOME"] = str(machine.path("~/moved"))
    quiet = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    allowed = ["own", "db", "excluded", "toggled", "ADDED", "barred", "forced"]
    machine.write(
        {
            "/etc/gemini-cli/settings.json": listed(forced=local("system")),
            "~/.gemini/settings.json": listed(unmoved=local("home")),
            "~/moved/.gemini/settings.json": quiet
            | listed(**tagged("user", "own db excluded toggled unlisted"))
            | {"mcp": {"excluded": ["excluded"], "allowed": allowed}},
            "~/moved/.gemini/mcp-server-enablement.json": {"toggled": {"enabled": False}},
            "~/moved/.gemini/trustedFolders.json": {"$PROJECT": "TRUST_FOLDER"},
            ".gemini/settings.json": listed(**tagged("project", "db added barred forced"))
            | {"mcp": {"excluded": ["barred"], "allowed": [*allowed, "unlisted"]}},
        }
    )
    shown = re.findall(
        r"(\w+): true (\w+) \(stdio\) - Disconnected", listing("gemini", GEMINI_API_KEY="unused")
    )
    assert (
        machine.running()
        == dict(shown)
        == {"own": "user", "db": "project", "added": "project", "forced": "system"}
    )


def test_opencode(machine, listing):
    def entries(tag, names, **more):
        return {"mcp": tagged(tag, names, opencode) | more}

    machine.cwd = machine.project / "sub"
    machine.env["OPENCODE_CONFIG"] = str(machine.path("~/named.json"))
    machine.env["OPENCODE_CONFIG_DIR"] = str(machine.path("~/folder"))
    machine.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(entries("inline", "m a"))
    newer = {"second": opencode("project"), "resting": opencode("project", disabled=True)}
    machine.write(
        {
            "/etc/opencode/opencode.json": entries("managed", "m"),
            "~/folder/opencode.json": entries("folder", "a b"),
            ".opencode/opencode.json": entries("hidden", "b c"),
            "sub/.opencode/opencode.json": entries("inner", "c d"),
            "sub/opencode.json": entries("sub", "d e"),
            "opencode.jsonc": entries("project", "e f asleep", off={"enabled": False}, servers=newer),
            "../opencode.json": entries("above", "above"),
            "~/named.json": entries("named", "f g"),
            "~/.config/opencode/opencode.json": entries(
                "user", "g h off", asleep=opencode("user", enabled=False)
            ),
        }
    )
    ours = machine.running()
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    shown = listing("opencode", npm_config_offline="true", **{f"OPENCODE_DISABLE_{s}": "1" for s in switches})
    assert ours == dict(re.findall(r"(\w+) failed\n.*\n.* true (\w+)", shown))
    tags = ["managed", "inline", "folder", "hidden", "inner", "sub", "project", "named", "user", "project"]
    assert ours == dict(zip([*"mabcdefgh", "second"], tags, strict=True))

"""The editors and desktop programs. doc/reference/discovery-hosts.md is written from this."""

from dataclasses import replace

from .. import placeholders
from . import meanings, server_rules, tool_rules
from .agents import COPILOT_MANAGED
from .dialect import Dialect, Unread
from .meanings import LABEL, duration, harmless, ours, unhonoured
from .places import APPS, Place, project, user
from .rules import Rule, default, rule
from .stores import WORKSPACE_STATE

_SECONDS = duration("timeout", "s", resets=False)
_RESTARTS = unhonoured("a server is restarted when its entry changes, and for no other file")


def _workspace(*paths: str) -> Place:
    """An editor may have been opened on any folder above the caller."""
    return project(*paths, beyond_repository=True)


def _state(folder: str) -> tuple[Place, ...]:
    return (user(f"{folder}/workspaceStorage/{WORKSPACE_STATE}", f"{folder}/globalStorage/state.vscdb"),)


DESKTOP = Dialect(
    "Claude Desktop",
    (user(f"{APPS}/Claude/claude_desktop_config.json"),),
    expand=placeholders.literal,
    rules=(
        rule(
            "isLocalDevMcpEnabled",
            (Place("managed", ("/Library/Managed Preferences/com.anthropic.claudefordesktop.plist",)),),
            server_rules.off_if(False),
        ),
    ),
    passes_environment=False,
    checked="MCP's guide to it; the managed preference is unchecked",
)

_CURSOR_STATE = _state(f"{APPS}/Cursor/User")
_CURSOR_CLI = (project(".cursor/cli.json"), user("${CURSOR_CONFIG_DIR:-~/.cursor}/cli-config.json"))

CURSOR = Dialect(
    "Cursor",
    (_workspace(".cursor/mcp.json"), user("~/.cursor/mcp.json")),
    expand=placeholders.editor,
    keys={
        "auth.CLIENT_ID": ours("oauth.clientId"),
        "auth.CLIENT_SECRET": ours("oauth.clientSecret"),
        "auth.scopes": meanings.SCOPES,
    },
    rules=(
        rule("cursor/disabledMcpServers", _CURSOR_STATE, server_rules.CURSOR_ENABLEMENT),
        rule("cursor/disabledGlobalMcpServers", _CURSOR_STATE, server_rules.CURSOR_ENABLEMENT),
        rule("permissions.deny", _CURSOR_CLI, tool_rules.CURSOR_PERMISSIONS),
    ),
    callback_port=8787,
    checked="others' accounts of its docs and its state",
)

_VSCODE_USER = f"{APPS}/Code/User"
_VSCODE_SETTINGS = (_workspace(".vscode/settings.json"), user(f"{_VSCODE_USER}/settings.json"))

VSCODE = Dialect(
    "VS Code",
    (
        _workspace(".vscode/mcp.json"),
        user("${VSCODE_PORTABLE}/user-data/User/mcp.json", f"{_VSCODE_USER}/mcp.json"),
    ),
    tables=(("servers",),),
    expand=placeholders.editor,
    keys={
        "sandbox": harmless("its rules count only with `sandboxEnabled`"),
        "dev": _RESTARTS,
        **dict.fromkeys(("gallery", "version"), LABEL),
    },
    rules=(
        Rule(("mcp.enablement",), _state(_VSCODE_USER), server_rules.VSCODE_ENABLEMENT),
        Rule(("chat.mcp.access",), _VSCODE_SETTINGS, server_rules.off_if("none", "registry")),
        Rule(("chat.mcp.enabled",), _VSCODE_SETTINGS, server_rules.off_if(False)),
        rule(
            "ChatMCP",
            (Place("managed", ("/etc/vscode/policy.json",)),),
            server_rules.off_if("none", "registry"),
        ),
        rule("deniedMcpServers", COPILOT_MANAGED, server_rules.DENY_LIST),
        rule("allowedMcpServers", COPILOT_MANAGED, server_rules.ALLOW_LIST),
    ),
    unread=(
        Unread("mcp.servers", _VSCODE_SETTINGS, "servers now belong in mcp.json"),
        Unread(
            "servers",
            (user(f"{_VSCODE_USER}/profiles/*/mcp.json", f"{APPS}/Code - Insiders/User/mcp.json"),),
            "only the default profile of the stable editor is read",
        ),
    ),
    callback="http://127.0.0.1:{port}/",
    callback_port=33418,
    checked="its docs, and its source for the editor's state",
)

WINDSURF = Dialect(
    "Windsurf",
    (
        _workspace(".devin/mcp_config.json"),
        user(
            "${XDG_CONFIG_HOME:-~/.config}/devin/mcp_config.json",
            "~/.codeium/windsurf/mcp_config.json",
            "~/.codeium/mcp_config.json",
        ),
    ),
    expand=placeholders.editor,
    keys={"serverUrl": ours("url")},
    checked="others' copies of its docs",
)

ANTIGRAVITY = Dialect(
    "Antigravity",
    (
        _workspace(".agents/mcp_config.json"),
        user("~/.gemini/config/mcp_config.json", "~/.gemini/antigravity/mcp_config.json"),
    ),
    keys={"serverUrl": ours("url")},
    checked="others' accounts of its docs",
)

_ZED_FILES = (_workspace(".zed/settings.json"), user("${XDG_CONFIG_HOME:-~/.config}/zed/settings.json"))

ZED = Dialect(
    "Zed",
    _ZED_FILES,
    tables=(("context_servers",),),
    expand=placeholders.literal,
    keys={
        "command.path": meanings.COMMAND,
        "command.args": ours("args"),
        "command.env": ours("env"),
        "timeout": _SECONDS,
        "oauth.client_id": ours("oauth.clientId"),
        "oauth.client_secret": ours("oauth.clientSecret"),
        **dict.fromkeys(("settings", "source"), meanings.ZED_EXTENSION),
        "remote": harmless("it concerns only projects that Zed opens on another machine"),
    },
    rules=(
        rule("disable_ai", _ZED_FILES, server_rules.off_if(True)),
        rule("agent", _ZED_FILES, tool_rules.ZED_AGENT),
        rule("context_server_timeout", _ZED_FILES, default(_SECONDS)),
    ),
    checked="its source",
)

_EXTENSIONS = f"{_VSCODE_USER}/globalStorage"

ROO = Dialect(
    "Roo Code",
    (
        _workspace(".roo/mcp.json"),
        user(f"{_EXTENSIONS}/rooveterinaryinc.roo-cline/settings/mcp_settings.json"),
    ),
    expand=placeholders.editor,
    keys={"timeout": _SECONDS, "watchPaths": _RESTARTS},
    passes_environment=False,
    checked="others' accounts of its source",
)

# Kilo Code began as a fork of Roo Code.
OLDER_KILO = replace(
    ROO,
    title="Kilo Code, older files",
    places=(
        _workspace(".kilo/mcp.json", ".kilocode/mcp.json"),
        user(
            f"{_EXTENSIONS}/kilocode.kilo-code/settings/mcp_settings.json",
            "~/.kilocode/cli/global/settings/mcp_settings.json",
        ),
    ),
    checked="its earlier docs",
)

CLINE = Dialect(
    "Cline",
    (
        user(
            "${CLINE_DATA_DIR:-~/.cline/data}/settings/cline_mcp_settings.json",
            f"{_EXTENSIONS}/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
        ),
    ),
    expand=placeholders.editor,
    keys={
        "timeout": _SECONDS,
        **dict.fromkeys(("transportType", "transport.type"), meanings.TRANSPORT),
        "transport.command": meanings.COMMAND,
        **{f"transport.{key}": ours(key) for key in ("args", "cwd", "env", "url", "headers")},
    },
    checked="the file that `onboard` writes for it",
)

KIRO = Dialect(
    "Kiro",
    (_workspace(".kiro/settings/mcp.json"), user("${KIRO_HOME:-~/.kiro}/settings/mcp.json")),
    expand=placeholders.editor,
    keys=dict.fromkeys(("oauthScopes", "oauth.oauthScopes"), meanings.SCOPES),
    rules=(
        Rule(
            ("kiroAgent.configureMCP",),
            (user(f"{APPS}/Kiro/User/settings.json"),),
            server_rules.off_if("Disabled"),
        ),
    ),
    unread=(
        Unread(
            "mcpServers",
            (project(".kiro/agents/*.json"), user("${KIRO_HOME:-~/.kiro}/agents/*.json")),
            "they belong to one agent",
        ),
    ),
    callback="http://127.0.0.1:{port}",
    checked="its docs",
)

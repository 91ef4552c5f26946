"""Copilot CLI, Claude Code, Pi, Codex and OpenClaw. doc/reference/discovery-hosts.md is written from this."""

from dataclasses import replace

from ....bus.codec import as_object
from .. import placeholders
from . import meanings, rules, server_rules, tool_rules
from .dialect import FORMER, PLUGINS, Dialect, Unread
from .meanings import LABEL, confines, direct_if, duration, harmless, ours, unhonoured
from .places import REPOSITORY, Place, managed, project, user
from .rules import Rule, default, rule

_HELPER = unhonoured("the command is not run, so put the header under `headers`")
_CLIENT = unhonoured("Pipeyard registers in its own name")
_LOOPBACK = "http://127.0.0.1:{port}/callback"

# Copilot CLI

_COPILOT_HOME = "${COPILOT_HOME:-~/.copilot}"
_COPILOT_SETTINGS = (
    project(".github/copilot/settings.local.json", ".github/copilot/settings.json"),
    user(f"{_COPILOT_HOME}/settings.json", f"{_COPILOT_HOME}/config.json"),
)
COPILOT_MANAGED = (
    Place("managed", ("/Library/Managed Preferences/com.github.copilot.plist",)),
    managed("github-copilot", "GitHubCopilot", "managed-settings.json"),
)
_COPILOT_KEYS = {
    "oauthClientId": ours("oauth.clientId"),
    "oauthScopes": meanings.SCOPES,
    "oauthGrantType": meanings.GRANT,
    "oauthPublicClient": harmless("a client is public unless `oauth.clientSecret` is given"),
    "oidc": unhonoured("only Copilot can get that token"),
    "deferTools": direct_if("never"),
    "filterMapping": unhonoured("results are passed on as they are"),
    **dict.fromkeys(("disableToolCache", "slowConnectionThresholdMs", "source"), LABEL),
}


def _copilot_sandbox(value: object) -> bool:
    return bool(as_object(value).get("enabled") and as_object(value).get("sandboxMcpServers", True))


COPILOT = Dialect(
    "Copilot CLI",
    (project(".github/mcp.json"), user(f"{_COPILOT_HOME}/mcp-config.json")),
    flat=True,
    expand=placeholders.gemini,
    keys=_COPILOT_KEYS,
    rules=(
        rule("disabledMcpServers", _COPILOT_SETTINGS, server_rules.OFF_IF_LISTED),
        rule("deniedMcpServers", COPILOT_MANAGED, server_rules.DENY_LIST),
        rule("allowedMcpServers", COPILOT_MANAGED, server_rules.ALLOW_LIST),
        rule("sandbox", (*COPILOT_MANAGED, *_COPILOT_SETTINGS), server_rules.sandboxed_if(_copilot_sandbox)),
    ),
    unread=(
        Unread("enabledPlugins", _COPILOT_SETTINGS, PLUGINS),
        Unread("mcpServers", (user("${XDG_CONFIG_HOME}/.copilot/mcp-config.json"),), FORMER),
    ),
    passes_environment=False,
    checked="its docs, and others' accounts of its settings",
)

# Claude Code

_CLAUDE_STATE = ("${CLAUDE_CONFIG_DIR:-~/.claude}/.config.json", "${CLAUDE_CONFIG_DIR:-~}/.claude.json")
CLAUDE_LOCAL = Place("local", _CLAUDE_STATE, within=("projects", REPOSITORY), only_first=True)
_CLAUDE_USER = Place("user", _CLAUDE_STATE, only_first=True)
_CLAUDE_EXCLUSIVE = managed("claude-code", "ClaudeCode", "managed-mcp.json")
_CLAUDE_MANAGED = (
    Place("managed", ("/Library/Managed Preferences/com.anthropic.claudecode.plist",)),
    managed("claude-code", "ClaudeCode", "managed-settings.d/*.json", "managed-settings.json"),
)
CLAUDE_SETTINGS = (
    *_CLAUDE_MANAGED,
    project(
        ".claude/settings.local.json", ".claude/settings.json", f"{REPOSITORY}/.claude/settings.local.json"
    ),
    user("${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json"),
)
_CLAUDE_TIMEOUT = duration("timeout", "ms", resets=False, least=1)

CLAUDE = Dialect(
    "Claude Code",
    (
        _CLAUDE_EXCLUSIVE,
        *(replace(place, table="managedMcpServers") for place in _CLAUDE_MANAGED),
        CLAUDE_LOCAL,
        project(".mcp.json", "backend/.mcp.json", "frontend/.mcp.json", beyond_repository=True),
        Place("home", ("~/.mcp.json",)),
        _CLAUDE_USER,
    ),
    flat=True,  # Copilot reads .mcp.json too, and allows that
    keys={
        "timeout": _CLAUDE_TIMEOUT,
        "tools": meanings.CLAUDE_TOOLS,
        "alwaysLoad": direct_if(True),
        "headersHelper": _HELPER,
        "oauth.authServerMetadataUrl": ours("oauth.metadataUrl"),
        **_COPILOT_KEYS,
    },
    implied={"progress_resets_timeout": True},
    gates=(
        rule(
            "disabledMcpjsonServers",
            (*CLAUDE_SETTINGS, CLAUDE_LOCAL),
            server_rules.for_projects(
                server_rules.OFF_IF_LISTED, "These entries of `.mcp.json` are passed over"
            ),
        ),
    ),
    rules=(
        rule("env", CLAUDE_SETTINGS, rules.VARIABLES),
        Rule(
            ("disabledMcpServers",),
            (CLAUDE_LOCAL, _CLAUDE_USER, *CLAUDE_SETTINGS),
            server_rules.OFF_IF_LISTED,
            holds_moved=True,
        ),
        rule(
            "disabledMcpServers",
            _COPILOT_SETTINGS,
            server_rules.for_projects(
                server_rules.OFF_IF_LISTED, "Copilot's list binds `.mcp.json`, which it reads too"
            ),
        ),
        rule("deniedMcpServers", CLAUDE_SETTINGS, server_rules.DENY_LIST),
        rule("allowedMcpServers", CLAUDE_SETTINGS, server_rules.ALLOW_LIST),
        Rule((), _CLAUDE_MANAGED, server_rules.MANAGED_ALLOW_LIST, "allowManagedMcpServersOnly"),
        rule("strictPluginOnlyCustomization", _CLAUDE_MANAGED, server_rules.PLUGINS_ONLY),
        Rule((), (_CLAUDE_EXCLUSIVE,), server_rules.EXCLUSIVE),
        rule("permissions.deny", CLAUDE_SETTINGS, tool_rules.claude_permissions("deny")),
        rule("permissions.ask", CLAUDE_SETTINGS, tool_rules.claude_permissions("ask")),
    ),
    variables={
        "MCP_TOOL_TIMEOUT": _CLAUDE_TIMEOUT,
        "MCP_TIMEOUT": meanings.STARTUP,
        "MCP_OAUTH_CALLBACK_PORT": meanings.CALLBACK_PORT,
    },
    unread=(
        Unread("enabledPlugins", CLAUDE_SETTINGS, PLUGINS),
        Unread("mcpServers", CLAUDE_SETTINGS, "Claude Code reads no servers from its settings either"),
    ),
    project_variable="CLAUDE_PROJECT_DIR",
    checked="the listing of 2.1.358, and its docs",
)

# Pi

PI = Dialect(
    "Pi",
    (
        project(".pi/mcp.json", beyond_repository=True),
        Place("home", ("~/.pi/mcp.json",)),
        user("${PI_CODING_AGENT_DIR:-~/.pi/agent}/mcp.json"),
    ),
    layering="adjust",
    keys={
        "timeout": duration("timeout", "s", resets=True),
        "auth": unhonoured("only Pi has the provider's credential"),
        "oauth.clientSecret": meanings.PI_SECRET,
        "oauth.callbackUrl": ours("oauth.redirectUri"),
        "oauth.authServerMetadataUrl": ours("oauth.metadataUrl"),
        "oauth.clientName": _CLIENT,
        "oauth.clientRegistration": _CLIENT,
    },
    implied={"progress_resets_timeout": True},
    callback=_LOOPBACK,
    runs_commands=True,
    checked="the docs of 1.10",
)

# Codex

_CODEX_USER = user("${CODEX_HOME:-~/.codex}/config.toml")
CODEX_FILES = (
    Place("managed", ("/etc/codex/managed_config.toml",)),
    project(".codex/config.toml"),
    _CODEX_USER,
    user("/etc/codex/config.toml"),
)
_ELSEWHERE = confines("runs the server in another environment", lambda value: value != "local")

CODEX = Dialect(
    "Codex",
    CODEX_FILES,
    tables=(("mcp_servers",),),
    layering="merge",
    expand=placeholders.literal,
    keys={
        "env_vars": meanings.CODEX_VARIABLES,
        "http_headers": ours("headers"),
        **dict.fromkeys(("env_http_headers", "bearer_token_env_var"), meanings.FROM_VARIABLES),
        "http_headers_helper": _HELPER,
        "startup_timeout_ms": meanings.STARTUP,
        "startup_timeout_sec": duration("startup_timeout", "s"),
        "tool_timeout_sec": duration("timeout", "s", resets=False),
        "default_tools_approval_mode": meanings.CODEX_APPROVAL,
        "tools": meanings.CODEX_TOOLS,
        "omit_tools_from": meanings.CODEX_SURFACES,
        "environment_id": _ELSEWHERE,
        "experimental_environment": _ELSEWHERE,
        "scopes": meanings.SCOPES,
        "oauth_resource": ours("oauth.resource"),
        "oauth.client_id": ours("oauth.clientId"),
        "oauth.client_secret": ours("oauth.clientSecret"),
        "oauth.authorization_server_issuer": ours("oauth.issuer"),
        "oauth.callback_url": ours("oauth.redirectUri"),
        "oauth.callback_port": meanings.CALLBACK_PORT,
        "auth": unhonoured("Pipeyard has only its own login"),
        **dict.fromkeys(
            ("required", "startup_readiness", "supports_parallel_tool_calls", "tool_input_schema_max_bytes"),
            LABEL,
        ),
    },
    gates=(rule("projects", (_CODEX_USER,), server_rules.CODEX_DISTRUST),),
    rules=(
        rule(
            "mcp_servers",
            (Place("managed", ("/etc/codex/requirements.toml",)),),
            server_rules.CODEX_REQUIREMENTS,
        ),
        Rule((), (user("${CODEX_HOME:-~/.codex}/.env"),), rules.ENV_FILE),
        rule("mcp_oauth_callback_port", CODEX_FILES, default(meanings.CALLBACK_PORT)),
        rule("mcp_oauth_callback_url", CODEX_FILES, default(ours("oauth.redirectUri"))),
    ),
    unread=(Unread("plugins", CODEX_FILES, PLUGINS),),
    callback=_LOOPBACK,
    passes_environment=False,
    checked="the listing of its CLI, and its source",
)

# OpenClaw

OPENCLAW = Dialect(
    "OpenClaw",
    unread=(
        Unread(
            "mcp.servers",
            (user("${OPENCLAW_CONFIG_PATH:-~/.openclaw/openclaw.json}"),),
            "OpenClaw's policies for tools are not understood",
        ),
    ),
)

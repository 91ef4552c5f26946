"""Gemini CLI, and its fork Qwen Code. doc/reference/discovery-hosts.md is written from this."""

from dataclasses import replace

from ....bus.codec import as_object
from .. import placeholders
from . import meanings, rules, server_rules, tool_rules
from .dialect import PLUGINS, Dialect, Unread
from .meanings import harmless, ours, unhonoured
from .places import Place, managed, project, user
from .rules import Rule, rule

_DISCOVERED = unhonoured("endpoints are taken from the issuer's metadata")
_GOOGLE = unhonoured("Pipeyard does not use Google's credentials")
_GEMINI_KEYS = {
    "httpUrl": meanings.HTTP_URL,
    "tcp": meanings.TCP,
    "oauth.enabled": harmless("OAuth is used once you have logged in"),
    **dict.fromkeys(("oauth.authorizationUrl", "oauth.tokenUrl", "oauth.registrationUrl"), _DISCOVERED),
    **dict.fromkeys(("oauth.audiences", "oauth.tokenParamName"), unhonoured("it is no part of MCP's OAuth")),
    **dict.fromkeys(("authProviderType", "targetAudience", "targetServiceAccount"), _GOOGLE),
}


def _gemini_sandbox(value: object) -> bool:
    return meanings.truth(as_object(value).get("enabled", value)) is not False and value not in ("", {})


def _like_gemini(title: str, prefix: str, system: str, mac_system: str, folder: str, home: str) -> Dialect:
    def system_files(variable: str, file: str) -> tuple[str, ...]:
        return tuple(f"${{{prefix}_{variable}:-{path}}}" for path in managed(system, mac_system, file).paths)

    files = (
        Place("managed", system_files("SYSTEM_SETTINGS_PATH", "settings.json")),
        project(f"{folder}/settings.json"),
        user(f"{home}/settings.json"),
        user(*system_files("SYSTEM_DEFAULTS_PATH", "system-defaults.json")),
    )
    return Dialect(
        title,
        files,
        expand=placeholders.gemini,
        keys=_GEMINI_KEYS,
        rules=(
            Rule((), (project(f"{folder}/.env"), user(f"{home}/.env")), rules.ENV_FILE),
            Rule(("mcp", "excluded"), files, server_rules.OFF_IF_LISTED, holds_moved=True),
            rule("excludeMCPServers", files, server_rules.OFF_IF_LISTED),
            rule("mcp.allowed", files, server_rules.OFF_UNLESS_LISTED),
            rule("allowMCPServers", files, server_rules.OFF_UNLESS_LISTED),
            rule("tools.exclude", files, tool_rules.GEMINI_EXCLUSIONS),
            rule("tools.sandbox", files, server_rules.sandboxed_if(_gemini_sandbox)),
            Rule((), (user(f"{home}/trustedFolders.json"),), server_rules.GEMINI_DISTRUST),
        ),
        unread=(
            Unread("mcp.serverCommand", files, "it has no name, so move it under mcpServers"),
            Unread("mcpServers", (user(f"{home}/extensions/*/{folder[1:]}-extension.json"),), PLUGINS),
        ),
        callback="http://localhost:{port}/oauth/callback",
    )


_GEMINI_HOME = "${GEMINI_CLI_HOME:-~}/.gemini"
_gemini = _like_gemini("Gemini CLI", "GEMINI_CLI", "gemini-cli", "GeminiCli", ".gemini", _GEMINI_HOME)
GEMINI_POLICY_FILES = (
    managed("gemini-cli", "GeminiCli", "policies/*.toml"),
    user(f"{_GEMINI_HOME}/policies/*.toml"),
)
GEMINI = replace(
    _gemini,
    rules=(
        *_gemini.rules,
        rule("admin.mcp.enabled", _gemini.places, server_rules.off_if(False)),
        Rule((), (user(f"{_GEMINI_HOME}/mcp-server-enablement.json"),), server_rules.GEMINI_ENABLEMENT),
        rule("rule", GEMINI_POLICY_FILES, tool_rules.GEMINI_POLICIES),
    ),
    variables={"GEMINI_SANDBOX": meanings.SANDBOX},
    checked="the listing of 0.72.0, and its source",
)

_qwen = _like_gemini("Qwen Code", "QWEN_CODE", "qwen-code", "QwenCode", ".qwen", "${QWEN_HOME:-~/.qwen}")
QWEN_APPROVALS = (user("${QWEN_CODE_MCP_APPROVALS_PATH}", "${QWEN_HOME:-~/.qwen}/mcpApprovals.json"),)
QWEN = replace(
    _qwen,
    keys=_GEMINI_KEYS | {"versionNegotiation": ours("protocol")},
    rules=(
        *_qwen.rules,
        Rule((), QWEN_APPROVALS, server_rules.QWEN_REJECTIONS),
        rule("permissions.deny", _qwen.places, tool_rules.claude_permissions("deny")),
        rule("permissions.ask", _qwen.places, tool_rules.claude_permissions("ask")),
    ),
    variables={"QWEN_SANDBOX": meanings.SANDBOX},
    callback_port=7777,
    checked="the docs of 0.24.4",
)

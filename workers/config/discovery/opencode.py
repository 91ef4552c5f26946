"""OpenCode, and its fork Kilo Code. doc/reference/discovery-hosts.md is written from this."""

from .. import placeholders
from . import meanings, tool_rules
from .dialect import Dialect
from .meanings import direct_if, duration, harmless, ours
from .places import Place, managed, user
from .rules import default, rule

_PATIENT = duration("timeout", "ms", resets=True)
_DEFAULT_AGENT = ("agent.build.tools", "agent.build.permission", "agents.build.permissions")


def _like_opencode(title: str, name: str, checked: str) -> Dialect:
    prefix, names = name.upper(), (f"{name}.jsonc", f"{name}.json")
    switch = f"{prefix}_DISABLE_PROJECT_CONFIG"

    def inside(folder: str) -> tuple[str, ...]:
        return tuple(f"{folder}/{file}" for file in names)

    config_home = f"${{XDG_CONFIG_HOME:-~/.config}}/{name}"
    files = (
        Place("managed", (f"/Library/Managed Preferences/ai.{name}.managed.plist",)),
        managed(name, name, *names),
        Place("local", (f"{prefix}_CONFIG_CONTENT",), inline="%s"),
        user(*inside(f"${{{prefix}_CONFIG_DIR}}"), *inside(f"~/.{name}")),
        Place("project", inside(f".{name}"), outermost_first=True, unless=switch),
        Place("project", names, unless=switch),
        user(f"${{{prefix}_CONFIG}}", *inside(config_home), f"{config_home}/config.json"),
    )
    permission = Place("local", (f"{prefix}_PERMISSION",), inline='{"permission": %s}')
    return Dialect(
        title,
        files,
        tables=(("mcp", "servers"), ("mcp",)),
        layering="merge",
        expand=placeholders.opencode,
        keys={
            "environment": ours("env"),
            "timeout": _PATIENT,
            "timeout.execution": _PATIENT,
            "timeout.startup": meanings.STARTUP,
            "timeout.catalog": harmless("listing counts towards `startup_timeout`"),
            "codemode": direct_if(False),
            "pool": harmless("callers share a server as `share` says"),
            "oauth.client_id": ours("oauth.clientId"),
            "oauth.client_secret": ours("oauth.clientSecret"),
            "oauth.redirect_uri": ours("oauth.redirectUri"),
            "oauth.callback_port": meanings.OPENCODE_2_PORT,
            "oauth.auth_server_metadata_url": ours("oauth.metadataUrl"),
        },
        implied={"progress_resets_timeout": True},
        rules=(
            rule("tools", files, tool_rules.OPENCODE_PERMISSIONS),
            rule("permission", (permission, *files), tool_rules.OPENCODE_PERMISSIONS),
            rule("permissions", files, tool_rules.OPENCODE_PERMISSIONS),
            *(rule(key, files, tool_rules.OPENCODE_PERMISSIONS) for key in _DEFAULT_AGENT),
            rule("policies", files, tool_rules.OPENCODE_POLICIES),
            rule("experimental.policies", files, tool_rules.OPENCODE_POLICIES),
            rule("mcp.timeout.execution", files, default(_PATIENT)),
            rule("experimental.mcp_timeout", files, default(_PATIENT)),
            rule("mcp.timeout.startup", files, default(meanings.STARTUP)),
        ),
        callback="http://127.0.0.1:{port}/mcp/oauth/callback",
        callback_port=19876,
        checked=checked,
    )


OPENCODE = _like_opencode("OpenCode", "opencode", "the listing of 1.19.5, and the docs of version 2")
KILO = _like_opencode("Kilo Code", "kilo", "nothing but OpenCode, of which it is a fork")

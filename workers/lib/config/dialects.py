"""Where each host keeps its MCP servers, and how its entries translate into ours."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from ....bus.codec import Json, as_list, as_object
from ....bus.context import Context
from . import placeholders
from .document import Keys
from .model import ServerEntry
from .placeholders import Expand

_OUR_KEYS = frozenset(ServerEntry.__struct_encode_fields__) - {"tools", "timeout", "exposure", "toolExposure"}
_TYPES = {"local": "stdio", "remote": None, "streamableHttp": "http", "streamable_http": "http"}


def _common(entry: Json, *, timeout_unit: float = 0.001) -> Json:
    """The keys that most hosts share. Ours may be added to any host's entry."""
    ours = {key: value for key, value in entry.items() if key in _OUR_KEYS}
    if isinstance(command := entry.get("command"), str):
        ours["command"] = [command]  # one program, even with spaces in its path
    if isinstance(kind := entry.get("type"), str):
        ours["type"] = _TYPES.get(kind, kind)
    if entry.get("disabled") in (True, "true"):
        ours["enabled"] = False
    if "envFile" in entry:
        ours["env_file"] = entry["envFile"]
    if entry.get("timeout"):
        ours["timeout"] = _scaled(entry["timeout"], timeout_unit)
    if "exposure" in entry:
        ours["exposure"] = _exposure(entry["exposure"])
    exposures = {tool: _exposure(value) for tool, value in as_object(entry.get("toolExposure")).items()}
    for key in ("disabledTools", "disabled_tools", "excludeTools"):
        exposures |= {str(tool): "hidden" for tool in as_list(entry.get(key))}
    for key in ("enabled_tools", "includeTools"):
        if key in entry:
            ours["only_tools"] = entry[key]
    return ours | {"toolExposure": exposures}


def _scaled(value: object, unit: float) -> object:
    """What is no number stays as it is, to be reported with its line."""
    try:
        return msgspec.convert(value, float, strict=False) * unit
    except ValueError:
        return value


def _exposure(value: object) -> object:
    return "deferred" if value in ("codemode", "codemode-deferred") else value  # Pi's other ways to defer


def _pi(entry: Json) -> Json:
    return _common(entry, timeout_unit=1)


def _cursor(entry: Json) -> Json:
    auth = as_object(entry.get("auth"))
    oauth = {"clientId": auth.get("CLIENT_ID"), "clientSecret": auth.get("CLIENT_SECRET")}
    return _common(entry) | ({"oauth": oauth} if auth else {})


def _codex(entry: Json) -> Json:
    names = [as_object(name).get("name", name) for name in as_list(entry.get("env_vars"))]
    ours = (
        _common(entry)
        | {"headers": entry.get("http_headers", {})}
        | ({"inherit_env": names} if names else {})
    )
    if "tool_timeout_sec" in entry:
        ours["timeout"] = entry["tool_timeout_sec"]
    if startup := entry.get("startup_timeout_sec") or _scaled(entry.get("startup_timeout_ms"), 0.001):
        ours["startup_timeout"] = startup
    return ours


def _gemini(entry: Json) -> Json:
    if "httpUrl" in entry:
        return _common(entry) | {"url": entry["httpUrl"], "type": "http"}
    return _common(entry)  # a bare `url` is SSE in older releases and HTTP in newer; we try both


def _opencode(entry: Json) -> Json:
    ours = _common(entry) | {"env": entry.get("environment", {})}
    if "timeout" in ours:
        # Its timeout is for fetching the tools alone, so it cannot shorten the whole start.
        del ours["timeout"]
    return ours


def _windsurf(entry: Json) -> Json:
    return _common(entry) | ({"url": entry["serverUrl"]} if "serverUrl" in entry else {})


@dataclass(frozen=True)
class Dialect:
    key: str = "mcpServers"
    expand: Expand = placeholders.shell
    translate: Callable[[Json], Json] = _common


OURS = Dialect("servers", translate=dict)
CLAUDE = Dialect()
PI = Dialect(translate=_pi)
DESKTOP = Dialect(expand=placeholders.literal)
CURSOR = Dialect(expand=placeholders.editor, translate=_cursor)
VSCODE = Dialect("servers", placeholders.editor)
CODEX = Dialect("mcp_servers", placeholders.literal, _codex)
GEMINI = Dialect(expand=placeholders.gemini, translate=_gemini)
OPENCODE = Dialect("mcp", placeholders.opencode, _opencode)
WINDSURF = Dialect(expand=placeholders.editor, translate=_windsurf)


@dataclass(frozen=True)
class Source:
    path: str
    dialect: Dialect
    project: str | None = None  # the folder whose file this is, which has to be trusted
    within: Keys = ()  # where in the file the dialect's key stands
    folder: str | None = None  # where its servers run, if not in `project`


_FIRST = [
    (".pi/mcp.json", PI),
    (".mcp.json", CLAUDE),
    ("backend/.mcp.json", CLAUDE),
    ("frontend/.mcp.json", CLAUDE),
]
_OTHERS = [
    (".cursor/mcp.json", CURSOR),
    (".vscode/mcp.json", VSCODE),
    (".codex/config.toml", CODEX),
    (".gemini/settings.json", GEMINI),
    ("opencode.json", OPENCODE),
    ("opencode.jsonc", OPENCODE),
    (".devin/mcp_config.json", WINDSURF),
]


def sources(context: Context) -> Iterator[Source]:
    """Every place where a host may keep servers, in order of precedence."""
    env, home = context.env, context.home
    if only := env.get("PI_MCP_CONFIG"):
        yield Source(context.path(only), PI)
        return
    # In the home folder these names are the user's own files, which come later and need no trust.
    folders = [folder for folder in context.upward() if folder != os.path.realpath(home)]
    for folder in folders:
        for name, dialect in _FIRST:
            path = os.path.join(folder, name)
            yield Source(path, dialect, folder, folder=os.path.dirname(path) if dialect is CLAUDE else None)
    yield Source(f"{home}/.pi/mcp.json", PI)
    yield Source(f"{home}/.mcp.json", CLAUDE)
    for folder in context.upward():
        yield Source(f"{home}/.claude.json", CLAUDE, within=("projects", folder), folder=folder)
    yield Source(f"{home}/.claude.json", CLAUDE)
    for folder in folders:
        yield from (Source(os.path.join(folder, name), dialect, folder) for name, dialect in _OTHERS)

    xdg = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    support = f"{home}/Library/Application Support"
    apps = [support, xdg] if sys.platform == "darwin" else [xdg, support]
    user = [
        (f"{env.get('PI_CODING_AGENT_DIR') or '~/.pi/agent'}/mcp.json", PI),
        *((f"{folder}/Claude/claude_desktop_config.json", DESKTOP) for folder in apps),
        ("~/.cursor/mcp.json", CURSOR),
        *((f"{folder}/Code/User/mcp.json", VSCODE) for folder in apps),
        ("~/.copilot/mcp-config.json", CLAUDE),
        (f"{env.get('CODEX_HOME') or '~/.codex'}/config.toml", CODEX),
        ("~/.gemini/settings.json", GEMINI),
        (env.get("OPENCODE_CONFIG"), OPENCODE),
        (f"{xdg}/opencode/opencode.json", OPENCODE),
        (f"{xdg}/opencode/opencode.jsonc", OPENCODE),
        (f"{xdg}/devin/mcp_config.json", WINDSURF),
        ("~/.codeium/windsurf/mcp_config.json", WINDSURF),
    ]
    yield from (Source(context.path(path), dialect) for path, dialect in user if path)

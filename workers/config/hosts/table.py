"""The hosts, one row each. doc/reference/hosts.md says how each row was checked."""

import os
import re
import shlex
from dataclasses import dataclass

from ....bus import errors
from ....bus.codec import Json
from ....bus.context import LIMITS_VARIABLE
from ....bus.system import launch
from . import hook_formats, texts
from .hook_formats import After, Before
from .jsonparts import JsonHook, JsonServer, Manifest
from .parts import Block, Part, Setting, Whole
from .tomlparts import TomlServer

_HOOK_SECONDS = 60


@dataclass(frozen=True)
class Host:
    name: str
    title: str
    variables: str  # a pattern for NAME=VALUE, in the environment of what runs inside this host
    marks: tuple[str, ...]  # files by which a project shows that it is used with this host
    parts: tuple[Part, ...]
    contract: After | Before | None = None  # None if no hook can change what the model gets
    nicknames: tuple[str, ...] = ()
    advice: str = ""
    bridged: bool = False  # the Pi bridge does a hook's work

    @property
    def entry(self) -> JsonServer | TomlServer:
        return next(part for part in self.parts if isinstance(part, JsonServer | TomlServer))


def _entry(setting: Setting) -> Json:
    command, *args = setting.program
    return {"command": command, "args": [*args, "serve"]} | ({"env": setting.env} if setting.env else {})


def _server(*places: str, keys: str = "mcpServers", **more: object) -> Part:
    return JsonServer("server entry", places, tuple(keys.split(".")), lambda setting: more | _entry(setting))


def _local_server(*places: str) -> Part:
    def entry(setting: Setting) -> Json:
        environment = {"environment": setting.env} if setting.env else {}
        return {"type": "local", "command": [*setting.program, "serve"]} | environment

    return JsonServer("server entry", places, ("mcp",), entry)


def _codex_server(setting: Setting) -> Json:
    # Codex passes few variables on. These lead to the hook's supervisor, and hold a session to its limits.
    variables = ["XDG_CONFIG_HOME", "XDG_STATE_HOME", launch.SESSION, LIMITS_VARIABLE]
    return _entry(setting) | {"env_vars": variables}


def _grouped_hook(place: str, event: str, timeout: int = _HOOK_SECONDS) -> Part:
    def group(setting: Setting) -> Json:
        return {"hooks": [{"type": "command", "command": shlex.join(setting.hook), "timeout": timeout}]}

    return JsonHook("hook", (place,), ("hooks", event), group)


def _flat_hook(place: str, event: str, skeleton: Json, **more: object) -> Part:
    return JsonHook(
        "hook", (place,), ("hooks", event), lambda s: {"command": shlex.join(s.hook)} | more, skeleton
    )


def _plugin(place: str, source: str) -> Part:
    return Whole("hook", (place,), lambda setting: texts.plugin(source, setting.hook), "// {}")


def _commands(form: str, *places: str) -> list[Part]:
    def command(name: str, description: str, prompt: str) -> Part:
        text = form.format(name=name, description=description, prompt=prompt)
        comment = "# {}" if form is texts.TOML else "<!-- {} -->"
        return Whole("slash command", tuple(place.format(name) for place in places), lambda _: text, comment)

    return [command(name, *about) for name, about in texts.COMMANDS.items()]


def _instructions(*places: str) -> Part:
    return Block("instructions", places, lambda _: texts.INSTRUCTIONS)


def _rule(place: str, front_matter: str) -> Part:
    return Whole("instructions", (place,), lambda _: f"---\n{front_matter}\n---\n{texts.INSTRUCTIONS}")


# These hosts read CLAUDE.md only where there is no AGENTS.md, so a new one would hide it.
_AGENTS = _instructions("AGENTS.md", "CLAUDE.md")

# In the order of detection: agents before the editors in which they run, and forks before their originals.
# Those that always make an AGENTS.md come before those that use one if it is there.
HOSTS = (
    Host(
        "claude-code",
        "Claude Code",
        "CLAUDECODE=",
        (".claude", "CLAUDE.md"),
        (
            _server(".mcp.json"),
            _grouped_hook(".claude/settings.json", "PostToolUse"),
            *_commands(texts.WITH_ARGUMENTS, ".claude/commands/{}.md"),
            _instructions(".claude/rules/pipeyard.md", "CLAUDE.md"),  # a new CLAUDE.md would hide AGENTS.md
        ),
        hook_formats.CLAUDE,
        ("claude",),
        "Approve the server when Claude Code asks.",
    ),
    Host(
        "codex",
        "Codex",
        "CODEX_THREAD_ID=",
        (".codex",),
        (
            TomlServer("server entry", (".codex/config.toml",), _codex_server),
            _grouped_hook(".codex/hooks.json", "PostToolUse"),
            *_commands(texts.SKILL, ".agents/skills/{}/SKILL.md"),
            _instructions("AGENTS.md"),
        ),
        hook_formats.CODEX,
        ("codex-cli",),
        "In Codex, trust this project and then the hook, under /hooks. The commands are skills: $pipe-run.",
    ),
    Host(
        "openclaw",
        "OpenClaw",
        "OPENCLAW_SHELL=",
        (".openclaw",),
        (
            _server("$OPENCLAW_CONFIG_PATH", "~/.openclaw/openclaw.json", keys="mcp.servers"),
            _plugin(".openclaw/extensions/pipeyard/index.mjs", texts.OPENCLAW_PLUGIN),
            Manifest(
                "hook",
                (".openclaw/extensions/pipeyard/openclaw.plugin.json",),
                (),
                lambda _: texts.OPENCLAW_MANIFEST,
            ),
            *_commands(texts.SKILL, "skills/{}/SKILL.md"),
            _instructions("AGENTS.md"),
        ),
        hook_formats.PLUGIN,
        advice="This folder must be OpenClaw's workspace. Turn the hook on with `openclaw plugins enable pipeyard`.",
    ),
    Host(
        "qwen",
        "Qwen Code",
        "QWEN_CODE=",
        (".qwen", "QWEN.md"),
        (
            _server(".qwen/settings.json"),
            *_commands(texts.DESCRIBED, ".qwen/commands/{}.md"),
            _instructions("QWEN.md"),
        ),
    ),
    Host(
        "gemini-cli",
        "Gemini CLI",
        "GEMINI_CLI=|GEMINI_SESSION_ID=",
        (".gemini", "GEMINI.md"),
        (
            _server(".gemini/settings.json"),
            _grouped_hook(".gemini/settings.json", "AfterTool", _HOOK_SECONDS * 1000),
            *_commands(texts.TOML, ".gemini/commands/{}.toml"),
            _instructions("GEMINI.md"),
        ),
        hook_formats.GEMINI,
        ("gemini",),
        "Trust this folder when Gemini CLI asks.",
    ),
    Host(
        "kilo-code",
        "Kilo Code",
        "KILO(_PID)?=",
        (".kilo", ".kilocode", "kilo.json", "kilo.jsonc"),
        (
            _local_server(".kilo/kilo.jsonc", ".kilo/kilo.json", "kilo.jsonc", "kilo.json"),
            _plugin(".kilo/plugin/pipeyard.js", texts.OPENCODE_PLUGIN),
            *_commands(texts.WITH_ARGUMENTS, ".kilo/commands/{}.md"),
            _AGENTS,
        ),
        hook_formats.PLUGIN,
        ("kilo",),
    ),
    Host(
        "opencode",
        "OpenCode",
        "OPENCODE(_PID)?=",
        (".opencode", "opencode.json", "opencode.jsonc"),
        (
            _local_server("opencode.json", "opencode.jsonc"),
            _plugin(".opencode/plugins/pipeyard.js", texts.OPENCODE_PLUGIN),
            *_commands(texts.WITH_ARGUMENTS, ".opencode/commands/{}.md"),
            _AGENTS,
        ),
        hook_formats.PLUGIN,
    ),
    Host(
        "pi",
        "Pi",
        "PI_CODING_AGENT=",
        (".pi",),
        (
            _server(".pi/mcp.json", exposure="direct"),
            *_commands(texts.WITH_ARGUMENTS, ".pi/prompts/{}.md"),
            _AGENTS,
        ),
        nicknames=("pi.dev",),
        advice="Trust this project when Pi asks.",
        bridged=True,
    ),
    Host(
        "cline",
        "Cline",
        "CLINE_TASK_ID=",
        (".clinerules", ".cline"),
        (
            _server(
                "$CLINE_DATA_DIR/settings/cline_mcp_settings.json",
                "~/.cline/data/settings/cline_mcp_settings.json",
            ),
            Whole(
                "hook",
                (".clinerules/hooks/PreToolUse", ".cline/hooks/PreToolUse"),
                lambda setting: f"#!/bin/sh\nexec {shlex.join(setting.hook)}\n",
                "# {}",
                executable=True,
            ),
            *_commands(texts.PLAIN, ".clinerules/workflows/{}.md", ".cline/workflows/{}.md"),
            _instructions(".clinerules/pipeyard.md", ".clinerules"),
        ),
        hook_formats.CLINE,
        advice="Turn on hooks in Cline's settings.",
    ),
    Host(
        "antigravity",
        "Antigravity",
        "ANTIGRAVITY_AGENT=|VSCODE_GIT_ASKPASS_NODE=.*(?i:antigravity)",
        (".agents/rules", ".agents/workflows", ".agents/mcp_config.json"),
        (
            _server(".agents/mcp_config.json"),
            *_commands(texts.DESCRIBED, ".agents/workflows/{}.md"),
            _rule(".agents/rules/pipeyard.md", "trigger: always_on"),
        ),
    ),
    Host(
        "cursor",
        "Cursor",
        "CURSOR_(TRACE_ID|AGENT)=|VSCODE_GIT_ASKPASS_NODE=.*(?i:cursor)",
        (".cursor", ".cursorrules"),
        (
            _server(".cursor/mcp.json"),
            _flat_hook(".cursor/hooks.json", "postToolUse", {"version": 1}, timeout=_HOOK_SECONDS),
            *_commands(texts.PLAIN, ".cursor/commands/{}.md"),
            _rule(".cursor/rules/pipeyard.mdc", "alwaysApply: true"),
        ),
        hook_formats.CURSOR,
        advice="Cursor lets a hook replace the results of MCP tools only, so no savings are counted for others.",
    ),
    Host(
        "windsurf",
        "Windsurf",
        "WINDSURF_TOOL_ARGS=|VSCODE_GIT_ASKPASS_NODE=.*(?i:windsurf)",
        (".windsurf", ".windsurfrules"),
        (
            _server("~/.codeium/windsurf/mcp_config.json", "~/.config/devin/mcp_config.json"),
            _flat_hook(".windsurf/hooks.json", "pre_read_code", {}, show_output=True),
            *_commands(texts.DESCRIBED, ".windsurf/workflows/{}.md"),
            _rule(".windsurf/rules/pipeyard.md", "trigger: always_on"),
        ),
        hook_formats.WINDSURF,
    ),
    Host(
        "vscode",
        "VS Code",
        "VSCODE_PID=|TERM_PROGRAM=vscode",
        (".vscode", ".github/copilot-instructions.md"),
        (
            _server(".vscode/mcp.json", keys="servers", type="stdio"),
            *_commands(texts.SKILL, ".github/skills/{}/SKILL.md"),
            _instructions(".github/copilot-instructions.md"),
        ),
        nicknames=("copilot", "github-copilot"),
    ),
)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


_BY_NAME = {_letters(name): host for host in HOSTS for name in (host.name, host.title, *host.nicknames)}
NAMES = sorted(host.name for host in HOSTS)


def named(name: str) -> Host:
    if _letters(name) not in _BY_NAME:
        raise errors.unknown("host", name.lower(), NAMES)
    return _BY_NAME[_letters(name)]


def detect(env: dict[str, str], project: str) -> list[Host]:
    """The host that the caller runs in, or else all that the project has files for."""
    for host in HOSTS:
        if any(value and re.match(host.variables, f"{name}={value}") for name, value in env.items()):
            return [host]
    return [host for host in HOSTS if any(os.path.exists(os.path.join(project, mark)) for mark in host.marks)]


def limitation(host: Host) -> str:
    if host.bridged:
        return "In Pi, the bridge does the work of a hook."
    gate = " The hook only stops large files from being read whole." if host.contract else ""
    return f"{host.title} lets no hook replace a tool's output, so no savings are counted for its own tools.{gate}"

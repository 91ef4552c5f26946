"""Each host's own switch for a server, by which `onboard` leaves that server to Pipeyard."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ....bus.codec import as_list
from ..discovery import agents, editors, gemini, opencode
from ..discovery.dialect import Dialect
from ..discovery.places import REPOSITORY, Place, project, user
from ..discovery.reading import Reading, lookup
from .guards import Reader, front_matter, hooks, policies_for_other_modes, words_under

Values = Callable[[str, tuple[Place, ...]], list[Any]]  # of a key in each of these files; "" is all of it


@dataclass(frozen=True)
class Switch:
    dialect: Dialect
    lacking: str = ""  # why it has none that we can use

    # It stands in the file of Pipeyard's entry, or else here, beside a copy of that entry. Only the last is made.
    own_places: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    table: str = "mcpServers"
    names: tuple[str, ...] = ()  # the way to a list of the servers that are off; without one, a key of each:
    key: str = "enabled"
    off: bool = False
    reaches_other_files: bool = True  # it can switch off a server that another file defines
    replaces: tuple[Place, ...] = ()  # files whose list of `names` no longer counts once ours is there

    variables: str = "env"  # the key of an entry's variables
    forwards: str = ""  # how an entry names a variable that the host would withhold
    patience: float = 60  # for how many seconds the host waits for a call of Pipeyard's

    tool_name: str = "mcp__{server}__{tool}"
    # What can single out a tool by that name, and in which files. Discovery reads the rest.
    guards: tuple[tuple[Reader, tuple[Place, ...]], ...] = ()
    approves: Callable[[Reading, Values], bool] = lambda _reading, _values: True  # a project's server


def _claude_approves(reading: Reading, values: Values) -> bool:
    places = (*agents.CLAUDE_SETTINGS, agents.CLAUDE_LOCAL)
    return values("enableAllProjectMcpServers", places)[:1] == [True] or any(
        reading.name in as_list(names) for names in values("enabledMcpjsonServers", places)
    )


def _qwen_approves(reading: Reading, values: Values) -> bool:
    keys = (str(reading.source.project), reading.name, "status")
    return any(lookup(answers, keys) == "approved" for answers in values("", gemini.QWEN_APPROVALS))


def _markdown(folder: str, home: str, files: str = "agent*/**/*.md") -> tuple[Reader, tuple[Place, ...]]:
    return front_matter, (project(f"{folder}/{files}"), user(f"{home}/{files}"))


def _like_gemini(dialect: Dialect, folder: str, home: str) -> Switch:
    return Switch(
        dialect,
        names=("mcp", "excluded"),
        forwards="${}",
        patience=600,
        guards=((hooks, dialect.places), _markdown(folder, home)),
    )


def _like_opencode(dialect: Dialect, name: str) -> Switch:
    subagents = _markdown(f".{name}", f"${{XDG_CONFIG_HOME:-~/.config}}/{name}")
    guards = (*((words_under(key), dialect.places) for key in ("agent", "agents", "mode")), subagents)
    return Switch(dialect, table="mcp", variables="environment", tool_name="{server}_{tool}", guards=guards)


_IN_EDITOR = "Only the editor can switch it off. Do that there, and run `pipeyard servers enable {name}`."
_FOR_ALL = "Its switch would hold for all your projects, and Pipeyard is trusted with this one."
_CLAUDE_FOLDERS = (".claude", "${CLAUDE_CONFIG_DIR:-~/.claude}")
_GEMINI = _like_gemini(gemini.GEMINI, ".gemini", "${GEMINI_CLI_HOME:-~}/.gemini")
_CODEX_HOOKS = (project(".codex/hooks.json"), user("${CODEX_HOME:-~/.codex}/hooks.json"))

SWITCHES = {
    "claude-code": Switch(
        agents.CLAUDE,
        own_places=agents.CLAUDE_LOCAL.paths,
        within=("projects", REPOSITORY),
        names=("disabledMcpServers",),
        patience=math.inf,
        guards=(
            (hooks, agents.CLAUDE_SETTINGS),
            _markdown(*_CLAUDE_FOLDERS),
            _markdown(*_CLAUDE_FOLDERS, "skills/*/SKILL.md"),
        ),
        approves=_claude_approves,
    ),
    "codex": Switch(
        agents.CODEX,
        table="mcp_servers",
        forwards="env_vars",
        guards=((hooks, (*agents.CODEX_FILES, *_CODEX_HOOKS)),),
    ),
    "gemini-cli": replace(
        _GEMINI,
        # In a terminal it joins the lists. Over ACP, as in an editor or a session, it takes only the nearest.
        replaces=tuple(place for place in gemini.GEMINI.places if place.scope == "user"),
        guards=(*_GEMINI.guards, (policies_for_other_modes, gemini.GEMINI_POLICY_FILES)),
        tool_name="mcp_{server}_{tool}",
    ),
    "qwen": replace(_like_gemini(gemini.QWEN, ".qwen", "${QWEN_HOME:-~/.qwen}"), approves=_qwen_approves),
    "opencode": _like_opencode(opencode.OPENCODE, "opencode"),
    "kilo-code": _like_opencode(opencode.KILO, "kilo"),
    "pi": Switch(agents.PI),
    "antigravity": Switch(editors.ANTIGRAVITY, key="disabled", off=True, reaches_other_files=False),
    "cursor": Switch(editors.CURSOR, _IN_EDITOR),
    "vscode": Switch(editors.VSCODE, _IN_EDITOR),
    "windsurf": Switch(editors.WINDSURF, _FOR_ALL),
    "cline": Switch(editors.CLINE, _FOR_ALL),
    "openclaw": Switch(agents.OPENCLAW, _FOR_ALL),
}

"""Tells a user's own variables from those that describe the place from which a command was run."""

import re
from collections.abc import Mapping

# What leads to the caller's own pane, window or editor.
_OF_THE_PANE = (
    "TMUX(_PANE)?|STY|WINDOW(ID)?|ZELLIJ(_PANE_ID|_SESSION_NAME)?|KITTY_(LISTEN_ON|WINDOW_ID|PID)"
    "|WEZTERM_(PANE|UNIX_SOCKET)|I?TERM_SESSION_ID|(SSH|GPG)_TTY|NVIM|VSCODE_IPC_HOOK_CLI|COLUMNS|LINES"
)
# With those: how a program draws, edits and copies there, whether anybody is watching, and whose process it is.
_OF_THE_TERMINAL = re.compile(
    f"{_OF_THE_PANE}|TERM(INFO(_DIRS)?|_PROGRAM(_VERSION)?)?|COLOR(TERM|FGBG)|(NO|FORCE)_COLOR|VTE_VERSION|LANG|LC_.*"
    "|(WAYLAND_)?DISPLAY|XAUTHORITY|SSH_(CLIENT|CONNECTION)|EDITOR|VISUAL|CI|GITHUB_ACTIONS|PIPEYARD_TAG"
)
_OF_THE_PLACE = re.compile(
    "|".join(
        (
            # What git gives its hooks and aliases. These would point every git at the caller's checkout.
            "GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|(INTERNAL_SUPER_)?PREFIX|NAMESPACE)",
            "GIT_(OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|QUARANTINE_PATH|GRAFT_FILE|SHALLOW_FILE)",
            "GIT_(CONFIG|CONFIG_PARAMETERS|NO_REPLACE_OBJECTS|REPLACE_REF_BASE|(LITERAL|(NO)?GLOB|ICASE)_PATHSPECS)",
            "GIT_(REFLOG_ACTION|CHERRY_PICK_HELP|PUSH_(OPTION|CERT).*)|GITHEAD_.*",
            # What an agent gives its commands and hooks, and an editor the agents in its terminal.
            "AI_AGENT|PI_(CODING_AGENT|SESSION_ID|SESSION_FILE|PROVIDER|MODEL|REASONING_LEVEL)|PIPEYARD_PI_WORKER",
            "CLAUDECODE|CLAUDE_(PROJECT_DIR|ENV_FILE|PLUGIN_(ROOT|DATA)|PID)",
            "CLAUDE_CODE_(ENTRYPOINT|EXECPATH|SESSION_ID|CHILD_SESSION|SSE_PORT)",
            "CODEX_(CI|SANDBOX(_NETWORK_DISABLED)?|(THREAD|SESSION|TOOL_CALL)_ID)",
            "GEMINI_(CLI(_IDE_.*)?|CWD|PROJECT_DIR|SESSION_ID)|OPENCODE(_CLIENT|_PID)?",
            "QWEN_(PROJECT_DIR|CODE(_IDE_.*|_PROJECT_DIR|_(AGENT|PROMPT|SESSION)_ID)?)",
            _OF_THE_PANE,
            "(OLD)?PWD",
        )
    )
)


def portable(env: Mapping[str, str]) -> dict[str, str]:
    """Without what belongs to the caller's own git hook, agent or terminal."""
    kept = {name: value for name, value in env.items() if not _OF_THE_PLACE.fullmatch(name)}
    helpers = env.get("GIT_EXEC_PATH")
    if helpers and helpers in env.get("PATH", "").split(":"):  # so git has started the caller
        del kept["GIT_EXEC_PATH"]
        if kept.get("GIT_EDITOR") == ":":
            del kept["GIT_EDITOR"]
        # A hook is told the author of the commit in hand. A user's own choice names the committer too.
        for part in ("NAME", "EMAIL", "DATE"):
            if kept.get(f"GIT_AUTHOR_{part}") != kept.get(f"GIT_COMMITTER_{part}"):
                kept.pop(f"GIT_AUTHOR_{part}", None)
    return kept


def at_terminal_of(person: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """`env`, but with what describes the person's terminal."""
    kept = {name: value for name, value in env.items() if not _OF_THE_TERMINAL.fullmatch(name)}
    return kept | {name: value for name, value in person.items() if _OF_THE_TERMINAL.fullmatch(name)}

"""What each agent keeps in the home. A confined one has a private folder in its place, named by a variable."""

import os
from collections.abc import Mapping

from msgspec import Struct


class Home(Struct, frozen=True):
    variable: str
    usual: str  # below the home folder, if the variable is not set
    settings: tuple[str, ...] = ()  # copied in at each start, and never back. Folders are read-only links
    logins: tuple[str, ...] = ()  # copied in, and their renewed tokens back
    strays: tuple[str, ...] = ()  # settings that lie in the home folder itself, if the variable is not set

    def folder(self, env: Mapping[str, str]) -> str:
        return env.get(self.variable) or os.path.normpath(os.path.join(env.get("HOME", "/"), self.usual))


def _below(folder: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names)


_EXTRAS = ("skills", "agents", "commands", "hooks")
_OF_GEMINI = ("settings.json", "trustedFolders.json", ".env", "extensions", "policies", *_EXTRAS)

PI = Home(
    "PI_CODING_AGENT_DIR",
    ".pi/agent",
    (
        *("settings.json", "models.json", "trust.json", "AGENTS.md", "SYSTEM.md", "APPEND_SYSTEM.md"),
        *("extensions", "skills", "prompts", "npm", "git", "bin"),
    ),
    ("auth.json",),
)
CLAUDE = Home(
    "CLAUDE_CONFIG_DIR",
    ".claude",
    ("settings.json", "CLAUDE.md", "rules", "plugins", "output-styles", *_EXTRAS),
    (".credentials.json",),
    (".claude.json",),
)
CODEX = Home(
    "CODEX_HOME",
    ".codex",
    ("config.toml", "AGENTS.md", "AGENTS.override.md", "hooks.json", "rules", "prompts", *_EXTRAS),
    ("auth.json",),
)
GEMINI = Home(
    "GEMINI_CLI_HOME",
    ".",
    _below(".gemini", "GEMINI.md", "google_accounts.json", *_OF_GEMINI),
    (".gemini/oauth_creds.json",),
)
QWEN = Home("QWEN_HOME", ".qwen", ("QWEN.md", *_OF_GEMINI), ("oauth_creds.json",))
OPENCODE_DATA = Home("XDG_DATA_HOME", ".local/share", logins=("opencode/auth.json",))
OPENCODE_CONFIG = Home(
    "XDG_CONFIG_HOME",
    ".config",
    _below(
        "opencode",
        *("opencode.json", "opencode.jsonc", "config.json", "AGENTS.md", "package.json"),
        *("agent", "command", "plugin", "plugins", "tool", "tools", *_EXTRAS),
    ),
)
OPENCODE_STATE = Home("XDG_STATE_HOME", ".local/state", ("opencode/model.json",))
STAND_IN = Home("STAND_IN_FOLDER", ".local/state/pipeyard/stand-in")

"""The servers that hold one client's state, so that each client needs its own."""

import os
import re

from .launch import Launch

# By the name that an entry usually has: its packages, programs, modules and images. `_` counts as `-`.
KNOWN = {
    # A browser's tabs
    "playwright": (
        "playwright/mcp",
        "playwright-mcp",
        "playwright-mcp-server",
        "mcp-playwright",
        "mcp-server-playwright",
        "mcp/playwright",
        "playwright mcp",
        "run-mcp-server",
        "run-test-mcp-server",
    ),
    "puppeteer": ("server-puppeteer", "mcp-server-puppeteer", "puppeteer-mcp-server", "mcp/puppeteer"),
    "chrome-devtools": ("chrome-devtools-mcp",),
    "firefox-devtools": ("firefox-devtools-mcp",),
    "selenium": ("mcp-selenium",),
    "browser-use": ("browser-use", "mcp-server-browser-use"),
    "browserbase": ("browserbasehq/mcp", "mcp-server-browserbase", "mcp/browserbase"),
    # A chain of thoughts
    "sequential-thinking": (
        "server-sequential-thinking",
        "mcp-server-sequential-thinking",
        "mcp/sequentialthinking",
    ),
    # Terminals and their folders
    "desktop-commander": ("desktop-commander",),
    "wcgw": ("wcgw", "wcgw-mcp"),
    # The project that a client has chosen
    "serena": ("serena-agent", "serena-mcp-server", "oraios/serena", "serena start-mcp-server"),
    "xcodebuildmcp": ("xcodebuildmcp",),
}
_NAMES = "|".join(re.escape(name) for names in KNOWN.values() for name in names)
# Whole parts of a word or a path, before any version, tag, extra or file's ending.
_LAUNCHED = re.compile(rf"(?<![\w.-])(?:{_NAMES})(?![\w-])")


_OWN_BROWSER = re.compile(r"(--|playwright-mcp-)(user-data-dir|config|extension|(cdp-)?endpoint|isolated)\b")


def is_known(name: str, argv: list[str]) -> bool:
    """The entry's name tells of a server behind a URL or a script. A folder in `argv` is only what it works on."""
    words = [word for word in argv if not (os.path.isabs(word) and os.path.isdir(word))]
    words += map(os.path.realpath, argv[:1])
    return _plain(name) in KNOWN or bool(_LAUNCHED.search(_plain(" ".join(words))))


def further_copy_env(launch: Launch) -> dict[str, str]:
    """For a copy that starts beside another. Playwright's saved profile serves only one, and the next would fail."""
    said = _plain(" ".join([*launch.argv, *launch.env]))
    return {"PLAYWRIGHT_MCP_ISOLATED": "1"} if "playwright" in said and not _OWN_BROWSER.search(said) else {}


def _plain(text: str) -> str:
    return text.lower().replace("_", "-")

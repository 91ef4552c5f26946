"""The bundled clipboard server: its entry, and its pact with the Pi bridge."""

import re

from ....bus.codec import Json
from ....bus.system import launch

NAME = "clipboard"
ORIGIN = "built in"
# In a call's `_meta`: the caller has a terminal. In a result's: the base64 text for it.
TERMINAL_KEY = "pipeyard/terminal"


def entry(cwd: str, roots: list[str]) -> Json:
    program, *arguments = launch.module_command("workers.servers.clipboard", *roots)
    return {
        "command": program,
        "args": arguments,
        "cwd": cwd,
        "inherit_env": ["DISPLAY", "WAYLAND_DISPLAY"],  # callers on other displays must not share it
        "enabled": False,
        "exposure": "direct",
        "protocol": "legacy",
        "description": "Copies text to the user's clipboard.",
    }


def osc52(encoded: str, *, in_tmux: bool) -> str:
    """Tmux takes the plain sequence with set-clipboard on, and the wrapped one with allow-passthrough on."""
    sequence = f"\x1b]52;c;{re.sub(r'[^A-Za-z0-9+/=]', '', encoded)}\x07"
    return f"{sequence}\x1bPtmux;\x1b{sequence}\x1b\\" if in_tmux else sequence

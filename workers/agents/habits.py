"""How each kind of agent reads a prompt, and tells what it says and leaves running, where the protocol is silent."""

import re

from msgspec import Struct

_AS_TEXT = "Message:\n\n"


class Habits(Struct, frozen=True, omit_defaults=True):
    """The defaults are for an agent of which nothing is known."""

    command_marks: str = "/$!"  # it takes a prompt that begins with one of these for a command of its own
    late_seconds: float = 0.1  # its last words may come this long after the end of its turn
    counts_each_reply: bool = False  # a count of tokens follows each whole reply of its model
    own_words: str = ""  # a pattern for a piece of text that is the agent's, and not its model's
    mode_change: str = ""  # the same, for one whose group is its new permission mode
    leaves_calls_open: bool = True  # a command whose call is open at the end of a turn is still running
    background_pid: str = ""  # a pattern for the output of a command that went to the background

    def as_text(self, prompt: str) -> str:
        """Words that cannot be taken for a command. White space would not do, as agents strip it."""
        return (
            _AS_TEXT + prompt
            if re.match(rf"[\s\ufeff]*[{re.escape(self.command_marks)}]", prompt)
            else prompt
        )


PI = Habits(command_marks="/")
CLAUDE = Habits(command_marks="/", late_seconds=0, leaves_calls_open=False)
CODEX = STAND_IN = Habits(command_marks="/", late_seconds=0)
GEMINI = Habits(
    command_marks="/$",
    late_seconds=0,
    counts_each_reply=True,
    mode_change=r"\[MODE_UPDATE\] (\w+)$",
    leaves_calls_open=False,
    background_pid=r"Command moved to background \(PID: (\d+)\)",
)
# Its text comes by another way than the end of its turn, so it may be late.
OPENCODE = Habits(command_marks="/", leaves_calls_open=False)
QWEN = Habits(
    command_marks="/",
    late_seconds=0,
    counts_each_reply=True,
    own_words=r"✗ \*\*\w+ blocked\*\*: |IMPORTANT: This conversation .* A compressed context will be sent",
    leaves_calls_open=False,
    background_pid=r"Background shell \S+ started \(pid (\d+)\)",
)

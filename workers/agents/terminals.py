"""How each kind of agent opens a conversation at a person's terminal."""

from collections.abc import Sequence

from msgspec import Struct


class Opening(Struct, frozen=True, omit_defaults=True):
    """What turns a kind's own command into the one that opens a conversation."""

    resume: tuple[str, ...]  # the conversation's ID follows these
    without: tuple[str, ...] = ()  # the words that have it speak the protocol
    model_flag: str = ""
    mode_flag: str = ""
    modes: tuple[str, ...] = ()  # those that it is opened in. The others only spare it questions

    def arguments(
        self, usual: Sequence[str], conversation: str, model: str | None, mode: str | None
    ) -> list[str]:
        words = [*(word for word in usual if word not in self.without), *self.resume, conversation]
        if model and self.model_flag:
            words.append(f"{self.model_flag}={model}")
        if mode in self.modes:
            words.append(f"{self.mode_flag}={mode}")
        return words


# These two adapters pass a command line on to the program that they bundle, which is the one that wrote the record.
CLAUDE = Opening(
    ("--cli", "--resume"), mode_flag="--permission-mode", modes=("default", "acceptEdits", "plan")
)
CODEX = Opening(
    ("cli", "resume", "--no-daemon"),  # its shared server would keep the conversation locked after the visit
    model_flag="--model",
    mode_flag="--sandbox",
    modes=("read-only", "workspace-write"),
)
GEMINI = Opening(
    ("--resume",), ("--acp", "--experimental-acp"), "--model", "--approval-mode", ("default", "plan")
)
OPENCODE = Opening(("--session",), ("acp",), "--model", "--agent", ("plan",))
QWEN = Opening(
    ("--resume",),
    ("--acp", "--experimental-acp"),
    "--model",
    "--approval-mode",
    ("default", "auto-edit", "plan"),
)
PI = Opening(("--session",), model_flag="--model")
STAND_IN = Opening(("--resume",))

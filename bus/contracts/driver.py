"""The worker that holds one live session: for our Pi, for a person's, or for an agent that speaks ACP."""

from types import NoneType
from typing import Annotated, Literal

from msgspec import Struct

from .. import codec
from ..arguments import INCIDENTAL
from ..codec import Json
from ..operation import OWNERS, PER_INSTANCE, Empty, Operation
from ..system.text import one_line
from ..wire import Route
from .confinement import Confinement
from .pi_api import Mode, ShellRun, Stopped
from .pi_tools import Settlement
from .transcript import Ended, Notice, Usage

KEY_PREFIX = "pi:"
PI_IDS, ACP_IDS = "ps_", "as_"  # how the IDs of sessions begin


# What becomes of the requests of an agent's own tools.
Permissions = Literal["ask", "allow", "refuse"]


class Launch(Struct):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    path: str
    profile: str  # a digest of the owner's piRuntime and piArgs, or empty without either
    dialog_seconds: float
    name: str = ""
    permissions: Permissions = "ask"
    confinement: Confinement | None = None


class Settle(Struct):
    """Wait for a settlement after this one; with no generation, until Pi is idle."""

    generation: int | str | None = None
    sequence: int = 0


class Mark(Struct):
    """Finds a prompt again in Pi's session file, or else in our transcript, from a receipt that does not hold its text."""

    offset: int  # the size of the file before it
    digest: str  # of its text
    twins: int = 0  # equal texts that were queued before it
    joined: str = ""  # the turn that it steered, whose end is its own
    first: bool = False  # it began the run, so it is the next prompt in the file, however Pi reworded it


def route_to(
    session_id: str, launch: Struct | None = None, idle: float = 300, folder: str = "", name: str = ""
) -> Route:
    """Without a launch, the route reaches a session that is running, and can start none."""
    config, scope = codec.dumps(launch) if launch else b"", one_line(folder, 1000)
    if session_id.startswith(ACP_IDS):
        return Route(
            f"acp:{session_id}", "acp", session_id, config, idle=idle, boot=130, scope=scope, title=name
        )
    return Route(KEY_PREFIX + session_id, "pi", session_id, config, idle=idle, scope=scope, title=name)


class Prompt(Struct):
    text: str
    mode: Mode
    profile: Annotated[str, INCIDENTAL]
    patience: Annotated[float, INCIDENTAL]  # for an earlier prompt's acknowledgement
    turn: str = ""  # these three are for the transcript and for `status`
    sender: str = ""
    name: str = ""
    recalled: str = ""  # the earlier prompt with which `text` asks it to go on
    had_failed: bool = False  # that one ended in an error, after which some agents drop it
    is_command: bool = False  # the agent may take it for one of its own commands

    def text_for(self, *, remembers: bool) -> str:
        return (
            self.text
            if remembers or not self.recalled
            else f"{self.text}\n\nThe request was:\n\n{self.recalled}"
        )


class Progress(Struct, omit_defaults=True):
    question: str = ""  # what a person is being asked
    usage: Usage | None = None  # for this prompt so far
    used_tool_last: bool = False  # so it is not about to give its answer


class Shell(Struct):
    command: str
    profile: str


class Admitted(Struct, kw_only=True, omit_defaults=True):
    """What the agent made of a prompt. One that is `skipped` found it busy."""

    status: Literal["accepted", "skipped", "rejected", "unknown"]
    reason: str = ""
    message: str = ""
    disposition: Literal["started", "queued", "handled"] = "started"  # `handled`: by an extension of Pi's
    after_settlement: Settlement | None = None
    mark: Mark | None = None
    permission_mode: str | None = None
    model: str | None = None


class Live(Struct):
    generation: int
    leaf_id: str | None
    activity: Json  # as the tool `pi_read` shows it


_DAY = 24 * 3600  # for which a request may go on after its caller has stopped waiting


SEND = Operation(PER_INSTANCE, "send", Prompt, Admitted, timeout=_DAY)
# A shell in another session would have that session's rights.
BASH = Operation(PER_INSTANCE, "bash", Shell, ShellRun, timeout=_DAY, permission=OWNERS)
STOP = Operation(PER_INSTANCE, "stop", Empty, Stopped, timeout=120, starts=False)
# What the driver could not write to the transcript of the turn with this ID.
UNWRITTEN = Operation(
    PER_INSTANCE, "unwritten", str, list[Notice | Ended], repeat=1, timeout=10, starts=False
)
STATE = Operation(PER_INSTANCE, "state", NoneType, Live, repeat=1, timeout=3, starts=False)
# For how many seconds the agent has had no word to say, no tool running and no question open.
SILENCE = Operation(PER_INSTANCE, "silence", NoneType, float, repeat=1, timeout=10, starts=False)
# The reply is `settled` or `generation_changed`.
SETTLE = Operation(PER_INSTANCE, "settle", Settle, str, Progress, repeat=1, starts=False)
# While this stands, our own Pi takes no more prompts, as a person's is waiting for the session.
HOLD_PROMPTS = Operation(PER_INSTANCE, "hold_prompts", NoneType, NoneType, standing=True, starts=False)
VACATE = Operation(PER_INSTANCE, "vacate", NoneType, NoneType, repeat=1, starts=False)

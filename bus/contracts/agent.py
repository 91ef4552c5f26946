"""The worker that holds one live session: for our Pi, for a person's, or for an agent that speaks ACP."""

from types import NoneType
from typing import Literal

from msgspec import Struct

from .. import codec
from ..codec import Json
from ..operation import OWNERS, PER_INSTANCE, Operation
from ..system.text import one_line
from ..wire import Route
from .sessions import Mode, Sent, ShellRun, Stopped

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


def route_to(session_id: str, launch: Struct | None = None, idle: float = 300, folder: str = "") -> Route:
    """Without a launch, the route reaches a session that is running, and can start none."""
    config, scope = codec.dumps(launch) if launch else b"", one_line(folder, 1000)
    if session_id.startswith(ACP_IDS):
        return Route(f"acp:{session_id}", "acp", session_id, config, idle=idle, boot=130, scope=scope)
    return Route(KEY_PREFIX + session_id, "pi", session_id, config, idle=idle, scope=scope)


class Prompt(Struct):
    text: str
    mode: Mode
    profile: str
    patience: float  # for an earlier prompt's acknowledgement
    session_id: str = ""
    turn: str = ""  # these three are for the transcript and for `status`
    sender: str = ""
    name: str = ""


class Shell(Struct):
    command: str
    profile: str
    session_id: str = ""


class Stop(Struct):
    session_id: str = ""


class Admitted(Sent, kw_only=True):
    mark: Mark | None = None
    permission_mode: str | None = None
    model: str | None = None


class Halted(Stopped, kw_only=True):
    text: str | None = None  # what was queued


class ShellResult(ShellRun, kw_only=True):
    text: str | None = None


class Live(Struct):
    generation: int
    leaf_id: str | None
    activity: Json  # as the tool `pi_read` shows it


_DAY = 24 * 3600  # for which a request may go on after its caller has stopped waiting


def _prompt_digest(prompt: Prompt, _: bytes) -> tuple[object, ...]:
    return "send", prompt.session_id, [prompt.text, prompt.mode]


def _shell_digest(shell: Shell, _: bytes) -> tuple[object, ...]:
    return "bash", shell.session_id, [shell.command]


def _stop_digest(stop: Stop, _: bytes) -> tuple[object, ...]:
    return "stop", stop.session_id, []


SEND = Operation(PER_INSTANCE, "send", Prompt, Admitted, digest=_prompt_digest, timeout=_DAY)
# A shell in another session would have that session's rights.
BASH = Operation(
    PER_INSTANCE, "bash", Shell, ShellResult, digest=_shell_digest, timeout=_DAY, permission=OWNERS
)
STOP = Operation(PER_INSTANCE, "stop", Stop, Halted, digest=_stop_digest, timeout=120, starts=False)
STATE = Operation(PER_INSTANCE, "state", NoneType, Live, repeat=1, timeout=3, starts=False)
# The reply is `settled` or `generation_changed`. A note says what a person is being asked, or is empty.
SETTLE = Operation(PER_INSTANCE, "settle", Settle, str, str, repeat=1, starts=False)
# While this stands, our own Pi takes no more prompts, as a person's is waiting for the session.
HOLD_PROMPTS = Operation(PER_INSTANCE, "handoff", NoneType, NoneType, standing=True, starts=False)
VACATE = Operation(PER_INSTANCE, "vacate", NoneType, NoneType, repeat=1, starts=False)

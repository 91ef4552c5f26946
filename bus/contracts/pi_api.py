"""The sessions worker, for what only Pi has, and in the words of Pi MCP Bridge's receipts."""

import os
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

from .. import errors
from ..arguments import INCIDENTAL, arg
from ..codec import Json
from ..context import Context, service
from ..errors import Fault, Refused
from ..operation import OWNERS, Empty, Operation, Verb
from ..system import paths
from ..wire import ALWAYS
from .pi_tools import Settlement

SERVICE = structs.replace(service("sessions"), idle=0)  # it holds the keys that sessions need later
OWNER_VARIABLE = "PI_MCP_OWNER_CONFIG"


def named_owner_file(context: Context) -> str | None:
    named = context.owner or context.env.get(OWNER_VARIABLE)
    return context.path(named) if named else None


def default_owner_file() -> str:
    return os.path.join(paths.config_dir(), "owner.json")


Mode = Literal["native", "idle_only", "steer", "queue"]


def reason_for(code: str) -> str:
    """An error code of ours, as this API has it."""
    return _REASONS.get(code, code)


_REASONS = {
    errors.START_FAILED: errors.RUNTIME_START_FAILED,
    errors.WORKER_FAILED: errors.RUNTIME_START_FAILED,
    errors.OUTCOME_UNKNOWN: errors.RUNTIME_DISCONNECTED,
    errors.CLOSING: errors.BRIDGE_CLOSING,
    errors.UNAVAILABLE: errors.BRIDGE_CLOSING,
}


class Waited(Struct):
    status: str
    reason: str | UnsetType = UNSET
    message: str | UnsetType = UNSET


class Outcome(Struct, kw_only=True):
    """What came of an operation that changes a session. What does not apply is left out of its JSON."""

    request_id: str | None = None
    operation: str = ""
    status: Literal["accepted", "created", "deleted", "restored", "skipped", "rejected", "unknown"]
    reason: str | UnsetType = UNSET
    message: str | UnsetType = UNSET

    def failure(self) -> Fault | None:
        """An outcome that is short of success, as an error for callers that have no use for the rest."""
        reason, message = self.reason or "", self.message or ""
        if self.status == "rejected" or (self.status == "skipped" and reason == "busy"):
            return Refused(reason.upper(), message)
        if self.status == "unknown":
            return Fault(errors.DEADLINE if reason == errors.ACK_TIMEOUT else errors.OUTCOME_UNKNOWN, message)
        return None


class PagedOutcome(Outcome, kw_only=True):
    text_offset: int | UnsetType = UNSET
    total_text_units: int | UnsetType = UNSET
    next_cursor: str | UnsetType | None = UNSET


class Sent(PagedOutcome, kw_only=True):
    disposition: Literal["started", "queued", "handled"] | UnsetType = UNSET
    completion: str | UnsetType = UNSET
    after_settlement: Settlement | UnsetType = UNSET
    wait: Waited | UnsetType = UNSET
    answer_entry_id: str | UnsetType = UNSET
    stop_reason: str | UnsetType | None = UNSET
    error: str | UnsetType = UNSET
    answer: str | UnsetType = UNSET
    answer_complete: bool | UnsetType = UNSET
    turn: str | UnsetType = UNSET  # its ID
    notices: list[str] | UnsetType = UNSET

    def failure(self) -> Fault | None:
        if self.error:
            return Fault(errors.PROVIDER_ERROR, f"The turn failed: {self.error}")
        if self.wait and self.wait.reason:
            codes = {"timeout": errors.DEADLINE, "generation_changed": errors.OUTCOME_UNKNOWN}
            code = codes.get(self.wait.status, self.wait.reason)
            return Fault(code, self.wait.message or "")
        return super().failure()


class Coverage(Struct):
    run: bool
    queue: bool
    bash: bool


class Stopped(PagedOutcome, kw_only=True):
    acknowledgement: Literal["idle", "requested"] | UnsetType = UNSET
    coverage: Coverage | UnsetType = UNSET
    generation: int | UnsetType = UNSET
    includes_editor_draft: bool | UnsetType = UNSET
    withdrawn_available: bool = False
    withdrawn_text: str | UnsetType = UNSET
    withdrawn_complete: bool | UnsetType = UNSET
    background: list[str] | UnsetType = UNSET  # not from Pi: what an agent had in hand besides its turn


class ShellRun(PagedOutcome, kw_only=True):
    completion: str | UnsetType = UNSET
    generation: int | UnsetType = UNSET
    exit_code: int | UnsetType | None = field(default=UNSET, name="exitCode")
    cancelled: bool | UnsetType | None = UNSET
    truncated: bool | UnsetType | None = UNSET
    full_output_path: str | UnsetType | None = field(default=UNSET, name="fullOutputPath")
    output_available: bool = False
    output: str | UnsetType = UNSET
    output_complete: bool | UnsetType = UNSET


class Filed(Outcome, kw_only=True):
    """A session was created, deleted or restored."""

    session_id: str | UnsetType = UNSET
    recoverable: bool | UnsetType = UNSET
    restore_token: str | UnsetType = UNSET


class Liveness(Struct):
    state: str
    attached: bool
    generation: int


class SessionRow(Struct):
    """Without the grant `read`, a row has only its ID."""

    session_id: str
    title: str | UnsetType | None = UNSET
    cwd: str | UnsetType | None = UNSET
    leaf_id: str | UnsetType | None = UNSET
    modified_at: str | UnsetType = UNSET
    permissions: dict[str, bool] | UnsetType = UNSET
    live: Liveness | UnsetType | None = UNSET
    name: str | UnsetType = UNSET
    last_turn: str | UnsetType = UNSET  # its state


class Folder(Struct):
    folder_id: str


class SessionPage(Struct):
    sessions: list[SessionRow]
    next_offset: int | None
    folders: list[Folder]


class TrashRow(Struct):
    session_id: str
    restore_token: str
    cwd: str | None
    deleted_at: str


class Resumable(Struct):
    session_id: str
    cold_resume: bool


class Location(Struct):
    path: str


class PiEndpoint(Struct):
    """What `pi serve` needs of an owner file."""

    port: int | None = None
    token_file: str = ""


Id = Annotated[str, arg("a session's name, or an ID from `pipeyard pi list`", "subject")]


class SessionsQuery(Struct):
    """Pi's sessions, named or not, newest first. `query` is part of a title, folder or ID."""

    query: str = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=100)] = 30


class Target(Struct):
    id: Id


class Reach(Struct):
    """Whether the caller may do this to a session, which may be in the trash; or make one in a folder."""

    id: str
    verb: Verb


class Send(Struct):
    id: Id
    text: str
    mode: Mode = "queue"
    patience: Annotated[float, INCIDENTAL] = 30  # for an earlier prompt's acknowledgement


class ShellCommand(Struct):
    id: Id
    command: str


class Create(Struct):
    folder: str  # its ID in the owner file; for the machine's owner, a path
    profile: str | None = None


class Restore(Struct):
    id: str  # or a restore token


_HOUR = 3600
# Two notes tell whether the time goes on starting Pi, or on waiting for its response.
STARTING, STARTED = "starting", "started"

LIST = Operation(SERVICE, "pi.list", SessionsQuery, SessionPage, repeat=1, timeout=_HOUR, offered="python")
# The request is the arguments of the tool `pi_read`, and the reply a page of Pi's own entries.
READ = Operation(SERVICE, "pi.read_page", Json, Json, repeat=1, timeout=_HOUR)
REACH = Operation(SERVICE, "pi.reach", Reach, str, repeat=1)  # the reply is the session's ID
# Their subjects are IDs, which mean the same everywhere.
SEND = Operation(
    SERVICE,
    "pi.send",
    Send,
    Sent,
    str,
    changes="send",
    within=None,
    verb="send",
    repeat=ALWAYS,
    timeout=_HOUR,
)
STOP = Operation(
    SERVICE, "pi.stop", Target, Stopped, str, changes="session", within=None, verb="command", timeout=_HOUR
)
BASH = Operation(
    SERVICE,
    "pi.bash",
    ShellCommand,
    ShellRun,
    str,
    changes="session",
    within=None,
    verb="bash",
    permission=OWNERS,
    timeout=24 * _HOUR,
)
CREATE = Operation(SERVICE, "pi.create", Create, Filed, changes="session", within=None, timeout=300)
DELETE = Operation(
    SERVICE, "pi.delete", Target, Filed, changes="session", within=None, verb="delete", timeout=300
)
RESTORE = Operation(SERVICE, "pi.restore", Restore, Filed, changes="session", within=None, permission=OWNERS)
TRASH = Operation(
    SERVICE,
    "pi.trash",
    Empty,
    list[TrashRow],
    help="The sessions that were deleted, and can be restored.",
    repeat=1,
    permission=OWNERS,
    offered="python",
)
LOCATE = Operation(SERVICE, "pi.locate", Target, Location, verb="read", repeat=1)
RELEASE = Operation(
    SERVICE,
    "pi.release",
    Target,
    Resumable,
    changes="session",
    verb="command",
    permission=OWNERS,
    repeat=1,
    help="Let go of a session, and bar resuming it. Our own Pi gets five seconds to finish; a person's goes on.",
    offered="python",
    command="pi release",
)
RESET = Operation(
    SERVICE,
    "pi.reset",
    Target,
    Resumable,
    changes="session",
    verb="command",
    permission=OWNERS,
    repeat=1,
    help="Allow a released session to be resumed.",
    offered="python",
    command="pi reset",
)
ENDPOINT = Operation(SERVICE, "pi.endpoint", Empty, PiEndpoint, repeat=1)
PRINCIPAL = Operation(SERVICE, "principal", Empty, str, repeat=1)  # whose request IDs a served caller's are

"""The sessions worker: the API through which callers list, read and drive Pi sessions, under grants."""

import os
from collections.abc import Callable
from types import NoneType
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from .. import errors
from ..codec import Json
from ..context import Context, service
from ..errors import Fault, Refused
from ..operation import OWNERS, Operation
from ..system import paths
from .session_tools import Settlement
from .toolspec import Tool

SERVICE = service("history")  # its released name
OWNER_VARIABLE = "PI_MCP_OWNER_CONFIG"


def named_owner_file(context: Context) -> str | None:
    named = context.owner or context.env.get(OWNER_VARIABLE)
    return context.path(named) if named else None


def default_owner_file() -> str:
    return os.path.join(paths.config_dir(), "owner.json")


Mode = Literal["native", "idle_only", "steer", "queue"]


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


class Trash(Struct):
    sessions: list[TrashRow]


class Resumable(Struct):
    session_id: str
    cold_resume: bool


class Location(Struct):
    path: str


class PiFront(Struct):
    """What `pi serve` needs of an owner file."""

    tools: list[Tool]
    port: int | None = None
    token_file: str = ""


class SessionsQuery(Struct):
    context: Context
    query: str = ""
    offset: int = 0
    limit: int = 30


class Read(Struct):
    """`arguments` are those of the tool `pi_read`. The reply is a page of Pi's own entries."""

    context: Context
    arguments: Json


class Target(Struct):
    """A session; for CREATE a folder, and for RESTORE perhaps a restore token."""

    context: Context
    session_id: str
    request_id: str | None = None


class Prompt(Struct):
    """With `wait`, the reply comes with the whole answer, as late as the deadline allows."""

    context: Context
    session_id: str
    text: str
    request_id: str | None = None
    wait: bool = False
    mode: Mode = "queue"


class ShellCommand(Struct):
    context: Context
    session_id: str
    command: str
    request_id: str | None = None


class PiCommand(Struct):
    """The first release's one request for all of these operations, which `name` chooses among."""

    context: Context
    name: str
    arguments: Json
    request_id: str | None = None
    wait: bool = False


def _once_under_an_id(request: Target | Prompt | ShellCommand) -> int:
    """The worker makes the ticket, since only it knows whose request IDs these are."""
    return int(request.request_id is not None)


_HOUR = 3600
LIST = Operation(SERVICE, "list", SessionsQuery, SessionPage, repeat=1, timeout=_HOUR)
READ = Operation(SERVICE, "read", Read, Json, repeat=1, timeout=_HOUR)
PROMPT = Operation(SERVICE, "prompt", Prompt, Sent, repeat=_once_under_an_id, timeout=_HOUR)
STOP = Operation(SERVICE, "stop", Target, Stopped, repeat=_once_under_an_id, timeout=_HOUR)
BASH = Operation(
    SERVICE, "bash", ShellCommand, ShellRun, repeat=_once_under_an_id, timeout=_HOUR, permission=OWNERS
)
CREATE = Operation(SERVICE, "create_session", Target, Filed, repeat=_once_under_an_id, timeout=_HOUR)
DELETE = Operation(SERVICE, "delete_session", Target, Filed, repeat=_once_under_an_id, timeout=_HOUR)
RESTORE = Operation(
    SERVICE, "restore_session", Target, Filed, repeat=_once_under_an_id, timeout=_HOUR, permission=OWNERS
)
TRASH = Operation(SERVICE, "trash", SessionsQuery, Trash, repeat=1, permission=OWNERS)
LOCATE = Operation(SERVICE, "locate", Target, Location, repeat=1)
RELEASE = Operation(SERVICE, "release", Target, Resumable, repeat=1, permission=OWNERS)
RESET = Operation(SERVICE, "reset", Target, Resumable, repeat=1, permission=OWNERS)
FRONT = Operation(SERVICE, "front", SessionsQuery, PiFront, repeat=1)
LAST_ANSWER = Operation(SERVICE, "last_answer", Target, NoneType, repeat=1)  # the answer is the blob
# As PROMPT, but anything short of success is an error, and the answer is the blob.
SEND = Operation(SERVICE, "send", Prompt, Sent)


class Change(Struct):
    """Work that the sessions worker asks of itself, by way of the supervisor, so that it gets a receipt."""

    context: Context
    target: str
    folder: str = ""  # for a new session: where it works, and where its file goes
    root: str = ""


def _change(
    name: str, digest: Callable[[Change, bytes], tuple[object, ...]]
) -> Operation[Change, Filed, None]:
    return Operation(SERVICE, name, Change, Filed, digest=digest, timeout=300)


COMMIT_CREATE = _change("create", lambda change, _: ("create", change.folder, change.root))
COMMIT_DELETE = _change("delete", lambda change, _: ("delete", change.target, []))
COMMIT_RESTORE = _change("restore", lambda change, _: ("restore", change.target))
COMMIT_SKIPPED_STOP = _change("skip_stop", lambda change, _: ("stop", change.target, []))

"""The arguments of the session API, checked once at the edge. The docstrings are what a model reads."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from .. import errors
from ..errors import INVALID_ARGUMENT, Fault
from ..operation import OWNERS
from .toolspec import Arguments

_T = TypeVar("_T")
_Count = Annotated[int, Meta(ge=0, le=2**53)]
_RequestId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._:-]{1,128}$")]
_Text = Annotated[str, Meta(min_length=1, max_length=100_000)]
_Chars = Annotated[int, Meta(ge=256, le=32768)]
_Timeout = Annotated[int, Meta(ge=50, le=30_000)]
_STATUS_ONLY = {"after_settlement", "wait_ms"}
_SELECTORS = {"message_index", "block_index", "field", "section", "text_offset"}
DEFAULT_MAX_CHARS = 12_000


class SessionTool(Arguments, kw_only=True):
    kind: ClassVar[str] = "sessions"

    @classmethod
    def operation(cls) -> str:
        return cls.tool.removeprefix("pi_")


class ListArgs(SessionTool, kw_only=True):
    """List Pi sessions, and the folders in which you may create one."""

    tool = "pi_list"
    read_only = True
    query: str = ""
    offset: _Count = 0
    limit: Annotated[int, Meta(ge=1, le=100)] = 30


class Settlement(Struct, frozen=True, forbid_unknown_fields=True):
    generation: int | str
    sequence: _Count


class ReadArgs(SessionTool, kw_only=True):
    """Read a session without starting it. context is oldest first; status takes only after_settlement and
    wait_ms. entry_id, message_index and block_index give one exact text."""

    tool = "pi_read"
    read_only = True
    session_id: str
    view: Literal["context", "raw", "summary", "overview", "tail", "status"] = "context"
    leaf_id: str | None = None
    entry_id: str | None = None
    since: str | None = None
    query: str = ""
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=50)] = 20
    max_chars: _Chars = DEFAULT_MAX_CHARS
    message_index: _Count | None = None
    block_index: _Count | None = None
    field: Literal["sections"] | None = None
    section: str | None = None
    text_offset: int | None = None
    after_settlement: Settlement | None = None
    wait_ms: Annotated[int, Meta(ge=0, le=10_000)] = 0


class PagedArgs(SessionTool, kw_only=True):
    session_id: str
    request_id: _RequestId
    cursor: str | None = None
    max_chars: _Chars = DEFAULT_MAX_CHARS


class SendArgs(PagedArgs, kw_only=True):
    """Send a prompt; wait_ms gets the answer. A busy session refuses it unless mode is steer or queue.
    A request_id sends once, and without text fetches its receipt."""

    tool = "pi_send"
    text: _Text | None = None
    mode: Literal["native", "idle_only", "steer", "queue"] = "native"
    timeout_ms: _Timeout = 5000
    wait_ms: Annotated[int, Meta(ge=0, le=600_000)] = 0


class StopArgs(PagedArgs, kw_only=True):
    """Stop a session's run and shell command, and get back the text that was queued."""

    tool = "pi_stop"
    timeout_ms: _Timeout = 30_000


class BashArgs(PagedArgs, kw_only=True):
    """Run a shell command in a session's folder; Pi records it. After timeout_ms it goes on, and its
    request_id without command fetches the result."""

    tool = "pi_bash"
    permission = OWNERS
    command: _Text | None = None
    timeout_ms: _Timeout = 5000


class CreateArgs(SessionTool, kw_only=True):
    """Create an empty session in one of the listed folders."""

    tool = "pi_create"
    folder_id: str
    request_id: _RequestId


class DeleteArgs(SessionTool, kw_only=True):
    """Stop a session, and move it to the trash."""

    tool = "pi_delete"
    session_id: str
    request_id: _RequestId


class Step(Struct):
    op: Literal["read", "send", "create", "delete"]
    args: dict[str, Any]


class BatchArgs(SessionTool, kw_only=True):
    """Run several operations side by side, each with its own result."""

    tool = "pi_batch"
    operations: Annotated[list[Step], Meta(min_length=1, max_length=10)]


def parse(kind: type[SessionTool], given: Mapping[str, Any]) -> SessionTool:
    return read_args(given) if kind is ReadArgs else convert(_present(given), kind, INVALID_ARGUMENT)


def read_args(given: Mapping[str, Any]) -> ReadArgs:
    given = _present(given)
    status = given.get("view") == "status"
    args = convert(given, ReadArgs, errors.INVALID_STATUS_ARGS if status else INVALID_ARGUMENT)
    if status and (extra := given.keys() - _STATUS_ONLY - {"session_id", "view"}):
        raise Fault(errors.INVALID_STATUS_ARGS, f"The status view does not take {min(extra)}; leave it out.")
    if not status and (extra := given.keys() & _STATUS_ONLY):
        raise Fault(
            errors.INVALID_STATUS_ARGS, f'{min(extra)} belongs to the status view; set view to "status".'
        )
    if args.since is not None and args.view != "raw":
        raise Fault(errors.SINCE_REQUIRES_RAW, 'Only the raw view takes since; set view to "raw".')
    if selectors := given.keys() & _SELECTORS:
        complete = selectors - {"text_offset"} in (
            {"message_index", "block_index"},
            {"message_index", "field", "section"},
        )
        both_offsets = args.cursor is not None and args.text_offset is not None
        if not complete or args.view != "context" or args.entry_id is None or args.query or both_offsets:
            raise Fault(
                errors.INVALID_TEXT_SELECTOR,
                "To select text, use the context view with entry_id, message_index, and either block_index "
                'or field "sections" with section; give no query, and not both cursor and text_offset.',
            )
    return args


def _present(given: Mapping[str, Any]) -> dict[str, Any]:
    # Models often send null for an argument that they mean to leave out.
    return {key: value for key, value in given.items() if value is not None}


def convert(given: Mapping[str, Any], kind: type[_T], code: str = INVALID_ARGUMENT) -> _T:
    try:
        return msgspec.convert(given, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Fault(code, f"{error}; correct the arguments.") from None


TOOLS = [ListArgs, ReadArgs, SendArgs, StopArgs, BashArgs, CreateArgs, DeleteArgs, BatchArgs]

"""Errors: a stable code, and a sentence that names the cause and the fix."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager

# A request was refused, or its worker could not be reached
BAD_MESSAGE = "BAD_MESSAGE"
BUSY = "BUSY"
CLOSING = "CLOSING"
DENIED = "DENIED"
EMPTY = "EMPTY"
INVALID_ARGUMENT = "INVALID_ARGUMENT"
INVALID_CONFIG = "INVALID_CONFIG"
LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
NOT_FOUND = "NOT_FOUND"
NOT_RUNNING = "NOT_RUNNING"
START_FAILED = "START_FAILED"
STORE_FAILED = "STORE_FAILED"
UNAVAILABLE = "UNAVAILABLE"
UNKNOWN_TOKEN = "UNKNOWN_TOKEN"
WORKER_FAILED = "WORKER_FAILED"

# The work began, and did not succeed
CANCELLED = "CANCELLED"
DEADLINE = "DEADLINE"
INTERNAL = "INTERNAL"
NODE_FAILED = "NODE_FAILED"
OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
SCRIPT_FAILED = "SCRIPT_FAILED"
TOOL_FAILED = "TOOL_FAILED"

# Request IDs
RECEIPT_EXPIRED = "RECEIPT_EXPIRED"
RECEIPT_NOT_FOUND = "RECEIPT_NOT_FOUND"
REQUEST_ID_CONFLICT = "REQUEST_ID_CONFLICT"

# Who holds a session
COLD_REACQUIRE_BLOCKED = "COLD_REACQUIRE_BLOCKED"
HANDOFF_PENDING = "HANDOFF_PENDING"
LIVE_OWNER_UNREACHABLE = "LIVE_OWNER_UNREACHABLE"
OWNER_STILL_ALIVE = "OWNER_STILL_ALIVE"
RUNTIME_PROFILE_DIFFERS = "RUNTIME_PROFILE_DIFFERS"
RUNTIME_SESSION_CHANGED = "RUNTIME_SESSION_CHANGED"

# Driving a session
ACK_TIMEOUT = "ACK_TIMEOUT"
BASH_IN_PROGRESS = "BASH_IN_PROGRESS"
BASH_UNSUPPORTED = "BASH_UNSUPPORTED"
BRIDGE_CLOSING = "BRIDGE_CLOSING"
EXECUTION_CWD_UNAVAILABLE = "EXECUTION_CWD_UNAVAILABLE"
OPERATION_FAILED = "OPERATION_FAILED"
PI_ABORTED = "PI_ABORTED"
PI_ACCEPTANCE_UNOBSERVABLE = "PI_ACCEPTANCE_UNOBSERVABLE"
PI_REJECTED = "PI_REJECTED"
PROMPT_ADMISSION_PENDING = "PROMPT_ADMISSION_PENDING"
PROVIDER_ERROR = "PROVIDER_ERROR"
RESTORE_CONFLICT = "RESTORE_CONFLICT"
RUNTIME_DISCONNECTED = "RUNTIME_DISCONNECTED"
RUNTIME_START_FAILED = "RUNTIME_START_FAILED"
SESSION_BUSY = "SESSION_BUSY"
STOP_IN_PROGRESS = "STOP_IN_PROGRESS"
STOP_UNSUPPORTED = "STOP_UNSUPPORTED"
WAIT_TIMEOUT = "WAIT_TIMEOUT"

# Turns that did not end in an answer. One that was interrupted is OUTCOME_UNKNOWN.
TURN_CUT = "TURN_CUT"
TURN_FAILED = "TURN_FAILED"
TURN_HELD = "TURN_HELD"  # it is still open, and only a person can move it
TURN_STOPPED = "TURN_STOPPED"

# Named sessions, and handoffs between them
HOP_LIMIT = "HOP_LIMIT"
NAME_TAKEN = "NAME_TAKEN"
WORKTREE_FAILED = "WORKTREE_FAILED"
GIT_FAILED = "GIT_FAILED"

# Reading a session
ENTRY_NOT_FOUND = "ENTRY_NOT_FOUND"
INVALID_CURSOR = "INVALID_CURSOR"
INVALID_SESSION = "INVALID_SESSION"
INVALID_SESSION_TREE = "INVALID_SESSION_TREE"
INVALID_STATUS_ARGS = "INVALID_STATUS_ARGS"
INVALID_TEXT_OFFSET = "INVALID_TEXT_OFFSET"
INVALID_TEXT_SELECTOR = "INVALID_TEXT_SELECTOR"
NON_TEXT_CONTENT = "NON_TEXT_CONTENT"
PROJECTED_MESSAGE_NOT_FOUND = "PROJECTED_MESSAGE_NOT_FOUND"
SINCE_REQUIRES_RAW = "SINCE_REQUIRES_RAW"
STALE_CURSOR = "STALE_CURSOR"
TEXT_BLOCK_NOT_FOUND = "TEXT_BLOCK_NOT_FOUND"
TEXT_BUDGET_TOO_SMALL = "TEXT_BUDGET_TOO_SMALL"
TEXT_SECTION_NOT_FOUND = "TEXT_SECTION_NOT_FOUND"

# Batches of session operations
BATCH_INPUT_TOO_LARGE = "BATCH_INPUT_TOO_LARGE"
BATCH_RESULT_OMITTED = "BATCH_RESULT_OMITTED"
DELETE_CONFLICT = "DELETE_CONFLICT"
INVALID_BATCH = "INVALID_BATCH"

# The owner file, and its grants
CONFIG_RESTART_REQUIRED = "CONFIG_RESTART_REQUIRED"
INVALID_HTTP_CONFIG = "INVALID_HTTP_CONFIG"
INVALID_OWNER_CONFIG = "INVALID_OWNER_CONFIG"
INVALID_PI_RUNTIME = "INVALID_PI_RUNTIME"
INVALID_PROJECT_FOLDER = "INVALID_PROJECT_FOLDER"
NOT_FOUND_OR_DENIED = "NOT_FOUND_OR_DENIED"
OVERLAPPING_STORAGE = "OVERLAPPING_STORAGE"
STOP_REQUIRES_READ = "STOP_REQUIRES_READ"

_EXIT_CODES = {INVALID_ARGUMENT: 2, INVALID_CONFIG: 2, OUTCOME_UNKNOWN: 3, TURN_HELD: 4, DEADLINE: 124}


class Fault(Exception):
    """An error that users see. The work may have had an effect."""

    untouched = False

    def __init__(self, code: str, message: str) -> None:
        # Messages quote file names and stderr, which need not be valid Unicode.
        message = message.encode(errors="backslashreplace").decode()
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES.get(self.code, 1)


class Refused(Fault):
    """Nothing ran. So the request may be sent again, and its ID stays free."""

    untouched = True


@contextmanager
def before_any_effect() -> Generator[None]:
    """Around steps that change nothing if they fail."""
    try:
        yield
    except Fault as fault:
        raise Refused(fault.code, fault.message) from None


@contextmanager
def unless(*codes: str) -> Generator[None]:
    """Like `suppress`, for the faults that are expected."""
    try:
        yield
    except Fault as fault:
        if fault.code not in codes:
            raise


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space in front, that offers the nearest known name; or nothing."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(name[:200], list(known), n=1))


def unknown(kind: str, name: str, known: Iterable[str], notices: Iterable[str] = ()) -> Fault:
    names = sorted(set(known))
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    hint = suggestion(name, names) or (f" There are: {listed}." if names else f" There are no {kind}s here.")
    return Refused(NOT_FOUND, " ".join([f"There is no {kind} named {name!r}.{hint}", *notices]))


def conflict(request_id: str) -> Fault:
    message = f"The request ID {request_id!r} was already used with other arguments. Choose a new one."
    return Refused(REQUEST_ID_CONFLICT, message)

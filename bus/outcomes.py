"""The one word for each way in which work can stand or end. Turns, receipts and the history all use these."""

from typing import Literal, get_args

from . import errors

Open = Literal["queued", "running", "waiting"]
# Done: it answered. Cut: a limit ended it. Failed: it reported an error. Stopped: somebody told it to.
# Interrupted: it had begun when a process died, so how far it got is unknown.
Ending = Literal["done", "cut", "failed", "stopped", "interrupted"]
# Unknown: it may or may not have run. Empty: a FIFO had no message.
OfRequest = Literal["denied", "cancelled", "deadline", "unknown", "empty", "replayed"]
OfApproval = Literal["approved", "refused", "expired", "withdrawn"]
Outcome = Open | Ending | OfRequest | OfApproval

OPEN: tuple[Open, ...] = get_args(Open)
ENDINGS: tuple[Ending, ...] = get_args(Ending)
STILL_OPEN = 4  # the exit code for work that has not ended
_FINE = ("done", "replayed", "empty", "approved")
_BY_CODE: dict[str, Outcome] = {
    errors.CANCELLED: "cancelled",
    errors.CLOSING: "cancelled",
    errors.DEADLINE: "deadline",
    errors.DENIED: "denied",
    errors.EMPTY: "empty",
    errors.OUTCOME_UNKNOWN: "unknown",
}


def outcome_of(code: str | None) -> Outcome:
    """Of a request that ended with this error code, or with none."""
    return _BY_CODE.get(code, "failed") if code else "done"


def is_failure(outcome: Outcome) -> bool:
    return outcome not in (*OPEN, *_FINE)


def exit_code(outcome: Outcome) -> int:
    if outcome in OPEN:
        return STILL_OPEN
    return 3 if outcome in ("unknown", "interrupted") else int(is_failure(outcome))

"""What `notify` is told of a session."""

from typing import Literal

from msgspec import Struct

from ...bus.contracts.transcript import Cause
from ...bus.system.text import one_line
from .store import SessionRecord, TurnRecord
from .turn_states import Life


class Notification(Struct):
    event: Literal["done", "failed", "held", "limit"]
    message: str
    session: str
    folder: str
    turn: str
    cause: Cause | None
    until: float | None


def of_step(
    session: SessionRecord, before: Life, record: TurnRecord, *, is_last: bool
) -> Notification | None:
    """`is_last` says that the agent has nothing more to do."""
    turn, life = record.shown(), record.life
    if life.ending == "done" and is_last:
        event, message = "done", f"{session.title} has finished its work."
    elif life.ending and not life.stop_key and (failure := turn.failure()):
        event, message = "failed", failure.message
    elif life.hold == before.hold:
        return None
    elif life.hold == "limit" and _is_new_limit(before, life):
        event, message = "limit", f"{session.title} waits. {life.reason}"
    elif life.hold in ("login", "failure", "environment"):  # a spent budget comes as an approval
        event, message = "held", f"{session.title} is held. {life.reason}"
    else:
        return None
    folder = session.scope or session.folder
    return Notification(
        event, one_line(message, 1000), session.title, folder, turn.id, turn.cause, turn.until
    )


def _is_new_limit(before: Life, life: Life) -> bool:
    """A further try at a limit whose end is unknown is no news, nor is a wait that goes on after a restart."""
    if before.wait or life.has_joined:
        return False
    is_retry = before.setback and before.setback.held.hold == "limit"
    return not is_retry or bool(life.setback and life.setback.is_reset_known)

"""Tells the history of each turn, when it is queued and whenever its state changes."""

from contextlib import suppress

from ...bus import codec
from ...bus.contracts import journal
from ...bus.errors import Fault
from ..lib.runtime import Worker
from .store import SessionStore, TurnRecord

_PROMPT_CHARACTERS = 8000  # more than the journal keeps, so that it can mask what straddles its own cut
_UNSURE_SECONDS = 10


def tell(worker: Worker, store: SessionStore, record: TurnRecord, *, again: bool = False) -> None:
    turn, handoff = record.turn, record.turn.handoff
    failure = None if turn.is_open else turn.failure()
    entry = journal.Record(
        id=turn.id,
        time=turn.queued_at,
        kind="turn",
        caller=record.caller.label,
        session=record.caller.session or None,
        parent=record.cause or None,
        target=f"agent:{turn.session}",
        outcome="ok" if turn.state == "done" else turn.state,
        code=failure and (record.code or failure.code),
        reason=turn.reason[:_PROMPT_CHARACTERS],
        duration_ms=turn.ended_at and round((turn.ended_at - turn.queued_at) * 1000, 3),
        bytes_in=len(codec.to_bytes(turn.text)),
        bytes_out=len(codec.to_bytes(turn.answer)) if turn.ended_at and turn.started_at else None,
        refs=[handoff.ref] if handoff else [],
        request_id=turn.request_id,
        arguments=None if handoff else {"text": turn.text[:_PROMPT_CHARACTERS]},
        sender=(handoff and handoff.sender) or turn.sender,
        receiver=turn.session,
        usage=turn.usage,
    )
    session = store.sessions.get(turn.session_id)
    model = (session and (session.reported_model or session.model)) or ""
    worker.spawn(_add(worker, journal.Addition(entry, turn.session_id, model, again)))


def tell_again(worker: Worker, store: SessionStore) -> None:
    """Of the turns that ended last before this worker started, in case a crash took their records."""
    for record in store.last_ended(_UNSURE_SECONDS):
        tell(worker, store, record, again=True)


async def _add(worker: Worker, addition: journal.Addition) -> None:
    with suppress(Fault):  # the supervisor is gone, and the next worker tells it again
        await worker.bus.ask(journal.ADD(addition))

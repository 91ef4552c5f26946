"""What the history is told of a turn, when it is queued and whenever its state changes."""

from ...bus.contracts import history
from .store import SessionStore, TurnRecord

_PROMPT_BYTES = 8000  # more than the history keeps, so that it can mask what straddles its own cut


def of_turn(store: SessionStore, record: TurnRecord, *, again: bool = False) -> history.Addition:
    turn, life, handoff = record.shown(), record.life, record.handoff
    failure = None if turn.is_open else turn.failure()
    entry = history.Record(
        id=turn.id,
        time=turn.queued_at,
        kind="turn",
        caller=record.caller.label,
        session=record.caller.session or None,
        parent=record.cause or None,
        target=f"agent:{turn.session}",
        outcome=turn.state,
        code=failure and (life.code or failure.code),
        reason=turn.reason[:_PROMPT_BYTES],
        duration_ms=turn.ended_at and round((turn.ended_at - turn.queued_at) * 1000, 3),
        bytes_in=record.text_bytes,
        bytes_out=record.answer_bytes if turn.ended_at and turn.started_at else None,
        refs=[handoff.ref] if handoff else [],
        request_id=turn.request_id,
        arguments=None if handoff else {"text": store.text(record, most=_PROMPT_BYTES)},
        sender=turn.sender,
        receiver=turn.session,
        usage=turn.usage,
    )
    session = store.sessions.get(turn.session_id)
    model = (session and (session.reported_model or session.model)) or ""
    return history.Addition(
        entry, turn.session_id, model, again, session.job.name if session and session.job else ""
    )

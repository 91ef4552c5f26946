"""How a turn that the agent has taken ends. That is read from what is on disk, so it outlives any crash."""

import asyncio
from collections.abc import Callable

from msgspec import structs
from tenacity import AsyncRetrying, retry_if_exception, retry_if_result, wait_fixed

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import agent, flows, turns
from ...bus.contracts.supervisor import Status
from ...bus.contracts.transcript import Ended, TurnResult
from ...bus.errors import Fault
from ..lib.transcripts import Transcript
from .access import Archive
from .store import SessionRecord, TurnRecord

_MAY_COME_BACK = (errors.LIVE_OWNER_UNREACHABLE, errors.DEADLINE, errors.BUSY)
_UNKNOWN = "It was not sent again: read the session to see how far it got."


async def await_ending(
    bus: AsyncClient,
    archive: Archive,
    session: SessionRecord,
    record: TurnRecord,
    asking: Callable[[str], None],
) -> Ended:
    """`asking` hears what a person is being asked, and an empty text when nobody is any more."""
    admitted = record.admitted
    assert admitted and admitted.mark
    after, mark = admitted.after_settlement, admitted.mark

    async def settle(wanted: agent.Settle) -> str | Fault:
        order = agent.SETTLE(wanted, to=agent.route_to(session.id), timeout=turns.FOREVER)

        async def ask() -> str:
            return (await bus.ask(order, lambda note: asking(note.value))).value

        absent = retry_if_exception(lambda error: isinstance(error, Fault) and error.code in _MAY_COME_BACK)
        try:
            return await AsyncRetrying(retry=absent, wait=wait_fixed(0.5))(ask)
        except Fault as fault:
            return await _explained(bus, session, fault)

    async def read(*, seen: bool) -> Ended | None:
        if session.path:
            return await _from_pi(archive, session, record, seen=seen)
        endings = await Transcript(session.id).events_of(mark.joined or record.turn.id, mark.offset, Ended)
        ended = endings[0] if endings else None
        return ended and Ended(structs.replace(ended.result, usage=None)) if mark.joined else ended

    handled = admitted.disposition == "handled"  # by an extension of Pi's, which need not start a run
    settled = await settle(
        agent.Settle(after.generation, after.sequence) if after and not handled else agent.Settle()
    )
    ended = await read(seen=settled == "settled")
    if not ended and settled == "generation_changed":  # a person's Pi works on through our restarts
        await settle(agent.Settle())
        ended = await read(seen=False)
    if ended:
        return ended
    cause = (
        settled
        if isinstance(settled, Fault)
        else Fault(errors.RUNTIME_DISCONNECTED, "Its agent ended meanwhile.")
    )
    record.code = cause.code
    if record.stop_key:
        return Ended(TurnResult("stopped", reason="It was told to stop."))
    return Ended(TurnResult("interrupted", reason=f"{cause.message} {_UNKNOWN}"))


async def _explained(bus: AsyncClient, session: SessionRecord, fault: Fault) -> Fault:
    # One that is slow or crowded has not gone, and would leave this turn open for ever if we took it so.
    unanswered = retry_if_result(lambda status: bool(status.reason))
    status: Status = await AsyncRetrying(retry=unanswered, wait=wait_fixed(0.5))(flows.status_or_down, bus)
    if not status.supervisor or (status.supervisor.draining and fault.code != errors.RUNTIME_DISCONNECTED):
        await asyncio.Future[None]()  # we are going too, and the next generation will know more
    if fault.code not in (errors.NOT_RUNNING, errors.OUTCOME_UNKNOWN):
        return fault
    worker = status.worker(agent.route_to(session.id).key)
    cause = worker.last_error if worker and worker.failures else None
    return Fault(errors.RUNTIME_DISCONNECTED, cause or "Its agent, or the supervisor, ended meanwhile.")


async def _from_pi(
    archive: Archive, session: SessionRecord, record: TurnRecord, *, seen: bool
) -> Ended | None:
    """None if the file does not show an end. `seen` says that the Pi which took the prompt went on to settle."""
    assert record.admitted and record.admitted.mark
    # A Pi that died may never have written the prompt, and then the next one in the file is another's.
    mark = structs.replace(record.admitted.mark, first=record.admitted.mark.first and seen)
    answer, usage = await archive.run(lambda: archive.library.exchange(session.path, mark))
    told_to_stop = seen or record.stop_key is not None
    if not answer:
        if record.admitted.disposition == "handled":
            return Ended(TurnResult("done")) if seen else None
        return Ended(TurnResult("stopped", reason="Pi was stopped before it had answered.")) if seen else None
    record.entry_id, record.stop_reason = answer.entry_id, answer.stop_reason
    result = TurnResult("done", answer.text, usage=usage)
    if answer.stop_reason == "aborted" or (record.stop_key and answer.stop_reason in ("toolUse", "error")):
        # Pi also aborts its run when its worker goes, which nobody asked for.
        result.ending = "stopped" if told_to_stop else "interrupted"
        result.reason = "It was told to stop." if told_to_stop else f"Pi was shut down meanwhile. {_UNKNOWN}"
    elif answer.stop_reason == "toolUse":
        if not seen:
            return None
        result.ending, result.reason = "cut", "Pi ended its run after a tool call, with no answer."
    elif answer.stop_reason == "length":
        result.ending, result.reason = "cut", "The model reached its token limit."
    elif answer.error:
        result.ending, result.reason, record.code = "failed", answer.error, errors.PROVIDER_ERROR
    return Ended(result)

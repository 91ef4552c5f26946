"""The stream of events: workers' changes, and for the owner the history's records."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

import msgspec

from ....bus import codec, errors
from ....bus.contracts import history, procedures, supervisor
from ....bus.errors import Fault
from ....bus.operation import Bus, Note
from ....bus.origin import acting_for
from ...actions.requester import Requester

_BACKLOG = 1000  # events that may wait for a slow reader
_KEEP_ALIVE_SECONDS = 15
_FOLLOW_SECONDS = 1  # short, since a supervisor that is told to stop waits for it


def _event(name: str, data: bytes, id: int | None = None) -> bytes:
    place = b"" if id is None else b"id: %d\n" % id
    return b"event: %s\n%sdata: %s\n\n" % (name.encode(), place, data)


async def stream(
    requester: Requester, after: int | None, check: Callable[[], Awaitable[object]]
) -> AsyncGenerator[bytes]:
    """It goes on through restarts of the supervisor, and starts none. It ends when `check` raises Fault."""
    waiting = asyncio.Queue[bytes](_BACKLOG)
    follows_records = requester.is_owner
    with acting_for(requester.caller):
        if follows_records and after is None:
            with suppress(Fault):
                after = await _latest_record(requester.bus)
        sources = [asyncio.create_task(_workers(requester.bus, waiting))]
        if follows_records:
            sources.append(asyncio.create_task(_records(requester.bus, waiting, after)))
    following = asyncio.create_task(waiting.get())
    try:
        yield _event("ready", b"{}", after)
        while not any(source.done() for source in sources):
            await asyncio.wait(
                [following, *sources], timeout=_KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            await check()
            if following.done():
                yield following.result()
                following = asyncio.create_task(waiting.get())
            else:
                yield b":\n\n"
    except Fault as fault:
        yield _event("error", codec.dumps(supervisor.Failure(fault.code, fault.message)))
    finally:
        for task in (following, *sources):
            task.cancel()


async def _workers(bus: Bus, waiting: asyncio.Queue[bytes]) -> None:
    """A reader that falls too far behind loses its stream, so that it never misses an event unawares."""
    own = asyncio.current_task()
    assert own

    def pass_on(note: Note[supervisor.Event]) -> None:
        try:
            waiting.put_nowait(_event("worker", note.frames[0]))
        except asyncio.QueueFull:
            own.cancel()

    with suppress(Fault):
        await bus.ask(supervisor.EVENTS(supervisor.EventsQuery()), pass_on)


async def _latest_record(bus: Bus) -> int:
    """Starts the history's worker, but never a supervisor."""
    running = (await procedures.status(bus)).supervisor
    if not running or running.draining:
        raise Fault(errors.NOT_RUNNING, "The supervisor is not running.")
    return (await bus.ask(history.QUERY(history.Query(limit=1), timeout=10))).value.newer


async def _records(bus: Bus, waiting: asyncio.Queue[bytes], after: int | None) -> None:
    while True:
        try:
            if after is None:
                after = await _latest_record(bus)
            wanted = history.Follow(after=after, wait=_FOLLOW_SECONDS)
            page = (await bus.ask(history.FOLLOW(wanted, start=False))).value
        except Fault:
            await asyncio.sleep(_FOLLOW_SECONDS)
            with suppress(Fault):
                await _latest_record(bus)
            continue
        after = page.newer
        for record in page.records:
            while waiting.qsize() > _BACKLOG // 2:  # records can wait on disk, and workers' events cannot
                await asyncio.sleep(0.05)
            waiting.put_nowait(_event("record", codec.dumps(msgspec.to_builtins(record)), record.number))

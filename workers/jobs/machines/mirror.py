"""A job as its workflow's history has it. Reading that needs no machine, so a job can be shown when all are off."""

import asyncio
from collections.abc import Iterator

from msgspec import msgpack
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowExecutionStatus, WorkflowHistoryEventAsyncIterator

from ....bus import errors
from ....bus.errors import Refused
from .journal import Journal
from .messages import Charter
from .post import Post, charter_in
from .workflow import Carried, Ruling


class Mirror:
    """It is kept between requests, and then reads only what is new."""

    charter: Charter

    def __init__(self) -> None:
        self.journal, self._lock, self._pages = Journal(), asyncio.Lock(), list[bytes]()
        self._run, self._read = "", 0
        self._events: WorkflowHistoryEventAsyncIterator | None = None

    async def catch_up(self, post: Post, name: str) -> None:
        """Raises Fault: NOT_FOUND if there is no such job."""
        engine = post.engine
        async with self._lock:
            run = None
            while not run or run.status == WorkflowExecutionStatus.CONTINUED_AS_NEW:
                run = await engine.answer(engine.workflow(name).describe())
            if run.status != WorkflowExecutionStatus.RUNNING:
                raise Refused(errors.NOT_FOUND, f"The job {name} is gone.")
            is_restored = run.history_length < self._read  # from a backup
            if run.run_id != self._run or is_restored or not self._events:
                self._run, self._read = run.run_id, 0
                self._events = engine.workflow(name, run.run_id).fetch_history_events(wait_new_event=True)
            events, self._events = self._events, None  # after a failure, it is read anew
            while self._read < run.history_length:
                event = await engine.answer(anext(events))
                self._take(event)
            self._events = events
            await self.journal.catch_up(self._pages, post.parcels(self.charter))

    def _take(self, event: HistoryEvent) -> None:
        self._read = event.event_id
        if event.HasField("workflow_execution_started_event_attributes"):
            given = event.workflow_execution_started_event_attributes.input.payloads[0].data
            carried = msgpack.decode(given, type=Carried)
            self.charter, self._pages = charter_in(carried.charter), carried.pages
        self._pages += filter(None, (ruling.page for ruling in rulings_in(event)))


def rulings_in(event: HistoryEvent) -> Iterator[Ruling]:
    """The SDK records a local activity's answer in a marker."""
    details = event.marker_recorded_event_attributes.details
    for payload in details["result"].payloads if "result" in details else ():
        yield msgpack.decode(payload.data, type=Ruling)

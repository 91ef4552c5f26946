"""The one workflow. It asks the referee what to do, does that, and understands none of what it carries.

Temporal replays every open job through this file, so a change to what it does, or to these structs, strands them.
All that may change between releases belongs in the referee, whose answers are recorded.
"""

import asyncio
from datetime import timedelta

from msgspec import Struct, msgpack
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as TimedOut

NAME, SIGNAL, DECIDE, PERFORM = "PipeyardJob", "hear", "decide", "perform"
_LONGEST_ORDER = timedelta(days=3650)  # the rules bound an order, and heartbeats its machine
_LONGEST_DECISION = timedelta(minutes=15)
_UNTIL_DECIDED = RetryPolicy(maximum_interval=timedelta(minutes=1))
_UNTIL_TAKEN = RetryPolicy(timedelta(seconds=0.1), 1.5, timedelta(seconds=5))
_ONCE = RetryPolicy(maximum_attempts=1)


class Heard(Struct):
    """A signal, or the end of a dispatch."""

    body: bytes  # empty if the dispatch got no answer
    number: int = 0  # of the dispatch
    timed_out: bool = False


class Carried(Struct):
    """What a run begins with."""

    charter: bytes
    pages: list[bytes]  # of the job's journal
    inbox: list[Heard] = []


class Question(Struct):
    carried: Carried
    in_hand: list[int]
    events: int  # in this run's history, which has this size:
    size: int


class Dispatch(Struct):
    number: int
    queue: str
    body: bytes
    patience: float  # seconds without a sign of life, after which it has no answer
    is_offer: bool = False  # it is made again and again, until a machine takes it
    can_wait: bool = False  # in its queue, for as long as need be
    delay: float = 0


class Ruling(Struct):
    page: bytes = b""  # to add to the journal
    cancel: list[int] = []
    send: list[Dispatch] = []
    has_more: bool = False  # than may be sent at once
    anew_with: list[bytes] | None = None  # the pages with which the next run begins
    result: bytes | None = None  # the job is gone, once these dispatches have ended


class Ended(Struct):
    result: bytes
    last: list[Heard]


@workflow.defn(name=NAME, sandboxed=False)
class JobWorkflow:
    def __init__(self) -> None:
        self._inbox: list[Heard] = []
        self._in_hand: dict[int, asyncio.Task[None]] = {}

    @workflow.signal(name=SIGNAL)
    def hear(self, body: bytes) -> None:
        self._inbox.append(Heard(body))

    @workflow.run
    async def run(self, given: bytes) -> bytes:
        carried = msgpack.decode(given, type=Carried)
        charter, pages, self._inbox = carried.charter, carried.pages, [*carried.inbox, *self._inbox]
        while True:
            ruling = await self._ask(charter, pages)
            pages += [ruling.page] * bool(ruling.page)
            for number in ruling.cancel:
                if task := self._in_hand.pop(number, None):
                    task.cancel()
            if ruling.anew_with is not None:
                workflow.continue_as_new(msgpack.encode(Carried(charter, ruling.anew_with, self._inbox)))
            for dispatch in ruling.send:
                self._in_hand[dispatch.number] = asyncio.create_task(self._carry(dispatch))
            if ruling.result is not None:
                await workflow.wait_condition(lambda: not self._in_hand)
                return msgpack.encode(Ended(ruling.result, self._inbox))
            if ruling.has_more:
                await workflow.sleep(0.001)  # so that the rest goes in another message
            else:
                await workflow.wait_condition(lambda: bool(self._inbox))

    async def _ask(self, charter: bytes, pages: list[bytes]) -> Ruling:
        """A local activity's answer goes into the history, and its question does not."""
        info, inbox, self._inbox = workflow.info(), self._inbox, []
        question = Question(
            Carried(charter, pages, inbox),
            list(self._in_hand),
            info.get_current_history_length(),
            info.get_current_history_size(),
        )
        answer = await workflow.execute_local_activity(
            DECIDE,
            msgpack.encode(question),
            start_to_close_timeout=_LONGEST_DECISION,
            retry_policy=_UNTIL_DECIDED,
            local_retry_threshold=timedelta(seconds=5),
        )
        return msgpack.decode(answer, type=Ruling)

    async def _carry(self, dispatch: Dispatch) -> None:
        patience, heard = timedelta(seconds=dispatch.patience), Heard(b"", dispatch.number)
        try:
            if dispatch.delay:
                await workflow.sleep(dispatch.delay)
            heard.body = await workflow.execute_activity(
                PERFORM,
                dispatch.body,
                task_queue=dispatch.queue,
                schedule_to_start_timeout=None if dispatch.can_wait else patience,
                start_to_close_timeout=_LONGEST_ORDER,
                heartbeat_timeout=patience,
                retry_policy=_UNTIL_TAKEN if dispatch.is_offer else _ONCE,
            )
        except ActivityError as error:
            heard.timed_out = isinstance(error.cause, TimedOut)
        if self._in_hand.pop(dispatch.number, None):  # or it was cancelled
            self._inbox.append(heard)

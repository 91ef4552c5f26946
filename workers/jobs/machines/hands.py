"""The orders that a machine has in hand.

An order outlives the activity that brought it. Temporal forgets that activity whenever it is restarted, cannot be
reached, or begins a new run, and the next one then joins the same work.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field

from msgspec import msgpack, structs
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ....bus.contracts.machines import Machine
from ....bus.errors import Fault
from ..rules.progress import TURNS, Meanwhile, Order
from .errands import ErrandRunner
from .messages import Assignment, Errand, Report
from .orphans import OpenTurns
from .post import Post
from .slots import Slots
from .workflow import PERFORM, SIGNAL

_BEAT_SECONDS = 0.5
_TOKENS_SECONDS = 60  # between two reports of nothing but tokens, where no budget depends on them
_KEPT_SECONDS = 600  # an answer, in case it did not arrive
_ORPHANS_SECONDS = 20
_NO_BUG = ApplicationErrorCategory.BENIGN  # or the SDK logs a traceback
_WITHOUT_SLOT = ("dismiss", "release")
_LEAVING_SLOT = ("park", "tidy", "vacate")


@dataclass
class _Held:
    report: Report
    task: asyncio.Task[bytes] = field(init=False)
    is_at_work: bool = False
    troubled_since: float = 0
    reported_at: float = field(default_factory=time.monotonic)


def slot_of(assignment: Assignment) -> str:
    return f"{assignment.charter.id}/{assignment.lane}"


class Hands:
    def __init__(
        self, post: Post, machine: Machine, slots: Slots, turns: OpenTurns, say: Callable[[str], None]
    ) -> None:
        self._post, self._machine, self._slots, self._say = post, machine, slots, say
        self._held: dict[str, _Held] = {}
        self._turns, self.takes_more = turns, True

    @property
    def is_busy(self) -> bool:
        """With more than waiting."""
        working = (held.report for held in self._held.values() if held.is_at_work and not held.task.done())
        return any(not (report.trouble or (report.meanwhile and report.meanwhile.wait)) for report in working)

    async def drop_all(self) -> None:
        """Checks end. Turns go on, and are joined again if the machine comes back."""
        await _cancel_all([held.task for held in self._held.values()])

    async def drop_orphans(self) -> None:
        """For ever."""
        while True:
            with suppress(Fault):
                for job_id in await self._turns.stop_orphans():
                    await self._let_go_of(job_id)
            await asyncio.sleep(_ORPHANS_SECONDS)

    @activity.defn(name=PERFORM)
    async def perform(self, body: bytes) -> bytes:
        assignment = msgpack.decode(body, type=Assignment)
        held = self._take(assignment)
        told = None if assignment.must_report else Report(assignment.number)
        try:
            while not (await asyncio.wait([held.task], timeout=_BEAT_SECONDS))[0]:
                activity.heartbeat()
                lasted = time.monotonic() - held.troubled_since if held.report.trouble else 0
                report = structs.replace(held.report, is_stuck=lasted > (assignment.stuck_after or math.inf))
                if report != told and await self._signal(report):
                    told = report
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                held.task.cancel()
                raise
        if not held.task.done() or held.task.cancelled():
            raise ApplicationError("The machine has let go of this order.", category=_NO_BUG)
        return held.task.result()

    async def _signal(self, report: Report) -> bool:
        engine = self._post.engine
        job = engine.client.get_workflow_handle(activity.info().workflow_id or "")
        with suppress(Fault):
            await engine.answer(job.signal(SIGNAL, msgpack.encode(report)))
            return True
        return False

    def _take(self, assignment: Assignment) -> _Held:
        slot = slot_of(assignment)
        if (earlier := self._held.get(slot)) and earlier.report.number > assignment.number:
            raise ApplicationError("A later order has taken the place of this one.", category=_NO_BUG)
        if earlier and earlier.report.number == assignment.number and not _has_failed(earlier.task):
            return earlier
        held = self._held[slot] = _Held(Report(assignment.number))
        held.task = asyncio.create_task(self._see_through(assignment, held, earlier))
        later = asyncio.get_running_loop().call_later
        held.task.add_done_callback(lambda _: later(_KEPT_SECONDS, self._forget, slot, held))
        return held

    def _forget(self, slot: str, held: _Held) -> None:
        if self._held.get(slot) is held:
            del self._held[slot]

    async def _see_through(self, assignment: Assignment, held: _Held, earlier: _Held | None) -> bytes:
        def tell(news: Meanwhile) -> None:
            assert order
            where = f"On {self._machine.name}: " * news.needs_person  # which is where that person must act
            news = structs.replace(news, wait=news.wait and where + self._post.masked(news.wait))
            is_only_tokens = news.wait == (held.report.meanwhile or order).wait and not order.tokens
            if not is_only_tokens or time.monotonic() - held.reported_at > _TOKENS_SECONDS:
                held.report, held.reported_at = structs.replace(held.report, meanwhile=news), time.monotonic()

        def of_trouble(trouble: str) -> None:
            if trouble and not held.report.trouble:
                self._say(trouble)
                held.troubled_since = time.monotonic()
            held.report = structs.replace(
                held.report, trouble=trouble and f"On {self._machine.name}: {self._post.masked(trouble)}"
            )

        await _cancel_all([earlier.task] if earlier else [])
        runner = ErrandRunner(self._post, self._machine, assignment.charter, tell, of_trouble)
        errand = await runner.parcels.unpack(assignment.errand, Errand)
        if not (order := errand.order):
            await self._let_go_of(assignment.charter.id, but=held)
        await asyncio.sleep(order.delay if order else 0)
        async with self._slot_for(order, slot := slot_of(assignment)):
            await self._halt_if_going_down()
            held.is_at_work = True
            if order and order.task and order.step in TURNS:
                site = self._post.site(assignment.charter, order.moves)
                self._turns.began(
                    slot, site.name, site.session(order.task.name, reviewer=order.step == "review")
                )
            answer = await runner.answer(errand)
            held.is_at_work = False
        if order and order.step != "release" and answer.outcome.result != "fault":
            self._turns.ended(slot)
        if answer.outcome.result == "fault":
            await self._halt_if_going_down()
        if order and (answer.outcome.result == "fault" or order.step == "prepare"):
            what = f"{assignment.charter.name}{f'.{order.task.name}' if order.task else ''}"
            self._say(f"{what}: {answer.outcome.reason or 'it has begun here.'}")
        return msgpack.encode(await runner.parcels.pack(answer))

    async def _halt_if_going_down(self) -> None:
        """What would be cut off in a moment, or just was, is better left to the next supervisor."""
        if not self.takes_more:
            await asyncio.Future[None]()

    def _slot_for(self, order: Order | None, slot: str) -> AbstractAsyncContextManager[None]:
        if order and order.step in _LEAVING_SLOT:
            self._slots.release(slot)
        elif order and order.task and order.step not in _WITHOUT_SLOT:
            return self._slots.used_by(slot)
        return nullcontext()

    async def _let_go_of(self, job_id: str, but: _Held | None = None) -> None:
        slots = [
            slot for slot, held in self._held.items() if slot.startswith(f"{job_id}/") and held is not but
        ]
        await _cancel_all([self._held[slot].task for slot in slots])
        for slot in slots:
            self._slots.release(slot)


def _has_failed(task: asyncio.Task[bytes]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


async def _cancel_all(tasks: list[asyncio.Task[bytes]]) -> None:
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    if tasks:
        await asyncio.wait(tasks)

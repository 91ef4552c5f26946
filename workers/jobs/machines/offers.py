"""A machine takes offers of work. Taking one does nothing but name the machine, so that is recorded before any prompt.

Temporal's queues do the sharing out. The SDK's workers would poll whether or not a slot is free, so this polls itself.
"""

import asyncio
import math
import time
from contextlib import suppress

from msgspec import msgpack
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest, PollActivityTaskQueueResponse
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from ....bus import codec, errors
from ....bus.contracts.machines import Machine, name_of
from ....bus.errors import Fault
from ....bus.system.text import one_line
from ..rules.progress import Order, Outcome
from ..steps import turns
from .engine import POLL, OfTrouble, fits
from .hands import slot_of
from .messages import Answer, Assignment, Errand, Report
from .origin import Origin
from .post import Post
from .slots import Slots
from .workflow import SIGNAL

_TOLD = ""  # among the machines that cannot take an offer, once the job knows that none can
_PAUSE_SECONDS, _PROBE_SECONDS, _GRACE_SECONDS = 1, 3, 20
_FIRST_ORDER_SECONDS = 10  # for which a slot waits, in case the job never hears that it was taken


class Offers:
    def __init__(self, post: Post, machine: Machine, slots: Slots, notice: str) -> None:
        """`notice` is for each job that it works for."""
        self._post, self._engine, self._machine = post, post.engine, machine
        self._slots, self._notice = slots, notice
        self._why_no_push, self._probed_at, self._troubled_at = "", -math.inf, -math.inf

    async def take_all(self, tell: OfTrouble) -> None:
        """For ever."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._take_from(self._engine.queue, tell))
            for on in dict.fromkeys(["", self._machine.name, *self._machine.labels]):
                group.create_task(self._take_from(self._engine.queue_for(on), tell))

    async def _take_from(self, queue: str, tell: OfTrouble) -> None:
        engine = self._engine
        request = PollActivityTaskQueueRequest(
            namespace=engine.client.namespace,
            task_queue=TaskQueue(name=queue),
            identity=codec.to_json(self._machine) if queue == engine.queue else self._machine.id,
        )
        while True:
            if queue != engine.queue:
                await self._slots.until_room()
            try:
                offer = await engine.answer(
                    engine.client.workflow_service.poll_activity_task_queue(request, timeout=POLL)
                )
            except Fault as fault:
                tell(fault.message)
                self._troubled_at = time.monotonic()
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            tell("")
            if offer.task_token:
                with suppress(Fault, RPCError, ValueError):  # it is offered again, unless it was withdrawn
                    await self._answer(offer)

    async def _answer(self, offer: PollActivityTaskQueueResponse) -> None:
        handle = self._engine.client.get_async_activity_handle(task_token=offer.task_token)
        assignment = msgpack.decode(offer.input.payloads[0].data, type=Assignment)
        # Why each machine that has seen it cannot take it.
        seen = offer.heartbeat_details.payloads
        unfit = msgpack.decode(seen[0].data, type=dict[str, str]) if seen else {}
        unfit.pop(self._machine.id, None)
        order = None
        try:
            parcels = self._post.parcels(assignment.charter)
            order = (await parcels.unpack(assignment.errand, Errand)).order
            assert order
            if self._may_take(order):
                await self._vet(assignment, order)
                if not order.task or self._slots.has_room:
                    if order.task:
                        self._slots.reserve(slot_of(assignment), _FIRST_ORDER_SECONDS)
                    outcome = Outcome(
                        order=order.id, reason=self._post.masked(self._notice), machine=self._machine.id
                    )
                    return await handle.complete(msgpack.encode(await parcels.pack(Answer(outcome))))
        except Fault as fault:
            unfit[self._machine.id] = one_line(self._post.masked(fault.message), 300)
            if not (order and order.instead_of):
                await self._tell_if_none_can(offer, assignment.number, order.on if order else "", unfit)
        return await handle.fail(
            ApplicationError("Not taken."), last_heartbeat_details=[msgpack.encode(unfit)]
        )

    def _may_take(self, order: Order) -> bool:
        """After an outage that it has shared, it gives the others time to come back to their own work."""
        is_too_soon = order.instead_of and time.monotonic() - self._troubled_at < _GRACE_SECONDS
        return fits(self._machine, order.on) and order.instead_of != self._machine.id and not is_too_soon

    async def _require_remote(self) -> None:
        if time.monotonic() - self._probed_at > _PROBE_SECONDS:
            origin = Origin(self._post.clone.project, self._post.clone.common, self._post.context.env)
            self._why_no_push, self._probed_at = await origin.why_no_push(), time.monotonic()
        if self._why_no_push:
            self._troubled_at = self._probed_at
            raise Fault(errors.UNAVAILABLE, self._why_no_push)

    async def _vet(self, assignment: Assignment, order: Order) -> None:
        """Raises Fault if this machine cannot push, or lacks its agents or a sandbox that it asks for."""
        await self._require_remote()
        site, task = self._post.site(assignment.charter), order.task
        if (task.commands if task else order.commands).sandbox == "workspace" and not site.can_confine:
            raise Fault(errors.START_FAILED, self._notice)
        if task:
            for reviewer in (False, True) if task.reviewer else (False,):
                wanted = turns.wanted_for(site, task, reviewer=reviewer)
                await turns.vet(self._post.worker.bus, self._post.context, wanted)

    async def _tell_if_none_can(
        self, offer: PollActivityTaskQueueResponse, number: int, on: str, unfit: dict[str, str]
    ) -> None:
        """Once, since a signal for each of a night's offers would flood the history."""
        others = (
            machine for machine in await self._engine.machines() if machine.is_present and fits(machine, on)
        )
        if _TOLD not in unfit and all(machine.id in unfit for machine in others):
            reasons = " ".join(f"On {name_of(machine)}: {why}" for machine, why in unfit.items())
            job = self._engine.client.get_workflow_handle(offer.workflow_execution.workflow_id)
            await job.signal(
                SIGNAL, msgpack.encode(Report(number, trouble=f"No machine can take it. {reasons}"))
            )
            unfit[_TOLD] = ""

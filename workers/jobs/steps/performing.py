"""Carries out one order, for either driver, and tells the history."""

from collections.abc import Awaitable, Callable

from msgspec import structs

from ....bus import errors
from ....bus.errors import Fault
from ....bus.origin import acting_for
from ...runtime.worker import Worker
from .. import announcing
from ..rules.progress import Order, Outcome
from .of_jobs import JobSteps
from .of_tasks import TaskSteps
from .site import Site, Stage
from .turns import Tell

_UNRECORDED = ("gather", "park", "vacate")


def perform(stage: Stage, order: Order, tell: Tell) -> Awaitable[Outcome]:
    return (TaskSteps(stage, order, order.task, tell) if order.task else JobSteps(stage, order)).perform()


async def recorded(
    worker: Worker, site: Site, order: Order, work: Callable[[], Awaitable[Outcome]], *, quietly: bool = False
) -> Outcome:
    """Whatever goes wrong in the work becomes a fault of this order."""
    record, outcome = announcing.of_order(site, order), None
    is_recorded = order.step not in _UNRECORDED and not quietly
    try:
        if is_recorded:
            announcing.add_record(worker, record)
        with acting_for(site.caller, record.id if is_recorded else site.cause):
            outcome = await _or_fault(worker, order, work)
        return structs.replace(outcome, task=order.task_name)
    finally:
        if is_recorded and not worker.is_over:
            announcing.close(record, outcome)
            announcing.add_record(worker, record)


async def _or_fault(worker: Worker, order: Order, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
    try:
        return await work()
    except Exception as error:  # even a bug must not end the job's other tasks
        if not isinstance(error, Fault | OSError):
            worker.log_bug(error, order.step)
        fault = (
            error if isinstance(error, Fault) else Fault(errors.INTERNAL, f"{type(error).__name__}: {error}.")
        )
        return Outcome(order=order.id, result="fault", reason=fault.message, code=fault.code)

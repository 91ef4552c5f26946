"""The supervisor's status, read together with the caller's config. This starts no supervisor, server or agent."""

from contextlib import suppress

from msgspec import UNSET

from ..context import Context
from ..errors import Fault
from ..operation import Bus
from ..system import launch
from . import directory, procedures
from .supervisor import Status


async def with_config(
    bus: Bus, found: Status, context: Context, *, problems: bool = True, timeout: float | None = None
) -> Status:
    """Adds the config's problems, and drops the failures of entries that no longer stand."""
    instances = [worker for worker in found.workers if worker.entry]
    failing = {worker.key for worker in instances if worker.failures and worker.state != "ready"}
    own = found.supervisor
    # To ask a worker would replace a supervisor that is outdated, or start one after it has gone.
    if own and (problems or failing) and not (own.draining or own.last_error or launch.is_outdated()):
        with suppress(Fault):  # the status then speaks for itself
            checkup = (await bus.ask(directory.CHECKUP(instances, context, timeout=timeout or 5))).value
            gone = failing.intersection(checkup.outdated)
            found.workers = [worker for worker in found.workers if worker.key not in gone]
            found.config_problems = checkup.problems if problems else UNSET
    return found


async def health_status(
    bus: Bus, context: Context, *, usage: bool = False, timeout: float | None = None
) -> Status:
    """All that health is judged by."""
    found = await procedures.status_or_down(bus, usage=usage, timeout=timeout)
    return await with_config(bus, found, context, timeout=timeout)

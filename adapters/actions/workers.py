"""The supervisor, its workers, their logs, and receipts."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from ...bus import errors
from ...bus.arguments import Count, Seconds, Timeout
from ...bus.context import Context
from ...bus.contracts import agents, procedures, supervisor
from ...bus.contracts.supervisor import Status, WorkerKey, WorkerStatus
from ...bus.errors import Fault, Refused
from ...bus.operation import Bus, Note
from ...bus.system import launch, logs, paths
from .. import monitoring
from .requester import Requester, offered


class Health(Struct):
    status: Literal["ok", "degraded", "down"]
    summary: str


@offered("status")
async def status(requester: Requester, *, usage: bool = True) -> Status:
    """The supervisor and its workers. `usage` adds memory and processor time. This starts nothing."""
    return await procedures.status_or_down(requester.bus, usage=usage)


@offered("health")
async def health(requester: Requester, *, timeout: Timeout = None) -> Health:
    """Whether all is well, and if not, why. This starts nothing."""
    found = await procedures.status_or_down(requester.bus, timeout=timeout)
    return msgspec.convert(monitoring.health_report(*monitoring.health(found)), Health)


@offered("metrics", "python")
async def metrics(requester: Requester, *, timeout: Timeout = None) -> str:
    """The metrics in Prometheus's text format. This starts nothing."""
    from ..metrics import exposition  # its library is slow to import, and few callers need it

    return exposition(await procedures.status_or_down(requester.bus, usage=True, timeout=timeout)).decode()


@offered("up", "owner's api")
async def up(requester: Requester, *, timeout: Timeout = None) -> Status:
    """Start the supervisor if it is not running, and let queued prompts go on."""
    return await procedures.up(requester.bus, timeout)


@offered("down", "python")
async def down(requester: Requester, *, grace: Seconds = 30) -> bool:
    """Stop the supervisor and all workers, giving their work `grace` seconds. False if it was not running."""
    return await stop_supervisor(requester.bus, grace) is not None


async def stop_supervisor(bus: Bus, grace: float) -> int | None:
    """The pid of the supervisor, which may take a moment more to exit. None if none was running."""
    if not (running := (await procedures.status(bus)).supervisor):
        return None
    try:
        await bus.ask(supervisor.DOWN(supervisor.Shutdown(grace), timeout=grace + 15))
    except Fault as fault:
        if fault.code not in (errors.NOT_RUNNING, errors.OUTCOME_UNKNOWN):
            raise
        # A lost connection does not show that it has gone: a crowded supervisor cuts newcomers off.
        if (now := (await procedures.status(bus)).supervisor) and now.pid == running.pid:
            raise still_running(running.pid) from None
    return running.pid


def agents_are_at_work() -> bool:
    if (lock := launch.take_lock(launch.TURNS_LOCK)) is not None:
        os.close(lock)
    return lock is None


def still_running(pid: int) -> Fault:
    message = f"The supervisor, process {pid}, was told to stop but is still running."
    return Fault(errors.UNAVAILABLE, f"{message} See `pipeyard health`.")


async def session_id(bus: Bus, context: Context, name: str) -> str | None:
    """A session's worker and its log go by its ID. This starts no supervisor."""
    with suppress(Fault):
        if (await procedures.status(bus)).supervisor:
            return (await bus.ask(agents.RECEIVER(agents.Named(name), context, timeout=10))).value.session_id
    return None


def not_started(session: str) -> Fault:
    message = f"The agent of {session} has not been started. It starts with its next prompt."
    return Refused(errors.NOT_FOUND, message)


async def _instances(requester: Requester, name: str) -> list[WorkerStatus]:
    workers = (await procedures.status(requester.bus)).workers
    if named := [worker for worker in workers if name in (worker.name, worker.key)]:
        return named
    session = await session_id(requester.bus, requester.context, name)
    if named := [worker for worker in workers if worker.name == session]:
        return named
    if session:
        raise not_started(name)
    raise errors.unknown("worker", name, {worker.name for worker in workers})


@offered("workers.restart", "owner's api")
async def restart(requester: Requester, worker: str, *, timeout: Timeout = None) -> list[str]:
    """Restart every instance of a worker, given by its name, key or session. Returns their names."""
    named = await _instances(requester, worker)
    # An instance that is at rest may stem from a config that has since been changed.
    chosen = [instance for instance in named if instance.state != "stopped"] or named[-1:]
    restarted: list[str] = []
    for instance in chosen:
        try:
            await requester.bus.ask(supervisor.RESTART(WorkerKey(instance.key), timeout=timeout))
            restarted.append(instance.name)
        except Fault as fault:
            if fault.code != errors.NOT_RUNNING or (instance is chosen[-1] and not restarted):
                raise
    return restarted


@offered("workers.stop", "owner's api")
async def stop(requester: Requester, worker: str, *, grace: Seconds = 30) -> None:
    """Stop every instance of a worker, and clear its failures. It starts again when it is needed."""
    for instance in await _instances(requester, worker):
        await requester.bus.ask(supervisor.STOP_WORKER(WorkerKey(instance.key, grace), timeout=grace + 15))


def logs_denied() -> Fault:
    why = "since a log holds what was done for every caller, and this caller has a profile"
    return Refused(errors.DENIED, f"Logs are for the owner alone, {why}.")


def has_log(name: str) -> bool:
    return any(os.path.exists(logs.log_path(name) + end) for end in ("", ".1"))


def log_names() -> set[str]:
    return {name.partition(".log")[0] for name in os.listdir(paths.state_dir("logs"))}


@offered("workers.log", "owner's api")
async def log(requester: Requester, worker: str = "supervisor", *, lines: Count = 200) -> str:
    """The last lines of a worker's log, as it wrote them."""
    if not requester.is_owner:
        raise logs_denied()
    name = worker if has_log(worker) else await session_id(requester.bus, requester.context, worker)
    if not (name and has_log(name)):
        raise not_started(worker) if name else errors.unknown("log", worker, log_names())
    return "".join(logs.LogReader(name).read().splitlines(keepends=True)[-lines:])


@offered("receipt")
async def receipt(requester: Requester, request_id: str) -> procedures.Receipt:
    """What became of a request ID. A prompt or a handoff is followed to its turn."""
    found = await procedures.receipt(requester.bus, requester.context, request_id)
    if requester.context.served:
        # The ID may be the owner's, so a model gets these only by repeating the request, with its arguments.
        found.outcome = None
        if found.error and not found.turn:
            found.error.message = "Send the request again under this ID to see why."
    return found


@offered("workers.events", "python")
async def events(
    requester: Requester, on_event: Callable[[supervisor.Event], object], *, backlog: bool = False
) -> None:
    """Hear each worker's change of state, through restarts of the supervisor, until this is interrupted."""

    def hear(note: Note[supervisor.Event]) -> None:
        on_event(note.value)

    await requester.bus.ask(supervisor.EVENTS(supervisor.EventsQuery(backlog)), hear)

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
from ...bus.contracts import agents, checkup, directory, procedures, supervisor
from ...bus.contracts.supervisor import Restart, Status, WorkerKey, WorkerStatus
from ...bus.errors import Fault, Refused
from ...bus.operation import Bus, Note
from ...bus.system import logs, paths
from ...bus.wire import Route
from .. import monitoring
from .requester import Requester, offered


class Health(Struct):
    status: Literal["ok", "degraded", "down"]
    summary: str


@offered("status")
async def status(requester: Requester, *, usage: bool = True) -> Status:
    """The supervisor and its workers. `usage` adds memory and processor time. This starts no supervisor."""
    found = await procedures.status_or_down(requester.bus, usage=usage)
    return await checkup.with_config(requester.bus, found, requester.context, problems=False)


@offered("health")
async def health(requester: Requester, *, timeout: Timeout = None) -> Health:
    """Whether all is well, and if not, why. This starts no supervisor, server or agent."""
    found = await checkup.health_status(requester.bus, requester.context, timeout=timeout)
    return msgspec.convert(monitoring.health_report(*monitoring.health(found)), Health)


@offered("metrics", "python")
async def metrics(requester: Requester, *, timeout: Timeout = None) -> str:
    """The metrics in Prometheus's text format. This starts no supervisor, server or agent."""
    from ..metrics import exposition  # its library is slow to import, and few callers need it

    found = await checkup.health_status(requester.bus, requester.context, usage=True, timeout=timeout)
    return exposition(found).decode()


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
    """Restart a worker, given by its name, key or session. A server runs its present entry. Returns their names.

    A session's agent is ended, and its next prompt starts it with the settings of that time.
    """
    present, replaced, named, unknown = None, list[WorkerStatus](), list[WorkerStatus](), None
    try:
        named = await _instances(requester, worker)
    except Fault as fault:
        if fault.code != errors.NOT_FOUND or not (await procedures.status(requester.bus)).supervisor:
            raise
        unknown = fault  # unless it is a server that has yet to start
    if named and named[0].kind in ("acp", "pi"):
        await _end_agent(requester, named[0], timeout)
        return []
    if requester.is_owner and all(instance.entry for instance in named):
        found = await requester.ask(directory.CHECKUP, named)
        named = [each for each in named if each.key == worker or each.key not in found.namesakes]
        present, replaced = await _replacement(requester, worker, named, found.outdated)
    if unknown and not present:
        raise unknown
    for instance in replaced:  # first, since it may hold a port or a lock
        await requester.bus.ask(
            supervisor.STOP_WORKER(WorkerKey(instance.key, 5, replaced=True), timeout=timeout)
        )
    if replaced and not present:
        requester.say(
            f"Stopped {replaced[0].name}, whose entry has changed. Its next call runs the present one."
        )
    kept = [each for each in named if each not in replaced and not (present and each.key == present.key)]
    chosen = [instance for instance in kept if instance.state != "stopped"] or ([] if present else kept[-1:])
    orders = [(present.name, Restart(route=present))] if present else []
    orders += ((instance.name, Restart(instance.key)) for instance in chosen)
    restarted: list[str] = []
    for name, order in orders:
        try:
            await requester.bus.ask(supervisor.RESTART(order, timeout=timeout))
            restarted.append(name)
        except Fault as fault:
            if fault.code != errors.NOT_RUNNING or (order is orders[-1][1] and not restarted):
                raise
    return restarted


async def _end_agent(requester: Requester, agent: WorkerStatus, timeout: float | None) -> None:
    """It is not run again as it was, since its keys or its sandbox may be outdated."""
    await requester.bus.ask(supervisor.STOP_WORKER(WorkerKey(agent.key, 5), timeout=timeout))
    ended = f"Ended the agent of {agent.title}" if agent.pid else f"The agent of {agent.title} is not running"
    requester.say(f"{ended}. Its next prompt starts it anew.")
    if agent.busy:
        requester.say("It was at work. `pipeyard agent list` shows how its turn ended, and what is held.")


async def _replacement(
    requester: Requester, worker: str, named: list[WorkerStatus], outdated: list[str]
) -> tuple[Route | None, list[WorkerStatus]]:
    """What the caller's config would run under this name, and the instances that must not run again as they are.

    Another project's or client's instance is not started anew here, as only its callers have its variables.
    """
    name, server = named[0].name if named else worker, None
    with errors.unless(errors.NOT_FOUND):
        server = (await requester.ask(directory.DIRECTORY, directory.Lookup(name))).servers[name]
    stale = [instance for instance in named if instance.key in outdated]
    if not server or (named and not server.enabled) or (named and not stale and not server.route):
        return None, stale
    route = server.reach()
    here = [each for each in named if each.scope == (route.scope or None)]
    if worker != name:  # a key names one instance, which may be another caller's and in good order
        here = [each for each in here if each in stale or each.key == route.key or each.state == "failed"]
    replaced = [each for each in named if each.key != route.key and (each in here or each in stale)]
    return route if here or (worker == name and (stale or not named)) else None, replaced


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

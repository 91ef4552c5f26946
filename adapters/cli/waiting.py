"""What a command is waiting for, in words for a person at a terminal."""

from ...bus.client import Client
from ...bus.contracts import procedures
from ...bus.errors import Fault
from ...bus.wire import Request

_PATIENCE = 0.25


def describe(request: Request, progress: str) -> str:
    if not request.route:
        return f"waiting for the supervisor ({request.op})"
    name = request.route.name
    if progress:
        return f"{name}: {progress}"
    try:
        with Client(request.caller) as bus:
            status = bus.run(procedures.status, timeout=_PATIENCE)
    except Fault:
        return "waiting for the supervisor, which does not answer"
    if not status.supervisor:
        return "waiting for the supervisor to start"
    worker = status.worker(request.route.key)
    if worker and worker.state != "ready":
        return f"waiting for {name} ({worker.state}){f'. {worker.last_error}' if worker.last_error else ''}"
    # The worker may itself be waiting, as the directory does for a server that it has to start.
    starting = ", ".join(worker.name for worker in status.workers if worker.state == "starting")
    queue = f", with {worker.queued} in its queue" if worker and worker.queued else ""
    return f"waiting for {name} ({request.op}){queue}{starting and f'; starting: {starting}'}"

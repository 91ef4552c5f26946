"""Who holds a session: claiming it for a process, giving it back, and barring it."""

import asyncio
import hashlib
import os
from contextlib import suppress

from .....bus import codec, errors
from .....bus.aclient import AsyncClient
from .....bus.context import Stamp, stamp
from .....bus.contracts import driver, supervisor
from .....bus.contracts.driver import KEY_PREFIX, route_to
from .....bus.errors import Fault
from .....bus.system import paths

# It holds the session file, and tells the bridge that the place is taken care of.
WORKER_VARIABLE = "PIPEYARD_PI_WORKER"


def digest(text: str) -> str:
    return hashlib.sha256(codec.to_bytes(text)).hexdigest()[:16]


async def by_session(bus: AsyncClient) -> dict[str, supervisor.WorkerStatus]:
    """The supervisor's status of each session that is, or is about to be, running."""
    status = (await bus.ask(supervisor.STATUS(supervisor.StatusQuery(usage=False)))).value
    return {
        worker.name: worker
        for worker in status.workers
        if worker.key.startswith(KEY_PREFIX) and worker.pid and worker.state != "stopping"
    }


async def claim(bus: AsyncClient, session_id: str, pid: int) -> int:
    """The new generation, once our own Pi is idle and gone. Meanwhile that Pi takes no more prompts."""
    route = route_to(session_id)
    notice = asyncio.create_task(bus.ask(driver.HOLD_PROMPTS(None, to=route)))
    try:
        return (await bus.ask(supervisor.CLAIM(supervisor.Claim(route, pid)))).value.generation
    finally:
        notice.cancel()
        await asyncio.gather(notice, return_exceptions=True)


async def give_back(bus: AsyncClient, session_id: str, pid: int) -> None:
    """Release a place if that process has it. A claim may have been granted just as it was withdrawn."""
    with suppress(Fault):
        if (holder := (await by_session(bus)).get(session_id)) and holder.pid == pid:
            await bus.ask(supervisor.RELEASE(supervisor.WorkerKey(holder.key)))


def _bar_file(session_id: str) -> str:
    return os.path.join(paths.state_dir("pi-barred"), session_id)


def bar_stamp(session_id: str) -> Stamp:
    """None unless the owner has released the session. Each release gives a new stamp."""
    return stamp(_bar_file(session_id))


def set_barred(session_id: str, barred: bool) -> None:
    try:
        if barred:
            paths.write_atomically(_bar_file(session_id), b"")
        elif bar_stamp(session_id):
            os.unlink(_bar_file(session_id))
    except OSError as error:
        raise Fault(
            errors.STORE_FAILED, f"Cannot change {_bar_file(session_id)}: {error.strerror}."
        ) from None

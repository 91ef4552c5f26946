"""A session's place on the bus, and the requests that its holder takes."""

import asyncio
import hashlib
import os
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from ....bus import codec, errors
from ....bus.aclient import AsyncClient
from ....bus.codec import Json
from ....bus.context import Stamp, stamp
from ....bus.errors import Fault
from ....bus.system import paths
from ....bus.wire import Route

Mode = Literal["native", "idle_only", "steer", "queue"]

KEY_PREFIX = "pi:"
WORKER_VARIABLE = (
    "PIPEYARD_PI_WORKER"  # the session file; it tells the bridge that the place is taken care of
)
HANDOFF_PENDING = "HANDOFF_PENDING"
OTHER_PROFILE = "RUNTIME_PROFILE_DIFFERS"
SESSION_CHANGED = "RUNTIME_SESSION_CHANGED"


class Launch(Struct):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    path: str
    profile: str  # a digest of the owner's piRuntime and piArgs, or empty without either
    dialog_seconds: float


class Prompt(Struct):
    text: str
    mode: Mode
    profile: str
    patience: float  # for an earlier prompt's acknowledgement


class Shell(Struct):
    command: str
    profile: str


class Settle(Struct):
    """Wait for a settlement after this one; with no generation, until Pi is idle."""

    generation: int | str | None = None
    sequence: int = 0


class Mark(Struct):
    """Finds a prompt in the session file again, from a receipt that does not hold its text."""

    offset: int  # the size of the file before it
    digest: str  # of its text
    twins: int = 0  # equal texts that were queued before it
    first: bool = False  # it began the run, so it is the next prompt in the file, however Pi reworded it


class Live(Struct):
    generation: int
    leaf_id: str | None
    activity: Json


def digest(text: str) -> str:
    return hashlib.sha256(codec.to_bytes(text)).hexdigest()[:16]


def route_to(session_id: str, launch: Launch | None = None, idle: float = 300) -> Route:
    config = codec.dumps(launch) if launch else b""
    return Route(KEY_PREFIX + session_id, "pi", session_id, config, idle=idle)


async def holders(bus: AsyncClient) -> dict[str, Json]:
    """The supervisor's status of each session that is, or is about to be, running."""
    status = (await bus.call(None, "status", {"usage": False}, repeat=1, start=False)).json()
    return {
        worker["name"]: worker
        for worker in status["workers"]
        if worker["key"].startswith(KEY_PREFIX) and worker["pid"] and worker["state"] != "stopping"
    }


async def claim(bus: AsyncClient, session_id: str, pid: int) -> int:
    """The new generation, once our own Pi is idle and gone. Meanwhile that Pi takes no more prompts."""
    route = route_to(session_id)
    notice = asyncio.create_task(bus.call(route, "handoff", standing=True, start=False))
    try:
        body = {"route": route, "pid": pid}
        return (await bus.call(None, "claim", body, timeout=1e8, start=False)).json()["generation"]
    finally:
        notice.cancel()
        await asyncio.gather(notice, return_exceptions=True)


async def give_back(bus: AsyncClient, session_id: str, pid: int) -> None:
    """Release a place if that process has it. A claim may have been granted just as it was withdrawn."""
    with suppress(Fault):
        if (await holders(bus)).get(session_id, {}).get("pid") == pid:
            await bus.call(None, "release", {"key": KEY_PREFIX + session_id}, start=False)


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

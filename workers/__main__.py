"""`python -m pipeyard.workers KIND`, which only the supervisor runs."""

import asyncio
import importlib
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import msgspec
import uvloop

from ..bus.system import descendants, launch, processes
from ..bus.wire import Route
from .runtime.worker import UPGRADED, Worker

# By the kind that routes name: its module, and its class there.
KINDS = {
    "acp": ("agents.acp.worker", "AcpWorker"),
    "directory": ("mcp.directory.worker", "DirectoryWorker"),
    "embedder": ("mcp.embedder.worker", "EmbedderWorker"),
    "fifo": ("pipes.fifos.worker", "FifoWorker"),
    "sessions": ("agents.worker", "SessionsWorker"),
    "hooks": ("onboarding.hooks.worker", "HooksWorker"),
    "history": ("history.worker", "HistoryWorker"),
    "jobs": ("jobs.worker", "JobsWorker"),
    "login": ("mcp.login.worker", "LoginWorker"),
    "machine": ("jobs.machines.worker", "MachineWorker"),
    "mcp": ("mcp.relay.worker", "McpWorker"),
    "onboard": ("onboarding.worker", "OnboardWorker"),
    "pi": ("agents.pi.worker", "PiWorker"),
    "pipe": ("pipes.worker", "PipeWorker"),
    "script": ("pipes.scripts.worker", "ScriptWorker"),
}
# The image loads the first two for every cold start, and the others since they may have many processes. The rest
# is loaded after the fork, as some of it starts threads.
_WARM = ("directory", "mcp", "acp", "pi")
_STOP_SECONDS = 2.5


def warm_up(*kinds: str) -> None:
    """In the image from which workers are forked."""
    for kind in set(kinds or _WARM[:2]) & set(_WARM):
        _class_of(kind).warm_up()


def _class_of(kind: str) -> type[Worker]:
    module, name = KINDS[kind]
    return getattr(importlib.import_module(f".{module}", __package__), name)


def _watch_lifeline(loop: asyncio.AbstractEventLoop, cut: asyncio.Event) -> None:
    """Only the supervisor holds the other end of stdin, so its end means stop, or that it has died."""
    while os.read(0, 1024):
        pass
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(cut.set)
    time.sleep(_STOP_SECONDS)
    _exit()  # the event loop is stuck


def _exit() -> None:
    try:
        lineage = descendants.own_lineage()
        lineage.look()
        lineage.end(os.environ[launch.TAG], grace=0.5)
    finally:
        os._exit(0)


async def _main(kind: str) -> None:
    # Under another release's supervisor only agents start, so that its turns finish and no store changes.
    if kind not in KINDS or (launch.is_foreign() and kind not in ("acp", "pi", "mcp")):
        sys.exit(f"There is no worker {kind!r} for this caller. {UPGRADED}")
    assignment = sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4)))
    route, generation = msgspec.msgpack.decode(assignment, type=tuple[Route, int])
    processes.adopt_orphans()
    loop, cut = asyncio.get_running_loop(), asyncio.Event()
    threading.Thread(target=_watch_lifeline, args=(loop, cut), daemon=True).start()
    loop.add_signal_handler(signal.SIGTERM, cut.set)

    worker = _class_of(kind)(route)
    loop.set_exception_handler(lambda _, event: worker.task_failed(event.get("exception"), event["message"]))
    serving, ending = asyncio.create_task(worker.serve(generation)), asyncio.create_task(cut.wait())
    await asyncio.wait([serving, ending], return_when=asyncio.FIRST_COMPLETED)
    if serving.done():
        serving.result()
        await asyncio.wait([ending], timeout=1)  # exiting now could overtake our last message
    serving.cancel()
    await worker.close()
    _exit()


def main() -> None:
    uvloop.run(_main(sys.argv[1]))


if __name__ == "__main__":
    main()

"""`python -m pipeyard.supervisor [LOCK_FD]`. Given the lock, it detaches; otherwise it stays in front."""

# ruff: noqa: E402
import gc

gc.disable()  # until `_serve` has its code, since importing makes many objects and no garbage

import os
import resource
import sys
from contextlib import suppress

import uvloop
import zmq

from ..bus import aclient  # noqa: F401  # pyright: ignore[reportUnusedImport]  # or the image would load it too
from ..bus.errors import STORE_FAILED, UNAVAILABLE, Fault
from ..bus.system import descendants, launch, logs, processes
from .connections import WANTED_LIMIT
from .image import Image


async def _serve(lock: int, detached: bool, daemons: descendants.Lineage, image: Image | None) -> None:
    # Late, so that the image loads its code meanwhile, and has none of ours.
    from .daemon import Daemon
    from .spawner import Tracker
    from .store import Store

    gc.freeze()
    gc.enable()
    store = Store()
    try:
        launch.sign(lock, inherited=detached)
    except OSError as error:
        raise Fault(STORE_FAILED, f"Cannot write beside {store.path}: {error.strerror}.") from None
    server = Daemon(store, lock, Tracker(daemons), image, resumed=not detached)
    if detached:
        _leave_caller()
    await server.run()
    store.close()


def _leave_caller() -> None:
    try:
        log = os.open(logs.log_path("supervisor"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:
        log = os.open(os.devnull, os.O_WRONLY)
    with suppress(OSError):  # the caller may have gone already
        os.write(1, b"ready\n")
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def _wait_for_lock() -> int:
    """A client that only looks holds it for a moment."""
    from tenacity import RetryError, Retrying, retry_if_result, stop_after_attempt, wait_fixed

    tries = Retrying(
        retry=retry_if_result(lambda lock: lock is None), wait=wait_fixed(0.05), stop=stop_after_attempt(20)
    )
    try:
        lock = tries(launch.take_lock)
    except RetryError:
        raise Fault(UNAVAILABLE, "A supervisor is already running. `pipeyard down` stops it.") from None
    assert lock is not None
    return lock


def main() -> int:
    detached = len(sys.argv) > 1
    if detached and os.fork():
        os._exit(0)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # each client and worker costs descriptors
        wanted = min(WANTED_LIMIT, hard) if hard > 0 else WANTED_LIMIT
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    try:
        lock = int(sys.argv[1]) if detached else _wait_for_lock()
        os.set_inheritable(lock, False)
        os.umask(launch.USUAL_UMASK)
        # One owner at a time: whatever the last supervisor left goes before anything new starts.
        daemons = descendants.end_what_was_abandoned()
        # Forking without exec is unsafe on macOS, whose system libraries keep threads of their own.
        image = (
            Image.from_this_process()
            if processes.LINUX and os.environ.get("PIPEYARD_START") != "exec"
            else None
        )
        if not processes.adopt_orphans() and image:
            image = image.close()
        uvloop.run(_serve(lock, detached, daemons, image))
    except Fault as fault:
        print(fault, file=sys.stdout if detached else sys.stderr, flush=True)
        return fault.exit_code
    zmq.Context.instance().term()  # lets the last replies out
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Waiting for processes, and telling one from a later one with the same pid."""

import asyncio
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import cast

import psutil

LINUX = sys.platform == "linux"


def exit_of(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    """The exit status. Unlike asyncio's subprocesses, this does not also wait for the pipes to close."""
    loop = asyncio.get_running_loop()
    status: asyncio.Future[int] = loop.create_future()

    def wait() -> None:
        code = process.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: status.done() or status.set_result(code))

    threading.Thread(target=wait, daemon=True).start()
    return status


async def until_not_stopped(pid: int, *, with_descendants: bool = False) -> None:
    """Return once no signal holds the process still. It is the only sign of a hang in what answers no pings."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        while True:
            family = [root, *root.children(recursive=True)] if with_descendants else [root]
            if all(process.status() != psutil.STATUS_STOPPED for process in family):
                return
            await asyncio.sleep(0.5)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def birth(pid: int) -> str | None:
    """With the pid, this names a process for good, whatever is done to the clock. None if it has ended."""
    try:
        return _birth_from_proc(pid) if LINUX else _birth_from_psutil(pid)
    except (psutil.Error, OSError, ValueError, OverflowError):
        return None


def _birth_from_proc(pid: int) -> str | None:
    with open(f"/proc/{pid}/stat", "rb") as file:
        state, *fields = file.read().rpartition(b")")[2].split()
    ticks_since_boot = int(fields[18])
    return None if state in (b"Z", b"X") else f"{_boot_id()}/{ticks_since_boot}"


@cache
def _boot_id() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def _birth_from_psutil(pid: int) -> str | None:
    # The kernel notes the time of the fork once. `create_time()` shifts that when the clock is set.
    process = psutil.Process(pid)
    _, forked = cast(tuple[int, float], vars(process)["_ident"])
    return None if process.status() == psutil.STATUS_ZOMBIE else str(forked)


def start_time(pid: int) -> float | None:
    """For people to read: it moves when the clock is set. None if there is no such live process."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, ValueError, OverflowError):
        return None

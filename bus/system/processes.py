"""Waiting for processes, and finding the ones that slipped out of their group."""

import asyncio
import signal
import subprocess
import threading
import time
from contextlib import suppress

from .launch import TAG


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


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def sweep(prefix: str, grace: float = 1.0) -> None:
    """End every other process whose tag starts with `prefix`. This blocks until they are gone."""
    import psutil

    def tagged() -> list[psutil.Process]:
        found: list[psutil.Process] = []
        for pid in set(psutil.pids()) - {psutil.Process().pid}:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(TAG, "").startswith(prefix):
                    found.append(process)
        return found

    def alive(process: psutil.Process) -> bool:
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    # Later rounds catch what was forked during earlier ones.
    for sig in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGKILL):
        processes = tagged()
        if not processes:
            return
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(sig)
                process.resume()
        deadline = time.monotonic() + grace
        while any(map(alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)


def start_time(pid: int) -> float | None:
    """With the pid, this names a process for good. None if there is no such live process."""
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, ValueError, OverflowError):
        return None

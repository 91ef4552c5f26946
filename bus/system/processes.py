"""The one place that reads, signals and waits for processes. What only Linux can do stands beside the portable way."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import psutil

from .ownership import Process

T = TypeVar("T")
LINUX = sys.platform == "linux"
# On macOS, psutil raises SystemError for a process whose arguments it cannot read.
_UNREADABLE = (psutil.Error, OSError, SystemError, ValueError, OverflowError)
_LIBC, _PR_SET_CHILD_SUBREAPER = ctypes.CDLL(None), 36

# Reading


def _ask(pid: int, question: Callable[[psutil.Process], T], otherwise: T) -> T:
    try:
        return question(psutil.Process(pid))
    except _UNREADABLE:
        return otherwise


def pids() -> set[int]:
    """Without 0, which macOS lists, and which to a system call means the caller."""
    return set(psutil.pids()) - {0}


def read(pid: int) -> Process | None:
    """None if it has ended."""
    if pid <= 0:
        return None
    return _read_from_proc(pid) if LINUX else _ask(pid, _read_from_psutil, None)


def _read_from_proc(pid: int) -> Process | None:
    try:
        # A sweep reads them all, and `open` costs as much again.
        file = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            line = os.read(file, 4096)
        finally:
            os.close(file)
        state, parent, group, session, *rest = line.rpartition(b")")[2].split(maxsplit=20)
    except (OSError, ValueError):
        return None
    ticks_since_boot = int(rest[15])
    return (
        None
        if state in (b"Z", b"X")
        else Process(pid, int(parent), int(group), int(session), ticks_since_boot)
    )


def _read_from_psutil(process: psutil.Process) -> Process | None:
    # The kernel notes the time of the fork once. `create_time()` shifts that when the clock is set.
    pid, forked = cast(tuple[int, float], vars(process)["_ident"])
    found = Process(pid, process.ppid(), os.getpgid(pid), os.getsid(pid), float(forked or 0))
    return None if process.status() == psutil.STATUS_ZOMBIE else found


def table(wanted: Iterable[int]) -> dict[int, Process]:
    return {pid: process for pid in wanted if (process := read(pid))}


def lives(process: Process) -> bool:
    return (now := read(process.pid)) is not None and now.born == process.born


@cache
def _boot_id() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def numbering() -> str:
    """Differs where the same pid and birth could be another process: after a restart, or in a container."""
    with suppress(OSError):
        if LINUX:
            return f"{_boot_id()} {os.readlink('/proc/self/ns/pid')}"
    return ""


def birth(pid: int) -> str | None:
    """With the pid, this names a process for good, whatever is done to the clock. None if it has ended."""
    if not (process := read(pid)):
        return None
    return f"{_boot_id()}/{process.born}" if LINUX else str(process.born)


def start_time(pid: int) -> float | None:
    """For people to read: it moves when the clock is set. None if there is no such live process."""
    return _ask(pid, psutil.Process.create_time, None) if read(pid) else None


def name(pid: int) -> str:
    return _ask(pid, psutil.Process.name, "")


def command_line(pid: int) -> list[str]:
    return _ask(pid, psutil.Process.cmdline, list[str]())


def environment(pid: int) -> dict[str, str]:
    return _ask(pid, psutil.Process.environ, dict[str, str]())


def memory(pid: int) -> int:
    return _ask(pid, lambda process: process.memory_info().rss, 0)


def family(pid: int) -> list[int]:
    """It, and its descendants as they are now."""
    return _ask(pid, lambda process: [pid, *(child.pid for child in process.children(recursive=True))], [pid])


def is_stopped(pid: int) -> bool:
    return _ask(pid, psutil.Process.status, "") == psutil.STATUS_STOPPED


def may_listen(pid: int) -> bool:
    """Also true if it hides its sockets, as ssh-agent does."""

    def listens(process: psutil.Process) -> bool:
        sockets = process.net_connections("all")
        return any(
            s.status == psutil.CONN_LISTEN or (s.family == socket.AF_UNIX and s.laddr) for s in sockets
        )

    return _ask(pid, listens, True) and read(pid) is not None


@dataclass
class Usage:
    rss: int = 0
    cpu: float = 0
    stopped: bool = False


def usage_of(roots: list[int]) -> dict[int, Usage]:
    """The use of each process with all its descendants. This blocks while it reads the process table."""
    children: dict[int, list[int]] = {}
    for process in table(pids()).values():
        children.setdefault(process.parent, []).append(process.pid)
    usage = {root: Usage() for root in roots}
    for root, used in usage.items():
        for pid in (members := [root]):
            members.extend(children.pop(pid, ()))
            used.rss += memory(pid)
            used.cpu += _ask(pid, lambda process: sum(process.cpu_times()[:4]), 0.0)
            used.stopped |= is_stopped(pid)
    return usage


async def until_not_stopped(pid: int, *, with_descendants: bool = False) -> None:
    """Return once no signal holds the process still. It is the only sign of a hang in what answers no pings."""
    while any(map(is_stopped, family(pid) if with_descendants else [pid])):
        await asyncio.sleep(0.5)


# Signalling


def _pidfd(pid: int) -> int | None:
    with suppress(OSError, AttributeError):  # an old kernel has none
        return os.pidfd_open(pid) if LINUX else None
    return None


def send(process: Process, *signals: int) -> None:
    """To this very process. On Linux a pidfd sees to that, even if it ends at the last moment."""
    handle = _pidfd(process.pid)
    with suppress(OSError):
        for sig in signals if lives(process) else ():
            os.kill(process.pid, sig) if handle is None else signal.pidfd_send_signal(handle, sig)
    if handle is not None:
        os.close(handle)


# Children


class Adopted:
    """A child that was not started through `subprocess`."""

    def __init__(self, pid: int) -> None:
        self.pid, self._lock = pid, threading.Lock()
        self._status: int | None = None
        with _starting:
            _children[pid] = self

    def wait(self) -> int:
        with self._lock:
            if self._status is None:
                self._status = -signal.SIGKILL  # if it was gone before we knew of it
                with suppress(ChildProcessError):
                    self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            return self._status


_children = WeakValueDictionary[int, "subprocess.Popen[bytes] | Adopted"]()
_starting = threading.Lock()
_has_children = threading.Event()


def start(argv: Iterable[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Where orphans are adopted, a child that is started in any other way may lose its exit status."""
    with _starting:
        child = cast("subprocess.Popen[bytes]", subprocess.Popen(list(argv), **options))
        _children[child.pid] = child
    _has_children.set()
    return child


def adopt_orphans() -> bool:
    """Become the parent of every descendant that loses its own, so that none is lost from sight. Only Linux can."""
    if not LINUX:
        return False
    if _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        return False
    threading.Thread(target=_reap, daemon=True).start()
    return True


def _reap() -> None:
    while True:
        _has_children.clear()
        try:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            assert ended
            with _starting:
                known = _children.pop(ended.si_pid, None)
            known.wait() if known else os.waitpid(ended.si_pid, os.WNOHANG)
        except ChildProcessError:
            _has_children.wait(1)
        known = None  # which would keep its pipes open


def exit_of(child: "subprocess.Popen[bytes] | Adopted") -> asyncio.Future[int]:
    """The exit status. Unlike asyncio's subprocesses, this does not also wait for the pipes to close."""
    loop = asyncio.get_running_loop()
    status: asyncio.Future[int] = loop.create_future()

    def settle(code: int) -> None:
        if not status.done():
            status.set_result(code)

    def ended(handle: int) -> None:
        loop.remove_reader(handle)
        os.close(handle)
        settle(child.wait())

    def wait() -> None:
        code = child.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(settle, code)

    if (handle := _pidfd(child.pid)) is None:
        threading.Thread(target=wait, daemon=True).start()
    else:
        loop.add_reader(handle, ended, handle)
    return status


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"

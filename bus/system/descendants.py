"""Finding and ending everything that a worker started, even in a group or session of its own.

Each such process belongs under a tag: its worker's, followed by the group of the program that the worker
ran. Two things give a process away, and either is enough:

- Its ancestry. The supervisor keeps looking at new processes, and records those whose parent, group or
  session is one of ours. The record is a file, so it outlives whoever is killed.
- The tag in its environment. This finds one that was orphaned between two looks, but programs can clear
  it, and macOS hides the environment of its own programs.
"""

import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
import psutil

from ..errors import Fault
from . import paths
from .launch import TAG
from .processes import birth

# A guard leads a program's group and reads a pipe that only the worker holds. When the worker dies, by
# whatever signal, the guard ends the group. While it lives, the group's id cannot be reused.
GUARD = ["/bin/sh", "-c", "trap '' TERM HUP; read _; kill -TERM 0; kill -CONT 0; sleep 1; kill -KILL 0"]

# psutil raises SystemError on macOS for a process whose arguments and environment it cannot read.
_UNREADABLE = (psutil.Error, OSError, SystemError)


class _Process(NamedTuple):
    birth: str
    parent: int
    group: int
    session: int


def _read(pid: int) -> _Process | None:
    with suppress(*_UNREADABLE):
        if born := birth(pid):
            return _Process(born, psutil.Process(pid).ppid(), os.getpgid(pid), os.getsid(pid))
    return None


def program_tag(worker_tag: str, group: int) -> str:
    return f"{worker_tag}{group}:"


class Lineage:
    """The processes that descend from some roots."""

    def __init__(self) -> None:
        self._members: dict[int, tuple[str, _Process]] = {}  # by pid, each with its tag
        self._workers: set[int] = set()
        self._seen: set[int] = set()
        self._changed = False
        self._foreign_session = os.getsid(0)  # whoever looks shares it with processes that it did not start

    @classmethod
    def recorded(cls) -> "Lineage":
        """What the supervisor last saw, less the processes that have ended since."""
        lineage = cls()
        with suppress(OSError, Fault, msgspec.DecodeError), open(_record_path(), "rb") as file:
            shape = tuple[dict[int, tuple[str, _Process]], set[int]]
            members, workers = msgspec.json.decode(file.read(), type=shape)
            for pid, (tag, then) in members.items():
                if birth(pid) == then.birth:
                    lineage.add(pid, tag, is_worker=pid in workers)
        return lineage

    def record(self) -> None:
        """Not flushed to disk, since the processes do not survive a power cut either."""
        if self._changed:
            with suppress(OSError, Fault):  # on a full disk, the present process table must do
                data = msgspec.json.encode((self._members, self._workers))
                paths.write_atomically(_record_path(), data, durable=False)
                self._changed = False

    def add(self, pid: int, tag: str, *, is_worker: bool = False) -> None:
        if process := _read(pid):
            self._members[pid], self._changed = (tag, process), True
            if is_worker:
                self._workers.add(pid)

    def look(self) -> None:
        """Take in the processes that are new since the last look. With none, this is one system call."""
        pids = set(psutil.pids())
        new, self._seen = pids - self._seen - self._members.keys(), pids
        strangers = {pid: process for pid in new if (process := _read(pid))}
        while relatives := self._relatives(strangers):
            for pid, tag in relatives.items():
                self._members[pid], self._changed = (tag, strangers.pop(pid)), True
        # Only now, because a member that has just ended may have left a child in its session.
        for pid in self._members.keys() - pids:
            del self._members[pid]
            self._workers.discard(pid)
            self._changed = True

    def _relatives(self, strangers: Mapping[int, _Process]) -> dict[int, str]:
        """The tag of each stranger that a member started, or that shares a member's group or session."""
        if not strangers:
            return {}
        # A group or session is numbered after the process that began it, so one table serves all three.
        tags = {process.session: tag for tag, process in self._members.values()}
        tags |= {process.group: tag for tag, process in self._members.values()}
        tags.pop(self._foreign_session, None)
        tags |= {pid: tag for pid, (tag, _) in self._members.items()}
        children: dict[int, str] = {}
        orphans: dict[int, str] = {}
        for pid, process in strangers.items():
            if process.parent in self._workers:
                children[pid] = program_tag(tags[process.parent], process.group)
            elif process.parent in self._members:
                children[pid] = tags[process.parent]
            elif tag := tags.get(process.group) or tags.get(process.session):
                orphans[pid] = tag
        return children or orphans  # a parent tells more exactly, and may be among these children

    def under(self, prefix: str) -> list[psutil.Process]:
        """The live processes whose tag starts with `prefix`, other than this one."""
        self.look()
        declared = {pid: tag for pid in self._seen if (tag := _declared_tag(pid)) is not None}
        pids = {pid for pid, tag in declared.items() if tag.startswith(prefix)}
        for pid, (tag, process) in self._members.items():
            if (
                tag.startswith(prefix)
                and birth(pid) == process.birth
                and not self._is_spared(pid, prefix, declared)
            ):
                pids.add(pid)
        found: list[psutil.Process] = []
        for pid in pids - {os.getpid()}:
            with suppress(*_UNREADABLE):
                found.append(psutil.Process(pid))
        return found

    def _is_spared(self, pid: int, prefix: str, declared: Mapping[int, str]) -> bool:
        """A guard ends by itself, and what declares another tag is somebody else's. So are their children."""
        for _ in self._members:  # no line of parents is longer
            if pid not in self._members or not self._members[pid][0].startswith(prefix):
                break
            if pid in declared:
                return not declared[pid].startswith(prefix)
            with suppress(*_UNREADABLE):
                if psutil.Process(pid).cmdline() == GUARD:
                    return True
            pid = self._members[pid][1].parent
        return False

    def end(self, prefix: str, grace: float = 1.0) -> None:
        """End every other process whose tag starts with `prefix`. This blocks until they are gone."""
        # Later rounds catch what was forked during earlier ones.
        for sig in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGKILL):
            processes = self.under(prefix)
            if not processes:
                return
            for process in processes:
                with suppress(*_UNREADABLE):
                    process.send_signal(sig)
                    process.resume()
            deadline = time.monotonic() + grace
            while any(birth(process.pid) for process in processes) and time.monotonic() < deadline:
                time.sleep(0.01)


def sweep(prefix: str, grace: float = 1.0) -> None:
    """End what the supervisor's record, or the present process table, shows under `prefix`."""
    Lineage.recorded().end(prefix, grace)


def _declared_tag(pid: int) -> str | None:
    with suppress(*_UNREADABLE):
        return psutil.Process(pid).environ().get(TAG)
    return None


def _record_path() -> str:
    return paths.state_file("processes.json")

"""Following what our processes start, and ending it. `ownership.py` decides what is ours."""

import os
import signal
import time
from contextlib import suppress

import msgspec

from ..errors import Fault
from . import launch, ownership, paths, processes
from .ownership import Daemon, Member, Members, Process, Root
from .text import one_line

# A guard leads a program's group and reads a pipe that only the worker holds. When the worker dies, by
# whatever signal, the guard ends the group. While it lives, the group's id cannot be reused.
GUARD = ["/bin/sh", "-c", "trap '' TERM HUP; read _; kill -TERM 0; kill -CONT 0; sleep 1; kill -KILL 0"]
_THOROUGH_SECONDS = 1.0
_PERHAPS_YOU = "a daemon, perhaps for you"


class _Record(msgspec.Struct):
    numbering: str
    keeper: Process
    members: Members


class Lineage:
    """The processes that descend from some roots."""

    def __init__(self, members: Members | None = None) -> None:
        self.members = dict(members or {})
        self._recorded: Members = {}
        self._seen: set[int] = set()
        self._next_thorough = 0.0

    @classmethod
    def recorded(cls, *, only_abandoned: bool = False) -> "Lineage":
        """What a supervisor last saw. If that one still lives, the file may be in a copy of its home."""
        with suppress(OSError, Fault, msgspec.DecodeError), open(_record_path(), "rb") as file:
            record = msgspec.json.decode(file.read(), type=_Record)
            if record.numbering == processes.numbering() and not (
                only_abandoned and processes.lives(record.keeper)
            ):
                return cls(record.members)
        return cls()

    def record(self) -> None:
        """Not flushed to disk, since the processes do not survive a power cut either."""
        if self.members != self._recorded and (keeper := processes.read(os.getpid())):
            with suppress(OSError, Fault):  # on a full disk, the present process table must do
                data = msgspec.json.encode(_Record(processes.numbering(), keeper, self.members))
                paths.write_atomically(_record_path(), data, durable=False)
                self._recorded = dict(self.members)

    def record_last(self) -> None:
        """When all else has been ended, only daemons are worth a record."""
        self.record()
        if not self.daemons():
            with suppress(OSError, Fault):
                os.unlink(_record_path())

    def add_root(self, pid: int, tag: str, name: str = "") -> None:
        """This process, or a child of it that has not been waited for."""
        if process := processes.read(pid):
            self.members[pid] = Member(process, Root(process, tag, name), tag, time.monotonic())

    def add_program(self, pid: int, tag: str) -> None:
        """A child of this process, which is a root, that has not been waited for."""
        if process := processes.read(pid):
            self.members[pid] = Member(process, self.members[os.getpid()].root, tag, time.monotonic())

    def glance(self) -> None:
        """Keep up with new processes. While none begins or ends, this is one system call."""
        pids = processes.pids()
        new, self._seen = processes.table(pids - self._seen), pids
        near = self.members.keys() | {member.process.session for member in self.members.values()}
        has_news = any(process.parent in near or process.session in near for process in new.values())
        is_due = time.monotonic() >= self._next_thorough
        if has_news or is_due or self.members.keys() - pids:
            # The new ones are read again, so that all that is compared is of one moment.
            self._survey(processes.table([*new, *self.members]), asks=is_due)

    def look(self) -> None:
        """Read the whole table. Do it before parents are ended, or their children would pass for daemons."""
        self._survey(processes.table(processes.pids()), asks=True)

    def _survey(self, table: ownership.Table, *, asks: bool) -> None:
        now = time.monotonic()
        members = ownership.survey(table, self.members, now, _declared_tag)
        self.members = ownership.with_daemons_noted(
            members, self.members, now, lambda pid: asks and _serves(pid)
        )
        if asks:
            self._next_thorough = now + _THOROUGH_SECONDS

    def end(self, prefix: str, grace: float = 1.0) -> None:
        """After a `look`, end the members whose tag starts with `prefix`. This blocks until they are gone."""
        # Later rounds catch what was forked during earlier ones.
        for sig in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGKILL):
            self._survey(table := processes.table(processes.pids()), asks=False)
            leaders = (pid for pid, member in self.members.items() if member.process.group == pid)
            # Guards end by themselves.
            guards = [pid for pid in leaders if processes.command_line(pid) == GUARD]
            if not (ending := ownership.to_end(table, self.members, prefix, os.getpid(), guards)):
                return
            for process in ending:
                processes.send(process, sig, signal.SIGCONT)
            deadline = time.monotonic() + grace
            while any(map(processes.lives, ending)) and time.monotonic() < deadline:
                time.sleep(0.01)

    def daemons(self) -> list[Daemon]:
        """Those that are left running, each without its own children."""
        left = {pid: m for pid, m in self.members.items() if m.shared and processes.lives(m.process)}
        return [
            Daemon(pid, one_line(processes.name(pid)), member.root.name if member.serves else _PERHAPS_YOU)
            for pid, member in left.items()
            if member.process.parent not in left
        ]


def own_lineage() -> Lineage:
    """With this process as a root, and what the supervisor has seen of its descendants."""
    lineage = Lineage.recorded()
    lineage.add_root(os.getpid(), os.environ.get(launch.TAG, ""))
    return lineage


def end_what_was_abandoned() -> Lineage:
    """By the last supervisor. Gives the daemons that stay."""
    lineage = Lineage.recorded(only_abandoned=True)
    if lineage.members:
        lineage.look()
        lineage.end("")
    # This process may itself descend from an agent of the last supervisor.
    return Lineage(
        {pid: m for pid, m in lineage.members.items() if m.shared and m.process.session != os.getsid(0)}
    )


def _declared_tag(pid: int) -> str:
    return processes.environment(pid).get(launch.TAG, "")


def _serves(pid: int) -> bool:
    return _declared_tag(pid) == launch.INDEPENDENT[launch.TAG] or processes.may_listen(pid)


def _record_path() -> str:
    return paths.state_file(launch.PROCESS_RECORD)

"""Which processes are ours, and which of those may be ended. Nothing here reads the system or sends a signal.

A process is ours only by proof: in one reading of the process table, its parent was ours, or it was in the session
of one that was ours. No process can join a session, so all in it descend from whoever began it. Numbers that were
noted earlier prove nothing, since the system gives them out again.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

# What loses its parent this young was meant to. An older one may be the child of a program that has just crashed,
# so it counts as a daemon only if nobody has come to end it for a while.
_YOUNG_SECONDS = 0.5
_ORPHAN_SECONDS = 2.0


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    born: float  # with the pid, this names it until the machine restarts


class Root(Struct, frozen=True):
    """A process of our own, such as a worker."""

    process: Process
    tag: str
    name: str  # for people


class Member(Struct, frozen=True):
    process: Process
    root: Root
    tag: str  # its root's, and then that of the program which the root ran
    first_seen: float
    daemon_from: float | None = None  # set while nothing of ours is the parent of its session
    serves: bool = False  # it is a daemon that others may use
    shared: bool = False  # it is such a daemon, or may come from one

    @property
    def is_root(self) -> bool:
        return self.process.pid == self.root.process.pid and self.process.born == self.root.process.born

    @property
    def is_in_roots_session(self) -> bool:
        return self.process.session == self.root.process.session


class Daemon(Struct):
    """A process that a server, an agent or a pipe started, and that is left running as others may use it."""

    pid: int
    program: str
    started_by: str


Table = Mapping[int, Process]
Members = dict[int, Member]


def program_tag(root_tag: str, group: int) -> str:
    return f"{root_tag}{group}:"


def survey(table: Table, known: Members, now: float, declared: Callable[[int], str]) -> Members:
    """The members, as of this table. `declared` gives the tag in a process's environment, which anyone can
    inherit or forge. So it never makes a process ours, and only tells which of our programs one came from."""
    members = {
        pid: replace(member, process=table[pid])
        for pid, member in known.items()
        if pid in table and table[pid].born == member.process.born
    }
    while relatives := _relatives(table, members):
        for process, kin in relatives:
            tag = kin.tag
            is_placed = not kin.is_root and (process.parent == kin.process.pid or not kin.is_in_roots_session)
            if not is_placed and not (tag := declared(process.pid)).startswith(kin.root.tag):
                is_in_group = process.session == kin.root.process.session  # of a program
                tag = program_tag(kin.root.tag, process.group) if is_in_group else kin.root.tag
            members[process.pid] = Member(process, kin.root, tag, now, shared=is_placed and kin.shared)
    return _with_orphans_noted(members, now)


def _relatives(table: Table, members: Members) -> list[tuple[Process, Member]]:
    """The next processes that are proved ours, each with the member that proves it."""
    # A root that did not begin its session shares that with strangers, as in a terminal.
    by_session = {
        member.process.session: member
        for member in members.values()
        if member.process.session == member.root.process.pid or not member.is_in_roots_session
    }
    strangers = [process for pid, process in table.items() if pid > 1 and pid not in members]
    children = [
        (process, parent)
        for process in strangers
        if (parent := members.get(process.parent)) and process.born >= parent.process.born
    ]
    mates = [
        (process, mate)
        for process in strangers
        if process.session > 1 and (mate := by_session.get(process.session))
        if process.born >= mate.root.process.born
    ]
    # A root also inherits orphans, so being its child tells the least.
    return [(process, parent) for process, parent in children if not parent.is_root] or mates or children


def _with_orphans_noted(members: Members, now: float) -> Members:
    tied = {
        member.process.session
        for member in members.values()
        if (parent := members.get(member.process.parent))
        if not parent.is_root and parent.process.session != member.process.session
    }
    for pid, member in members.items():
        if member.daemon_from is None and not (member.is_in_roots_session or member.process.session in tied):
            is_young = now - member.first_seen < _YOUNG_SECONDS
            members[pid] = replace(member, daemon_from=0 if is_young else now + _ORPHAN_SECONDS)
    return members


def with_daemons_noted(
    members: Members, known: Members, now: float, serves: Callable[[int], bool]
) -> Members:
    """A daemon has left both its parent and its session, and `serves` others. All that it starts may be theirs.

    `known` are the members before this survey, since a daemon may have started something and ended since.
    """
    members = {
        pid: replace(member, shared=True, serves=True)
        if not member.shared and member.daemon_from is not None and member.daemon_from <= now and serves(pid)
        else member
        for pid, member in members.items()
    }
    daemons = [member for member in (*members.values(), *known.values()) if member.shared]
    sessions = {
        member.process.session
        for member in members.values()
        if member.shared or any(_may_come_from(member, daemon) for daemon in daemons)
    }
    shared = _with_descendants(members, [pid for pid in members if members[pid].process.session in sessions])
    return {pid: replace(member, shared=True) if pid in shared else member for pid, member in members.items()}


def _may_come_from(member: Member, daemon: Member) -> bool:
    """A root also inherits the orphans of a daemon's users. Only the tag of another program rules that out."""
    tags_fit = daemon.tag.startswith(member.tag) or member.tag.startswith(daemon.tag)
    return member.daemon_from == 0 and tags_fit and daemon.process.born <= member.process.born


def to_end(
    table: Table, members: Members, prefix: str, own_pid: int, spared: Collection[int] = ()
) -> list[Process]:
    """What may be signalled of the members whose tag begins with `prefix`. `members` is the survey of this table."""
    kept, pid = {0, 1}, own_pid
    while pid not in kept:
        kept.add(pid)
        pid = table[pid].parent if pid in table else 0
    kept |= _with_descendants(members, spared)
    chosen = _with_descendants(members, [pid for pid in members if members[pid].tag.startswith(prefix)])
    return [members[pid].process for pid in chosen - kept if not members[pid].shared]


def _with_descendants(members: Members, pids: Collection[int]) -> set[int]:
    found = set(pids)
    while more := {pid for pid, member in members.items() if member.process.parent in found} - found:
        found |= more
    return found

"""All that is known of a job on many machines. It is the sum of the pages that its workflow carries."""

import os

from msgspec import Struct, field, msgpack

from ....bus.contracts.jobs import Step
from ..rules.plan import Plan
from ..rules.progress import JobProgress, Progress, TaskProgress
from .messages import Packed
from .parcels import Parcels

_KEPT_LINES = 1000


class Sent(Struct, frozen=True, omit_defaults=True):
    """An order that is on its way, or in a machine's hands."""

    number: int
    order: str
    task: str | None
    machine: str  # none yet, for an offer
    silence: float = 0  # seconds for which that machine has not answered
    trouble: str = ""
    is_stuck: bool = False  # that trouble has lasted for as long as a machine may be away


class Change(Struct, kw_only=True, omit_defaults=True):
    """What one decision has changed, or many in a row."""

    job: JobProgress
    plan: Plan | None = None
    notices: list[str] = []  # from the start
    tasks: dict[str, TaskProgress] = field(default_factory=dict[str, TaskProgress])
    steps: dict[str, list[Step]] = field(default_factory=dict[str, list[Step]])  # by task
    lines: list[str] = []  # for one who waits
    line_count: int = 0  # of all that there have been
    ended_at: float | None = None
    sent: dict[str, Sent | None] = field(default_factory=dict[str, Sent | None])  # by lane
    last_number: int = 0
    # For each machine that took part, the seconds for which it has not answered.
    away: dict[str, float] = field(default_factory=dict[str, float])
    wishes: dict[str, str] = field(default_factory=dict[str, str])  # by key: why it was refused, or nothing
    originals: dict[str, str] = field(default_factory=dict[str, str])  # parcels, by reference
    stories: dict[str, str] = field(default_factory=dict[str, str])  # parcels, by lane

    def absorb(self, later: "Change") -> None:
        self.job, self.ended_at, self.plan = later.job, later.ended_at, later.plan or self.plan
        self.line_count, self.last_number = later.line_count, later.last_number
        self.lines = [*self.lines, *later.lines][-_KEPT_LINES:]
        self.notices += later.notices
        self.tasks |= later.tasks
        self.sent |= later.sent
        self.away |= later.away
        self.wishes |= later.wishes
        self.originals |= later.originals
        self.stories |= later.stories
        for task, steps in later.steps.items():
            self.steps[task] = [*self.steps.get(task, ()), *steps]


class Page(Struct, array_like=True):
    id: bytes  # pages that are bound into one have the ID of the last
    change: Packed


def _read(page: bytes) -> Page:
    return msgpack.decode(page, type=Page)


def lane_of(task: str | None, moves: int) -> str:
    """Each has one order in hand at a time."""
    return f"{task or ''}\n{moves}"


class Journal:
    """Its methods raise Fault."""

    def __init__(self) -> None:
        self.now, self._last = Change(job=JobProgress()), b""

    @property
    def plan(self) -> Plan:
        assert self.now.plan
        return self.now.plan

    @property
    def progress(self) -> Progress:
        return Progress(self.now.job, self.now.tasks)

    @property
    def in_hand(self) -> dict[str, Sent]:
        return {lane: sent for lane, sent in self.now.sent.items() if sent}

    async def catch_up(self, pages: list[bytes], parcels: Parcels) -> None:
        """It begins again if what it has read is not among them: a decision counts only once it is recorded."""
        known = next((at for at in range(len(pages), 0, -1) if _read(pages[at - 1]).id == self._last), 0)
        # All are fetched first, so that nobody sees it half read.
        new = [(page.id, await parcels.unpack(page.change, Change)) for page in map(_read, pages[known:])]
        if not known:
            self.now = Change(job=JobProgress())
        for id, change in new:
            self.now.absorb(change)
            self._last = id


async def page_of(change: Change, parcels: Parcels) -> bytes:
    return msgpack.encode(Page(os.urandom(8), await parcels.pack(change)))


async def bound(pages: list[bytes], parcels: Parcels) -> list[bytes]:
    """For the next run. Those after the last parcel become one, which is a parcel too once it is large."""
    loose = next((at for at in range(len(pages), 0, -1) if _read(pages[at - 1]).change.parcel), 0)
    if loose == len(pages):
        return pages
    journal = Journal()
    await journal.catch_up(pages[loose:], parcels)
    return [*pages[:loose], msgpack.encode(Page(_read(pages[-1]).id, await parcels.pack(journal.now)))]

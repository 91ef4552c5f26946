"""What the core remembers: calls, workers, and the states that a worker may pass through."""

from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from ...bus.wire import ALWAYS, About, Error, Frames, JobTally, Memo, Request, Route, Ticket

Waiter = tuple[bytes, int]  # a peer, and its own number for a request


class State(StrEnum):
    STOPPED = "stopped"
    STARTING = "starting"
    READY = "ready"
    UNRESPONSIVE = "unresponsive"
    STOPPING = "stopping"
    BACKOFF = "backoff"
    FAILED = "failed"
    UNREACHABLE = "unreachable"  # claimed by a live process that is not on the bus


_RESTING = {State.STOPPED, State.STARTING, State.UNREACHABLE}
TRANSITIONS = {
    State.STOPPED: _RESTING,
    State.BACKOFF: {*_RESTING, State.FAILED},
    State.FAILED: _RESTING,
    State.STARTING: {State.READY, State.STOPPING},
    State.READY: {State.UNRESPONSIVE, State.STOPPING, State.UNREACHABLE, State.STOPPED},
    State.UNRESPONSIVE: {State.READY, State.STOPPING, State.UNREACHABLE, State.STOPPED},
    State.STOPPING: {State.STOPPED, State.BACKOFF, State.FAILED},
    State.UNREACHABLE: {State.READY, State.STOPPED, State.UNREACHABLE},
}
SERVING = (State.READY, State.UNRESPONSIVE)
AT_REST = (State.STOPPED, State.BACKOFF, State.FAILED)


class Watcher(NamedTuple):
    """Who has asked for a restart, and waits to hear how it went."""

    waiter: Waiter
    request: Request
    frames: Frames


@dataclass(frozen=True, slots=True)
class Receipt:
    """What the store holds about a ticket. Without frames or an error, the outcome is unknown."""

    digest: str
    dispatches: int
    frames: Frames | None = None
    error: Error | None = None
    memo: Memo | None = None
    # The rest is for people, and for following a request to the work that it began.
    target: str = ""
    op: str = ""
    kind: str = ""
    created: float = 0


@dataclass(frozen=True, slots=True)
class Holder:
    """A process that we did not start, which claimed a worker's place."""

    pid: int
    started: float = field(compare=False)  # for people: it moves when the clock is set
    birth: str = ""  # with the pid, its identity


@dataclass(frozen=True, slots=True)
class Vitals:
    alive: bool
    stopped: bool = False
    rss: int = 0


@dataclass(slots=True, eq=False)
class Call:
    id: int
    worker: "Worker"
    request: Request
    frames: Frames
    ticket: Ticket | None
    arrived: float
    deadline: float
    waiters: dict[Waiter, float]  # each with its own deadline; a repeated request ID adds one
    dispatches: int = 0
    peer: bytes = b""  # of whoever asked first

    def holds_up_shutdown(self, now: float) -> bool:
        """Not if it only waits: a subscription, or a long poll that can be asked again."""
        return not self.request.standing and (self.request.repeat < ALWAYS or now - self.arrived < 1)


@dataclass(slots=True)
class Tally:
    calls: int = 0
    errors: int = 0
    seconds: float = 0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=256))


@dataclass(slots=True, eq=False)
class Worker:
    route: Route
    generation: int
    state: State = State.STOPPED
    ever_ran: bool = False
    since: float = 0  # when it entered this state
    peer: bytes | None = None
    child_pid: int = 0
    owner: Holder | None = None
    claimant: tuple[Waiter, Holder] | None = None  # waits for our worker to fall idle

    queue: dict[int, Call] = field(default_factory=dict[int, Call])
    running: dict[int, Call] = field(default_factory=dict[int, Call])
    standing: dict[int, Call] = field(default_factory=dict[int, Call])  # subscriptions being served
    repeatable: frozenset[str] = frozenset()
    told: set[bytes] = field(default_factory=set[bytes])  # the peers that know `repeatable`

    busy: bool = False
    about: About | None = None
    stuck: tuple[str, ...] = ()
    jobs: JobTally | None = None
    last_used: float = 0
    ready_at: float | None = None
    silence: int = 0  # beats since it last answered a ping
    retire_by: float | None = None  # it takes no new work, and stops when idle or at this time
    superseded: bool = False  # its config was edited, so it stops as soon as nobody uses it
    wanted: bool = False  # start again even if no call is waiting
    watchers: list[Watcher] = field(default_factory=list[Watcher])

    failures: int = 0
    start_failed: bool = False  # a server's start did, and none has succeeded since
    restarts: int = 0
    next_try: float = 0
    last_error: str | None = None
    tally: Tally = field(default_factory=Tally)

    @property
    def idle(self) -> bool:
        return not (self.running or self.busy)

    @property
    def in_use(self) -> bool:
        return not self.idle or any(call.request.start for call in self.standing.values())

    @property
    def needed(self) -> bool:
        return self.wanted or any(call.request.start for call in self.queue.values())

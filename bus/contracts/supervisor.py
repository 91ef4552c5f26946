"""Requests to the supervisor itself: status, events, receipts, restarts, claims and shutdown."""

from types import NoneType

from msgspec import UNSET, Struct, UnsetType, field

from ..errors import Fault
from ..operation import LOCAL_IDS, OWNERS, PER_INSTANCE, SUPERVISOR, Empty, Operation
from ..outcomes import Outcome
from ..system.ownership import Daemon
from ..wire import About, JobTally, Route


class Event(Struct):
    """A worker changed state."""

    time: float
    epoch: int
    name: str
    kind: str
    generation: int
    state: str
    reason: str
    failure: bool


class SupervisorStatus(Struct):
    pid: int
    epoch: int
    uptime_s: float
    version: str
    draining: bool
    clients: int
    last_error: str | None
    denials: int = 0
    waiting_approvals: int = 0
    turns: dict[str, int] = field(default_factory=dict[str, int])  # that have ended, by outcome
    image_pid: int | None = None  # of the process from which workers are forked
    resumed: bool = False  # work that an earlier supervisor left may go on


class WorkerStatus(Struct):
    name: str
    kind: str  # `host` for a session that a person's Pi holds
    key: str
    scope: str | None
    state: str
    generation: int
    pid: int | None
    started: float | None
    child_pid: int | None
    restarts: int
    failures: int
    inflight: int
    queued: int
    busy: bool
    claimed_by: int | None
    calls: int
    errors: int
    call_seconds: float
    p50_ms: float | None
    p95_ms: float | None
    next_try_s: float | None
    last_error: str | None
    rss_bytes: int = 0
    cpu_s: float = 0
    session: About | None = None
    stuck: list[str] = field(default_factory=list[str])  # the sessions whose queues only a person can move
    entry: str = ""  # as in its route
    jobs: JobTally | None = None  # of the jobs worker

    @property
    def title(self) -> str:
        """What people and profiles call it. A session's worker is named by its ID."""
        return (self.session and self.session.name) or self.name

    @property
    def is_running(self) -> bool:
        return bool(self.pid) and self.state != "stopping"


class Status(Struct):
    supervisor: SupervisorStatus | None  # None if it is down
    workers: list[WorkerStatus]
    recent_errors: list[Event]
    reason: str | UnsetType = UNSET  # why it is down, if there is more to say than that it is not running
    left_running: list[Daemon] = field(default_factory=list[Daemon])
    config_problems: list[str] | UnsetType = UNSET  # of the caller's config, where health is asked for

    def worker(self, key: str) -> WorkerStatus | None:
        return next((worker for worker in self.workers if worker.key == key), None)


class StatusQuery(Struct):
    usage: bool = True  # memory and processor time, which take a while to read


class EventsQuery(Struct):
    backlog: bool = False


class ReceiptQuery(Struct):
    id: str = ""
    caller: str = LOCAL_IDS


class Failure(Struct):
    code: str
    message: str

    def fault(self) -> Fault:
        return Fault(self.code, self.message)


class ReceiptReport(Struct):
    """The stored reply's frames follow it. A request that is still queued has only the first two fields."""

    id: str
    state: Outcome
    target: str | UnsetType = UNSET
    op: str | UnsetType = UNSET
    created: float | UnsetType = UNSET
    digest: str | UnsetType = UNSET
    error: Failure | UnsetType | None = UNSET
    kind: str | UnsetType = UNSET  # as in the history
    key: str | UnsetType = UNSET  # which its worker stores with the effect
    handle: str | UnsetType = UNSET  # of the work that goes on, such as `turn:ID`


class WorkerKey(Struct):
    key: str = ""
    grace: float = 30  # seconds for the work in hand
    replaced: bool = False  # it will not run again, so its row goes


class Restart(Struct):
    key: str = ""
    route: Route | None = None  # what to run now, if not what ran before


class Claim(Struct):
    route: Route | None = None
    pid: int = 0


class Granted(Struct):
    generation: int


class Shutdown(Struct):
    grace: float = 30


class Exited(Struct):
    pid: int


# A crowded supervisor cuts newcomers off, and that is when its status is most wanted.
STATUS = Operation(SUPERVISOR, "status", StatusQuery, Status, repeat=5, starts=False)
# One worker's row of that, if it has one. Each prompt asks for this, so it gathers nothing else.
WORKER = Operation(SUPERVISOR, "worker", WorkerKey, list[WorkerStatus], repeat=5, starts=False)
EVENTS = Operation(SUPERVISOR, "events", EventsQuery, NoneType, Event, standing=True)
RESUME = Operation(SUPERVISOR, "resume", Empty, Empty, repeat=1)
# To a worker with unfinished work, with whether that may go on. It answers once it knows how that work stands.
TAKE_UP = Operation(PER_INSTANCE, "take_up", bool, NoneType, repeat=3, timeout=30, permission=OWNERS)
RECEIPT = Operation(SUPERVISOR, "receipt", ReceiptQuery, ReceiptReport, repeat=1)
RESTART = Operation(
    SUPERVISOR, "restart", Restart, Empty, changes="command", timeout=120, starts=False, permission=OWNERS
)
RELEASE = Operation(SUPERVISOR, "release", WorkerKey, Empty, starts=False)
# The same, when it is no part of other work.
STOP_WORKER = Operation(
    SUPERVISOR, "release", WorkerKey, Empty, changes="command", starts=False, permission=OWNERS
)
CLAIM = Operation(SUPERVISOR, "claim", Claim, Granted, timeout=1e8, starts=False)
DOWN = Operation(SUPERVISOR, "down", Shutdown, Exited, changes="command", starts=False, permission=OWNERS)
UPGRADE = Operation(SUPERVISOR, "upgrade", Shutdown, Exited, starts=False)

"""The history worker: the record of what was asked and what came of it, and what agents have used.

Times are seconds since 1970. Every query sees all that had ended before it was asked.
"""

from contextlib import suppress
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field

from ..context import Context, service
from ..errors import Fault
from ..operation import OWNERS, SUPERVISOR, Bus, Change, Empty, Operation
from ..outcomes import Outcome, is_failure
from ..wire import ALWAYS
from . import pipe
from .transcript import Usage

SERVICE = service("history")

# Beside the kinds of request: a `turn` is what an agent made of a prompt, a `step` what a job did, `worker` a
# worker's failure, and `gap` a stretch of time of which records are missing.
Kind = Literal[Change, "turn", "step", "approval", "worker", "gap"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Record(Struct, kw_only=True):
    """One request, turn, approval or failure. Its texts are other people's: masked and bounded, but not escaped."""

    id: str
    number: int = 0  # its place in the history. An open record gets a new one each time that it changes
    time: float  # when it began
    kind: Kind
    caller: str = ""  # a profile, else an agent session, else an MCP client's own name, else a role
    session: str | None = None  # the agent session in which the caller ran
    parent: str | None = None  # the ID of what caused it, which may have been pruned
    target: str = ""  # SERVER.TOOL, pipe:NAME, fifo:NAME, agent:NAME, job:NAME, script, or a worker's name
    outcome: Outcome
    code: str | None = None  # of the error
    reason: str = ""
    duration_ms: float | None = None  # None while it is open, or if its end is not known
    bytes_in: int | None = None
    bytes_out: int | None = None
    refs: list[str] = field(default_factory=list[str])  # of originals, for `pipeyard expand`
    request_id: str | None = None
    arguments: Any = None  # None if there were none, or they were not kept
    sender: str | None = None  # these three are of a handoff, a send or a turn
    receiver: str | None = None
    task: str | None = None
    usage: Usage | None = None  # of a turn whose agent reported any

    @property
    def failed(self) -> bool:
        """A replay of a failure is one too."""
        return is_failure(self.outcome) or (self.outcome == "replayed" and self.code is not None)


class Filter(Struct, kw_only=True, omit_defaults=True):
    """Gaps pass every filter but `since`, since any record may be missing in them."""

    since: float | None = None  # what was last changed at this time or later
    caller: str | None = None  # or the session
    target: str | None = None  # a pattern with *, ? and [], as in profiles
    failed: bool = False
    kinds: list[Kind] = field(default_factory=list[Kind])  # none is all


class Query(Filter, kw_only=True, omit_defaults=True):
    """The latest records. Pass `older` as `before` for more."""

    before: int | None = None  # the `older` of the last page
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Follow(Filter, kw_only=True, omit_defaults=True):
    """The earliest records after a cursor. It waits for one, and gives none if `wait` seconds pass first."""

    after: int = 0  # the `newer` of the last page
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    wait: Annotated[float, Meta(ge=0)] = 30


class Page(Struct):
    records: list[Record]  # by their numbers, lowest first. One with a known ID replaces the known one
    older: int | None  # None if there is nothing before this page
    newer: int
    notices: list[str]  # why records may be missing: history is off, or was pruned within `since`


class TreeQuery(Struct):
    """One record, with its causes and all that it caused."""

    id: str


class Tree(Struct):
    record: Record
    causes: list[Record]  # its parent, then that one's, and so on
    effects: list[Record]  # all that it caused, by time. Each one's `parent` says where it hangs
    complete: bool = True  # False if there were too many effects to give


class UsageQuery(Struct, kw_only=True, omit_defaults=True):
    """The tokens and costs that agents have reported."""

    since: float | None = None  # turns that ended at this time or later
    caller: str | None = None  # who sent them
    by: Literal["session", "session_id", "caller", "model", "job"] = "session"
    bucket: Annotated[int, Meta(ge=1)] | None = None  # seconds: a row for each name in each such stretch


class Spent(Struct, kw_only=True):
    """Sums of what agents reported. A sum is None, and `cost` empty, where no turn reported any."""

    name: str  # empty for a model that was not named, and for the turns of no job
    start: float | None = None  # of the bucket, a multiple of its length
    turns: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: dict[str, float] = field(default_factory=dict[str, float])  # by currency
    turns_without_tokens: int = 0
    turns_without_cost: int = 0

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class UsageReport(Struct):
    rows: list[Spent]  # by bucket, then by name
    total: Spent
    notices: list[str]  # why turns may be missing


class SavingsQuery(Struct, kw_only=True, omit_defaults=True):
    """The pipes' balance sheet over time."""

    since: float | None = None
    bucket: Annotated[int, Meta(ge=1)] = 3600  # seconds


class Savings(Struct):
    """The balance sheet of one stretch of time. Those without a run are left out."""

    start: float
    totals: pipe.Totals


class Addition(Struct, omit_defaults=True):
    """A record of a worker's own. One with a known ID replaces the known one."""

    record: Record
    session_id: str = ""  # of a turn's session
    model: str = ""  # that session's, for a turn whose usage names none
    again: bool = False  # it may have been added before
    job: str = ""  # the name of the one that made a turn's session


class Attempt(Struct):
    """A call of a tool that failed before it could be sent to its server."""

    target: str
    arguments: Any
    code: str
    reason: str


QUERY = Operation(SERVICE, "history.query", Query, Page, repeat=2, permission=OWNERS, offered="api")
FOLLOW = Operation(
    SERVICE, "history.follow", Follow, Page, repeat=ALWAYS, timeout=3600, permission=OWNERS, offered="api"
)
TREE = Operation(SERVICE, "history.tree", TreeQuery, Tree, repeat=2, permission=OWNERS, offered="api")
USAGE = Operation(
    SERVICE, "history.usage", UsageQuery, UsageReport, repeat=2, permission=OWNERS, offered="api"
)
# From the balance sheet, so it agrees with `pipeyard stats` and does not depend on history.
SAVINGS = Operation(pipe.SERVICE, "history.savings", SavingsQuery, list[Savings], repeat=1, offered="api")
# The supervisor takes these at once, and passes them on with its own records. The first is for workers.
ADD = Operation(SUPERVISOR, "record", Addition, Empty, repeat=3, timeout=10)
TRIED = Operation(SUPERVISOR, "tried", Attempt, Empty, changes="tool", timeout=10, starts=False)


async def record_attempt(bus: Bus, context: Context, target: str, arguments: object, fault: Fault) -> None:
    with suppress(Fault):  # the caller is about to hear of the first fault, which matters more
        await bus.ask(TRIED(Attempt(target, arguments, fault.code, fault.message), context))

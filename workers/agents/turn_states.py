"""The life of a turn, as a table. There is no socket, disk or clock here: `inbox.py` stores each step and acts on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ...bus.contracts.agents import Hold, TurnState
from ...bus.contracts.driver import Admitted
from ...bus.contracts.transcript import Bound, Cause
from ...bus.outcomes import Ending

# While it is `offered`, the agent may or may not have it, and only the receipt of that offer can tell.
Phase = Literal["queued", "held", "offered", "running", "asking", "ended"]
IfBusy = Literal["queue", "steer", "refuse"]


class Held(Struct, frozen=True, omit_defaults=True):
    hold: Hold
    reason: str
    cause: Cause | None = None
    until: float | None = None
    since: float = 0  # when its wait for a limit began


class SetBack(Struct, frozen=True):
    """The agent met a limit or lost its login. Once that has passed, it is asked to go on."""

    at: float
    held: Held
    is_reset_known: bool = False  # or else `until` is a guess


class ToldToCut(Struct, frozen=True):
    bound: Bound
    reason: str


class Life(Struct, frozen=True, omit_defaults=True):
    """All that changes about a turn. Times are seconds since 1970."""

    phase: Phase = "queued"
    if_busy: IfBusy = "queue"
    is_urgent: bool = False  # its sender is waiting to hear, so a refusal ends it
    agent_judges: bool = False  # whether it is too busy. Pi takes a prompt beside a shell command
    is_command: bool = False  # the agent may take it for one of its own commands
    reason: str = ""  # what it waits for, or why it is not done
    goes_first: bool = False  # it goes on with a turn that a restart cut off
    rank: int = 0  # a lower one goes sooner: it was sent to go ahead of turns that a failure held
    has_joined: bool = False  # it has steered another turn, and shares that one's fate
    is_brief: bool = False  # it asks for a handoff's note
    held: Held | None = None
    cleared: frozenset[Hold] = frozenset()  # the owner has let it go past these
    attempt: int = 0  # how many of its offers are over: not taken, not read, or set back
    offered_at: float | None = None
    admitted: Admitted | None = None
    started_at: float | None = None
    taken_at: float | None = None  # the last time
    setback: SetBack | None = None  # the latest
    setbacks: int = 0
    worked: float = 0  # seconds with the agent, up to the latest setback
    waited: float = 0  # seconds at limits, up to its latest offer
    wait: Held | None = None  # for a limit, since that offer
    cut: ToldToCut | None = None
    stop_key: str | None = None  # of the stop that ended it, or is about to
    ending: Ending | None = None
    cause: Cause | None = None
    code: str | None = None  # of the fault that ended it
    ended_at: float | None = None

    @property
    def state(self) -> TurnState:
        return self.ending or _SHOWN[self.phase]

    @property
    def hold(self) -> Hold | None:
        return self.held and self.held.hold

    @property
    def seconds(self) -> float:
        """That the agent has worked on it. Its last run counts once it has ended."""
        has_run = self.ended_at and self.taken_at and self.admitted
        return self.worked + ((self.ended_at or 0) - (self.taken_at or 0) if has_run else 0)

    @property
    def has_begun(self) -> bool:
        """It has been the next one, and keeps that place."""
        return self.hold != "failure" and (self.phase != "queued" or self.setback is not None)

    @property
    def precedence(self) -> tuple[bool, bool, int]:
        """The least goes next, and among equals the first that was sent."""
        return not self.has_begun, not self.goes_first, 0 if self.has_begun else self.rank

    @property
    def is_with_agent(self) -> bool:
        return self.phase in ("running", "asking")

    @property
    def may_be_overtaken(self) -> bool:
        """By a turn that steers: the agent is at work, on this one or on something of its own."""
        return self.is_with_agent or (self.phase == "queued" and self.attempt > self.setbacks)


@dataclass(frozen=True)
class Cleared:
    """The owner lets it go past these, whether or not one of them holds it just now."""

    holds: frozenset[Hold]


@dataclass(frozen=True)
class Offered:
    at: float


@dataclass(frozen=True)
class TurnedAway:
    """The offer reached no agent, and left no receipt."""

    reason: str


class FoundBusy:
    """The agent answered that it is at work, and cannot be steered."""


@dataclass(frozen=True)
class Taken:
    at: float
    admitted: Admitted


@dataclass(frozen=True)
class Asked:
    """The agent, or a rule of its profile, has a question for a person."""

    reason: str


class Answered:
    pass


class Unread:
    """The agent died before it had read the prompt."""


@dataclass(frozen=True)
class ToldToStop:
    key: str


@dataclass(frozen=True)
class Over:
    at: float
    ending: Ending
    reason: str = ""
    code: str | None = None
    arrived: bool = False  # the agent may have it, though it never said so
    cause: Cause | None = None


BeforeAgent = Held | Cleared | Offered | TurnedAway | FoundBusy | Taken
WithAgent = Asked | Answered | Unread | SetBack | ToldToCut
Event = BeforeAgent | WithAgent | ToldToStop | Over

_SHOWN: dict[Phase, TurnState] = {
    "queued": "queued",
    "held": "waiting",
    "offered": "queued",
    "running": "running",
    "asking": "waiting",
}
_FROM_AGENT: dict[type[Event], Phase] = {
    Asked: "asking",
    Answered: "running",
    Unread: "queued",
    SetBack: "held",
    Over: "ended",
}
TRANSITIONS: dict[Phase, dict[type[Event], Phase]] = {
    "queued": {Held: "held", Offered: "offered", ToldToStop: "queued", Over: "ended"},
    "held": {Held: "held", Cleared: "queued", Offered: "offered", ToldToStop: "held", Over: "ended"},
    "offered": {
        Offered: "offered",
        TurnedAway: "queued",
        FoundBusy: "queued",
        Taken: "running",
        SetBack: "held",  # Pi refuses a prompt when it has no login
        ToldToStop: "offered",
        Over: "ended",
    },
    "running": {**_FROM_AGENT, ToldToCut: "running", ToldToStop: "running"},
    "asking": {**_FROM_AGENT, ToldToCut: "asking", ToldToStop: "asking"},
    "ended": {},
}


def allows(life: Life, event: Event) -> bool:
    if isinstance(event, Offered) and (life.stop_key or life.hold == "failure"):
        return False
    if isinstance(event, Held) and life.hold == "failure":
        return False
    if isinstance(event, SetBack) and (life.stop_key or life.cut):
        return False
    if isinstance(event, Over) and event.ending in ("done", "cut") and not life.is_with_agent:
        return False
    return type(event) in TRANSITIONS[life.phase]


def after(life: Life, event: Event) -> Life:
    assert allows(life, event), f"a turn that is {life.phase} cannot be {type(event).__name__}"
    moved = replace(life, phase=TRANSITIONS[life.phase][type(event)], held=None, reason="")
    match event:
        case Held():
            return _held(moved, event)
        case Cleared(holds):
            return replace(moved if life.hold in holds else life, cleared=life.cleared | holds)
        case Offered(at):
            # A wait that the owner ends early counts only for as long as it lasted.
            waited = max(0, min(at, life.wait.until or at) - life.wait.since) if life.wait else 0
            return replace(moved, offered_at=life.offered_at or at, waited=life.waited + waited, wait=None)
        case TurnedAway(reason):
            return replace(moved, offered_at=None, reason=reason)
        case FoundBusy():
            return replace(
                moved, offered_at=None, attempt=life.attempt + 1, if_busy="queue", reason="The agent is busy."
            )
        case Taken(at, admitted):
            joins = life.if_busy == "steer" and admitted.disposition == "queued"
            return replace(
                moved,
                started_at=life.started_at or at,
                taken_at=at,
                admitted=admitted,
                has_joined=life.has_joined or joins,
            )
        case Asked(reason):
            return replace(moved, reason=reason)
        case Answered():
            return moved
        case Unread():
            return replace(_given_back(moved), started_at=life.started_at if life.setback else None)
        case SetBack(at, held):
            return replace(
                _held(_given_back(moved), held),
                cleared=life.cleared - {"limit", "login"},
                setback=event,
                setbacks=life.setbacks + 1,
                worked=life.worked + at - (life.taken_at or at),
            )
        case ToldToCut():
            return replace(life, cut=life.cut or event)
        case ToldToStop(key):
            return replace(life, stop_key=key)
        case Over(at, ending, reason, code, arrived, cause):
            started_at = life.started_at or (life.offered_at if arrived else None)
            return replace(
                moved,
                ended_at=at,
                ending=ending,
                reason=reason,
                cause=cause,
                code=code,
                started_at=started_at,
            )


def _held(life: Life, held: Held) -> Life:
    return replace(life, held=held, reason=held.reason, wait=held if held.hold == "limit" else life.wait)


def _given_back(life: Life) -> Life:
    return replace(life, offered_at=None, attempt=life.attempt + 1, admitted=None)


def next_of(inbox: Sequence[Life]) -> int | None:
    """The position of the turn that the agent has, or gets next. Those that a failure holds are passed over."""
    free = [position for position, life in enumerate(inbox) if life.hold != "failure"]
    return min(free, key=lambda at: inbox[at].precedence, default=None)


def due(inbox: Sequence[Life], *, paused: bool) -> Iterator[int]:
    """The positions of the open turns that need something done now. While an inbox is `paused`, none begins."""
    first, under_way = next_of(inbox), False
    for position, life in enumerate(inbox):
        steers = life.if_busy == "steer" and under_way and life.hold != "failure"
        under_way |= life.may_be_overtaken
        if life.is_with_agent or life.stop_key or ((position == first or steers) and not paused):
            yield position

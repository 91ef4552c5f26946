"""The life of a turn, as a table. There is no socket, disk or clock here: `inbox.py` stores each step and acts on it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ...bus.contracts.agents import TurnState
from ...bus.contracts.driver import Admitted
from ...bus.outcomes import Ending

# While it is `offered`, the agent may or may not have it, and only the receipt of that offer can tell.
Phase = Literal["queued", "held", "offered", "running", "asking", "ended"]
# What a held turn waits for. A new reason to hold is one more word here, and a limit is an `Over` that cuts.
Hold = Literal["environment", "budget"]
IfBusy = Literal["queue", "steer", "refuse"]


class Life(Struct, frozen=True, omit_defaults=True):
    """All that changes about a turn. Times are seconds since 1970."""

    phase: Phase = "queued"
    if_busy: IfBusy = "queue"
    is_urgent: bool = False  # its sender is waiting to hear, so a refusal ends it
    agent_judges: bool = False  # whether it is too busy. Pi takes a prompt beside a shell command
    reason: str = ""  # what it waits for, or why it is not done
    hold: Hold | None = None
    cleared: frozenset[Hold] = frozenset()  # the owner has let it go past these
    attempt: int = 0  # how often an offer was answered, and certainly not taken
    offered_at: float | None = None
    admitted: Admitted | None = None
    started_at: float | None = None
    stop_key: str | None = None  # of the stop that ended it, or is about to
    ending: Ending | None = None
    code: str | None = None  # of the fault that ended it
    ended_at: float | None = None

    @property
    def state(self) -> TurnState:
        return self.ending or _SHOWN[self.phase]

    @property
    def is_with_agent(self) -> bool:
        return self.phase in ("running", "asking")

    @property
    def may_be_overtaken(self) -> bool:
        """By a turn that steers: the agent is at work, on this one or on something of its own."""
        return self.is_with_agent or (self.phase == "queued" and self.attempt > 0)


@dataclass(frozen=True)
class Held:
    hold: Hold
    reason: str


class Cleared:
    """The owner lifts its hold."""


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


Event = (
    Held | Cleared | Offered | TurnedAway | FoundBusy | Taken | Asked | Answered | Unread | ToldToStop | Over
)

_SHOWN: dict[Phase, TurnState] = {
    "queued": "queued",
    "held": "waiting",
    "offered": "queued",
    "running": "running",
    "asking": "waiting",
}
TRANSITIONS: dict[Phase, dict[type[Event], Phase]] = {
    "queued": {Held: "held", Offered: "offered", ToldToStop: "queued", Over: "ended"},
    "held": {Held: "held", Cleared: "queued", Offered: "offered", ToldToStop: "held", Over: "ended"},
    "offered": {
        Offered: "offered",
        TurnedAway: "queued",
        FoundBusy: "queued",
        Taken: "running",
        ToldToStop: "offered",
        Over: "ended",
    },
    "running": {Asked: "asking", Answered: "running", Unread: "queued", ToldToStop: "running", Over: "ended"},
    "asking": {Asked: "asking", Answered: "running", Unread: "queued", ToldToStop: "asking", Over: "ended"},
    "ended": {},
}


def allows(life: Life, event: Event) -> bool:
    if isinstance(event, Offered) and life.stop_key:
        return False
    if isinstance(event, Over) and event.ending in ("done", "cut") and not life.is_with_agent:
        return False
    return type(event) in TRANSITIONS[life.phase]


def after(life: Life, event: Event) -> Life:
    assert allows(life, event), f"a turn that is {life.phase} cannot be {type(event).__name__}"
    moved = replace(life, phase=TRANSITIONS[life.phase][type(event)], hold=None, reason="")
    match event:
        case Held(hold, reason):
            return replace(moved, hold=hold, reason=reason)
        case Cleared():
            return replace(moved, cleared=life.cleared | {life.hold})
        case Offered(at):
            return replace(moved, offered_at=life.offered_at or at)
        case TurnedAway(reason):
            return replace(moved, offered_at=None, reason=reason)
        case FoundBusy():
            return replace(
                moved, offered_at=None, attempt=life.attempt + 1, if_busy="queue", reason="The agent is busy."
            )
        case Taken(at, admitted):
            return replace(moved, started_at=at, admitted=admitted)
        case Asked(reason):
            return replace(moved, reason=reason)
        case Answered():
            return moved
        case Unread():
            return replace(moved, offered_at=None, attempt=life.attempt + 1, admitted=None, started_at=None)
        case ToldToStop(key):
            return replace(life, stop_key=key)
        case Over(at, ending, reason, code, arrived):
            started_at = life.started_at or (life.offered_at if arrived else None)
            return replace(moved, ended_at=at, ending=ending, reason=reason, code=code, started_at=started_at)


def due(inbox: Iterable[Life], *, paused: bool) -> Iterator[int]:
    """The positions of the open turns that need something done now. While an inbox is `paused`, none begins."""
    under_way = False
    for position, life in enumerate(inbox):
        is_next = position == 0 or (life.if_busy == "steer" and under_way)
        under_way |= life.may_be_overtaken
        if life.is_with_agent or life.stop_key or (is_next and not paused):
            yield position

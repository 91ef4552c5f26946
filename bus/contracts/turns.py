"""The sessions worker, for agents of any kind: named sessions, their inboxes, and their turns."""

import os
import time
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct, field

from .. import errors
from ..context import Context
from ..errors import Fault
from ..operation import LOCAL_IDS, OWNERS, Operation
from ..system import paths
from ..system.text import one_line, printable
from ..wire import ALWAYS
from .agent import Permissions
from .sessions import SERVICE
from .toolspec import Arguments
from .transcript import Ending, Entry, Notice, Text, ToolUse, Usage

TurnState = Literal["queued", "running", "waiting"] | Ending
OPEN_STATES = ("queued", "running", "waiting")
FOREVER = 1e7  # seconds: a wait ends with its turn, unless its caller sets a time
STORE = "sessions.db"

_CODES = {
    "cut": errors.TURN_CUT,
    "failed": errors.TURN_FAILED,
    "stopped": errors.TURN_STOPPED,
    "interrupted": errors.OUTCOME_UNKNOWN,
}
_VERBS = {
    "cut": "was cut short",
    "failed": "failed",
    "stopped": "was stopped",
    "interrupted": "was interrupted",
}


def nonce() -> str:
    """Names a request that has no ID, so that it can be sent again after a crash and still act once."""
    return os.urandom(12).hex()


class Handoff(Struct):
    """What a turn that began as a handoff knows of it."""

    ref: str  # of the original
    characters: int
    sender: str | None = None


class Turn(Struct, kw_only=True):
    """One prompt, and what came of it. Times are seconds since 1970."""

    id: str
    session_id: str
    session: str  # its name, or else its ID
    state: TurnState = "queued"
    reason: str = ""  # what it waits for, or why it is not done
    sender: str
    request_id: str | None = None
    text: str
    answer: str = ""  # unless it is done, this is only as far as the agent got
    queued_at: float
    started_at: float | None = None  # None for as long as the agent is not known to have it
    ended_at: float | None = None
    usage: Usage | None = None
    notices: list[str] = field(default_factory=list[str])
    hops: int = 0  # how many agents have passed this work on
    handoff: Handoff | None = None

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES

    def failure(self) -> Fault | None:
        """None only if it is done. For a turn that is still open, the wait for it is what failed."""
        if self.is_open:
            why = f" {self.reason}" if self.reason else ""
            fix = f"It goes on: `pipeyard agent wait {self.session}` waits for it."
            return Fault(errors.DEADLINE, f"The turn of {self.session} is still {self.state}.{why} {fix}")
        if self.state == "done":
            return None
        return Fault(
            _CODES[self.state], f"The turn of {self.session} {_VERBS[self.state]}. {self.reason}".strip()
        )


class Agent(Struct, kw_only=True):
    name: str | None
    id: str
    kind: str
    folder: str
    branch: str | None = None  # of its worktree
    model: str | None = None
    mode: str | None = None  # the permission mode; None until an agent that has one has said which
    state: Literal["idle", "queued", "running", "waiting"] = "idle"
    doing: str = ""
    live: bool = False  # its process is running
    queued: int = 0
    last_turn: TurnState | None = None  # of those that have ended
    created_at: float = 0
    profile: str | None = None
    permissions: Permissions = "ask"
    token_budget: int | None = None
    tokens_used: int | None = None  # only with a budget


class Create(Struct, kw_only=True, omit_defaults=True):
    """The session gets its creator's profiles, and the one that the context names."""

    context: Context
    name: str
    kind: str = "pi"
    model: str | None = None
    mode: str | None = None
    folder: str | None = None
    worktree: str | None = None  # a branch
    permissions: Permissions = "ask"
    token_budget: int | None = None
    request_id: str | None = None
    nonce: str


class Submit(Struct, kw_only=True, omit_defaults=True):
    """Put a prompt in a session's inbox. Without text, fetch the turn that the request ID made."""

    context: Context
    session: str
    text: str | None
    steer: bool = False
    request_id: str | None = None
    nonce: str
    handoff: Handoff | None = None
    hops: int = 0  # of the turn whose answer this is, and one more


class TurnQuery(Struct, kw_only=True, omit_defaults=True):
    """A turn by its ID, or by what it was submitted under."""

    context: Context
    id: str | None = None
    request_id: str | None = None
    nonce: str = ""
    ids_of: str = LOCAL_IDS
    of_handoff: bool = False  # only to learn that it was delivered, which needs no grant to read
    wait: bool = False  # until it has ended, or the time is nearly up


class AgentsQuery(Struct, omit_defaults=True):
    context: Context
    everywhere: bool = False  # not only those of the caller's repository


class Named(Struct, omit_defaults=True):
    """A session, by its name, its ID or the beginning of that."""

    context: Context
    session: str


def may_be_any_session() -> bool:
    """If not, a question about names is not worth starting the sessions worker."""
    return os.path.exists(paths.state_file(STORE))


class Receiver(Struct):
    session_id: str | None  # None if no session has that name
    names: list[str]  # of the sessions that the caller may know of
    caller: str | None = None  # the session in which the caller runs, if any
    absence: str = ""  # what became of a session of that name, if there is one that the caller may have meant


class Wait(Struct, omit_defaults=True):
    context: Context
    sessions: list[str]
    any: bool = False


class Rested(Struct):
    """A session whose inbox is empty; or, if the time was up, one whose last turn is still open."""

    session: str
    turn: Turn | None  # None if it has never been sent one


class Withdrawal(Struct):
    stopped: list[Turn]  # these had begun
    withdrawn: list[Turn]  # the agent never got these


class Deleted(Struct):
    agent: Agent
    withdrawn: list[Turn]
    notices: list[str]


class Reading(Struct, omit_defaults=True):
    context: Context
    session: str
    limit: int = 20  # the latest turns


class Story(Struct):
    turn: Turn
    activities: list[Text | ToolUse | Notice]  # whole messages, and each tool as it was last seen

    def text(self, most: int | None = None) -> str:
        """For people. `most` bounds each message."""
        turn = self.turn

        def indented(text: str) -> str:
            more = f"… ({len(text) - most:,} more characters)" if most and len(text) > most else ""
            return "\n".join(f"  {line}" for line in (text[:most].strip() + more).splitlines())

        def clock(when: float) -> str:
            return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))

        lines = [f"{clock(turn.queued_at)} {turn.sender} to {turn.session}", indented(turn.text)]
        if turn.started_at:
            lines.append(f"{clock(turn.started_at)} {turn.session}")
        for activity in self.activities:
            lines.append(indented(activity.text if isinstance(activity, Text) else describe(activity)))
        if turn.answer and not any(isinstance(activity, Text) for activity in self.activities):
            lines.append(indented(turn.answer))
        took = f" after {turn.ended_at - turn.started_at:.1f} s" if turn.started_at and turn.ended_at else ""
        ending = f"{turn.state}{took}{f': {turn.reason}' if turn.reason else ''}"
        lines.append(f"{clock(turn.ended_at)} {ending}" if turn.ended_at else ending)
        return printable("\n".join(filter(None, lines)))


def describe(activity: ToolUse | Notice) -> str:
    if isinstance(activity, Notice):
        return f"[notice] {activity.text}"
    why = f": {one_line(activity.output, 200)}" if activity.status == "failed" and activity.output else ""
    return f"[tool {activity.status}] {one_line(activity.title, 200)}{why}"


class Follow(Struct):
    """What the transcripts have gained. Without a position, one starts at its running turn, or else its end."""

    context: Context
    positions: dict[str, int | None]  # by session


class News(Struct):
    entries: dict[str, list[Entry]]
    positions: dict[str, int | None]


class Grant(Struct):
    context: Context
    path: str | None = None


class Granted(Struct):
    path: str
    folder: str
    changed: bool


def _named(action: str) -> Callable[[Named, bytes], tuple[object, ...]]:
    return lambda named, _: (action, named.context.cwd, named.session)


# Each of those that repeat always knows its own repeats, by the request ID or the nonce.
CREATE = Operation(SERVICE, "create_agent", Create, Agent, repeat=ALWAYS, timeout=300)
SUBMIT = Operation(SERVICE, "submit", Submit, Turn, repeat=ALWAYS)
TURN = Operation(SERVICE, "turn", TurnQuery, Turn, str, repeat=ALWAYS, timeout=FOREVER)  # notes: what it does
WAIT = Operation(SERVICE, "wait", Wait, list[Rested], str, repeat=ALWAYS, timeout=FOREVER)
# The answer that a handoff takes from a session, once that is idle. An answer that is not done is an error.
ANSWER = Operation(SERVICE, "answer", Named, Turn, str, repeat=ALWAYS, timeout=FOREVER)
RECEIVER = Operation(SERVICE, "receiver", Named, Receiver, repeat=ALWAYS)
STOP = Operation(SERVICE, "stop_agent", Named, Withdrawal, digest=_named("stop_agent"), timeout=180)
DELETE = Operation(SERVICE, "delete_agent", Named, Deleted, digest=_named("delete_agent"), timeout=300)
LIST = Operation(SERVICE, "agents", AgentsQuery, list[Agent], repeat=1)
READ = Operation(SERVICE, "stories", Reading, list[Story], repeat=1)
FOLLOW = Operation(SERVICE, "follow", Follow, News, repeat=ALWAYS, timeout=3600)
GRANT = Operation(SERVICE, "grant", Grant, Granted, repeat=1, permission=OWNERS)

_Seconds = Annotated[float, Meta(ge=0, le=3600)]


class AgentTool(Arguments, kw_only=True):
    kind: ClassVar[str] = SERVICE.kind
    ticketed: ClassVar[bool] = False
    timeout: ClassVar[float] = 3700


class AgentCreate(AgentTool, kw_only=True):
    """Create a named coding agent. kind: pi, claude, codex, gemini, opencode, qwen. worktree: a git branch."""

    tool = "agent_create"
    repeat = ALWAYS
    name: str
    kind_: str = field(default="pi", name="kind")
    model: str | None = None
    dir: str | None = None
    worktree: str | None = None
    request_id: str | None = None


class AgentSend(AgentTool, kw_only=True):
    """Queue a prompt; wait gives the answer. A request_id sends once, and without text reattaches."""

    tool = "agent_send"
    repeat = ALWAYS
    name: str
    text: str | None = None
    wait: bool = False
    steer: bool = False
    request_id: str | None = None


class AgentWait(AgentTool, kw_only=True):
    """Wait up to timeout seconds for the agents, or any one, and get their last answers."""

    tool = "agent_wait"
    read_only = True
    repeat = ALWAYS
    names: Annotated[list[str], Meta(min_length=1)]
    any: bool = False
    timeout_: _Seconds = field(default=3600, name="timeout")


class AgentRead(AgentTool, kw_only=True):
    """Read an agent's latest turns."""

    tool = "agent_read"
    read_only = True
    name: str
    limit: Annotated[int, Meta(ge=1)] = 3


class AgentStop(AgentTool, kw_only=True):
    """Stop an agent's turn, and get back what was queued."""

    tool = "agent_stop"
    name: str


class AgentList(AgentTool, kw_only=True):
    """List the agents."""

    tool = "agent_list"
    read_only = True


TOOLS = [AgentCreate, AgentSend, AgentWait, AgentRead, AgentStop, AgentList]

"""The sessions worker, for agents of any kind: named sessions, their inboxes, and their turns."""

import os
import re
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct, field

from .. import errors
from ..arguments import INCIDENTAL, INPUT, Count, Duration, arg
from ..errors import Fault
from ..operation import OWNERS, Empty, Operation
from ..outcomes import OPEN, Ending, Open
from ..system import paths
from ..system.durations import clock
from ..system.text import both_ends, one_line, printable
from ..wire import ALWAYS
from .confinement import Confinement, Level
from .driver import Permissions
from .pi_api import SERVICE
from .toolspec import Arguments
from .transcript import Cause, Entry, Notice, Text, ToolUse, Usage

TurnState = Literal[Open, Ending]
# What a turn waits for that its agent does not have: a limit to pass, a new login, the owner's word after an earlier
# turn's failure or a spent budget, variables that a restart lost, `pipeyard up`, or a person to leave its terminal.
Hold = Literal["limit", "login", "failure", "budget", "environment", "restart", "visit"]
OnFailure = Literal["hold", "continue"]
FOREVER = 1e7  # seconds: a wait ends with its turn, unless its caller sets a time
REPLY_SECONDS = 0.2  # the worker keeps this back of a wait, so that one that runs out can still say so
STORE = "sessions.db"
MISHAPS: tuple[TurnState, ...] = ("cut", "failed", "interrupted")  # whoever stops a turn knows of it

_CODES = {
    "cut": errors.TURN_CUT,
    "failed": errors.TURN_FAILED,
    "stopped": errors.TURN_STOPPED,
    "interrupted": errors.OUTCOME_UNKNOWN,
}
ENDING_VERBS = {
    "cut": "was cut short",
    "failed": "failed",
    "stopped": "was stopped",
    "interrupted": "was interrupted",
}


class HandedOver(Struct):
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
    cause: Cause | None = None  # of its failure, its cut, or its wait for a limit or a login
    hold: Hold | None = None
    until: float | None = None  # when it will be tried again
    needs_person: bool = False  # nobody else can move it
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
    handoff: HandedOver | None = None
    # While it is open: the variables that it needs and that are not stored, so that a restart would stall it.
    at_risk: list[str] = field(default_factory=list[str])

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    def failure(self) -> Fault | None:
        """None only if it is done. For a turn that is still open, the wait for it is what failed."""
        if self.needs_person:
            return Fault(errors.TURN_HELD, f"The turn of {self.session} is held. {self.reason}")
        if self.is_open:
            why = f" {self.reason}" if self.reason else ""
            fix = f"It goes on: `pipeyard agent wait {self.session}` waits for it."
            return Fault(errors.DEADLINE, f"The turn of {self.session} is still {self.state}.{why} {fix}")
        if self.state == "done":
            return None
        return Fault(
            _CODES[self.state],
            f"The turn of {self.session} {ENDING_VERBS[self.state]}. {self.reason}".strip(),
        )

    def warnings_for_sender(self) -> list[str]:
        """For one who does not wait for the turn, and so would learn of these only next morning."""
        warnings = [f"It is held. {self.reason}"] * self.needs_person
        if self.at_risk:
            fix = f"`pipeyard agent resume {self.session} --keep-env` keeps that in a private file."
            warnings.append(
                f"After a restart this would wait for you, as it needs {', '.join(self.at_risk)}. {fix}"
            )
        return warnings


class Rules(Struct, frozen=True):
    """What a session does with nobody there. Times are seconds, and None is no bound."""

    max_wait: float | None = 12 * 3600
    max_time: float | None = None
    max_silence: float | None = 30 * 60
    on_failure: OnFailure = "hold"
    keep_env: bool = False


class Mishap(Struct):
    """A turn that failed, was cut or was interrupted."""

    turn: str
    state: TurnState
    reason: str
    ended_at: float


class Agent(Struct, kw_only=True):
    name: str | None
    id: str
    kind: str
    folder: str
    project: str = ""  # the repository, or else the folder, in which its name holds
    job: str | None = None  # the ID of the one that made it
    branch: str | None = None  # of its worktree
    base: str | None = None  # the commit at which it began
    model: str | None = None
    mode: str | None = None  # the permission mode; None until an agent that has one has said which
    state: Literal["idle", "queued", "running", "waiting"] = "idle"
    doing: str = ""
    hold: Hold | None = None  # these three are of the turn that is next, or else of the first that is held
    cause: Cause | None = None
    until: float | None = None
    held: int = 0  # how many of those that are queued need a person
    last_activity: float | None = None
    conversation: str | None = None  # the agent's own ID for it
    live: bool = False  # its process is running
    queued: int = 0
    last_turn: TurnState | None = None  # of those that have ended
    last_mishap: Mishap | None = None  # however later turns went
    created_at: float = 0
    profile: str | None = None
    permissions: Permissions = "ask"
    token_budget: int | None = None
    tokens_used: int | None = None  # only with a budget, and with those of the sessions that it has created
    rules: Rules = Rules()
    sandbox: Level = "off"
    notices: list[str] = field(default_factory=list[str])  # from `create`: how its worktree came about


_SESSION = "a session's name, its ID, or the beginning of that"
_KEEP_ENV = "store its environment, keys included, so that it goes on after a restart"
Name = Annotated[str, arg(_SESSION, "subject", completes="sessions")]


class Create(Struct, omit_defaults=True):
    """Create a session of pi, claude, codex, gemini, opencode or qwen. `worktree` is a git branch."""

    name: Annotated[str, arg("it holds in all worktrees of this repository", "subject")]
    kind: Annotated[str, arg("a built-in kind, or one from the config")] = "pi"
    model: Annotated[str | None, arg("default: the agent's own")] = None
    folder: Annotated[
        str | None, arg("where it works; default: here", offered="place", flag="--dir", tool_name="dir")
    ] = None
    worktree: Annotated[str | None, arg("work in a git worktree of this branch", metavar="BRANCH")] = None
    mode: Annotated[str | None, arg("one of the agent's permission modes", offered="owner")] = None
    profile: Annotated[str | None, arg("it binds the session and its shell", flag="--as")] = None
    permissions: Annotated[Permissions, arg("what becomes of its own tools' requests")] = "ask"
    token_budget: Annotated[
        Count | None, arg("past this, a turn is cut, and others need approval", metavar="N")
    ] = None
    base: Annotated[str | None, arg("where a new branch starts; default: HEAD", metavar="REF")] = None
    max_wait: Annotated[Duration, arg("for limits to pass; default: 12h", metavar="TIME")] = None
    max_time: Annotated[Duration, arg("for one turn's work; default: none", metavar="TIME")] = None
    max_silence: Annotated[
        Duration, arg("with no word and no running command; default: 30m", metavar="TIME")
    ] = None
    on_failure: Annotated[
        OnFailure | None, arg("for the prompts behind a turn that is not done; default: hold")
    ] = None
    keep_env: Annotated[bool, arg(_KEEP_ENV)] = False
    sandbox: Annotated[Level | None, arg("what it may write; default: off, which confines nothing")] = None


class Resume(Struct, omit_defaults=True):
    """Release a session's held prompts. One that waits for a limit is tried now."""

    name: Name
    keep_env: Annotated[bool, arg(_KEEP_ENV, offered="owner")] = False


class Resumed(Struct):
    released: int
    notices: list[str]


class Send(Struct, omit_defaults=True):
    name: Name
    text: str
    steer: bool = False
    # By a FIFO or a script, whose environment is not for the session.
    is_relayed: Annotated[bool, INCIDENTAL] = False
    is_brief: bool = False  # it asks for a handoff's note, which later handoffs pass over
    command: bool = False  # it is one of the agent's own, such as /compact


class HandOver(Struct):
    """A handoff's last step. Its key is the handoff's, and so is the receipt."""

    name: Name
    text: Annotated[str, INPUT]  # which the reference stands for
    handoff: HandedOver
    hops: int = 0  # of the turn whose answer this is, and one more
    request_id: Annotated[str | None, INCIDENTAL] = None


class TurnQuery(Struct, omit_defaults=True):
    """A turn by its ID, or by the key of the request that made it."""

    id: str = ""
    key: str = ""
    wait: bool = False  # until it has ended or needs a person, or the time is nearly up
    sent_to: str | None = None  # as its sender may see it, who needs no grant to read. It names the session
    at_most: float = FOREVER  # seconds to wait


class Found(Struct):
    turn: Turn
    code: str | None = None  # of the fault that ended it
    entry_id: str | None = None  # these two are Pi's, of the answer
    stop_reason: str | None = None
    seconds: float = 0  # that the agent has worked on it, once it has ended
    tokens: int = 0  # so far. While it runs, they are known only under a budget


class AgentsQuery(Struct, omit_defaults=True):
    """List this repository's sessions."""

    everywhere: Annotated[bool, arg("those of other repositories too", flag="--all")] = False


class Named(Struct):
    name: Name


class Recap(Struct):
    """What a session has done since some time."""

    agent: Agent
    turns: list[Turn]  # those that have ended since, and then the open ones. They lack their texts
    seconds: float  # that its agent worked on those that have ended


def may_be_any_session() -> bool:
    """If not, a question about names is not worth starting the sessions worker."""
    return os.path.exists(paths.state_file(STORE))


class Receiver(Struct):
    session_id: str | None  # None if no session has that name
    names: list[str]  # of the sessions that the caller may know of
    caller: str | None = None  # the session in which the caller runs, if any
    absence: str = ""  # what became of a session of that name, if there is one that the caller may have meant


class Wait(Struct, omit_defaults=True):
    """Wait until sessions have finished, or need a person. Gives each one's last turn, in whatever state."""

    names: Annotated[list[str], Meta(min_length=1), arg(_SESSION, metavar="NAME...", completes="sessions")]
    any: Annotated[bool, arg("return as soon as one has finished")] = False


class Rested(Struct):
    """A session whose inbox is empty. If its turn is still open, that needs a person or the time was up."""

    session: str
    turn: Turn | None  # None if it has never been sent one
    worst: Turn | None = None  # of those that ended and are not done, since the inbox was last empty

    def failure(self) -> Fault | None:
        is_late = self.turn and self.turn.is_open and not self.turn.needs_person
        telling = self.turn if is_late else self.worst or self.turn
        return telling and telling.failure()


class Withdrawal(Struct):
    stopped: list[Turn]  # these had begun
    withdrawn: list[Turn]  # the agent never got these
    background: list[str] = field(default_factory=list[str])  # what it had in hand besides, which was ended


class Delete(Struct, omit_defaults=True):
    """Stop a session, and delete it. A worktree that holds uncommitted or ignored files is kept."""

    name: Name
    force: Annotated[bool, arg("remove a worktree that Pipeyard made, whatever it holds")] = False


class OpenTerminal(Struct):
    """The caller's own process, which becomes the agent's terminal. The inbox is held until it ends."""

    name: Name
    pid: int
    birth: str


class Terminal(Struct):
    """The command that opens a conversation."""

    argv: list[str]
    cwd: str
    env: dict[str, str]


class Deleted(Struct):
    agent: Agent
    withdrawn: list[Turn]
    notices: list[str]


class Diff(Struct, omit_defaults=True):
    """Show all that a session has changed, committed or not. New files count, unless git ignores them."""

    name: Name
    stat: Annotated[bool, arg("only the files, with their counts of lines")] = False


class ChangedFile(Struct):
    path: str  # from the root of the checkout
    added: int | None  # lines; None in a binary file
    removed: int | None
    renamed_from: str | None = None

    def name(self) -> str:
        return f"{self.renamed_from} => {self.path}" if self.renamed_from else self.path

    def counts(self) -> str:
        return "binary" if self.added is None else f"+{self.added} -{self.removed}"


class Changes(Struct):
    base: str  # the commit with which the files are compared
    files: list[ChangedFile] = field(default_factory=list[ChangedFile])
    patch: str = ""  # empty with `stat`
    notices: list[str] = field(default_factory=list[str])
    commits: int = 0  # since `base`, without merges

    def readable_patch(self) -> str:
        """The patch, with binary files only named."""
        contents = r"(?m)^GIT binary patch\n(?:(?:literal|delta) \d+\n(?:.+\n)+\n)+"
        return re.sub(contents, "Binary files differ\n", self.patch)


class Work(Struct, kw_only=True):
    """What Pipeyard sees of a session's work. All but the folder is empty outside a git checkout."""

    folder: str
    branch: str | None = None
    head: str | None = None
    commits: list[tuple[str, str]] = field(
        default_factory=list[tuple[str, str]]
    )  # short ID and subject, newest first
    changes: Changes | None = None
    uncommitted: list[str] = field(default_factory=list[str])
    notices: list[str] = field(default_factory=list[str])


class Reading(Struct, omit_defaults=True):
    """Read a session's latest turns. They come oldest first, each with what the agent said and did."""

    name: Name
    limit: Annotated[Count, arg("how many of the latest turns", metavar="N")] = 50


class Story(Struct):
    turn: Turn
    activities: list[Text | ToolUse | Notice]  # whole messages, and each tool as it was last seen

    def text(self, most: int | None = None) -> str:
        """For people. `most` bounds each message."""
        turn = self.turn

        def indented(text: str) -> str:
            more = f"… ({len(text) - most:,} more characters)" if most and len(text) > most else ""
            return "\n".join(f"  {line}" for line in (text[:most].strip() + more).splitlines())

        lines = [f"{clock(turn.queued_at)} {turn.sender} to {turn.session}", indented(turn.text)]
        if turn.started_at:
            lines.append(f"{clock(turn.started_at)} {turn.session}")
        activities, visits = list(self.activities), list[str]()
        while activities and isinstance(last := activities[-1], Notice) and last.visit:
            visits.insert(0, describe(last))  # behind the line that says how the turn ended
            activities.pop()
        for activity in activities:
            lines.append(indented(activity.text if isinstance(activity, Text) else describe(activity)))
        if turn.answer and not any(isinstance(activity, Text) for activity in self.activities):
            lines.append(indented(turn.answer))
        took = f" after {turn.ended_at - turn.started_at:.1f} s" if turn.started_at and turn.ended_at else ""
        ending = f"{turn.state}{took}{f': {turn.reason}' if turn.reason else ''}"
        lines.append(f"{clock(turn.ended_at)} {ending}" if turn.ended_at else ending)
        return printable("\n".join(filter(None, [*lines, *visits])))


def describe(activity: ToolUse | Notice) -> str:
    if isinstance(activity, Notice):
        return f"[{'visit' if activity.visit else 'notice'}] {activity.text}"
    has_cause = activity.status == "failed" and activity.output
    why = f": {one_line(both_ends(activity.output, 200))}" if has_cause else ""
    return f"[tool {activity.status}] {one_line(activity.title, 200)}{why}"


class Follow(Struct):
    """What transcripts have gained, waiting up to 30 seconds for it. Begin with no position for each session's
    name, which stands for its running turn or else its end, and go on with the positions that come back."""

    positions: dict[str, Annotated[int, Meta(ge=0, le=2**53)] | None]


class Gained(Struct):
    entries: dict[str, list[Entry]]
    positions: dict[str, int | None]


class Grant(Struct):
    """Let MCP clients drive sessions in this project. This writes a starter owner file, or adds one rule to yours."""

    owner_file: Annotated[
        str | None, arg("default: the one that `serve` reads", flag="--owner", metavar="FILE")
    ] = None


class Granted(Struct):
    path: str
    folder: str
    changed: bool


TURN_HANDLE = "turn:"

CREATE = Operation(
    SERVICE,
    "agents.create",
    Create,
    Agent,
    changes="session",
    within="repository",
    repeat=ALWAYS,
    timeout=300,
    offered="api",
    command="agent create",
    tool="agent_create",
)
# The reply of these two is the ID of the turn.
SEND = Operation(
    SERVICE, "agents.send", Send, str, changes="send", within="repository", verb="send", repeat=ALWAYS
)
HAND_OVER = Operation(SERVICE, "agents.hand_over", HandOver, str, changes="send", verb="send", repeat=ALWAYS)
STOP = Operation(
    SERVICE,
    "agents.stop",
    Named,
    Withdrawal,
    changes="session",
    within="repository",
    verb="command",
    timeout=180,
    help="Stop a session's turn, and take back what is queued.",
    offered="api",
    command="agent stop",
    tool="agent_stop",
)
RESUME = Operation(
    SERVICE,
    "agents.resume",
    Resume,
    Resumed,
    changes="session",
    within="repository",
    verb="command",
    offered="api",
    command="agent resume",
    tool="agent_resume",
)
DELETE = Operation(
    SERVICE,
    "agents.delete",
    Delete,
    Deleted,
    changes="session",
    within="repository",
    verb="delete",
    timeout=300,
    offered="api",
    command="agent delete",
    tool="agent_delete",
)
GRANT = Operation(
    SERVICE,
    "agents.grant",
    Grant,
    Granted,
    changes="command",
    repeat=1,
    permission=OWNERS,
    offered="python",
    command="agent grant",
)
LIST = Operation(
    SERVICE,
    "agents.list",
    AgentsQuery,
    list[Agent],
    repeat=1,
    offered="api",
    command="agent list",
    tool="agent_list",
)
# Of every session that no job made, since the time that is given.
RECAP = Operation(SERVICE, "agents.recap", float, list[Recap], repeat=1, permission=OWNERS)
READ = Operation(
    SERVICE, "agents.read", Reading, list[Story], verb="read", repeat=1, offered="api", command="agent read"
)
DIFF = Operation(
    SERVICE,
    "agents.diff",
    Diff,
    Changes,
    verb="read",
    repeat=1,
    timeout=300,
    offered="api",
    command="agent diff",
)
FOLLOW = Operation(SERVICE, "agents.follow", Follow, Gained, repeat=ALWAYS, timeout=3600, offered="api")
# The notes of these three say what they are waiting for.
WAIT = Operation(
    SERVICE,
    "agents.wait",
    Wait,
    list[Rested],
    str,
    repeat=ALWAYS,
    timeout=FOREVER,
    offered="api",
    command="agent wait",
)
TURN = Operation(SERVICE, "agents.find_turn", TurnQuery, Found, str, repeat=ALWAYS, timeout=FOREVER)
# The answer that a handoff takes from a session, once that is idle. An answer that is not done is an error.
ANSWER = Operation(
    SERVICE, "agents.last_answer", Named, Turn, str, verb="read", repeat=ALWAYS, timeout=FOREVER
)
# A session may ask this of itself. Anyone else needs the grant `read`.
WORK = Operation(SERVICE, "agents.work", Named, Work, repeat=1, timeout=60)
# Its reply holds keys. So it is not declared as a change, whose reply a receipt would keep.
OPEN_TERMINAL = Operation(
    SERVICE,
    "agents.open",
    OpenTerminal,
    Terminal,
    str,
    verb="command",
    permission=OWNERS,
    repeat=ALWAYS,
    timeout=FOREVER,
)
# For the programs that run for a confined caller.
CONFINEMENT = Operation(SERVICE, "agents.confinement", Empty, Confinement, repeat=1)
RECEIVER = Operation(SERVICE, "agents.receiver", Named, Receiver, repeat=ALWAYS)

_Seconds = Annotated[float, Meta(ge=0, le=3600)]


class AgentTool(Arguments, kw_only=True):
    kind: ClassVar[str] = SERVICE.kind
    timeout: ClassVar[float] = 3700


class AgentSend(AgentTool, kw_only=True):
    """Queue a prompt; wait gives the answer. A request_id sends once, and without text reattaches."""

    tool = "agent_send"
    name: str
    text: str | None = None
    wait: bool = False
    steer: bool = False
    command: bool = False
    request_id: str | None = None


class AgentWait(AgentTool, kw_only=True):
    """Wait up to timeout seconds for the agents, or any one, and get their last answers."""

    tool = "agent_wait"
    read_only = True
    names: Annotated[list[str], Meta(min_length=1)]
    any: bool = False
    timeout_: _Seconds = field(default=3600, name="timeout")


class AgentRead(AgentTool, kw_only=True):
    """Read an agent's latest turns."""

    tool = "agent_read"
    read_only = True
    name: str
    limit: Annotated[int, Meta(ge=1)] = 3


TOOLS = [AgentSend, AgentWait, AgentRead]

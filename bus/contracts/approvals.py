"""The supervisor's one list of what waits for the owner's word, and the way a worker asks for admission."""

import json
import time
from types import NoneType
from typing import Annotated, Any, Literal

from msgspec import Struct, field

from .. import origin
from ..arguments import arg
from ..operation import OWNERS, SUPERVISOR, Bus, Empty, Operation
from ..system.text import one_line, printable
from .directory import SERVICE as DIRECTORY

# A profile's `ask` rule; an agent's request to use a tool of its own; a dialog of a Pi extension; a hook's
# `ask`; or a turn of a session that has spent its tokens.
Kind = Literal["rule", "permission", "dialog", "hook", "budget"]


class Question(Struct, kw_only=True, omit_defaults=True):
    """With the kind `rule`, the caller's profiles decide whether anyone is asked. Any other kind always waits."""

    target: str
    arguments: Any = None
    kind: Kind = "rule"
    reason: str = ""
    folder: str = ""  # whose config says who is notified
    repeated: bool = False  # it was admitted under this request ID before, so only a denial stops it now
    choices: list[str] = field(default_factory=list[str])  # the answer must be one of these
    needs_answer: bool = False  # a bare approval is not enough


class Consent(Struct, omit_defaults=True):
    always: bool = False
    answer: str | None = None


class Approval(Struct, kw_only=True):
    """Times are seconds since 1970."""

    id: str
    kind: Kind
    caller: str
    target: str
    arguments: Any
    reason: str
    folder: str
    asked_at: float
    expires_at: float
    choices: list[str] = field(default_factory=list[str])
    needs_answer: bool = False
    shortened: bool = False  # long arguments are whole only when it is asked for by its ID

    def time_left(self) -> str:
        seconds = max(0, self.expires_at - time.time())
        return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"

    def arguments_text(self, indent: int | None = None) -> str:
        """Characters that cannot be seen are spelt out, since the reader vouches for all of it."""
        text = json.dumps(self.arguments, ensure_ascii=False, indent=indent)
        return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)

    def text(self) -> str:
        facts = {"id": self.id, "caller": self.caller, "target": self.target, "why": self.reason}
        facts |= {"project": self.folder, "left": self.time_left(), "choices": " | ".join(self.choices)}
        lines = [f"{key:<8} {one_line(value)}" for key, value in facts.items() if value]
        return printable("\n".join([*lines, "", self.arguments_text(indent=2)]))


class Standing(Struct, frozen=True):
    """What `approve --always` lets a caller do from then on without asking."""

    id: str
    caller: str
    target: str
    folder: str


class ApprovalsQuery(Struct):
    id: str = ""


Id = Annotated[str, arg("from `pipeyard approvals`")]


class Approve(Struct):
    """Let a waiting request go ahead."""

    id: Id
    always: Annotated[bool, arg("and do not ask again for this caller and this target")] = False
    answer: Annotated[str | None, arg("for a dialog that wants a choice or some text", flag="ANSWER")] = None


class Deny(Struct):
    """Refuse a waiting request. The ID may also be that of a standing approval, which then ends."""

    id: Id
    reason: str = ""


class InSession(Struct):
    """The notes name the target for which a process of this session awaits approval, or are empty if none does."""

    session: str


class Answered(Struct):
    id: str
    caller: str
    target: str
    kind: Kind | Literal["standing"]


ADMIT = Operation(SUPERVISOR, "admit", Question, Consent, repeat=3)
LIST = Operation(
    SUPERVISOR, "approvals", ApprovalsQuery, list[Approval], repeat=1, starts=False, permission=OWNERS
)
STANDING = Operation(
    SUPERVISOR,
    "approvals.standing",
    Empty,
    list[Standing],
    help="What has been approved for always.",
    repeat=1,
    permission=OWNERS,
    offered="api",
)
APPROVE = Operation(
    SUPERVISOR, "approve", Approve, Answered, starts=False, permission=OWNERS, command="approve"
)
DENY = Operation(SUPERVISOR, "deny", Deny, Answered, permission=OWNERS)
WATCH_SESSION = Operation(SUPERVISOR, "watch_session", InSession, NoneType, str, standing=True)
NOTIFY = Operation(DIRECTORY, "notify", Approval, NoneType, timeout=45, permission=OWNERS)

_MARGIN = 0.25  # seconds, so that the refusal comes before the deadline of the job that asks


async def admit(bus: Bus, target: str, arguments: object, timeout: float, *, repeated: bool = False) -> None:
    """For a target that only a worker can name. Raises Fault unless the caller of the job in hand may use it."""
    job = origin.CURRENT.get()
    if job and job.caller.profiles and target != job.admitted:
        question = Question(target=target, arguments=arguments, repeated=repeated)
        await ask_owner(bus, question, timeout)


async def ask_owner(bus: Bus, question: Question, timeout: float) -> Consent:
    """Raises DENIED if the owner refuses, or has not answered in time."""
    return (await bus.ask(ADMIT(question, timeout=max(timeout - _MARGIN, timeout / 2)))).value

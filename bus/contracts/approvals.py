"""The supervisor's one list of what waits for the owner's word, and the way a worker asks for admission."""

import json
import re
import time
from types import NoneType
from typing import Annotated, Any, Literal

from msgspec import Struct, field

from .. import origin
from ..arguments import arg
from ..codec import as_object
from ..errors import DENIED, Fault
from ..operation import OWNERS, SUPERVISOR, Bus, Empty, Operation
from ..rules import ruling
from ..system.text import one_line
from .directory import SERVICE as DIRECTORY

# A profile's `ask` rule; an agent's request to use a tool of its own; a dialog of a Pi extension; a hook's
# `ask`; or a turn of a session that has spent its tokens.
Kind = Literal["rule", "permission", "dialog", "hook", "budget"]


class Proposal(Struct, kw_only=True):
    """What would be done, and the ways to say yes to it."""

    arguments: Any = None
    command: str = ""
    paths: list[str] = field(default_factory=list[str])
    diff: str = ""
    choices: list[str] = field(default_factory=list[str])  # an answer must be one of these
    default: str = ""  # the choice that a bare approval makes
    needs_answer: bool = False  # a bare approval is not enough
    always: str = ""  # what an approval for always would cover. Without this, it is answered each time


class Question(Proposal, kw_only=True, omit_defaults=True):
    """With the kind `rule`, the caller's profiles decide whether anyone is asked. Any other kind always waits."""

    target: str
    kind: Kind = "rule"
    reason: str = ""
    folder: str = ""  # whose config says who is notified
    repeated: bool = False  # it was admitted under this request ID before, so only a denial stops it now


class Consent(Struct, omit_defaults=True):
    always: bool = False
    answer: str | None = None


class Approval(Proposal, kw_only=True):
    """Times are seconds since 1970."""

    id: str
    kind: Kind
    caller: str
    session: str  # the name of the one that waits, if any does
    target: str
    reason: str
    folder: str
    asked_at: float
    expires_at: float
    shortened: bool = False  # long texts are whole only when it is asked for by its ID

    def time_left(self) -> str:
        seconds = max(0, self.expires_at - time.time())
        if seconds >= 7200:
            return f"{seconds / 3600:.0f} h"
        return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"

    def summary(self) -> str:
        """One line, for a list or a notification."""
        if self.kind == "budget":
            return _visible(f"{self.reason} Next: {as_object(self.arguments).get('text')}").replace(
                "\n", "\\n"
            )
        title = as_object(self.arguments).get("title") if self.kind in ("permission", "dialog") else None
        what = self.command or str(title or json.dumps(self.arguments, ensure_ascii=False))
        where = [path for path in self.paths if not self.command and path not in what]
        among = [f"[{' | '.join(self.choices)}]"] if len(self.choices) > 1 else []
        return _visible(" ".join([what, *where, *among])).replace("\n", "\\n")

    def text(self) -> str:
        facts = {"id": self.id, "session": self.session, "caller": self.caller, "target": self.target}
        facts |= {"why": self.reason, "project": self.folder, "left": self.time_left()}
        lines = [f"{key:<8} {one_line(value)}" for key, value in facts.items() if value]
        choices = (
            f"{number}. {one_line(choice)}{'  (the default)' * (choice == self.default)}"
            for number, choice in enumerate(self.choices, 1)
        )
        parts = {"command": self.command, "paths": "\n".join(self.paths), "diff": self.diff}
        parts |= {"arguments": "" if self.arguments is None else _readable(self.arguments)}
        parts |= {"choices": "\n".join(choices), "--always would cover": self.always}
        # Indented, so that no line of an agent's can pass for one of ours.
        lines += [f"\n{heading}\n{_indented(part, '  ')}" for heading, part in parts.items() if part]
        return _visible("\n".join(lines))


def _visible(text: str) -> str:
    """Characters that cannot be seen are spelt out, since the reader vouches for all of it."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def _indented(text: str, margin: str) -> str:
    return margin + text.removesuffix("\n").replace("\n", f"\n{margin}")


def _readable(value: object) -> str:
    """An object has a line for each member, and a text of several lines is shown as those lines."""
    if not (members := as_object(value)):
        return json.dumps(value, ensure_ascii=False)
    lines: list[str] = []
    for key, member in members.items():
        if isinstance(member, str) and "\n" in member:
            shown = f"\n{_indented(member, '  | ')}"
        else:
            shown = (
                f"\n{_indented(_readable(member), '  ')}" if as_object(member) else f" {_readable(member)}"
            )
        lines.append(f"{json.dumps(key, ensure_ascii=False)}:{shown}")
    return "\n".join(lines)


class Standing(Struct, frozen=True):
    """What `approve --always` lets a caller do from then on without asking."""

    id: str
    caller: str
    target: str
    folder: str
    covers: str = ""  # for an agent's own tool; else it is every use of the target
    session_id: str = ""  # it holds for this session alone, and ends with it


class ApprovalsQuery(Struct):
    id: str = ""


Id = Annotated[str, arg("from `pipeyard approvals`")]


class Approve(Struct):
    """Let a waiting request go ahead."""

    id: Id
    always: Annotated[bool, arg("and do not ask again for the like, as `approvals ID` describes it")] = False
    answer: Annotated[str | None, arg("a choice or its number, or a dialog's text", flag="ANSWER")] = None


class Deny(Struct):
    """Refuse a waiting request. The ID may also be that of a standing approval, which then ends."""

    id: Id
    reason: str = ""


class InSession(Struct):
    session: str  # its ID


class Answered(Struct):
    id: str
    caller: str
    target: str
    kind: Kind | Literal["standing"]
    effect: str = ""  # of an approval: the choice that was made, or what is covered from now on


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
# Ends what was approved for always for a session that is being deleted.
FORGET_SESSION = Operation(SUPERVISOR, "approvals.forget", InSession, NoneType, repeat=1)
# The notes name the target for which a process of this session awaits approval, or are empty if none does.
WATCH_SESSION = Operation(SUPERVISOR, "watch_session", InSession, NoneType, str, standing=True)
NOTIFY = Operation(DIRECTORY, "notify", Approval, NoneType, timeout=45, permission=OWNERS)

_MARGIN = 0.25  # seconds, so that the refusal comes before the deadline of the job that asks
_WITH_REASON = re.compile(r"The owner denied .*?: (.*)\. Nothing ran\.", re.DOTALL)


def denial(target: str, reason: str) -> str:
    return f"The owner denied {target}: {reason.rstrip('.')}." if reason else f"The owner denied {target}."


def reason_in(fault: Fault) -> str:
    """The owner's own words, if this is a denial that has any."""
    found = _WITH_REASON.fullmatch(fault.message) if fault.code == DENIED else None
    return found[1] if found else ""


def is_asked_by_worker(target: str) -> bool:
    """A request has only a pipe's name. Its worker asks once it has read the nodes, and then runs those."""
    return target.startswith("pipe:")


async def admit(bus: Bus, target: str, arguments: object, timeout: float, *, repeated: bool = False) -> None:
    """For a target that only a worker can name. Raises Fault unless the caller of the job in hand may use it."""
    job = origin.CURRENT.get()
    if not (job and job.caller.profiles):
        return
    if target != job.admitted or (
        is_asked_by_worker(target) and ruling(job.caller.profiles, target).verdict == "ask"
    ):
        question = Question(target=target, arguments=arguments, repeated=repeated)
        await ask_owner(bus, question, timeout)


async def ask_owner(bus: Bus, question: Question, timeout: float) -> Consent:
    """Raises DENIED if the owner refuses, or has not answered in time."""
    return (await bus.ask(ADMIT(question, timeout=max(timeout - _MARGIN, timeout / 2)))).value

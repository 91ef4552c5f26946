"""What waits for the owner's word. A request is kept here as it came, so what runs is what was shown."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ...bus import codec, errors, wire
from ...bus.contracts.approvals import (
    Answered,
    Approve,
    Consent,
    Deny,
    Question,
    Standing,
    denial,
    is_asked_by_worker,
)
from ...bus.errors import Fault
from ...bus.rules import Ruling
from ...bus.wire import Error, Frames, Request
from .calls import Calls
from .instructions import Instruction, KeepStanding, Ruled, RulingKind, Send
from .policy import Policy
from .state import Waiter

_DEEPEST_CAUSE = 32
_ALWAYS = {
    "rule": "every use of this target by this caller, in this project",
    "budget": "all later turns: the session's budget ends",
}


@dataclass(slots=True, eq=False)
class Asked:
    request: Request  # without a route, it is a worker's question, and nothing is dispatched
    frames: Frames
    question: Question
    arrived: float
    session: str  # by name
    waiters: dict[Waiter, float]  # each with its own deadline; a repeated request ID adds one

    @property
    def id(self) -> str:
        return self.request.serial

    @property
    def caller(self) -> str:
        return self.request.caller.label

    @property
    def always(self) -> str:
        return _ALWAYS.get(self.question.kind, self.question.always)

    def standing(self, id: str) -> Standing | None:
        """What to keep if it is approved for always."""
        question = self.question
        if question.kind == "rule":
            return Standing(id, self.caller, question.target, question.folder)
        if question.kind == "permission" and question.always:
            session_id = self.request.caller.session
            return Standing(id, self.caller, question.target, question.folder, question.always, session_id)
        return None

    def choice(self, answer: str | None) -> str | None:
        """What an answer stands for. Raises Fault."""
        question, choices = self.question, self.question.choices
        numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
        if answer is None and question.needs_answer:
            listed = f" The choices are: {', '.join(choices)}." if choices else ""
            problem = f"This needs an answer: `pipeyard approve {self.id} ANSWER`.{listed}"
        elif answer is None or answer in choices or (question.needs_answer and not choices):
            return answer
        elif answer in numbered:
            return numbered[answer]
        elif choices:
            problem = f"The answer must be one of these, or its number: {', '.join(choices)}."
        else:
            problem = f"This takes no answer. Use `pipeyard approve {self.id}` alone."
        raise Fault(errors.INVALID_ARGUMENT, problem)


class Approvals:
    def __init__(
        self, out: list[Instruction], calls: Calls, policy: Policy, name_of: Callable[[str], str]
    ) -> None:
        """`name_of` gives the name of the running session with an ID."""
        self._out, self._calls, self._policy, self._name_of = out, calls, policy, name_of
        self.waiting: dict[str, Asked] = {}
        self.standing: list[Standing] = []
        self.denials = 0  # by a rule, by the owner, and for want of an answer

    @property
    def next_deadline(self) -> float:
        if not self.waiting:
            return math.inf
        return min(deadline for asked in self.waiting.values() for deadline in asked.waiters.values())

    def of(self, waiter: Waiter) -> Asked | None:
        if not self.waiting:
            return None
        return next((asked for asked in self.waiting.values() if waiter in asked.waiters), None)

    def target_awaited_in(self, session: str) -> str:
        """The oldest one that a profile's rule holds back for a process of this session, or else nothing."""
        for asked in self.waiting.values():
            if asked.question.kind == "rule" and asked.request.caller.session == session:
                return asked.question.target
        return ""

    def deny(self, waiter: Waiter, request: Request, frames: Frames, ruling: Ruling) -> None:
        self.denials += 1
        self._out.append(Ruled("denied", request, frames, ruling.reason, waiter[0]))
        self._calls.refuse(waiter, errors.DENIED, ruling.reason)

    def joins(self, now: float, waiter: Waiter, request: Request) -> bool:
        """Whether a request with this one's ID is waiting already. If so, it has been dealt with."""
        if not (self.waiting and (ticket := request.ticket)):
            return False
        for asked in self.waiting.values():
            first = asked.request.ticket
            if first and (first.caller, first.id) == (ticket.caller, ticket.id):
                if first.digest == ticket.digest:
                    self._add_waiter(now, asked, waiter, request)
                else:
                    self._calls.reply(waiter, error=Error.of(errors.conflict(ticket.id)))
                return True
        return False

    def holds(self, now: float, waiter: Waiter, request: Request, frames: Frames, question: Question) -> bool:
        """False if the owner has approved the like of it for always, or will be asked by its worker."""
        if request.route and is_asked_by_worker(question.target):
            return False
        if question.kind == "rule":
            session = request.caller.session and self._name_of(request.caller.session)
        else:
            session = question.target.removeprefix("agent:")
        asked = Asked(request, frames, question, now, session, {})
        if any(standing == asked.standing(standing.id) for standing in self.standing):
            return False
        mine = [other.frames for other in self.waiting.values() if other.caller == asked.caller]
        size = sum(len(frame) for payload in (*mine, frames) for frame in payload)
        if len(mine) >= self._policy.max_approvals or size > self._policy.max_queued_bytes:
            message = f"{len(mine)} requests of {asked.caller} are waiting for approval already. Try later."
            self._calls.refuse(waiter, errors.BUSY, message)
            return True
        if request.route and not request.ticket:
            request.ticket = self._calls.give_ticket(waiter)
        self.waiting[asked.id] = asked
        self._add_waiter(now, asked, waiter, request)
        self._out.append(Ruled("asked", request, frames, question.reason, waiter[0]))
        return True

    def _add_waiter(self, now: float, asked: Asked, waiter: Waiter, request: Request) -> None:
        asked.waiters[waiter] = now + request.timeout
        self._calls.by_peer.setdefault(waiter[0], {})
        # Whoever sits at the terminal hears of it, even if it is a node of their pipe that waits.
        told = [waiter]
        for _ in range(_DEEPEST_CAUSE):
            cause = next((c for c in self._calls.by_id.values() if c.request.serial == request.cause), None)
            if not cause:
                break
            told, request = list(cause.waiters), cause.request
        self._out.extend(Send(peer, wire.Waiting(id, asked.id, asked.question.target)) for peer, id in told)

    def find(self, id: str) -> Asked:
        if id not in self.waiting:
            why = "It has been answered, its time ran out, or its caller left. See `pipeyard approvals`."
            raise Fault(errors.NOT_FOUND, f"Nothing waits for approval under the ID {id!r}. {why}")
        return self.waiting[id]

    def approve(self, wanted: Approve) -> tuple[Asked, Answered]:
        """Raises Fault. A worker's question is answered here; any other request is the caller's to dispatch."""
        asked = self.find(wanted.id)
        answer = asked.choice(wanted.answer)
        if wanted.always and not asked.always:
            raise Fault(errors.INVALID_ARGUMENT, "This is answered each time. Leave out --always.")
        del self.waiting[asked.id]
        question = asked.question
        chosen = (answer or question.default) if len(question.choices) > 1 else ""
        self._out.append(
            Ruled("approved", asked.request, asked.frames, "for always" if wanted.always else chosen, b"")
        )
        if wanted.always and (new := asked.standing(asked.id)):
            self._keep_standing([*(s for s in self.standing if s != asked.standing(s.id)), new])
        if not asked.request.route:
            for waiter in asked.waiters:
                self._calls.reply(waiter, [codec.dumps(Consent(wanted.always, answer))])
        effect = (
            f"From now on, that covers {asked.always}." if wanted.always else chosen and f"Chosen: {chosen}"
        )
        return asked, Answered(asked.id, asked.caller, question.target, question.kind, effect)

    def refuse(self, wanted: Deny) -> Answered:
        """Raises Fault."""
        if ended := next((standing for standing in self.standing if standing.id == wanted.id), None):
            self._keep_standing([standing for standing in self.standing if standing is not ended])
            return Answered(ended.id, ended.caller, ended.target, "standing")
        asked = self.find(wanted.id)
        for waiter in list(asked.waiters):
            self._release(
                asked, waiter, "refused", errors.DENIED, denial(asked.question.target, wanted.reason)
            )
        return Answered(asked.id, asked.caller, asked.question.target, asked.question.kind)

    def forget_session(self, id: str) -> None:
        kept = [standing for standing in self.standing if not id or standing.session_id != id]
        if kept != self.standing:
            self._keep_standing(kept)

    def _keep_standing(self, standing: list[Standing]) -> None:
        self.standing = standing
        self._out.append(KeepStanding(standing))

    def _release(self, asked: Asked, waiter: Waiter, kind: RulingKind, code: str | None, cause: str) -> None:
        """One caller stops waiting, and hears why if there is a code. The approval ends with the last."""
        del asked.waiters[waiter]
        if not asked.waiters:
            del self.waiting[asked.id]
            self.denials += code == errors.DENIED
            self._out.append(Ruled(kind, asked.request, asked.frames, cause, waiter[0]))
        if code:
            alone = not asked.waiters or kind == "refused" or code in (errors.CLOSING, errors.UNAVAILABLE)
            effect = "Nothing ran." if alone else "It goes on waiting for another caller."
            self._calls.reply(waiter, error=Error(code, f"{cause} {effect}", untouched=alone))

    def _waiters(self) -> list[tuple[Asked, Waiter]]:
        return [(asked, waiter) for asked in self.waiting.values() for waiter in asked.waiters]

    def cancel(self, waiter: Waiter) -> None:
        if asked := self.of(waiter):
            self._release(asked, waiter, "withdrawn", errors.CANCELLED, "The request was cancelled.")

    def forget(self, peer: bytes) -> None:
        for asked, waiter in self._waiters():
            if waiter[0] == peer:
                self._release(asked, waiter, "withdrawn", None, "Its caller went away.")

    def expire(self, now: float) -> None:
        for asked, waiter in self._waiters():
            if asked.waiters[waiter] <= now:
                cause = f"{asked.question.target} needs the owner's approval, and got none in {now - asked.arrived:.1f} s."
                self._release(asked, waiter, "expired", errors.DENIED, cause)

    def close(self, code: str) -> None:
        for asked, waiter in self._waiters():
            self._release(asked, waiter, "withdrawn", code, "The supervisor was shut down.")

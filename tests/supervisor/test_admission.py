"""Admission and approvals in the core, under the same random events as its other guarantees."""

import pytest

from pipeyard.bus import wire
from pipeyard.bus.contracts.approvals import Approve, Deny, Question
from pipeyard.bus.errors import Fault
from pipeyard.bus.rules import ALLOWED, ruling, tool_target
from pipeyard.bus.wire import Caller, Profile
from pipeyard.supervisor.core import admission
from pipeyard.supervisor.core import instructions as do
from pipeyard.supervisor.core.policy import Policy
from support.core_model import ROUTES, World

WIDE = Profile("wide", ask=("s.ask",), deny=("s.deny",))
NARROW = Profile("narrow", allow=("s.open",), ask=("s.other",))
CALLERS = {
    "owner": wire.OWNER,
    "wide": Caller("owner", "wide", (WIDE,)),
    "both": Caller("model", "both", (WIDE, NARROW)),
}
# Written out by hand, so that the model does not lean on the code that it checks.
VERDICTS = {
    "owner": {"s.open": "allow", "s.ask": "allow", "s.deny": "allow", "s.other": "allow", "trust": "allow"},
    "wide": {"s.open": "allow", "s.ask": "ask", "s.deny": "deny", "s.other": "allow", "trust": "deny"},
    "both": {"s.open": "allow", "s.ask": "deny", "s.deny": "deny", "s.other": "ask", "trust": "deny"},
}


class Guarded(World):
    """Every request has a random caller and target, and an owner answers some of those that wait."""

    def __init__(self, *arguments, **keywords):
        self.approved, self.always, self.verdicts = set(), set(), {}
        self.shown, self.ticket_of, self.approved_tickets = {}, {}, set()
        super().__init__(*arguments, **keywords)

    def request(self, route=ROUTES[0], op="write", ticket=None, *rest, who=None, target=None, **options):
        # A request ID always stands for one target, as its digest sees to.
        targets = list(VERDICTS["owner"])
        target = target or (targets[sum(ticket.encode()) % 5] if ticket else self.rng.choice(targets))
        who = who or self.rng.choice(list(CALLERS))
        options |= {"caller": CALLERS[who], "target": target, "owners_only": target == "trust"}
        self.verdicts[self.last_id + 1] = VERDICTS[who][target]
        return super().request(route, op, ticket and f"{who}:{ticket}", *rest, **options)

    def perform(self, instruction):
        match instruction:
            case do.Ruled("asked", request, frames):
                assert not (request.ticket and request.ticket.keep and self.has_receipt(request)), (
                    "asked twice"
                )
                self.shown[request.serial] = list(frames)
            case do.Dispatch(_, request, frames, ticket, dispatches):
                who = request.caller.label
                verdict = VERDICTS[who][request.target]
                assert verdict != "deny", "a denied request was dispatched"
                if verdict == "ask" and request.serial in self.approved:
                    assert list(frames) == self.shown[request.serial]
                elif verdict == "ask":
                    again = ticket and ticket.id in self.approved_tickets and dispatches > 1
                    assert again or (who, request.target) in self.always, (
                        "an unapproved request was dispatched"
                    )
                if ticket:
                    self.approved_tickets.add(ticket.id)
            case do.Send(_, wire.Reply() as reply, frames) if self.verdicts.get(reply.id) == "deny":
                assert (reply.error.code, reply.error.untouched, list(frames)) == ("DENIED", True, [])
        return super().perform(instruction)

    def has_receipt(self, request):
        return (request.ticket.caller, request.ticket.id) in self.receipts

    @property
    def waiting(self):
        return list(self.core.approvals.waiting)

    def approve(self, id, always=False):
        asked = self.core.approvals.waiting[id]
        self.approved.add(id)
        self.always |= {(asked.caller, asked.question.target)} if always else set()
        self.feed(self.core.approve, Approve(id, always))

    def refuse(self, id, reason=""):
        self.feed(lambda _: self.core.approvals.refuse(Deny(id, reason)))

    def step(self):
        if not self.waiting or self.rng.random() < 0.8:
            super().step()
        elif self.rng.random() < 0.3:
            self.refuse(self.rng.choice(self.waiting))
        elif min(self.core.approvals.next_deadline, 1e9) > self.now:
            self.approve(self.rng.choice(self.waiting), always=self.rng.random() < 0.03)

    def ask(self, **options):
        return self.request(who="wide", target="s.ask", **options)

    def dispatched(self):
        return [instruction for instruction in self.log if isinstance(instruction, do.Dispatch)]

    def rulings(self):
        return [instruction.kind for instruction in self.log if isinstance(instruction, do.Ruled)]


def run_randomly(seeds):
    approvals = 0
    for seed in seeds:
        world = Guarded(seed)
        for _ in range(400):
            world.step()
        world.wait(10)
        assert not world.waiting
        assert all(deadline == float("inf") for deadline in world.open.values())
        approvals += len(world.approved)
    return approvals


@pytest.mark.parametrize("block", range(4))
def test_no_denied_or_unapproved_request_is_ever_dispatched(block):
    assert run_randomly(range(block * 25, block * 25 + 25)) > 50


def test_the_model_notices_a_core_that_lets_everything_through(monkeypatch):
    monkeypatch.setattr(admission, "judge", lambda _: ALLOWED)
    with pytest.raises(AssertionError):
        run_randomly([1])


def test_the_model_notices_a_core_that_does_not_wait_for_approval(monkeypatch):
    monkeypatch.setattr("pipeyard.supervisor.core.approvals.Approvals.holds", lambda *_: False)
    with pytest.raises(AssertionError, match="unapproved"):
        run_randomly(range(5))


def test_no_answer_by_the_deadline_is_a_refusal():
    world = Guarded()
    call = world.ask()
    world.wait(6)
    assert (world.error(call).code, world.error(call).untouched) == ("DENIED", True)
    assert world.rulings() == ["asked", "expired"] and not world.alive


def test_an_approval_that_comes_after_the_deadline_runs_nothing():
    world = Guarded()
    world.ask()
    world.now += 6
    with pytest.raises(Fault, match="NOT_FOUND"):
        world.approve(world.waiting[0])


def test_two_callers_with_one_request_id_share_one_approval_and_one_run():
    world = Guarded()
    first, second = world.ask(ticket="t"), world.ask(ticket="t", peer=b"c1/x")
    (id,) = world.waiting
    world.approve(id)
    world.hello()
    world.answer()
    assert world.answers[first][1] == world.answers[second][1] == [b"write:wide:t"]
    assert world.answers[world.ask(ticket="t")][0].replayed
    assert world.rulings() == ["asked", "approved"] and len(world.dispatched()) == 1


def test_a_request_id_that_waits_cannot_be_given_other_arguments():
    world = Guarded()
    world.ask(ticket="t")
    assert world.error(world.ask(ticket="t", op="read")).code == "REQUEST_ID_CONFLICT"


def test_a_replay_tells_a_caller_nothing_once_it_is_denied():
    world = Guarded()
    world.request(who="wide", target="s.open", ticket="t")
    world.hello()
    world.answer()
    assert world.error(world.request(who="wide", target="s.deny", ticket="t")).code == "DENIED"


@pytest.mark.parametrize("leave", ["cancel", "vanish"])
def test_an_approval_ends_with_its_caller(leave):
    world = Guarded()
    call = world.ask()
    if leave == "cancel":
        world.feed(world.core.received, b"c0/x", wire.Cancel(call), ())
    else:
        world.vanish(b"c0/x")
    assert not world.waiting and world.rulings() == ["asked", "withdrawn"]


def test_one_caller_cannot_fill_the_list_for_the_others():
    world = Guarded(policy=Policy(max_approvals=2))
    calls = [world.ask() for _ in range(3)]
    world.request(who="both", target="s.other")
    assert world.error(calls[-1]).code == "BUSY" and len(world.waiting) == 3


def test_a_dialog_takes_only_one_of_its_choices():
    world = Guarded()
    question = Question(target="agent:a", kind="dialog", choices=["red", "blue"], needs_answer=True)
    world.open[b"w/x", 1] = 60
    world.feed(world.core.question, (b"w/x", 1), wire.Request(1, "admit", serial="q"), [], question)
    for wrong in (None, "green"):
        with pytest.raises(Fault, match="red, blue"):
            world.feed(world.core.approve, Approve("q", answer=wrong))
    world.feed(world.core.approve, Approve("q", answer="blue"))
    assert world.answers[1][1] == [b'{"answer":"blue"}']


@pytest.mark.parametrize("caller", [wire.MODEL, CALLERS["wide"], Caller("owner", session="writer")])
def test_only_the_owner_answers(caller):
    assert admission.judge_answer(caller).verdict == "deny"
    assert admission.judge_answer(wire.OWNER).verdict == "allow"


REVIEWER = Profile(
    "reviewer", ("git.*", "files.*", "*.read"), ("files.write_*", "pipe:slow"), ("files.move_file", "agent:*")
)


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ("git.status", "allow"),
        ("files.write_file", "ask"),
        ("files.move_file", "deny"),
        ("files.Move_File", "deny"),
        ("agent:writer", "deny"),
        ("gitlab.status", "deny"),
        ("GIT.status", "deny"),
        ("pipe:slow", "ask"),
        ("pipe:other", "deny"),
        ("fifo:jobs.read", "deny"),
        (tool_target("pipe:slow", "x"), "deny"),
    ],
)
def test_deny_beats_ask_which_beats_allow(target, verdict):
    assert ruling((REVIEWER,), target).verdict == verdict

"""The workflow's one recorded step: it puts what was heard to the rules, and turns their orders into dispatches."""

import math
import time
from collections import ChainMap, Counter
from contextlib import suppress

from msgspec import msgpack, structs

from ....bus import codec
from ....bus.contracts.machines import name_of
from ....bus.errors import Refused
from ....bus.system.durations import written
from .. import views
from ..rules import orders
from ..rules.decide import decide
from ..rules.progress import Event, Order, Outcome, Progress
from . import absence
from .engine import Engine
from .journal import Change, Journal, Sent, bound, lane_of, page_of
from .messages import Answer, Assignment, Charter, Errand, Packed, Report, Wish, references_in
from .origin import prefix_of
from .parcels import Parcels
from .workflow import Dispatch, Heard, Question, Ruling

# Temporal warns at 10,240 events or 10 MB, and takes at most 2,000 pending activities and 4 MB in one message.
_MOST_EVENTS, _MOST_BYTES = 3000, 4_000_000
_MOST_IN_HAND, _MOST_SENT_BYTES = 300, 100_000
_MOST_LISTED = 300  # of the tasks of which a deleted job leaves something
_PAUSE_SECONDS = 1  # after a machine has let go of an order, as it does when it leaves


class Referee:
    """For one decision. It leaves the journal as it is, since Temporal may yet fail to record it."""

    def __init__(
        self, engine: Engine, charter: Charter, journal: Journal, parcels: Parcels, here: str
    ) -> None:
        self._engine = engine
        self._charter = charter
        self._journal = journal
        self._parcels = parcels
        self._here = here
        self._plan, known = journal.plan, journal.now
        self._decision, self._sent = decide(self._plan, journal.progress), journal.in_hand
        self._change = Change(job=known.job, line_count=known.line_count, last_number=known.last_number)
        self._patience = absence.patience(self._plan)
        self._away, self._delayed = dict(known.away), set[int]()

    async def rule(self, question: Question) -> Ruling:
        for heard in question.carried.inbox:
            await self._hear(heard)
        wanted = self._wanted()
        self._assign(wanted)
        numbers = {sent.number for sent in self._sent.values()}
        ruling = Ruling(cancel=[number for number in question.in_hand if number not in numbers])
        if self._close_change():
            ruling.page = await page_of(self._change, self._parcels)
        if self._decision.progress.job.is_deleted and not self._is_open:
            return await self._last_ruling(ruling, question)
        if question.events > _MOST_EVENTS or question.size > _MOST_BYTES:
            ruling.anew_with = await bound(
                [*question.carried.pages, *filter(None, [ruling.page])], self._parcels
            )
            return ruling
        in_hand = set(question.in_hand)
        for lane in [lane for lane, sent in self._sent.items() if sent.number not in in_hand]:
            if sum(len(dispatch.body) for dispatch in ruling.send) > _MOST_SENT_BYTES:
                ruling.has_more = True
                break
            ruling.send.append(await self._dispatch(lane, wanted[lane]))
        return ruling

    @property
    def _is_open(self) -> bool:
        return bool(absence.awaited(self._plan, self._decision, self._away).due)

    @property
    def is_newsworthy(self) -> bool:
        """Whether the job may have ended, or come to need a person, or no longer does."""
        change, known = self._change, self._journal.now
        tasks = (*change.tasks.values(), *(known.tasks[name] for name in change.tasks))
        sent = filter(None, (*change.sent.values(), *map(known.sent.get, change.sent)))
        return (
            bool(change.ended_at)
            or any(now.needs_person for now in tasks)
            or any(each.trouble for each in sent)
        )

    # What was heard

    async def _hear(self, heard: Heard) -> None:
        if not heard.number:
            self._hear_signal(heard.body)
        elif (lane := self._lane_with(heard.number)) is not None:
            if heard.body:
                await self._hear_answer(lane, heard.body)
            else:
                self._hear_nothing(lane, heard)

    def _hear_signal(self, body: bytes) -> None:
        with suppress(ValueError):  # anybody may send one, and it must not stall the job
            signal = msgpack.decode(body, type=Report | Wish)
            if isinstance(signal, Wish):
                self._hear_wish(signal)
            else:
                self._hear_report(signal)

    def _lane_with(self, number: int) -> str | None:
        return next((lane for lane, sent in self._sent.items() if sent.number == number), None)

    async def _hear_answer(self, lane: str, body: bytes) -> None:
        answer = await self._parcels.unpack(msgpack.decode(body, type=Packed), Answer)
        self._away[answer.outcome.machine] = 0
        self._change.originals |= answer.originals
        if answer.stories:
            self._change.stories[lane] = answer.stories
        if succession := absence.successions(self._plan, self._decision, self._sent).get(lane):
            self._hand_over(succession[1], answer.outcome)
        else:
            self._settle(lane, answer.outcome)

    def _hear_nothing(self, lane: str, heard: Heard) -> None:
        """Only waits that ran out are counted, so the time for which Temporal itself is down is nobody's."""
        sent = self._sent[lane]
        silence = sent.silence + (self._patience if heard.timed_out else _PAUSE_SECONDS)
        sent = self._sent[lane] = structs.replace(sent, silence=silence, trouble="")
        self._away[sent.machine] = max(silence, self._away.get(sent.machine, 0))
        if not heard.timed_out:
            self._delayed.add(sent.number)
        order = self._wanted().get(lane)
        if order and order.step == "after" and absence.is_overdue(self._plan, order, sent):
            self._lose(order)  # no other machine may take that

    def _lose(self, order: Order) -> None:
        limit = written(absence.limit(self._plan, order))
        reason = f"The machine {name_of(order.machine)} was away for more than {limit}."
        lane = lane_of(order.task_name, order.moves)
        self._settle(lane, Outcome(order=order.id, result="lost", reason=reason))

    def _hand_over(self, order: Order, taking: Outcome) -> None:
        """Another machine has taken the offer of this order's work."""
        self._lose(order)
        name = order.task_name
        if placing := orders.id_due(self._decision.progress, name):
            self._tell(structs.replace(taking, order=placing, task=name))

    def _settle(self, lane: str, outcome: Outcome) -> None:
        sent, order = self._sent.pop(lane), self._wanted().get(lane)
        if order and order.id == sent.order:
            outcome = structs.replace(outcome, order=order.id, task=sent.task)
            for task, step in views.steps_of(order, outcome, self._decision.progress):
                self._change.steps.setdefault(task, []).append(step)
            self._tell(outcome)

    def _hear_report(self, report: Report) -> None:
        if (lane := self._lane_with(report.number)) is not None:
            sent = self._sent[lane] = structs.replace(
                self._sent[lane], silence=0, trouble=report.trouble, is_stuck=report.is_stuck
            )
            if sent.machine:
                self._away[sent.machine] = 0
            if report.meanwhile:
                self._tell(report.meanwhile)

    def _hear_wish(self, wish: Wish) -> None:
        if wish.key not in self._journal.now.wishes and wish.key not in self._change.wishes:
            self._change.wishes[wish.key] = ""
            try:
                self._tell(wish.command)
            except Refused as refusal:
                self._change.wishes[wish.key] = refusal.message

    def _tell(self, event: Event) -> None:
        self._decision = decide(self._plan, self._decision.progress, event)
        self._drop_unwanted(self._wanted())

    # What is to be done

    def _wanted(self) -> dict[str, Order]:
        every = [*self._decision.due, *orders.errands(self._plan, self._decision.progress)]
        offers = absence.successions(self._plan, self._decision, self._sent)
        by_lane = {lane_of(order.task_name, order.moves): order for order in every}
        return by_lane | {lane: offer for lane, (offer, _) in offers.items()}

    def _drop_unwanted(self, wanted: dict[str, Order]) -> None:
        """An order that is due again later under the same ID is then a new dispatch."""
        self._sent = {
            lane: s for lane, s in self._sent.items() if lane in wanted and wanted[lane].id == s.order
        }

    def _assign(self, wanted: dict[str, Order]) -> None:
        """What waits for machines that are away has a bound of its own, so that it holds up no other work."""
        self._drop_unwanted(wanted)
        counts = Counter(bool(self._away.get(sent.machine)) for sent in self._sent.values())
        for lane, order in wanted.items():
            away = self._away.get(order.machine, 0)
            if lane not in self._sent and counts[bool(away)] < _MOST_IN_HAND:
                counts[bool(away)] += 1
                self._change.last_number += 1
                silence = min(away, absence.limit(self._plan, order) - self._patience)  # it may be back
                name = order.task_name
                self._sent[lane] = Sent(self._change.last_number, order.id, name, order.machine, silence)

    def _close_change(self) -> bool:
        """Whether there is any."""
        change = self._change
        known = self._journal.now
        before = self._journal.progress
        after = self._decision.progress
        change.job = after.job
        change.tasks = {name: now for name, now in after.tasks.items() if now is not before.tasks[name]}
        change.lines = list(views.news(before, after, change.tasks))
        change.line_count += len(change.lines)
        lanes = [*self._journal.in_hand, *self._sent]
        change.sent = {
            lane: self._sent.get(lane) for lane in lanes if self._sent.get(lane) != known.sent.get(lane)
        }
        change.away = {
            machine: seconds for machine, seconds in self._away.items() if seconds != known.away.get(machine)
        }
        change.ended_at = None if self._is_open else known.ended_at or time.time()
        return bool(change.tasks or change.sent or change.wishes or change.job != known.job)

    async def _dispatch(self, lane: str, order: Order) -> Dispatch:
        sent, is_offer = self._sent[lane], order.step == "place"
        if not is_offer:
            queue = self._engine.queue_of(order.machine)
        elif order.task:
            queue = self._engine.queue_for(order.on)
            order = structs.replace(order, task=structs.replace(order.task, prompt="", review=""))
        else:
            queue = self._engine.queue
        known = ChainMap(self._change.originals, self._journal.now.originals)
        originals = {ref: known[ref] for ref in references_in(order.text) if ref in known}
        limit = absence.limit(self._plan, order)
        assignment = Assignment(
            charter=self._charter,
            number=sent.number,
            lane=lane,
            errand=await self._parcels.pack(Errand(order, originals)),
            must_report=bool(sent.silence or sent.trouble),
            stuck_after=None if math.isinf(limit) else limit,
        )
        # Where no more silence would change anything, it stays in its queue until the machine is back.
        is_errand = all(order.id != due.id for due in self._decision.due)
        has_waited_enough = sent.silence >= (self._patience if math.isinf(limit) else limit)
        return Dispatch(
            sent.number,
            queue,
            msgpack.encode(assignment),
            absence.PATIENCE_SECONDS if is_offer else self._patience,
            is_offer=is_offer,
            can_wait=is_offer or is_errand or has_waited_enough,
            delay=_PAUSE_SECONDS * (sent.number in self._delayed),
        )

    async def _last_ruling(self, ruling: Ruling, question: Question) -> Ruling:
        """Each machine that took part forgets the job, and clears the remote. This one is sure to be there."""
        progress = self._decision.progress
        unmerged = {
            name: now.commit for name, now in progress.tasks.items() if now.commit and now.state != "merged"
        }
        errand = await self._parcels.pack(Errand(keep=list(unmerged.values())))
        machines = dict.fromkeys(filter(None, [*self._away, self._here]))
        numbered = dict(enumerate(machines, self._change.last_number + 1))
        ruling.cancel = question.in_hand
        for number, machine in numbered.items():
            body = msgpack.encode(Assignment(charter=self._charter, number=number, lane="", errand=errand))
            ruling.send.append(Dispatch(number, self._engine.queue_of(machine), body, self._patience))
        kept = _kept(progress, unmerged, prefix_of(self._charter.id))
        ruling.result = codec.dumps(
            [kept, {number: name_of(machine) for number, machine in numbered.items()}]
        )
        return ruling


def _kept(progress: Progress, unmerged: dict[str, str], prefix: str) -> list[str]:
    lines: list[str] = []
    for name, now in progress.tasks.items():
        said = list(filter(None, [now.kept, now.kept_elsewhere]))
        said += [f"{name_of(stay.machine)} keeps a session and a worktree of it." for stay in now.left]
        if name in unmerged:
            said.append(f"Its last commit stays on origin, as {prefix}{now.commit}.")
        if said:
            lines.append(f"{name}, on {name_of(now.machine)}: {' '.join(said)}")
    if len(lines) > _MOST_LISTED:
        return [*lines[:_MOST_LISTED], f"And {len(lines) - _MOST_LISTED:,} more."]
    return lines

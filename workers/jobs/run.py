"""Drives one job: stores what the rules decide, and carries out the orders that are due. It decides nothing."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import structs

from ...bus.contracts import jobs, procedures
from ...bus.errors import Refused
from ...bus.system.tasks import News
from ..runtime.presence import NOT_RESUMED
from ..runtime.worker import Worker
from . import announcing, views
from .environment import Environment
from .rules.decide import Decision, decide, state_of
from .rules.plan import Plan
from .rules.progress import Event, Meanwhile, Order, Outcome, Progress
from .steps import performing
from .steps.site import Site, Stage
from .store import JobStore

_RETRY_SECONDS = 1
_KEPT_LINES = 1000

Lane = str | None  # a task's name, or None for the job's own orders. Each has one order in hand at a time


class Run:
    def __init__(
        self,
        worker: Worker,
        store: JobStore,
        site: Site,
        plan: Plan,
        progress: Progress,
        changed: Callable[[], None],
    ) -> None:
        self._worker, self._store, self._changed = worker, store, changed
        self.site, self.plan, self.environment = site, plan, Environment(site, plan)
        self._stored, self._decision = progress, decide(plan, progress)
        self._in_hand: dict[Lane, tuple[str, asyncio.Task[None]]] = {}
        self._idle: set[Lane] = set()  # these only wait, so a supervisor that is going down need not
        self._trouble, self._told = "", ""
        self.is_awake = False
        self.news, self.lines, self.line_count = News(), deque[str](maxlen=_KEPT_LINES), 0

    @property
    def progress(self) -> Progress:
        return self._decision.progress

    @property
    def shown(self) -> Progress:
        """Until it is taken up after a restart, what its turns last waited for may be over."""
        if self.is_awake:
            return self.progress
        tasks = {
            name: structs.replace(now, wait="", needs_person=False)
            for name, now in self.progress.tasks.items()
        }
        return Progress(self.progress.job, tasks)

    @property
    def is_open(self) -> bool:
        return bool(self._decision.due or self._in_hand)

    @property
    def is_busy(self) -> bool:
        job, tasks = self.progress.job, self.progress.tasks
        return any(
            not (job.wait if lane is None else tasks[lane].wait) for lane in self._in_hand.keys() - self._idle
        )

    def summary(self) -> jobs.Summary:
        if not self.is_open and (ending := self._store.endings.get(self.site.id)):
            return ending
        state = state_of(self.plan, self._decision) if self._decision.due else "running"
        return views.summary(self.site, self.shown, state, self._hold())

    def _hold(self) -> str:
        if self._decision.due and not self.environment.context:
            lost = ", ".join(self.environment.needed) or "its environment"
            return f"It needs {lost}, which a restart has lost. Run `pipeyard job resume {self.site.name}`."
        return self._trouble or ("" if self.is_awake else NOT_RESUMED)

    def wake(self) -> None:
        self.is_awake = True
        self._follow_orders()

    def hear(self, event: Event, steps: Sequence[tuple[str, jobs.Step]] = (), key: str = "") -> None:
        """An event counts only once it is stored. Raises Refused, and then nothing has changed."""
        before, decision = self._stored, decide(self.plan, self.progress, event)
        after = decision.progress
        changed = {name: now for name, now in after.tasks.items() if now is not before.tasks[name]}
        has_just_ended = not decision.due and bool(changed or self._decision.due)
        ending = None if decision.due else self._ending(decision, is_new=has_just_ended)
        self._store.save(self.site.id, after.job, changed, steps, key, ending)
        if not self._decision.due:  # it had ended, and what it said then is stale
            self.lines.clear()
        self._stored, self._decision = after, decision
        for line in views.news(before, after, changed):
            self.lines.append(line)
            self.line_count += 1
        if ending and has_just_ended:
            announcing.ended(self._worker, self.site, after.job, ending)
        self._follow_orders()

    def _ending(self, decision: Decision, *, is_new: bool) -> jobs.Summary:
        known = None if is_new else self._store.endings.get(self.site.id)
        return known or views.summary(self.site, decision.progress, state_of(self.plan, decision))

    def _follow_orders(self) -> None:
        due = {order.task_name: order for order in self._decision.due}
        for lane, (id, task) in self._in_hand.items():
            is_wanted = lane in due and due[lane].id == id
            if not (is_wanted or task.cancelling() or task is asyncio.current_task()):
                task.cancel()
        if self.is_awake and self.environment.context:
            for lane in [lane for lane in due if lane not in self._in_hand]:
                task = self._worker.spawn(self._see_through(due[lane]))
                self._in_hand[lane] = (due[lane].id, task)
                task.add_done_callback(partial(self._freed, lane))
        if not self.is_open:
            self.environment.forget()
        self._tell_of_need()
        self.news.tell()
        self._changed()

    def _freed(self, lane: Lane, _: object) -> None:
        del self._in_hand[lane]
        self._idle.discard(lane)
        if not self._worker.is_over:
            self._follow_orders()

    def _tell_of_need(self) -> None:
        is_held = self._decision.due and self.is_awake and self._hold()
        summary = self.summary() if is_held or state_of(self.plan, self._decision) == "waiting" else None
        if summary and summary.reason != self._told:
            announcing.tell(self._worker, self.site, summary)
        self._told = summary.reason if summary else ""

    async def _see_through(self, order: Order) -> None:
        await asyncio.sleep(order.delay)
        await self._halt_if_going_down(order)
        outcome = await self._outcome_of(order)
        if outcome.result == "fault":
            await self._halt_if_going_down(order)
        while True:
            try:
                self._trouble = ""
                return self.hear(outcome, list(views.steps_of(order, outcome, self.progress)))
            except Refused as refusal:
                self._trouble = refusal.message
                self._follow_orders()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _halt_if_going_down(self, order: Order) -> None:
        """What would be cut off in a moment is better left to the next supervisor."""
        status = await procedures.status_or_down(self._worker.bus)
        if status.supervisor and status.supervisor.draining:
            self._idle.add(order.task_name)
            self._changed()
            await asyncio.Future[None]()

    async def _outcome_of(self, order: Order) -> Outcome:
        assert self.environment.context
        worker = self._worker
        stage = Stage(self.site, self.environment.context, worker.bus, self.plan.keep_env, worker.clock.now)
        work = partial(performing.perform, stage, order, self._meanwhile)
        is_looking_again = order.step == "land" and bool(self.progress.job.wait)
        return await performing.recorded(worker, self.site, order, work, quietly=is_looking_again)

    def _meanwhile(self, news: Meanwhile) -> None:
        with suppress(Refused):  # the turn's outcome will say it all
            self.hear(news)

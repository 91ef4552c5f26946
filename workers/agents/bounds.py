"""Cuts a running turn that reaches its bound of time, silence or tokens."""

import asyncio
import time
from contextlib import suppress

from ...bus.contracts import driver, supervisor
from ...bus.errors import Fault
from ...bus.operation import Empty
from ..runtime.worker import Worker
from . import turn_rules
from .inbox import Inboxes
from .store import SessionRecord, TurnRecord
from .turn_states import ToldToCut

_LOOK_SECONDS = 0.5
_LAST_WORD_SECONDS = 1  # an agent reports the tokens of its answer just before it ends the turn


class Bounds:
    def __init__(self, worker: Worker, inboxes: Inboxes, session: SessionRecord, record: TurnRecord) -> None:
        self._bus, self._now, self._inboxes = worker.bus, worker.clock.now, inboxes
        self._rules, self._first, self._route = session.rules, record, driver.route_to(session.id)
        self.progress = driver.Progress()
        # From here on by the worker's clock, which leaves out the time that the machine sleeps.
        self._began = self._now() - max(0, time.time() - (record.life.taken_at or time.time()))
        self._heard, self._spent_at = self._began, float("inf")

    async def enforce(self) -> None:
        """Cancel this when the turn has ended."""
        while not (cut := self._inboxes.current(self._first).life.cut or await self._reached()):
            await self._inboxes.changed(_LOOK_SECONDS)
        for record in self._inboxes.turns_of(self._first.session_id):  # those that steered it too
            await self._inboxes.step(record, cut)
        with suppress(Fault):
            await self._bus.ask(driver.STOP(Empty(), to=self._route))
        await asyncio.sleep(_LAST_WORD_SECONDS * 5)
        await self._bus.ask(supervisor.RELEASE(supervisor.WorkerKey(self._route.key, grace=0)))  # it is deaf

    async def _reached(self) -> ToldToCut | None:
        record, most = self._inboxes.current(self._first), self._rules.max_silence
        if spent := self._inboxes.budgets.spent(record):
            self._spent_at = min(self._spent_at, self._now())
            if self.progress.used_tool_last or self._now() - self._spent_at >= _LAST_WORD_SECONDS:
                return ToldToCut("token_budget", spent[1])
        if most and self._now() - self._heard >= most:
            silent = 0.0  # if its driver cannot tell, the supervisor's pings decide
            with suppress(Fault):
                silent = (await self._bus.ask(driver.SILENCE(None, to=self._route))).value
            self._heard = self._now() - silent
        now = self._now()
        return turn_rules.out_of_time(self._rules, record.life.worked + now - self._began, now - self._heard)

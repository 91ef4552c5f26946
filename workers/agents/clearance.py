"""What must hold before an agent is given a turn. Until it does, the turn shows what it waits for."""

import time

from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_fixed

from ...bus import errors, rules
from ...bus.aclient import AsyncClient
from ...bus.contracts import approvals
from ...bus.errors import Fault, Refused
from ...bus.system.limits import limit
from ..runtime.presence import NOT_RESUMED
from . import turn_rules
from .inbox import Inboxes
from .store import SessionRecord, SessionStore, TurnRecord
from .turn_states import Cleared, Held

_LOOK_SECONDS = 30  # a wait goes by the wall clock, which runs on while the machine sleeps


class Clearance:
    def __init__(self, bus: AsyncClient, store: SessionStore, inboxes: Inboxes, record: TurnRecord) -> None:
        self._bus, self._store, self._inboxes, self._first = bus, store, inboxes, record

    @property
    def _record(self) -> TurnRecord:
        return self._inboxes.current(self._first)

    async def wait(self, session: SessionRecord, *, must_start: bool) -> None:
        """`must_start` says that the agent is known not to be running. Raises Refused."""
        while True:
            record = self._record
            if self._inboxes.is_behind_another(record):
                # One that was released ahead of it, or that it is to steer again.
                await self._inboxes.changed()
            elif held := self._obstacle(session, must_start):
                if held != record.life.held:
                    await self._inboxes.step(record, held)
                left = held.until and held.until - time.time()
                await self._inboxes.changed(left and min(left, _LOOK_SECONDS))
            elif "budget" not in record.life.cleared and (spent := self._inboxes.budgets.spent(record)):
                await self._ask_for_tokens(session, *spent)
            else:
                return

    def _obstacle(self, session: SessionRecord, must_start: bool) -> Held | None:
        life, environments, now = self._record.life, self._inboxes.environments, time.time()
        if not self._inboxes.is_awake:
            return Held("restart", NOT_RESUMED)
        account = environments.account(session.id)
        others = (
            (head.session, head.life)
            for head in self._inboxes.heads()
            if account and head.session_id != session.id and environments.account(head.session_id) == account
        )
        held = turn_rules.setback_in_force(life, now) or turn_rules.wall(
            life, others, session.rules, now, backoff=limit("BACKOFF_SECONDS")
        )
        # Nobody is told that it will go on at the reset, if it then cannot.
        if (must_start or held) and environments.of(session.id) is None:
            lost = ", ".join(environments.at_risk(session.id)) or "its environment"
            fix = f"Run `pipeyard agent resume {session.title}` in a shell that has that."
            return Held(
                "environment", f"Its agent must be started, and needs {lost}, which a restart has lost. {fix}"
            )
        visitor = self._store.visitor(session.id)
        return held or (visitor and Held("visit", f"{visitor.whereabouts} It goes on when that ends."))

    async def _ask_for_tokens(self, session: SessionRecord, holder: SessionRecord, reason: str) -> None:
        """Raises Refused unless the owner lets this turn go ahead."""
        record = self._record
        await self._inboxes.step(record, Held("budget", f"{reason} See `pipeyard approvals`."))
        question = approvals.Question(
            target=rules.named_target("agent", session.title),
            arguments={"action": "send", "turn": record.id, "text": self._store.text(record)},
            kind="budget",
            reason=reason,
            folder=session.scope or session.folder,
        )
        try:
            consent: approvals.Consent = await AsyncRetrying(  # trouble other than a denial is no answer
                retry=retry_if_exception(
                    lambda error: isinstance(error, Fault) and error.code != errors.DENIED
                ),
                wait=wait_fixed(2),
                stop=stop_after_delay(limit("KEEP_SECONDS")),
                reraise=True,
            )(approvals.ask_owner, self._bus, question, limit("KEEP_SECONDS"))
        except Fault as fault:
            raise Refused(fault.code, f"{reason} {fault.message}") from None
        await self._inboxes.step(record, Cleared(frozenset({"budget"})))
        if consent.always:
            self._store.change_session(holder.id, token_budget=None)

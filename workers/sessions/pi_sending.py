"""`pi send` and its tool. Each prompt becomes a turn: a queued one through the inbox, any other straight to Pi."""

import asyncio
import time
from contextlib import suppress

from msgspec import UNSET, structs

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import agent, turns
from ...bus.contracts.session_tools import SendArgs, Settlement
from ...bus.contracts.sessions import Sent, Waited
from ...bus.errors import Fault, Refused
from ...bus.operation import Order
from ..lib.owner_file import Principal
from ..lib.pi_files.catalog import Session
from . import launching, limits
from .access import Access
from .actions import Actions, denial, public, under_id
from .finding import Finder, Reach
from .inbox import Inboxes, new_turn_id
from .receipts import failed
from .store import SessionStore, TurnRecord, key_of
from .text import page_text
from .turn_operations import Turns

_ADMISSION_SHARE = 0.8  # of a send's timeout may go on waiting for an earlier prompt's acknowledgement
_START_SECONDS = 30  # for which a send to an idle session waits to be able to say that it has started


class PiSender:
    def __init__(
        self,
        bus: AsyncClient,
        store: SessionStore,
        finder: Finder,
        inboxes: Inboxes,
        turns: Turns,
        actions: Actions,
    ) -> None:
        self._bus, self._store, self._finder = bus, store, finder
        self._inboxes, self._turns, self._actions = inboxes, turns, actions

    async def send(self, access: Access, args: SendArgs) -> Sent:
        wish = turns.Submit(
            context=access.context,
            session=args.session_id,
            text=args.text,
            steer=args.mode == "steer",
            request_id=args.request_id or None,
            nonce=turns.nonce(),
        )
        try:
            sent, record = await self._admit(access, args, wish)
        except Fault as fault:
            return public(Sent, "send", args.request_id, denial(fault))
        sent = public(Sent, "send", args.request_id, sent)
        if record:
            sent.turn, sent.notices = record.turn.id, list(record.turn.notices) or UNSET
            if args.wait_ms:
                await self._add_answer(access, args, sent, record)
        return sent

    async def _admit(
        self, access: Access, args: SendArgs, wish: turns.Submit
    ) -> tuple[Sent, TurnRecord | None]:
        try:
            reach = await self._finder.reach(access, args.session_id, "send")
        except Fault as fault:
            if fault.code != errors.NOT_FOUND_OR_DENIED:
                raise
            return await self._straight(
                access, args, wish
            )  # a deleted session's receipts can still be fetched
        session, key = reach.session, key_of(reach.ids_of, wish.request_id, wish.nonce)
        self._inboxes.named_by(session.id, access.context)
        earlier = self._turns.under(key)
        if earlier and not earlier.direct:
            same_mode = args.mode == "queue" or not session.path
            if earlier.turn.session_id != session.id or (
                args.text and (args.text != earlier.turn.text or not same_mode)
            ):
                raise errors.conflict(args.request_id)
            return await self._acknowledge(access, earlier)
        waiting = self._inboxes.turns_of(session.id)
        if (
            earlier
            or (session.path and not args.text)
            or await self._turns.has_receipt(reach.ids_of, wish.request_id)
        ):
            return await self._straight(access, args, wish)
        if args.mode in ("native", "idle_only") and waiting and not (session.path and waiting[0].admitted):
            message = "The session is busy. Send with the mode steer or queue, or wait until it has settled."
            status, reason = (
                ("skipped", "busy") if args.mode == "idle_only" else ("rejected", errors.PI_REJECTED)
            )
            return Sent(status=status, reason=reason, message=message), None
        if session.path and args.mode != "queue" and not limits.overspending(self._store, session):
            return await self._straight(access, args, wish)
        try:
            record = await self._turns.enqueue(access, reach, wish, key)
        except Fault as fault:
            return failed(Sent, fault), None
        return await self._acknowledge(access, record)

    async def _acknowledge(self, access: Access, record: TurnRecord) -> tuple[Sent, TurnRecord | None]:
        """The same reply each time. A turn that is first in line is first given the time to start."""
        turn = record.turn
        if not record.acknowledged:
            first = self._inboxes.turns_of(turn.session_id)[:1] == [record]
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_START_SECONDS, access.remaining)):
                    while first and turn.is_open and not (record.admitted or record.attempt):
                        await self._inboxes.changed()
            if turn.state == "failed" and not turn.started_at:
                self._store.forget_turn(turn.id)  # nobody was told that it was accepted, so its ID stays free
                return failed(Sent, Refused(record.code or errors.INTERNAL, turn.reason)), None
            after = (
                record.admitted.after_settlement
                if record.admitted
                else await self._last_settlement(turn.session_id)
            )
            disposition = record.admitted.disposition if first and record.admitted else "queued"
            record.acknowledged = Sent(
                status="accepted", disposition=disposition, completion="not_tracked", after_settlement=after
            )
            with suppress(Fault):  # the turn itself is stored
                self._store.save_turn(record)
        return record.acknowledged, record

    async def _last_settlement(self, session_id: str) -> Settlement:
        with suppress(Fault, KeyError):
            live = (await self._bus.ask(agent.STATE(None, to=agent.route_to(session_id)))).value
            return Settlement(live.generation, live.activity["settlement"]["sequence"])
        return Settlement(0, 0)

    async def _straight(
        self, access: Access, args: SendArgs, wish: turns.Submit
    ) -> tuple[Sent, TurnRecord | None]:
        drafts: list[TurnRecord] = []

        def order(owner: Principal, session: Session) -> Order[agent.Admitted, None]:
            known, principal = self._finder.record_of(session), owner.settings.principal
            reach = Reach(known, principal, access.context, self._finder.sender_name(access.context, owner))
            drafts.append(
                self._turns.new_record(access, reach, wish, key_of(principal, wish.request_id, wish.nonce))
            )
            turn, patience = drafts[0].turn, args.timeout_ms / 1000 * _ADMISSION_SHARE
            profile = launching.profile_of(owner.settings)
            prompt = agent.Prompt(
                turn.text, args.mode, profile, patience, session.id, turn.id, turn.sender, known.name or ""
            )
            return under_id(agent.SEND, prompt, owner, args.request_id, session)

        def adopt(session: Session, admitted: agent.Admitted) -> TurnRecord | None:
            """Pi has the prompt, so the inbox only follows it. The supervisor's receipt keeps it from a second."""
            record = drafts[0]
            if not admitted.mark:
                return None
            if earlier := self._turns.under(record.key):
                return earlier
            turn_id = (
                admitted.turn if admitted.turn and not self._store.turn(admitted.turn) else new_turn_id()
            )
            record.turn = structs.replace(record.turn, id=turn_id, state="running", started_at=time.time())
            record.admitted, record.direct = admitted, True
            self._inboxes.add(self._finder.record_of(session), record, access.context.env)
            return record

        async def perform(
            access: Access, owner: Principal, session: Session, order: Order[agent.Admitted, None]
        ) -> agent.Admitted:
            admitted = await self._actions.to_pi(access, owner, session, order)
            with suppress(Fault):  # here too, since the caller may have stopped waiting
                adopt(session, admitted)
            return admitted

        session, admitted = await self._actions.once(
            access, "send", args, order, perform, args.timeout_ms / 1000, only_fetch=args.text is None
        )
        try:
            return admitted, adopt(session, admitted)
        except Fault as fault:
            raise Fault(
                fault.code, f"Pi has the prompt, but its turn cannot be followed. {fault.message}"
            ) from None

    async def _add_answer(self, access: Access, args: SendArgs, sent: Sent, record: TurnRecord) -> None:
        """What `wait_ms` adds to an accepted send. The prompt is in, so nothing here is raised but a bad cursor."""
        turn = record.turn
        try:
            await self._turns.await_end(access, record, lambda _: None, args.wait_ms / 1000)
        except Fault as fault:
            sent.wait = Waited("unavailable", fault.code, f"The prompt was sent. {fault.message}")
            return
        if turn.is_open:
            message = f"The prompt was accepted, and its turn is {turn.state}."
            if turn.state == "running":
                message = "Pi took the prompt, and is still working."
            sent.wait = Waited("timeout", errors.WAIT_TIMEOUT, message)
            return
        if turn.state == "interrupted":
            sent.wait = Waited(
                "generation_changed",
                record.code or errors.RUNTIME_DISCONNECTED,
                f"The turn was interrupted. {turn.reason}",
            )
            return
        sent.completion, sent.wait = "settled", Waited("settled")
        if record.entry_id:
            sent.answer_entry_id, sent.stop_reason = record.entry_id, record.stop_reason
        if turn.state == "failed":
            sent.error = turn.reason
        elif turn.answer or (turn.state == "done" and sent.disposition != "handled"):
            sent.answer, sent.answer_complete = page_text(turn.answer, record.entry_id or turn.id, args, sent)
        if turn.state == "stopped":
            sent.wait = Waited(
                "aborted", errors.PI_ABORTED, "The session was stopped before it had answered."
            )
        elif turn.state == "cut":
            sent.wait = Waited("cut", errors.TURN_CUT, f"The answer was cut short. {turn.reason}")

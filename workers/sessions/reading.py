"""Listing and reading, with what running Pis add to the files. Nothing here starts one."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress

import msgspec
from msgspec import UNSET

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.contracts import agent, supervisor
from ...bus.contracts.agent import Live, Settle
from ...bus.contracts.session_tools import ListArgs, ReadArgs
from ...bus.contracts.sessions import Liveness, SessionPage, Waited
from ...bus.errors import Fault
from ...bus.operation import Response
from ..lib.pi_files.catalog import Session
from ..lib.pi_live import holders
from .access import Access
from .inbox import Inboxes
from .limits import Gate
from .store import SessionStore


class Reader:
    def __init__(self, bus: AsyncClient, store: SessionStore, inboxes: Inboxes, gate: Gate) -> None:
        self._bus, self._store, self._inboxes, self._gate = bus, store, inboxes, gate

    async def list(self, access: Access, args: ListArgs) -> SessionPage:
        held = await holders.by_session(self._bus)
        live = {id: {"live": _liveness(holder)} for id, holder in held.items()}
        page = await access.use(lambda library, owner: library.list_sessions(owner, args, live))
        listed = msgspec.convert(page, SessionPage)
        listed.sessions = [row for row in listed.sessions if not self._gate.hides(row.session_id)]
        for row in listed.sessions:
            if row.permissions and (known := self._store.sessions.get(row.session_id)):
                row.name, row.last_turn = known.name or UNSET, self._store.last_state(known.id) or UNSET
        return listed

    async def _live(self, session: Session) -> tuple[Live | None, Json]:
        """A running Pi's state; or, where that is worth saying, why there is none."""
        try:
            state = await self._bus.ask(agent.STATE(None, to=agent.route_to(session.id)))
        except Fault as fault:
            return None, {} if fault.code == errors.NOT_RUNNING else {"notice": str(fault)}
        return state.value, {}

    async def read(self, access: Access, args: ReadArgs) -> Json:
        _, session = await access.find(args.session_id, "read")
        self._inboxes.named_by(session.id, access.context)
        waited, until = Waited("not_requested"), time.monotonic() + min(args.wait_ms / 1000, access.remaining)
        if args.after_settlement or args.wait_ms:
            after = args.after_settlement
            wanted = Settle(after.generation, after.sequence) if after else Settle()
            waited = await self._settled(access, session, wanted, args.wait_ms / 1000)
            if waited.status == "settled" and not await self._emptied(session, until):
                waited = Waited("timeout")
        live, notice = await self._live(session)
        if live and (queued := sum(not record.admitted for record in self._inboxes.turns_of(session.id))):
            count = queued + (live.activity["pending_message_count"] or 0)
            live.activity |= {"idle": False, "pending_messages": True, "pending_message_count": count}
        leaf, activity = (live.leaf_id, live.activity) if live else (UNSET, None)
        reply = await access.use(
            lambda library, owner: library.read(owner, args, live_leaf=leaf, activity=activity)
        )
        if args.view == "status":
            reply |= {"generation": live and live.generation, "wait": waited}
        return reply | notice

    async def _emptied(self, session: Session, until: float) -> bool:
        """As when Pi kept the queue itself, a settlement covers all that was queued."""
        if not any(not record.admitted for record in self._inboxes.turns_of(session.id)):
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(until - time.monotonic()):
                while self._inboxes.turns_of(session.id):
                    await self._inboxes.changed()
        return not self._inboxes.turns_of(session.id)

    async def _settled(self, access: Access, session: Session, wanted: Settle, seconds: float) -> Waited:
        """Raises Fault if `read` is revoked meanwhile."""
        route = agent.route_to(session.id)
        call = self._bus.ask(agent.SETTLE(wanted, to=route, timeout=access.remaining + 5))
        task = asyncio.create_task(_outcome(call))
        await asyncio.sleep(0)  # in which it is sent
        try:
            if not await access.wait(task, seconds, lambda: access.require(session, "read")):
                await self._live(session)  # answered in order, so even the shortest wait sees what is past
            return task.result() if task.done() else Waited("timeout")
        finally:
            task.cancel()


def _liveness(holder: supervisor.WorkerStatus) -> Json:
    state = holder.state if holder.state != "ready" else "busy" if holder.busy else "idle"
    return msgspec.to_builtins(Liveness(state, holder.kind == "host", holder.generation))


async def _outcome(call: Awaitable[Response[str]]) -> Waited:
    try:
        return Waited((await call).value)
    except Fault as fault:
        stopped = fault.code == errors.NOT_RUNNING
        return Waited("unavailable") if stopped else Waited("unavailable", fault.code, fault.message)

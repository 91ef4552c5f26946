"""Listing and reading, with what running Pis add to the files. Nothing here starts one."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass

import msgspec
from msgspec import UNSET

from ....bus import errors
from ....bus.aclient import AsyncClient
from ....bus.codec import Json
from ....bus.contracts import driver, pi_api, pi_tools, supervisor
from ....bus.contracts.driver import Live, Settle
from ....bus.contracts.pi_api import Liveness, SessionPage, Waited
from ....bus.errors import Fault
from ....bus.operation import Empty, Response
from ..inbox import Inboxes
from ..lookup import Lookup
from ..request import Request
from ..store import SessionRecord, SessionStore
from .changes import require_pi
from .live import holders
from .session_files import SessionFiles

_RECHECK_SECONDS = 0.25


@dataclass
class Reader:
    bus: AsyncClient
    store: SessionStore
    library: SessionFiles
    lookup: Lookup
    inboxes: Inboxes

    async def endpoint(self, request: Request, _: Empty) -> pi_api.PiEndpoint:
        http = (await request.owner()).settings.http
        return pi_api.PiEndpoint(http.port, http.token_file) if http else pi_api.PiEndpoint()

    async def trash(self, request: Request, _: Empty) -> list[pi_api.TrashRow]:
        return msgspec.convert(await request.as_owner(self.library.list_trash), list[pi_api.TrashRow])

    async def locate(self, _request: Request, session: SessionRecord, _: pi_api.Target) -> pi_api.Location:
        require_pi(session)
        return pi_api.Location(session.path)

    async def listing(self, request: Request, query: pi_api.SessionsQuery) -> SessionPage:
        held = await holders.by_session(self.bus)
        live = {id: {"live": _liveness(holder)} for id, holder in held.items()}
        page = await request.as_owner(lambda owner: self.library.list_sessions(owner, query, live))
        listed = msgspec.convert(page, SessionPage)
        listed.sessions = [row for row in listed.sessions if not self.lookup.hides(row.session_id)]
        for row in listed.sessions:
            if row.permissions and (known := self.store.sessions.get(row.session_id)):
                row.name, row.last_turn = known.name or UNSET, self.store.last_state(known.id) or UNSET
        return listed

    async def _live(self, session: SessionRecord) -> tuple[Live | None, Json]:
        """A running Pi's state; or, where that is worth saying, why there is none."""
        try:
            state = await self.bus.ask(driver.STATE(None, to=driver.route_to(session.id)))
        except Fault as fault:
            return None, {} if fault.code == errors.NOT_RUNNING else {"notice": str(fault)}
        return state.value, {}

    async def read(self, request: Request, given: Json) -> Json:
        args = pi_tools.read_args(given)
        require_pi(session := await self.lookup.reach(request, args.session_id, "read"))
        args.session_id = session.id
        waited = Waited("not_requested")
        until = time.monotonic() + min(args.wait_ms / 1000, request.remaining)
        if args.after_settlement or args.wait_ms:
            after = args.after_settlement
            wanted = Settle(after.generation, after.sequence) if after else Settle()
            waited = await self._settled(request, session, wanted, args.wait_ms / 1000)
            if waited.status == "settled" and not await self._emptied(session, until):
                waited = Waited("timeout")
        live, notice = await self._live(session)
        if live and (
            queued := sum(not record.life.is_with_agent for record in self.inboxes.turns_of(session.id))
        ):
            count = queued + (live.activity["pending_message_count"] or 0)
            live.activity |= {"idle": False, "pending_messages": True, "pending_message_count": count}
        leaf, activity = (live.leaf_id, live.activity) if live else (UNSET, None)
        reply = await request.as_owner(
            lambda owner: self.library.read(owner, args, live_leaf=leaf, activity=activity)
        )
        if args.view == "status":
            reply |= {"generation": live and live.generation, "wait": waited}
        return reply | notice

    async def _emptied(self, session: SessionRecord, until: float) -> bool:
        """As when Pi kept the queue itself, a settlement covers all that was queued."""
        if not any(not record.life.is_with_agent for record in self.inboxes.turns_of(session.id)):
            return True
        while self.inboxes.is_moving(session.id) and time.monotonic() < until:
            await self.inboxes.changed(until - time.monotonic())
        return not self.inboxes.turns_of(session.id)

    async def _settled(
        self, request: Request, session: SessionRecord, wanted: Settle, seconds: float
    ) -> Waited:
        """Raises Fault if `read` is revoked meanwhile."""
        route = driver.route_to(session.id)
        call = self.bus.ask(driver.SETTLE(wanted, to=route, timeout=request.remaining + 5))
        task = asyncio.create_task(_outcome(call))
        await asyncio.sleep(0)  # in which it is sent
        try:
            until = time.monotonic() + min(seconds, request.remaining)
            while (left := until - time.monotonic()) > 0 and not (
                await asyncio.wait([task], timeout=min(left, _RECHECK_SECONDS))
            )[0]:
                await self.lookup.require(request, session, "read")
            if not task.done():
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

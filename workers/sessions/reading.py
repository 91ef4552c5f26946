"""Listing and reading, with what running Pis add to the files. Nothing here starts one."""

import asyncio
from collections.abc import Awaitable

import msgspec
from msgspec import UNSET

from ...bus import errors, pending
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.errors import Fault
from ..lib.pi_files.catalog import Session
from ..lib.pi_live import holders
from ..lib.pi_live.holders import Live, Mark, Settle
from .access import Access
from .arguments import ListArgs, ReadArgs, SendArgs
from .text import page_text
from .views import Answer

_PROBE_SECONDS = 3


class Reader:
    def __init__(self, bus: AsyncClient) -> None:
        self._bus = bus

    async def list(self, access: Access, args: ListArgs) -> Json:
        live = {id: {"live": _summary(holder)} for id, holder in (await holders.holders(self._bus)).items()}
        return await access.use(lambda library, owner: library.list_sessions(owner, args, live))

    async def _live(self, session: Session) -> tuple[Live | None, Json]:
        """A running Pi's state; or, where that is worth saying, why there is none."""
        try:
            route = holders.route_to(session.id)
            answer = await self._bus.call(route, "state", start=False, repeat=1, timeout=_PROBE_SECONDS)
        except Fault as fault:
            return None, {} if fault.code == errors.NOT_RUNNING else {"notice": str(fault)}
        return answer.body(Live), {}

    async def read(self, access: Access, args: ReadArgs) -> Json:
        _, session = await access.find(args.session_id, "read")
        waited: Json = {}
        if args.after_settlement or args.wait_ms:
            after = args.after_settlement
            wanted = Settle(after.generation, after.sequence) if after else Settle()
            waited = await self._settled(access, session, wanted, args.wait_ms / 1000)
        live, notice = await self._live(session)
        leaf, activity = (live.leaf_id, live.activity) if live else (UNSET, None)
        reply = await access.use(
            lambda library, owner: library.read(owner, args, live_leaf=leaf, activity=activity)
        )
        if args.view == "status":
            reply |= {"generation": live and live.generation, "wait": waited or {"status": "not_requested"}}
        return reply | notice

    async def _settled(self, access: Access, session: Session, wanted: Settle, seconds: float) -> Json:
        """Raises Fault if `read` is revoked meanwhile."""
        route = holders.route_to(session.id)
        call = self._bus.call(route, "settle", wanted, start=False, repeat=1, timeout=access.remaining + 5)
        task = asyncio.create_task(_outcome(call))
        try:
            if not await access.wait(task, seconds, lambda: access.require(session, "read")):
                await self._live(session)  # answered in order, so even the shortest wait sees what is past
            return task.result() if task.done() else {"status": "timeout"}
        finally:
            task.cancel()

    async def answer(
        self, access: Access, session: Session, args: SendArgs, receipt: Json, mark: Mark
    ) -> Json:
        """What `wait_ms` adds to an accepted send. The prompt is in, so nothing here is raised but a bad cursor."""
        handled = receipt["disposition"] == "handled"  # by an extension, which need not start a run
        wanted = Settle() if handled else msgspec.convert(receipt["after_settlement"], Settle)
        try:
            await access.require(session, "read")
            waited = await self._settled(access, session, wanted, args.wait_ms / 1000)
            if waited["status"] == "timeout":
                return _no_answer("timeout", "WAIT_TIMEOUT", "Pi took the prompt, and is still working.")
            mark.first &= waited["status"] == "settled"  # a Pi that died may never have written it
            answer = await access.use(lambda library, owner: library.answer_to(owner, session.id, mark))
        except Fault as fault:
            return _no_answer("unavailable", fault.code, f"The prompt was sent. {fault.message}")
        if waited["status"] != "settled" and (not answer or answer.stop_reason == "toolUse"):
            message = waited.get("message", "Pi took the prompt, but ended before it had answered.")
            return _no_answer(waited["status"], waited.get("reason", "RUNTIME_DISCONNECTED"), message)
        done: Json = {"completion": "settled", "wait": {"status": "settled"}}
        if answer:
            done |= _paged(answer, args)
        if answer.stop_reason == "aborted" if answer else not handled:
            done |= _no_answer("aborted", "PI_ABORTED", "The session was stopped before Pi had answered.")
        return done

    async def last_answer(self, access: Access, session_id: str) -> str:
        live, _ = await self._live((await access.find(session_id, "read"))[1])
        leaf = live.leaf_id if live else UNSET
        answer = await access.use(
            lambda library, owner: library.last_answer(owner, session_id, live_leaf=leaf)
        )
        if not answer:
            raise Fault(errors.NOT_FOUND, "The session has no answer yet. Send it a prompt first.")
        if answer.error:
            raise Fault("PROVIDER_ERROR", f"The session's last turn failed: {answer.error}")
        if answer.stop_reason == "aborted":
            raise Fault("PI_ABORTED", "The session's last turn was stopped before Pi had answered.")
        return answer.text


def _summary(holder: Json) -> Json:
    state = holder["state"] if holder["state"] != "ready" else "busy" if holder["busy"] else "idle"
    return {"state": state, "attached": holder["kind"] == "host", "generation": holder["generation"]}


async def _outcome(call: Awaitable[pending.Response]) -> Json:
    try:
        return {"status": (await call).json()}
    except Fault as fault:
        cause = {"reason": fault.code, "message": fault.message}
        return {"status": "unavailable"} | ({} if fault.code == errors.NOT_RUNNING else cause)


def _no_answer(status: str, reason: str, message: str) -> Json:
    return {"wait": {"status": status, "reason": reason, "message": message}}


def _paged(answer: Answer, args: SendArgs) -> Json:
    found: Json = {"answer_entry_id": answer.entry_id, "stop_reason": answer.stop_reason}
    if answer.error:
        return found | {"error": answer.error}
    if answer.stop_reason == "aborted" and not answer.text:
        return found
    return found | page_text(answer.text, answer.entry_id, args.cursor, args.max_chars).fields(
        "answer", "answer"
    )

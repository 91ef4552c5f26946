"""Listing and reading, with what running Pis add to the files. Nothing here starts one."""

import asyncio
from collections.abc import Awaitable

import msgspec
from msgspec import UNSET

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.contracts import agent, supervisor
from ...bus.contracts.agent import Live, Mark, Settle
from ...bus.contracts.session_tools import ListArgs, ReadArgs, SendArgs
from ...bus.contracts.sessions import Liveness, Sent, SessionPage, Waited
from ...bus.errors import Fault
from ...bus.operation import Response
from ..lib.pi_files.catalog import Session
from ..lib.pi_live import holders
from .access import Access
from .text import page_text


class Reader:
    def __init__(self, bus: AsyncClient) -> None:
        self._bus = bus

    async def list(self, access: Access, args: ListArgs) -> SessionPage:
        held = await holders.by_session(self._bus)
        live = {id: {"live": _liveness(holder)} for id, holder in held.items()}
        page = await access.use(lambda library, owner: library.list_sessions(owner, args, live))
        return msgspec.convert(page, SessionPage)

    async def _live(self, session: Session) -> tuple[Live | None, Json]:
        """A running Pi's state; or, where that is worth saying, why there is none."""
        try:
            state = await self._bus.ask(agent.STATE(None, to=agent.route_to(session.id)))
        except Fault as fault:
            return None, {} if fault.code == errors.NOT_RUNNING else {"notice": str(fault)}
        return state.value, {}

    async def read(self, access: Access, args: ReadArgs) -> Json:
        _, session = await access.find(args.session_id, "read")
        waited = Waited("not_requested")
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
            reply |= {"generation": live and live.generation, "wait": waited}
        return reply | notice

    async def _settled(self, access: Access, session: Session, wanted: Settle, seconds: float) -> Waited:
        """Raises Fault if `read` is revoked meanwhile."""
        route = agent.route_to(session.id)
        call = self._bus.ask(agent.SETTLE(wanted, to=route, timeout=access.remaining + 5))
        task = asyncio.create_task(_outcome(call))
        try:
            if not await access.wait(task, seconds, lambda: access.require(session, "read")):
                await self._live(session)  # answered in order, so even the shortest wait sees what is past
            return task.result() if task.done() else Waited("timeout")
        finally:
            task.cancel()

    async def add_answer(
        self, access: Access, session: Session, args: SendArgs, sent: Sent, mark: Mark
    ) -> None:
        """What `wait_ms` adds to an accepted send. The prompt is in, so nothing here is raised but a bad cursor."""
        handled = sent.disposition == "handled"  # by an extension, which need not start a run
        after = sent.after_settlement
        wanted = Settle(after.generation, after.sequence) if after and not handled else Settle()
        try:
            await access.require(session, "read")
            waited = await self._settled(access, session, wanted, args.wait_ms / 1000)
            if waited.status == "timeout":
                sent.wait = Waited(
                    "timeout", errors.WAIT_TIMEOUT, "Pi took the prompt, and is still working."
                )
                return
            mark.first &= waited.status == "settled"  # a Pi that died may never have written it
            answer = await access.use(lambda library, owner: library.answer_to(owner, session.id, mark))
        except Fault as fault:
            sent.wait = Waited("unavailable", fault.code, f"The prompt was sent. {fault.message}")
            return
        if waited.status != "settled" and (not answer or answer.stop_reason == "toolUse"):
            message = waited.message or "Pi took the prompt, but ended before it had answered."
            sent.wait = Waited(waited.status, waited.reason or errors.RUNTIME_DISCONNECTED, message)
            return
        sent.completion, sent.wait = "settled", Waited("settled")
        if answer:
            sent.answer_entry_id, sent.stop_reason = answer.entry_id, answer.stop_reason
            if answer.error:
                sent.error = answer.error
            elif answer.text or answer.stop_reason != "aborted":
                sent.answer, sent.answer_complete = page_text(answer.text, answer.entry_id, args, sent)
        if answer.stop_reason == "aborted" if answer else not handled:
            sent.wait = Waited(
                "aborted", errors.PI_ABORTED, "The session was stopped before Pi had answered."
            )

    async def last_answer(self, access: Access, session_id: str) -> str:
        live, _ = await self._live((await access.find(session_id, "read"))[1])
        leaf = live.leaf_id if live else UNSET
        answer = await access.use(
            lambda library, owner: library.last_answer(owner, session_id, live_leaf=leaf)
        )
        if not answer:
            raise Fault(errors.NOT_FOUND, "The session has no answer yet. Send it a prompt first.")
        if answer.error:
            raise Fault(errors.PROVIDER_ERROR, f"The session's last turn failed: {answer.error}")
        if answer.stop_reason == "aborted":
            raise Fault(errors.PI_ABORTED, "The session's last turn was stopped before Pi had answered.")
        return answer.text


def _liveness(holder: supervisor.WorkerStatus) -> Json:
    state = holder.state if holder.state != "ready" else "busy" if holder.busy else "idle"
    return msgspec.to_builtins(Liveness(state, holder.kind == "host", holder.generation))


async def _outcome(call: Awaitable[Response[str]]) -> Waited:
    try:
        return Waited((await call).value)
    except Fault as fault:
        stopped = fault.code == errors.NOT_RUNNING
        return Waited("unavailable") if stopped else Waited("unavailable", fault.code, fault.message)

"""The operations that change something. Each checks its grant, and then runs under the caller's ticket."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from ...bus import errors
from ...bus.codec import Json
from ...bus.context import Context, service
from ...bus.errors import Fault
from ...bus.pending import ticket_for
from ...bus.wire import Ticket
from ..lib.grants import NOT_FOUND_OR_DENIED, Permission
from ..lib.owner_file import Principal
from ..lib.pi_files.catalog import Session
from ..lib.pi_live import holders
from ..lib.runtime import Worker
from . import launching
from .access import Access
from .arguments import BashArgs, CreateArgs, DeleteArgs, SendArgs, StopArgs
from .reading import Reader
from .receipts import Receipts, conflict, failed
from .text import page_text

_PERMISSIONS: dict[str, Permission] = {"send": "send", "stop": "command", "bash": "bash", "delete": "delete"}
_WORK_SECONDS = 24 * 3600  # for which a request may go on after its caller has stopped waiting
_VACATE_SECONDS = 60
_HANDOVER_TRIES = 3

Request = Callable[[Principal, Session, Ticket | None], Coroutine[Any, Any, Json]]


class Commit(Struct):
    """Work that this worker does itself. It goes round through the supervisor to get its receipt."""

    context: Context
    target: str


class Actions:
    def __init__(self, worker: Worker, reader: Reader) -> None:
        self._bus, self._reader, self._receipts = worker.bus, reader, Receipts(worker)
        self._deleting = asyncio.Lock()  # all our claims are in one process's name

    async def send(self, access: Access, args: SendArgs) -> Json:
        def request(owner: Principal, session: Session, ticket: Ticket | None) -> Coroutine[Any, Any, Json]:
            profile = launching.profile_of(owner.settings)
            prompt = holders.Prompt(args.text or "", args.mode, profile, args.timeout_ms / 1250)
            return self._to_pi(access, "send", prompt, owner, session, ticket)

        same = None if args.text is None else [args.text, args.mode]
        try:
            session, outcome = await self._once(access, "send", args, same, request, args.timeout_ms / 1000)
        except Fault as fault:
            return _receipt("send", args.request_id, _denial(fault))
        if (mark := outcome.pop("mark", None)) and args.wait_ms:
            outcome |= await self._reader.answer(
                access, session, args, outcome, msgspec.convert(mark, holders.Mark)
            )
        return _receipt("send", args.request_id, outcome)

    async def bash(self, access: Access, args: BashArgs) -> Json:
        def request(owner: Principal, session: Session, ticket: Ticket | None) -> Coroutine[Any, Any, Json]:
            shell = holders.Shell(args.command or "", launching.profile_of(owner.settings))
            return self._to_pi(access, "bash", shell, owner, session, ticket)

        same = None if args.command is None else [args.command]
        session, outcome = await self._once(access, "bash", args, same, request, args.timeout_ms / 1000)
        await access.require(session, "bash")
        return _receipt("bash", args.request_id, _with_text(outcome, args, "output", "output"))

    async def stop(self, access: Access, args: StopArgs) -> Json:
        async def request(_: Principal, session: Session, ticket: Ticket | None) -> Json:
            try:
                route = holders.route_to(session.id)
                return (await self._bus.call(route, "stop", ticket=ticket, start=False, timeout=120)).json()
            except Fault as fault:
                if fault.code != errors.NOT_RUNNING:
                    raise
            # Stored as well, or a repeat would stop a later run.
            return await self._commit(access, "skip_stop", session.id, ticket)

        session, outcome = await self._once(access, "stop", args, [], request, args.timeout_ms / 1000)
        await access.require(session, "command")
        return _receipt("stop", args.request_id, _with_text(outcome, args, "withdrawn", "withdrawn_text"))

    async def create(self, access: Access, args: CreateArgs) -> Json:
        try:
            owner, folder = await access.use(
                lambda library, owner: (owner, library.folder(owner, args.folder_id))
            )
        except Fault as fault:
            return _receipt("create", args.request_id, _denial(fault))
        ticket = _ticket(owner, args.request_id, "create", folder, owner.settings.session_roots[0])
        request = self._commit(access, "create", args.folder_id, ticket)
        outcome = await self._receipts.outcome(
            access, request, ticket, access.remaining, partial(asyncio.sleep, 0)
        )
        return _receipt("create", args.request_id, outcome)

    async def delete(self, access: Access, args: DeleteArgs) -> Json:
        def request(_: Principal, session: Session, ticket: Ticket | None) -> Coroutine[Any, Any, Json]:
            return self._commit(access, "delete", session.id, ticket)

        try:
            _, outcome = await self._once(access, "delete", args, [], request, access.remaining)
        except Fault as fault:
            outcome = _denial(fault)
        return _receipt("delete", args.request_id, outcome)

    async def restore(self, access: Access, target: str, request_id: str) -> Json:
        ticket = _ticket(await access.use(lambda _, owner: owner), request_id, "restore", target)
        return _receipt("restore", request_id, await self._commit(access, "restore", target, ticket))

    async def _once(
        self,
        access: Access,
        operation: str,
        args: SendArgs | BashArgs | StopArgs | DeleteArgs,
        same: list[str] | None,
        request: Request,
        patience: float,
    ) -> tuple[Session, Json]:
        """`same` is what a replay must repeat. Without it, the stored outcome is only fetched."""
        permission = _PERMISSIONS[operation]
        owner, session, deleted = await access.use(
            lambda library, owner: (owner, *library.find_anywhere(owner, args.session_id, permission))
        )
        ticket = _ticket(owner, args.request_id, operation, session.id, same)
        if same is not None and not deleted:
            check = partial(access.require, session, permission)
            work = request(owner, session, ticket)
            return session, await self._receipts.outcome(access, work, ticket, patience, check)
        try:
            if not ticket:
                raise Fault(errors.RECEIPT_NOT_FOUND, "Only a request ID has a receipt to fetch.")
            facts, outcome = await self._receipts.stored(ticket)
        except Fault:
            await access.find(args.session_id, permission)  # to a new request, a deleted session is missing
            raise
        known = (facts.get("target"), facts.get("op")) if same is None else facts.get("digest")
        if facts["state"] != "queued" and known not in (ticket.digest, (session.id, operation)):
            raise conflict(ticket.id)
        return session, outcome

    async def _to_pi(
        self, access: Access, op: str, body: object, owner: Principal, session: Session, ticket: Ticket | None
    ) -> Json:
        try:
            route, obstacle = launching.route_for(access.context, owner.settings, session), None
        except Fault as fault:  # it is none for a replay, or for a Pi that is running
            route, obstacle = holders.route_to(session.id), Fault(fault.code, fault.message, untouched=True)
        call = partial(
            self._bus.call, route, op, body, ticket=ticket, start=not obstacle, timeout=_WORK_SECONDS
        )
        for _ in range(_HANDOVER_TRIES):
            try:
                return (await call()).json()
            except Fault as fault:
                if obstacle and fault.code == errors.NOT_RUNNING:
                    raise obstacle from None
                if obstacle or not await self._make_way(session, fault):
                    raise
        return (await call()).json()

    async def _make_way(self, session: Session, refusal: Fault) -> bool:
        """Whether to try again: an idle Pi of ours that would not serve gives way to one that will."""
        if refusal.code not in (holders.OTHER_PROFILE, holders.HANDOFF_PENDING):
            return False
        holder = (await holders.holders(self._bus)).get(session.id)
        if holder and holder["kind"] == "pi":
            if holder["busy"]:
                return False
            if refusal.code == holders.OTHER_PROFILE and not holder["claimed_by"]:
                await self._bus.call(None, "release", {"key": holder["key"], "grace": _WORK_SECONDS})
        return True

    async def _commit(self, access: Access, op: str, target: str, ticket: Ticket | None) -> Json:
        body = Commit(access.context, target)
        return (await self._bus.call(service("history"), op, body, ticket=ticket, timeout=300)).json()

    # The far end of `_commit`

    async def do_skip_stop(self, _access: Access, _session_id: str) -> Json:
        return {"status": "skipped", "reason": "not_running", "message": "No Pi is running this session."}

    async def do_create(self, access: Access, folder_id: str) -> Json:
        session = await access.use(lambda library, owner: library.create(owner, folder_id))
        return {"status": "created", "session_id": session.id}

    async def do_restore(self, access: Access, target: str) -> Json:
        session = await access.use(lambda library, owner: library.restore(owner, target))
        return {"status": "restored", "session_id": session.id}

    async def do_delete(self, access: Access, session_id: str) -> Json:
        """We hold the session's place while its file moves, so that no Pi has it or can open it."""
        async with self._deleting:
            claim = asyncio.create_task(holders.claim(self._bus, session_id, os.getpid()))
            vacate = asyncio.create_task(self._vacate(session_id))
            try:
                await asyncio.wait_for(claim, _VACATE_SECONDS)
                vacate.cancel()
                token = await access.use(lambda library, owner: library.delete(owner, session_id))
            except TimeoutError:
                raise Fault(errors.OWNER_STILL_ALIVE, "The session's Pi did not exit. Try again.") from None
            finally:
                vacate.cancel()
                await asyncio.shield(holders.give_back(self._bus, session_id, os.getpid()))
        return {"status": "deleted", "recoverable": True, "restore_token": token}

    async def _vacate(self, session_id: str) -> None:
        with suppress(Fault):  # a person's Pi has no such op
            await self._bus.call(holders.route_to(session_id), "vacate", start=False, repeat=1)

    # For the machine's owner

    async def release(self, access: Access, session_id: str) -> Json:
        _, session = await access.find(session_id, "command")
        holders.set_barred(session.id, True)
        body = {"key": holders.KEY_PREFIX + session.id, "grace": 5}
        await self._bus.call(None, "release", body, timeout=access.remaining)
        return {"session_id": session.id, "cold_resume": False}

    async def reset(self, access: Access, session_id: str) -> Json:
        _, session = await access.find(session_id, "command")
        holders.set_barred(session.id, False)
        return {"session_id": session.id, "cold_resume": True}


def _ticket(owner: Principal, request_id: str, *same: object) -> Ticket | None:
    return ticket_for(request_id or None, *same, caller=owner.settings.principal)


def _receipt(operation: str, request_id: str, outcome: Json) -> Json:
    return {"request_id": request_id or None, "operation": operation, **outcome}


def _denial(fault: Fault) -> Json:
    if fault.code != NOT_FOUND_OR_DENIED:
        raise fault
    return failed(fault) | {"status": "rejected"}


def _with_text(outcome: Json, args: StopArgs | BashArgs, prefix: str, key: str) -> Json:
    if (text := outcome.pop("text", None)) is None:
        return outcome | {f"{prefix}_available": False}
    page = page_text(text, args.request_id, args.cursor, args.max_chars)
    return outcome | {f"{prefix}_available": True} | page.fields(prefix, key)

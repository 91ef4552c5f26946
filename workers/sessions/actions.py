"""The operations that change a session. Each checks its grant, and then runs under the caller's ticket."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec

from ...bus import errors, rules
from ...bus.contracts import agent, sessions, supervisor, turns
from ...bus.contracts.session_tools import BashArgs, CreateArgs, DeleteArgs, SendArgs, StopArgs
from ...bus.contracts.sessions import Change, Filed, Outcome, Resumable, ShellRun, Stopped
from ...bus.errors import Fault, Refused
from ...bus.operation import Operation, Order, RequestT
from ..lib.grants import Permission
from ..lib.owner_file import Principal
from ..lib.pi_files.catalog import Session
from ..lib.pi_live import holders
from ..lib.runtime import Worker
from . import launching, limits
from .access import Access
from .delivery import make_way
from .finding import Finder
from .inbox import Inboxes
from .receipts import OutcomeT, Receipts
from .store import SessionStore, key_of
from .text import page_text
from .turn_operations import Turns

_PERMISSIONS: dict[str, Permission] = {"send": "send", "stop": "command", "bash": "bash", "delete": "delete"}
_VACATE_SECONDS = 60
_HANDOVER_TRIES = 3

PublicT = TypeVar("PublicT", bound=Outcome)


class Actions:
    def __init__(
        self, worker: Worker, store: SessionStore, finder: Finder, inboxes: Inboxes, turns: Turns
    ) -> None:
        self._bus, self._receipts = worker.bus, Receipts(worker)
        self._store, self._finder, self._inboxes, self._turns = store, finder, inboxes, turns
        self._deleting = asyncio.Lock()  # all our claims are in one process's name

    async def bash(self, access: Access, args: BashArgs) -> ShellRun:
        def order(owner: Principal, session: Session) -> Order[agent.ShellResult, None]:
            shell = agent.Shell(args.command or "", launching.profile_of(owner.settings), session.id)
            return under_id(agent.BASH, shell, owner, args.request_id, session)

        session, result = await self.once(
            access, "bash", args, order, self.to_pi, args.timeout_ms / 1000, only_fetch=args.command is None
        )
        await access.require(session, "bash")
        run = public(ShellRun, "bash", args.request_id, result)
        if result.text is not None:
            run.output_available = True
            run.output, run.output_complete = page_text(result.text, args.request_id, args, run)
        return run

    async def stop(self, access: Access, args: StopArgs) -> Stopped:
        stop_key, nonce = "", turns.nonce()

        def order(owner: Principal, session: Session) -> Order[agent.Halted, None]:
            nonlocal stop_key
            stop_key = key_of(owner.settings.principal, args.request_id or None, nonce)
            return under_id(agent.STOP, agent.Stop(session.id), owner, args.request_id, session)

        async def perform(
            access: Access, owner: Principal, session: Session, order: Order[agent.Halted, None]
        ) -> agent.Halted:
            if not await self._turns.has_receipt(owner.settings.principal, args.request_id or None):
                await self._inboxes.withdraw(session.id, stop_key)
            try:
                return (await self._bus.ask(order)).value
            except Fault as fault:
                if fault.code != errors.NOT_RUNNING:
                    raise
            # Stored as well, or a repeat would stop a later run.
            change = Change(access.context, session.id)
            skip = under_id(sessions.COMMIT_SKIPPED_STOP, change, owner, args.request_id)
            return (await self._bus.ask(skip)).body(agent.Halted)

        session, halted = await self.once(access, "stop", args, order, perform, args.timeout_ms / 1000)
        await access.require(session, "command")
        if queued := [r.turn.text for r in self._store.stopped_by(stop_key) if not r.turn.started_at]:
            halted.text = "\n\n".join(filter(None, [halted.text, *queued]))
            if halted.status == "skipped":
                halted = agent.Halted(status="accepted", acknowledgement="idle", text=halted.text)
        stopped = public(Stopped, "stop", args.request_id, halted)
        if halted.text is not None:
            stopped.withdrawn_available = True
            stopped.withdrawn_text, stopped.withdrawn_complete = page_text(
                halted.text, args.request_id, args, stopped
            )
        return stopped

    async def create(self, access: Access, args: CreateArgs) -> Filed:
        try:
            owner, folder = await access.use(
                lambda library, owner: (owner, library.folder(owner, args.folder_id))
            )
        except Fault as fault:
            return public(Filed, "create", args.request_id, denial(fault))
        await self._admit_once(access, owner, args.request_id, "new", "create", folder=folder)
        change = Change(access.context, args.folder_id, folder, owner.settings.session_roots[0])
        order = under_id(sessions.COMMIT_CREATE, change, owner, args.request_id)
        created = await self._receipts.outcome(
            access, Filed, self._perform(order), order.ticket, access.remaining, partial(asyncio.sleep, 0)
        )
        return public(Filed, "create", args.request_id, created)

    async def delete(self, access: Access, args: DeleteArgs) -> Filed:
        def order(owner: Principal, session: Session) -> Order[Filed, None]:
            return under_id(
                sessions.COMMIT_DELETE, Change(access.context, session.id), owner, args.request_id
            )

        try:
            _, outcome = await self.once(
                access,
                "delete",
                args,
                order,
                lambda _a, _o, _s, order: self._perform(order),
                access.remaining,
            )
        except Fault as fault:
            outcome = denial(fault)
        return public(Filed, "delete", args.request_id, outcome)

    async def restore(self, access: Access, target: str, request_id: str) -> Filed:
        owner = await access.use(lambda _, owner: owner)
        order = under_id(sessions.COMMIT_RESTORE, Change(access.context, target), owner, request_id)
        return public(Filed, "restore", request_id, await self._perform(order))

    async def _admit_once(
        self, access: Access, owner: Principal, request_id: str, session: str, action: str, **details: object
    ) -> None:
        """What has a receipt was admitted when it got that."""
        if not rules.current_profiles():
            return
        await self._finder.gate.require_visible(access, session)
        if not await self._turns.has_receipt(owner.settings.principal, request_id or None):
            await self._finder.gate.admit(access, session, action, **details)

    async def _perform(self, order: Order[OutcomeT, None]) -> OutcomeT:
        return (await self._bus.ask(order)).value

    async def once(
        self,
        access: Access,
        operation: str,
        args: SendArgs | BashArgs | StopArgs | DeleteArgs,
        make_order: Callable[[Principal, Session], Order[OutcomeT, None]],
        perform: Callable[[Access, Principal, Session, Order[OutcomeT, None]], Awaitable[OutcomeT]],
        patience: float,
        *,
        only_fetch: bool = False,
    ) -> tuple[Session, OutcomeT]:
        """Perform an order, or fetch the outcome that is stored under its request ID."""
        permission = _PERMISSIONS[operation]
        owner, session, deleted = await access.use(
            lambda library, owner: (owner, *library.find_anywhere(owner, args.session_id, permission))
        )
        order = make_order(owner, session)
        if not (only_fetch or deleted):
            text = args.text if isinstance(args, SendArgs) else None
            await self._admit_once(access, owner, args.request_id, session.id, operation, text=text)
            check = partial(access.require, session, permission)
            work = perform(access, owner, session, order)
            return session, await self._receipts.outcome(
                access, order.reply, work, order.ticket, patience, check
            )
        try:
            if not (ticket := order.ticket):
                raise Fault(errors.RECEIPT_NOT_FOUND, "Only a request ID has a receipt to fetch.")
            report, outcome = await self._receipts.stored(order.reply, ticket)
        except Fault:
            await access.find(args.session_id, permission)  # to a new request, a deleted session is missing
            raise
        same = (
            (report.target, report.op) == (session.id, operation)
            if only_fetch
            else report.digest == ticket.digest
        )
        if report.state != "queued" and not same:
            raise errors.conflict(ticket.id)
        return session, outcome

    async def to_pi(
        self, access: Access, owner: Principal, session: Session, order: Order[OutcomeT, None]
    ) -> OutcomeT:
        """Send an order to the session's Pi, which is started if need be."""
        obstacle = None
        try:
            order.route = launching.route_for(access.context, owner.settings, self._finder.record_of(session))
        except Fault as fault:  # it is none for a replay, or for a Pi that is running
            obstacle, order.options["start"] = Refused(fault.code, fault.message), False
        for _ in range(_HANDOVER_TRIES):
            try:
                return await self._perform(order)
            except Fault as fault:
                if obstacle and fault.code == errors.NOT_RUNNING:
                    raise obstacle from None
                if obstacle or not await make_way(self._bus, session.id, fault):
                    raise
        return await self._perform(order)

    # The far end of the COMMIT operations

    async def do_skip_stop(self, _access: Access, _session_id: str) -> Filed:
        return Filed(status="skipped", reason="not_running", message="No Pi is running this session.")

    async def do_create(self, access: Access, folder_id: str) -> Filed:
        bound = limits.for_new_session(access.context)
        session = await access.use(lambda library, owner: library.create(owner, folder_id))
        if bound:  # before anyone learns its ID
            self._store.save_session(msgspec.structs.replace(self._finder.record_of(session), limits=bound))
        return Filed(status="created", session_id=session.id)

    async def do_restore(self, access: Access, target: str) -> Filed:
        session = await access.use(lambda library, owner: library.restore(owner, target))
        return Filed(status="restored", session_id=session.id)

    async def do_delete(self, access: Access, session_id: str) -> Filed:
        with self._inboxes.closed(session_id):
            await self._inboxes.withdraw(session_id, turns.nonce())
            token = await self.while_held(
                session_id, access.use(lambda library, owner: library.delete(owner, session_id))
            )
            self._store.forget_session(session_id)
        return Filed(status="deleted", recoverable=True, restore_token=token)

    async def while_held(self, session_id: str, work: Coroutine[Any, Any, str]) -> str:
        """We hold the session's place while its file moves, so that no Pi has it or can open it."""
        async with self._deleting:
            vacate = asyncio.create_task(self._vacate(session_id))
            try:
                await asyncio.wait_for(holders.claim(self._bus, session_id, os.getpid()), _VACATE_SECONDS)
                vacate.cancel()
                return await work
            except TimeoutError:
                raise Fault(errors.OWNER_STILL_ALIVE, "The session's Pi did not exit. Try again.") from None
            finally:
                work.close()
                vacate.cancel()
                await asyncio.shield(holders.give_back(self._bus, session_id, os.getpid()))

    async def _vacate(self, session_id: str) -> None:
        with suppress(Fault):  # a person's Pi has no such op
            await self._bus.ask(agent.VACATE(None, to=agent.route_to(session_id)))

    # For the machine's owner

    async def release(self, access: Access, session_id: str) -> Resumable:
        _, session = await access.find(session_id, "command")
        holders.set_barred(session.id, True)
        place = supervisor.WorkerKey(agent.KEY_PREFIX + session.id, grace=5)
        await self._bus.ask(supervisor.RELEASE(place, timeout=access.remaining))
        return Resumable(session.id, cold_resume=False)

    async def reset(self, access: Access, session_id: str) -> Resumable:
        _, session = await access.find(session_id, "command")
        holders.set_barred(session.id, False)
        return Resumable(session.id, cold_resume=True)


def under_id(
    op: Operation[RequestT, OutcomeT, None],
    request: RequestT,
    owner: Principal,
    request_id: str,
    session: Session | None = None,
) -> Order[OutcomeT, None]:
    route = session and agent.route_to(session.id)
    return op(request, to=route, request_id=request_id or None, ids_of=owner.settings.principal)


def public(kind: type[PublicT], operation: str, request_id: str, outcome: Outcome) -> PublicT:
    """An outcome as its caller sees it: named, and without the fields that are between our workers."""
    public = msgspec.convert(msgspec.to_builtins(outcome), kind)
    public.request_id, public.operation = request_id or None, operation
    return public


def denial(fault: Fault) -> Outcome:
    if fault.code != errors.NOT_FOUND_OR_DENIED:
        raise fault
    return Outcome(status="rejected", reason=fault.code, message=fault.message)

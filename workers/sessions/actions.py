"""The operations that change a session. Each checks its grant, and then runs under the caller's ticket."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec

from ...bus import errors
from ...bus.contracts import agent, sessions, supervisor
from ...bus.contracts.session_tools import BashArgs, CreateArgs, DeleteArgs, SendArgs, StopArgs
from ...bus.contracts.sessions import Change, Filed, Outcome, Resumable, Sent, ShellRun, Stopped
from ...bus.errors import Fault
from ...bus.operation import Operation, Order, RequestT
from ..lib.grants import Permission
from ..lib.owner_file import Principal
from ..lib.pi_files.catalog import Session
from ..lib.pi_live import holders
from ..lib.runtime import Worker
from . import launching
from .access import Access
from .reading import Reader
from .receipts import OutcomeT, Receipts, conflict
from .text import page_text

_PERMISSIONS: dict[str, Permission] = {"send": "send", "stop": "command", "bash": "bash", "delete": "delete"}
_VACATE_SECONDS = 60
_HANDOVER_TRIES = 3
_ADMISSION_SHARE = 0.8  # of a send's timeout may go on waiting for an earlier prompt's acknowledgement

PublicT = TypeVar("PublicT", bound=Outcome)


class Actions:
    def __init__(self, worker: Worker, reader: Reader) -> None:
        self._bus, self._reader, self._receipts = worker.bus, reader, Receipts(worker)
        self._deleting = asyncio.Lock()  # all our claims are in one process's name

    async def send(self, access: Access, args: SendArgs) -> Sent:
        def order(owner: Principal, session: Session) -> Order[agent.Admitted, None]:
            profile, patience = (
                launching.profile_of(owner.settings),
                args.timeout_ms / 1000 * _ADMISSION_SHARE,
            )
            prompt = agent.Prompt(args.text or "", args.mode, profile, patience, session.id)
            return _under_id(agent.SEND, prompt, owner, args.request_id, session)

        try:
            session, admitted = await self._once(
                access, "send", args, order, self._to_pi, args.timeout_ms / 1000, only_fetch=args.text is None
            )
        except Fault as fault:
            return _public(Sent, "send", args.request_id, _denial(fault))
        sent = _public(Sent, "send", args.request_id, admitted)
        if admitted.mark and args.wait_ms:
            await self._reader.add_answer(access, session, args, sent, admitted.mark)
        return sent

    async def bash(self, access: Access, args: BashArgs) -> ShellRun:
        def order(owner: Principal, session: Session) -> Order[agent.ShellResult, None]:
            shell = agent.Shell(args.command or "", launching.profile_of(owner.settings), session.id)
            return _under_id(agent.BASH, shell, owner, args.request_id, session)

        session, result = await self._once(
            access, "bash", args, order, self._to_pi, args.timeout_ms / 1000, only_fetch=args.command is None
        )
        await access.require(session, "bash")
        run = _public(ShellRun, "bash", args.request_id, result)
        if result.text is not None:
            run.output_available = True
            run.output, run.output_complete = page_text(result.text, args.request_id, args, run)
        return run

    async def stop(self, access: Access, args: StopArgs) -> Stopped:
        def order(owner: Principal, session: Session) -> Order[agent.Halted, None]:
            return _under_id(agent.STOP, agent.Stop(session.id), owner, args.request_id, session)

        async def perform(
            access: Access, owner: Principal, session: Session, order: Order[agent.Halted, None]
        ) -> agent.Halted:
            try:
                return (await self._bus.ask(order)).value
            except Fault as fault:
                if fault.code != errors.NOT_RUNNING:
                    raise
            # Stored as well, or a repeat would stop a later run.
            change = Change(access.context, session.id)
            skip = _under_id(sessions.COMMIT_SKIPPED_STOP, change, owner, args.request_id)
            return (await self._bus.ask(skip)).body(agent.Halted)

        session, halted = await self._once(access, "stop", args, order, perform, args.timeout_ms / 1000)
        await access.require(session, "command")
        stopped = _public(Stopped, "stop", args.request_id, halted)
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
            return _public(Filed, "create", args.request_id, _denial(fault))
        change = Change(access.context, args.folder_id, folder, owner.settings.session_roots[0])
        order = _under_id(sessions.COMMIT_CREATE, change, owner, args.request_id)
        created = await self._receipts.outcome(
            access, Filed, self._perform(order), order.ticket, access.remaining, partial(asyncio.sleep, 0)
        )
        return _public(Filed, "create", args.request_id, created)

    async def delete(self, access: Access, args: DeleteArgs) -> Filed:
        def order(owner: Principal, session: Session) -> Order[Filed, None]:
            return _under_id(
                sessions.COMMIT_DELETE, Change(access.context, session.id), owner, args.request_id
            )

        try:
            _, outcome = await self._once(
                access,
                "delete",
                args,
                order,
                lambda _a, _o, _s, order: self._perform(order),
                access.remaining,
            )
        except Fault as fault:
            outcome = _denial(fault)
        return _public(Filed, "delete", args.request_id, outcome)

    async def restore(self, access: Access, target: str, request_id: str) -> Filed:
        owner = await access.use(lambda _, owner: owner)
        order = _under_id(sessions.COMMIT_RESTORE, Change(access.context, target), owner, request_id)
        return _public(Filed, "restore", request_id, await self._perform(order))

    async def _perform(self, order: Order[OutcomeT, None]) -> OutcomeT:
        return (await self._bus.ask(order)).value

    async def _once(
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
            raise conflict(ticket.id)
        return session, outcome

    async def _to_pi(
        self, access: Access, owner: Principal, session: Session, order: Order[OutcomeT, None]
    ) -> OutcomeT:
        """Send an order to the session's Pi, which is started if need be."""
        obstacle = None
        try:
            order.route = launching.route_for(access.context, owner.settings, session)
        except Fault as fault:  # it is none for a replay, or for a Pi that is running
            obstacle, order.options["start"] = Fault(fault.code, fault.message, untouched=True), False
        for _ in range(_HANDOVER_TRIES):
            try:
                return await self._perform(order)
            except Fault as fault:
                if obstacle and fault.code == errors.NOT_RUNNING:
                    raise obstacle from None
                if obstacle or not await self._make_way(session, fault):
                    raise
        return await self._perform(order)

    async def _make_way(self, session: Session, refusal: Fault) -> bool:
        """Whether to try again: an idle Pi of ours that would not serve gives way to one that will."""
        if refusal.code not in (errors.RUNTIME_PROFILE_DIFFERS, errors.HANDOFF_PENDING):
            return False
        holder = (await holders.by_session(self._bus)).get(session.id)
        if holder and holder.kind == "pi":
            if holder.busy:
                return False
            if refusal.code == errors.RUNTIME_PROFILE_DIFFERS and not holder.claimed_by:
                await self._bus.ask(supervisor.RELEASE(supervisor.WorkerKey(holder.key, agent.SEND.timeout)))
        return True

    # The far end of the COMMIT operations

    async def do_skip_stop(self, _access: Access, _session_id: str) -> Filed:
        return Filed(status="skipped", reason="not_running", message="No Pi is running this session.")

    async def do_create(self, access: Access, folder_id: str) -> Filed:
        session = await access.use(lambda library, owner: library.create(owner, folder_id))
        return Filed(status="created", session_id=session.id)

    async def do_restore(self, access: Access, target: str) -> Filed:
        session = await access.use(lambda library, owner: library.restore(owner, target))
        return Filed(status="restored", session_id=session.id)

    async def do_delete(self, access: Access, session_id: str) -> Filed:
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
        return Filed(status="deleted", recoverable=True, restore_token=token)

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


def _under_id(
    op: Operation[RequestT, OutcomeT, None],
    request: RequestT,
    owner: Principal,
    request_id: str,
    session: Session | None = None,
) -> Order[OutcomeT, None]:
    route = session and agent.route_to(session.id)
    return op(request, to=route, request_id=request_id or None, ids_of=owner.settings.principal)


def _public(kind: type[PublicT], operation: str, request_id: str, outcome: Outcome) -> PublicT:
    """An outcome as its caller sees it: named, and without the fields that are between our workers."""
    public = msgspec.convert(msgspec.to_builtins(outcome), kind)
    public.request_id, public.operation = request_id or None, operation
    return public


def _denial(fault: Fault) -> Outcome:
    if fault.code != errors.NOT_FOUND_OR_DENIED:
        raise fault
    return Outcome(status="rejected", reason=fault.code, message=fault.message)

"""Creating, listing and deleting sessions."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from weakref import WeakValueDictionary

from msgspec import structs

from ...bus import errors
from ...bus.contracts import agents, driver, fifo, procedures, supervisor
from ...bus.errors import Fault, Refused
from ...bus.operation import Empty
from ...bus.system import repositories
from ...bus.system.logs import Log
from ...bus.wire import Caller
from ..config import profiles
from ..config.grants import not_found
from ..config.loader import Config
from ..runtime.git import Git
from ..runtime.worker import Worker
from . import kinds, turn_rules
from .drivers import Driver, require_nameable
from .inbox import Inboxes
from .lookup import Lookup
from .request import Request
from .sandbox import confinement, rights
from .store import OfJob, SessionRecord, SessionStore, storable
from .transcripts import Transcript
from .turns import Turns
from .worktrees import changes, making, moves, removal

_NAME = re.compile(r"[^\W_][\w.-]{0,63}")


def limits_for_new_session(request: Request, profile: str | None) -> Caller | None:
    """Its creator's profiles, and the one that is named. Raises Fault if that is no profile."""
    creator = request.job.caller
    bound = Caller().narrowed(creator.name, creator.profiles)
    if profile is not None and all(known.name != profile for known in bound.profiles):
        bound = bound.narrowed(profile, profiles.find(Config(request.context, tolerant=True), profile))
    return bound if bound.profiles else None


class Sessions:
    def __init__(
        self,
        worker: Worker,
        store: SessionStore,
        lookup: Lookup,
        inboxes: Inboxes,
        turns: Turns,
        driver_of: Callable[[str], Driver],
    ) -> None:
        self._worker, self._store, self._lookup = worker, store, lookup
        self._inboxes, self._turns, self._driver_of = inboxes, turns, driver_of
        self._naming = WeakValueDictionary[tuple[str, str], asyncio.Lock]()  # by scope and name

    async def create(self, request: Request, wanted: agents.Create, job: OfJob | None = None) -> agents.Agent:
        def made() -> SessionRecord | None:
            """By an earlier dispatch of this request."""
            return next((s for s in self._store.sessions.values() if s.key == request.job.key), None)

        notices: Sequence[str] = ()
        with errors.before_any_effect():
            if not (session := made()):
                draft = await self._draft(request, wanted, job)
                shown = {
                    "kind": wanted.kind,
                    "model": wanted.model,
                    "folder": wanted.folder,
                    "worktree": wanted.worktree,
                    "base": wanted.base,
                }
                await self._lookup.approve(request, draft, "create", **shown)
                async with self._naming.setdefault((draft.scope, wanted.name), asyncio.Lock()):
                    if not (session := made()):
                        session, notices = draft, await self._make(request, draft, wanted.base)
        return structs.replace(self.describe(session), notices=[*notices])

    async def vet(self, request: Request, wanted: agents.Create) -> None:
        """Raises Fault if such a session could not be made. This makes nothing."""
        await self._usable_kind(request, await self._draft(request, wanted), request.context.env)

    async def _draft(
        self, request: Request, wanted: agents.Create, job: OfJob | None = None
    ) -> SessionRecord:
        """The session as it will be, but for its ID and its worktree."""
        context, owner = request.context, await request.owner()
        if not _NAME.fullmatch(wanted.name) or wanted.name.startswith((driver.PI_IDS, driver.ACP_IDS)):
            rule = "1 to 64 letters, digits, dots, dashes and underscores, and may not begin like an ID"
            raise Refused(errors.INVALID_ARGUMENT, f"A session's name must be {rule}.")
        for what, value in (("folder", wanted.folder), ("model", wanted.model), ("mode", wanted.mode)):
            if "\0" in (value or "") or (what == "model" and (value or "").startswith("-")):
                raise Refused(errors.INVALID_ARGUMENT, f"{value!r} cannot be the name of a {what}.")
        if wanted.base is not None and wanted.worktree is None:
            raise Refused(
                errors.INVALID_ARGUMENT, "--base says where a new branch starts. Name that with --worktree."
            )
        by_id = {folder.id: folder.path for folder in owner.settings.folders}
        folder = os.path.realpath(by_id.get(wanted.folder or "") or context.path(wanted.folder or "."))
        if "new_session" not in owner.grants.in_repository(folder):
            raise not_found("folder")
        if not os.path.isdir(folder):
            raise Refused(errors.NOT_FOUND, f"There is no folder {folder}.")
        require_nameable(folder)
        if wanted.mode and context.model:
            raise Refused(errors.DENIED, "Only the owner chooses a permission mode.")
        creator = self._lookup.calling_session(context)
        confined = creator if creator and creator.sandbox != "off" else None
        may_go_unasked = (confined and confined.permissions == "allow") or (
            job and wanted.sandbox not in (None, "off")
        )
        if (
            wanted.permissions == "allow"
            and (context.model or request.job.caller.session)
            and not may_go_unasked
        ):
            raise Refused(errors.DENIED, "Only the owner lets a session's tools run unasked.")
        limits = limits_for_new_session(request, wanted.profile)
        usual = creator.chosen_rules if creator else agents.Rules()
        covering = self._inboxes.budgets.covering(creator.id) if creator else []
        left = [
            max(1, (holder.token_budget or 0) - self._inboxes.budgets.used(holder)) for holder in covering
        ]
        return SessionRecord(
            id="",
            key=request.job.key,
            folder=folder,
            kind=wanted.kind,
            name=wanted.name,
            scope=self._lookup.scope(context),
            model=wanted.model,
            mode=wanted.mode,
            branch=wanted.worktree,
            creator=confined.creator if confined else owner.settings.principal if context.served else None,
            origin=confined.origin if confined else storable(context),
            created_at=time.time(),
            limits=limits,
            permissions="refuse" if creator and creator.permissions == "refuse" else wanted.permissions,
            token_budget=min(filter(None, [wanted.token_budget, *left]), default=None),
            sandbox=rights.level_for_child(confined, wanted) if confined else wanted.sandbox or "off",
            allowances=confined.allowances
            if confined
            else ()
            if creator
            else rights.allowances_of(limits, context),
            creators=(creator.id, *creator.creators) if creator else (),
            chosen_rules=turn_rules.chosen(
                wanted, usual, may_loosen=bool(job) or not (context.model or creator)
            ),
            job=job,
        )

    async def _make(self, request: Request, session: SessionRecord, base: str | None) -> Sequence[str]:
        """Complete the draft, and store it. Gives notices."""
        context, name = request.context, session.title
        # A handoff's receiver is a session or else a FIFO, so one name cannot be both.
        if name in self._lookup.nearby(context):
            fix = f"Choose another name, or run `pipeyard agent delete {name}`."
            raise Refused(errors.NAME_TAKEN, f"There is a session named {name} already. {fix}")
        if any(box.name == name for box in (await self._worker.bus.ask(fifo.LIST(Empty(), context))).value):
            raise Refused(errors.NAME_TAKEN, f"{name} is the name of a FIFO. Choose another.")
        environments, git = self._inboxes.environments, Git(session.folder, context.env)
        env = environments.of(session.creators[0]) if session.creators else context.env
        kind, driving = await self._usable_kind(request, session, env or context.env)
        gaps = await confinement.require_possible(session, env or context.env)
        async with AsyncExitStack() as held:
            if session.branch is None:
                session.base, notices = await changes.start_of(git), ()
            else:
                notices = await held.enter_async_context(making.place(git, session, base, kind.guards))
            await driving.begin(request, session)
            try:
                gaps += await confinement.begin(session, structs.replace(context, env=env or context.env))
                if env is not None:
                    environments.replace(session, env)
                self._store.save_session(session)
            except Fault:
                environments.forget(session.id)
                confinement.forget(session)
                raise
        return [*notices, *gaps]

    async def _usable_kind(
        self, request: Request, session: SessionRecord, env: dict[str, str]
    ) -> tuple[kinds.AgentKind, Driver]:
        context = request.context
        kind = kinds.kind_named(session.kind, context)
        driving = self._driver_of(driver.PI_IDS if kind.driver == "pi" else driver.ACP_IDS)
        try:
            driving.require_usable(await request.owner(), structs.replace(context, env=env), session)
        except Fault as fault:
            if session.kind != "pi" or fault.code != errors.RUNTIME_START_FAILED:
                raise
            raise Refused(fault.code, f"{fault.message} {kinds.those_installed(context)}") from None
        return kind, driving

    async def recap(self, _: Request, since: float) -> list[agents.Recap]:
        status, recaps = await procedures.status(self._worker.bus), list[agents.Recap]()
        for session in self._store.sessions.values():
            if not session.job:
                ended = self._store.ended_since(session.id, since)
                turns = map(self._inboxes.shown, [*ended, *self._inboxes.turns_of(session.id)])
                seconds = sum(record.life.seconds for record in ended)
                recaps.append(agents.Recap(self.describe(session, status), [*turns], seconds))
        return recaps

    async def list(self, request: Request, query: agents.AgentsQuery) -> list[agents.Agent]:
        sessions = self._store.sessions if query.everywhere else self._lookup.nearby(request.context)
        readable = await self._lookup.readable(
            request, [session for session in sessions.values() if session.name]
        )
        status = await procedures.status(self._worker.bus)
        return [self.describe(session, status) for session in readable]

    def describe(self, session: SessionRecord, status: supervisor.Status | None = None) -> agents.Agent:
        described = agents.Agent(
            name=session.name,
            id=session.id,
            kind=session.kind,
            folder=session.folder,
            project=session.scope or session.folder,
            job=session.job and session.job.id,
            branch=session.branch,
            base=session.base,
            model=session.reported_model or session.model,
            mode=session.reported_mode or session.mode,
            last_turn=(last := self._store.last_to_end(session.id)) and last.life.state,
            last_activity=Transcript(session.id).changed_at,
            conversation=self._driver_of(session.id).conversation(session),
            rules=session.rules,
            sandbox=session.sandbox,
            created_at=session.created_at,
            profile=session.limits and session.limits.name,
            permissions=session.permissions,
            token_budget=session.token_budget,
            tokens_used=session.token_budget and self._inboxes.budgets.used(session),
        )
        if bad := self._store.last_mishap(session.id):
            life = bad.life
            described.last_mishap = agents.Mishap(bad.id, life.state, life.reason, life.ended_at or 0)
        if (worker := status and status.worker(driver.route_to(session.id).key)) and worker.pid:
            described.live = True
            if worker.busy:
                described.state, described.doing = "running", worker.session.doing if worker.session else ""
        if waiting := self._inboxes.turns_of(session.id):
            head = self._inboxes.shown(self._inboxes.head(session.id) or waiting[0])
            described.hold, described.cause, described.until = head.hold, head.cause, head.until
            described.held = len(self._inboxes.needing_person(session.id))
            described.queued = sum(not record.life.is_with_agent for record in waiting)
            described.doing = head.reason or described.doing
            if head.state in ("running", "waiting") or (head.state == "queued" and described.state == "idle"):
                described.state = head.state
        if visitor := self._store.visitor(session.id):
            described.hold, described.doing = (
                described.hold or "visit",
                described.doing or visitor.whereabouts,
            )
        return described

    async def delete(
        self, request: Request, session: SessionRecord, *, force: bool = False
    ) -> tuple[agents.Deleted, str | None]:
        """Also the token that restores its conversation, if one does."""
        await self._lookup.approve(request, session, "delete", force=force)
        await self._driver_of(session.id).require_ours(session)
        return await self._worker.to_the_end(self._delete(request, session, force))

    async def delete_but_for_worktree(self, request: Request, session: SessionRecord) -> None:
        await self._worker.to_the_end(self._forget(request, session))

    async def _delete(
        self, request: Request, session: SessionRecord, force: bool
    ) -> tuple[agents.Deleted, str | None]:
        deleted, token = await self._forget(request, session)
        if session.branch is not None:
            deleted.notices.append(await self._give_up_worktree(session, request.context.env, force))
        return deleted, token

    async def _forget(self, request: Request, session: SessionRecord) -> tuple[agents.Deleted, str | None]:
        self._store.require_no_visitor(session.id)
        with self._inboxes.paused(session.id, closed=True):
            deleted = agents.Deleted(
                self.describe(session), (await self._turns.stop(session)).turns.withdrawn, []
            )
            if token := await self._driver_of(session.id).remove(request, session):
                deleted.notices.append(
                    f"Pi's file is in the trash: `pipeyard pi restore {session.id}` brings it back."
                )
            env = self._inboxes.environments.of(session.id) or request.context.env
            deleted.notices += await confinement.end(session, env)
            try:
                self._inboxes.environments.forget(session.id)
                self._store.forget_session(session.id)
            except Refused as refusal:  # its agent is gone by now
                raise Fault(refusal.code, refusal.message) from None
            Transcript(session.id).delete()
            Log(session.id).delete()
        return deleted, token

    async def _give_up_worktree(self, session: SessionRecord, env: dict[str, str], force: bool) -> str:
        if not (session := await moves.followed(session, env)).worktree:
            return f"The worktree of {session.branch} is kept, as Pipeyard has no record of making it."

        def user(roots: Sequence[str]) -> str | None:
            others = (s for s in self._store.sessions.values() if s.name or self._inboxes.head(s.id))
            there = (s.title for s in others for root in roots if repositories.is_within(s.folder, root))
            return next(there, None)

        return await removal.give_up(session, env, user, force=force)

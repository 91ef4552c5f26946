"""Named sessions: creating, listing and deleting them."""

import asyncio
import os
import re
import time
from contextlib import suppress
from typing import cast

from ...bus import errors, origin
from ...bus.aclient import AsyncClient
from ...bus.contracts import agent, fifo, flows, supervisor, turns
from ...bus.errors import Refused
from ...bus.operation import LOCAL_IDS
from ..lib import agent_kinds
from ..lib.grants import not_found
from ..lib.owner_file import Principal
from ..lib.pi_files import files
from ..lib.pi_files.catalog import identify
from ..lib.transcripts import Transcript
from . import launching, limits, worktrees
from .access import Access
from .actions import Actions
from .finding import Finder, require_no_pi_limits
from .inbox import Inboxes
from .store import SessionRecord, SessionStore, key_of, storable
from .turn_operations import Turns

_NAME = re.compile(r"[^\W_][\w.-]{0,63}")


class Roster:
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
        # Git does not like two new worktrees at once, nor we two of one name, or one in a worktree that is going.
        self._changing = asyncio.Lock()

    async def create(self, access: Access, wish: turns.Create) -> turns.Agent:
        context = access.context
        if not _NAME.fullmatch(wish.name) or wish.name.startswith((agent.PI_IDS, agent.ACP_IDS)):
            rule = "1 to 64 letters, digits, dots, dashes and underscores, and may not begin like an ID"
            raise Refused(errors.INVALID_ARGUMENT, f"A session's name must be {rule}.")
        for field, value in (("folder", wish.folder), ("model", wish.model), ("mode", wish.mode)):
            if "\0" in (value or ""):
                raise Refused(errors.INVALID_ARGUMENT, f"{value!r} cannot be a {field}.")
        owner = await access.use(lambda _, owner: owner)
        key = key_of(owner.settings.principal if context.served else LOCAL_IDS, wish.request_id, wish.nonce)
        await self._finder.gate.require_visible(access, wish.name)
        if all(session.key != key for session in self._store.sessions.values()):
            shown = {"kind": wish.kind, "model": wish.model, "folder": wish.folder, "worktree": wish.worktree}
            await self._finder.gate.admit(access, wish.name, "create", **shown)
        async with self._changing:
            asked = self._choices(wish)
            if earlier := next((s for s in self._store.sessions.values() if s.key == key), None):
                if asked != earlier.asked:
                    raise errors.conflict(wish.request_id or "")
                return self._describe(earlier, await flows.status(self._bus))
            session = await self._prepare(access, owner, wish)
            session.key, session.asked = key, asked
            self._store.save_session(session)
        self._inboxes.named_by(session.id, context)
        return self._describe(session, None)

    def _choices(self, wish: turns.Create) -> str:
        context, bound = wish.context, limits.for_new_session(wish.context)
        place = (self._finder.scope(context), wish.folder and context.path(wish.folder), wish.worktree)
        rights = (wish.mode, wish.permissions, wish.token_budget, bound and bound.name)
        return ascii((wish.name, wish.kind, wish.model, place, rights))

    async def _prepare(self, access: Access, owner: Principal, wish: turns.Create) -> SessionRecord:
        context = access.context
        by_id = {folder.id: folder.path for folder in owner.settings.folders}
        folder = os.path.realpath(by_id.get(wish.folder or "") or context.path(wish.folder or "."))
        if "new_session" not in owner.grants.in_repository(folder):
            raise not_found("folder")
        if not os.path.isdir(folder):
            raise Refused(errors.NOT_FOUND, f"There is no folder {folder}.")
        if wish.mode and context.model:
            raise Refused(errors.DENIED, "Only the owner chooses a permission mode.")
        job = origin.CURRENT.get()
        if wish.permissions == "allow" and (context.model or (job and job.caller.session)):
            raise Refused(errors.DENIED, "Only the owner lets a session's tools run unasked.")
        if (wish.model or "").startswith("-"):
            raise Refused(errors.INVALID_ARGUMENT, f"{wish.model!r} cannot be the name of a model.")
        await self._require_free(access, wish.name)
        kind = launching.kind_named(wish.kind, context)
        if kind.driver == "acp":
            require_no_pi_limits(owner)
            agent_kinds.program_of(kind, folder, context.env | kind.env)
        elif wish.mode:
            raise Refused(errors.INVALID_ARGUMENT, "Pi has no permission modes. Leave out --mode.")
        else:
            launching.pi_program(context)
        session = SessionRecord(
            id=agent.ACP_IDS + os.urandom(16).hex(),
            folder=folder,
            kind=wish.kind,
            name=wish.name,
            scope=self._finder.scope(context),
            model=wish.model,
            mode=wish.mode,
            branch=wish.worktree,
            creator=owner.settings.principal if context.served else None,
            origin=storable(context),
            created_at=time.time(),
            limits=limits.for_new_session(context),
            permissions=wish.permissions,
            token_budget=wish.token_budget,
        )
        if wish.worktree is not None:
            session.folder, session.made_worktree = await worktrees.provide(
                folder, wish.worktree, context.env
            )
        if kind.driver == "pi":
            root, flat = owner.settings.session_roots[0], owner.settings.flat_root
            file = await access.use(lambda _library, _owner: files.create(root, session.folder, flat=flat))
            session.id, session.path = file.id, file.path
        return session

    async def _require_free(self, access: Access, name: str) -> None:
        """A handoff's receiver is a session or else a FIFO, so one name cannot be both."""
        if name in self._finder.nearby(access.context):
            fix = f"Choose another name, or run `pipeyard agent delete {name}`."
            raise Refused(errors.NAME_TAKEN, f"There is a session named {name} already. {fix}")
        if any(
            box.name == name for box in (await self._bus.ask(fifo.LIST(fifo.FifoQuery(access.context)))).value
        ):
            raise Refused(errors.NAME_TAKEN, f"{name} is the name of a FIFO. Choose another.")

    async def list(self, access: Access, query: turns.AgentsQuery) -> list[turns.Agent]:
        """This starts no agent."""
        sessions = self._store.sessions if query.everywhere else self._finder.nearby(access.context)
        readable = await self._finder.readable(
            access, [session for session in sessions.values() if session.name]
        )
        status = await flows.status(self._bus)
        return [self._describe(session, status) for session in readable]

    def _describe(self, session: SessionRecord, status: supervisor.Status | None) -> turns.Agent:
        described = turns.Agent(
            name=session.name,
            id=session.id,
            kind=session.kind,
            folder=session.folder,
            branch=session.branch,
            model=session.reported_model or session.model,
            mode=session.reported_mode or session.mode,
            last_turn=cast(turns.TurnState | None, self._store.last_state(session.id, ended=True)),
            created_at=session.created_at,
            profile=session.limits and session.limits.name,
            permissions=session.permissions,
            token_budget=session.token_budget,
            tokens_used=limits.tokens_used(self._store, session),
        )
        if (worker := status and status.worker(agent.route_to(session.id).key)) and worker.pid:
            described.live = True
            if worker.busy:
                described.state, described.doing = "running", worker.session.doing if worker.session else ""
        if waiting := [record.turn for record in self._inboxes.turns_of(session.id)]:
            head = next((turn for turn in waiting if turn.started_at), waiting[0])
            described.queued = sum(not turn.started_at for turn in waiting)
            described.doing = head.reason or described.doing
            if head.state in ("running", "waiting") or (head.state == "queued" and described.state == "idle"):
                described.state = head.state
        return described

    async def delete(self, access: Access, name: str) -> turns.Deleted:
        session = (await self._finder.reach(access, name, "delete")).session
        await self._finder.gate.admit(access, session.id, "delete")

        async def close_and_delete() -> turns.Deleted:
            with self._inboxes.closed(session.id):
                return await self._delete(access, session)

        return await self._inboxes.to_the_end(close_and_delete())

    async def _delete(self, access: Access, session: SessionRecord) -> turns.Deleted:
        described, notices = self._describe(session, None), list[str]()
        withdrawal = await self._turns.stop_session(session)
        if session.path:
            if file := identify(session.path):
                await self._actions.while_held(
                    session.id, access.use(lambda _library, _owner: files.trash(file))
                )
                notices.append(
                    f"Pi's file is in the trash: `pipeyard pi restore {session.id}` brings it back."
                )
        else:
            await self._bus.ask(
                supervisor.RELEASE(supervisor.WorkerKey(agent.route_to(session.id).key, grace=0))
            )
        self._store.forget_session(session.id)
        Transcript(session.id).delete()
        with suppress(FileNotFoundError):
            os.unlink(agent_kinds.conversation_file(session.id))
        if path := session.made_worktree:
            notices.append(await self._give_up_worktree(path, access.context.env))
        return turns.Deleted(described, withdrawal.withdrawn, notices)

    async def _give_up_worktree(self, path: str, env: dict[str, str]) -> str:
        async with self._changing:
            for other in self._store.sessions.values():
                if other.name and (other.folder + os.sep).startswith(path + os.sep):
                    return f"The worktree {path} is kept, as {other.title} works there."
            return await worktrees.remove_if_clean(path, env)

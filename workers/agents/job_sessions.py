"""The sessions that jobs make. Their prompts take the one way into an inbox, but the job sets their bounds."""

from msgspec import structs

from ...bus import errors
from ...bus.contracts import agents, driver, supervisor
from ...bus.contracts.job_sessions import Diff, NewSession, Prompt, Removal, Session, Use, Workplace
from ...bus.errors import Refused
from ...bus.operation import Empty
from ...bus.system import repositories
from ..config.grants import not_found
from ..runtime.worker import Worker
from . import delivery, turn_rules
from .inbox import Inboxes
from .named_sessions import Sessions
from .read_turns import Stories
from .request import Request
from .sandbox import confinement, repository
from .store import OfJob, SessionRecord, SessionStore
from .turn_states import Life
from .turns import Turns
from .worktrees import changes, making, moves

_ALL_TURNS = 1000


class JobSessions:
    def __init__(
        self,
        worker: Worker,
        store: SessionStore,
        inboxes: Inboxes,
        turns: Turns,
        sessions: Sessions,
        stories: Stories,
    ) -> None:
        self._bus, self._store, self._inboxes = worker.bus, store, inboxes
        self._turns, self._sessions, self._stories = turns, sessions, stories

    def _find(self, named: Session) -> SessionRecord | None:
        made = (s for s in self._store.sessions.values() if s.job and s.job.id == named.job)
        return next((session for session in made if session.name == named.name), None)

    def _require(self, named: Session) -> SessionRecord:
        if not (session := self._find(named)):
            raise Refused(errors.NOT_FOUND, f"The session {named.name} was deleted.")
        return session

    async def grant(self, request: Request, folder: str) -> str:
        owner = await request.owner()
        if "new_session" not in owner.grants.in_repository(folder):
            raise not_found("folder")
        return owner.settings.principal

    async def vet(self, request: Request, wanted: agents.Create) -> Empty:
        await self._sessions.vet(request, wanted)
        return Empty()

    async def create(self, request: Request, new: NewSession) -> Empty:
        if not self._find(new):
            await self._sessions.create(request, new.wanted, OfJob(new.job, new.job_name))
        return Empty()

    async def send(self, request: Request, prompt: Prompt) -> str:
        session = self._require(prompt)
        if sent := self._turns.made_by(request, session):
            return sent.id
        self._store.change_session(
            session.id,
            chosen_rules=structs.replace(session.rules, max_time=prompt.seconds, keep_env=prompt.keep_env),
            token_budget=prompt.tokens and session.tokens_used + prompt.tokens,
        )
        text, mends, last = prompt.text, None, self._store.turn(prompt.goes_on_with)
        if last and (last.mends or last.life.started_at):
            mends = last.mends or last.id
            text = turn_rules.to_go_on(last.life, None if last.mends else self._store.text(last))
        elif last and last.life.ending == "interrupted":
            text = turn_rules.to_go_on(last.life, text)
        return (await self._turns.submit(request, self._require(prompt), text, Life(), mends=mends)).id

    async def visit(self, request: Request, named: Session) -> Workplace:
        env, id = request.context.env, self._require(named).id
        while self._inboxes.is_moving(id):  # a person may have sent it a prompt of their own
            await self._inboxes.changed()
        session = await moves.followed(self._require(named), env)
        if making.is_lost(session):
            await delivery.make_way(self._bus, session.id)
            await making.prepare(session, env)
        for notice in await confinement.exchange(session, env):
            if notice.startswith(repository.NOT_EXCHANGED):
                raise Refused(errors.GIT_FAILED, notice)
        return Workplace(
            session.root, confinement.private_folder(session) if session.sandbox != "off" else ""
        )

    async def park(self, _: Request, named: Session) -> list[Use]:
        if not (session := self._find(named)):
            return []
        if self._inboxes.turns_of(session.id):
            await self._turns.stop(session)
        await delivery.make_way(self._bus, session.id)
        self._store.change_session(
            session.id, chosen_rules=agents.Rules(max_wait=session.rules.max_wait), token_budget=None
        )
        if (changed := self._find(named)) and (env := self._inboxes.environments.of(session.id)):
            self._inboxes.environments.store(changed, env)
        return [
            Use(
                turn=record.id,
                has_begun=bool(record.life.started_at),
                seconds=record.life.seconds,
                tokens=record.tokens,
                cost=record.usage.costs if record.usage else {},
            )
            for record in self._store.ended_since(session.id, 0)
        ]

    async def release(self, request: Request, named: Session) -> Empty:
        if session := self._find(named):
            await self._turns.resume(request, session, agents.Resume(named.name))
        return Empty()

    async def read(self, request: Request, named: Session) -> list[agents.Story]:
        if not (session := self._find(named)):
            return []
        return await self._stories.read(request, session, agents.Reading(named.name, _ALL_TURNS))

    async def diff(self, request: Request, diff: Diff) -> agents.Changes:
        session = structs.replace(self._require(diff), base=diff.base)
        return await changes.of(session, request.context, with_patch=diff.with_patch)

    async def delete(self, request: Request, removal: Removal) -> Empty:
        session = self._find(removal)
        for other in self._store.sessions.values():
            is_there = removal.root and repositories.is_within(other.folder, removal.root)
            if is_there and other is not session and other.name:
                raise Refused(errors.SESSION_BUSY, f"The session {other.title} works there.")
        if session:
            await self._sessions.delete_but_for_worktree(request, session)
            # Or `status` would list a worker for each task that there has ever been.
            worker = supervisor.WorkerKey(driver.route_to(session.id).key, replaced=True)
            await self._bus.ask(supervisor.RELEASE(worker))
        return Empty()

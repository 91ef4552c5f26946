"""Which session a caller means, and whether it may reach it."""

import os
import re

from ...bus import errors, rules
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import approvals, driver
from ...bus.errors import Refused
from ...bus.operation import Verb
from ...bus.system import launch, repositories
from ...bus.system.repositories import is_within
from ..config.grants import EVERYTHING, Resource, decide, not_found
from .pi.files.catalog import Session
from .pi.session_files import SessionFiles
from .request import Request
from .store import SessionRecord, SessionStore

_ID = re.compile(f"(?:{driver.PI_IDS}|{driver.ACP_IDS})[0-9a-f]*")
_ID_LENGTH = 35


def _resource(session: SessionRecord) -> Resource:
    return Resource(session.id, session.title, session.folder)


class Lookup:
    def __init__(self, bus: AsyncClient, store: SessionStore, library: SessionFiles) -> None:
        self._bus, self._store, self._library = bus, store, library

    def calling_session(self, context: Context) -> SessionRecord | None:
        """The session of ours in which the caller runs."""
        return self._store.sessions.get(context.env.get(launch.SESSION, ""))

    def scope(self, context: Context) -> str:
        own = self.calling_session(context)
        return own.scope if own and own.scope else repositories.scope_of(context.cwd)

    def nearby(self, context: Context) -> dict[str, SessionRecord]:
        """The named sessions of the caller's repository; then those that work there, or were named above it."""
        scope, cwd = self.scope(context), os.path.realpath(context.cwd)
        in_repository = repositories.checkout_around(cwd) is not None
        found: dict[str, SessionRecord] = {}
        for session in self._store.sessions.values():
            is_near = is_within(session.folder, scope) if in_repository else is_within(cwd, session.scope)
            if session.name and session.scope == scope:
                found[session.name] = session
            elif session.name and (is_near or session.folder == cwd):
                found.setdefault(session.name, session)
        return found

    def hides(self, id_or_name: str) -> bool:
        """Whether the caller's profiles deny it that session."""
        known = self._store.sessions.get(id_or_name)
        return rules.is_denied(rules.named_target("agent", known.title if known else id_or_name))

    def visible_names(self, context: Context) -> list[str]:
        return [name for name in self.nearby(context) if not self.hides(name)]

    async def id_of(self, request: Request, word: str) -> str | None:
        """The ID that a name, an ID or the beginning of one stands for. None for a name that no session has."""
        if not _ID.fullmatch(word):
            session = self.nearby(request.context).get(word)
            return session.id if session else None
        if len(word) >= _ID_LENGTH:
            return word
        named = [
            session
            for session in self._store.sessions.values()
            if session.name and session.id.startswith(word)
        ]
        ids = {session.id for session in await self.readable(request, named)}
        ids.update(await request.as_owner(lambda owner: self._library.ids_beginning(owner, word)))
        if len(ids) > 1:
            raise Refused(
                errors.INVALID_ARGUMENT,
                f"{len(ids)} sessions have IDs that begin {word}. Give more of the ID.",
            )
        if not ids:
            raise self._missing(request.context, word)
        return ids.pop()

    def _missing(self, context: Context, word: str) -> errors.Fault:
        if context.served:
            return not_found()
        if absence := self.absence(context, word):
            return Refused(errors.NOT_FOUND, absence)
        return errors.unknown("session", word, self.visible_names(context))

    def absence(self, context: Context, name: str) -> str:
        """Why a name that the caller has reason to use is no session's here. A client with grants may not probe."""
        if (context.served and not self.calling_session(context)) or self.hides(name):
            return ""
        if name in self._store.former_names(self.scope(context)):
            return f"The session {name} was deleted."
        for session in () if context.served else self._store.sessions.values():
            if session.name == name:
                return f"The session {name} belongs to {session.scope}. From here, name it {session.id}."
        return ""

    async def reach(
        self, request: Request, word: str, verb: Verb, *, in_trash: bool = False
    ) -> SessionRecord:
        """The session, if the caller may do this to it. For a change, `approve` follows. Raises Refused."""
        if not (session_id := await self.id_of(request, word)):
            raise self._missing(request.context, word)
        session = self._store.sessions.get(session_id)
        if not (session and session.name):
            file = await request.as_owner(
                lambda owner: self._library.locate(owner, session_id, in_trash=in_trash)
            )
            if not file:
                raise not_found()
            session = self.record_of(file)
        await self.require(request, session, verb)
        return session

    async def require(self, request: Request, session: SessionRecord, verb: Verb) -> None:
        caller, resource = request.job.caller, _resource(session)
        if not request.context.served or (verb == "send" and self.is_colleague(request.context, session)):
            ruling = decide(caller, EVERYTHING, verb, resource)
        else:
            ruling = await request.as_owner(lambda owner: decide(caller, owner.grants, verb, resource))
        if ruling.verdict == "deny":  # the supervisor says so, and records it
            await approvals.admit(self._bus, resource.target, None, request.remaining)

    async def approve(self, request: Request, session: SessionRecord, action: str, **details: object) -> None:
        """Returns once the owner has approved a change, if a profile wants that. Raises Refused."""
        shown = {"action": action} | {key: value for key, value in details.items() if value}
        await approvals.admit(self._bus, _resource(session).target, shown, request.remaining)

    def is_colleague(self, context: Context, other: SessionRecord) -> bool:
        """Sessions of one creator in one repository may hand work to each other with no grant."""
        own = self.calling_session(context)
        if context.confined and other.sandbox == "off":
            return False
        return bool(own and other.name and (own.creator, self.scope(context)) == (other.creator, other.scope))

    async def is_owner_of(self, request: Request, session: SessionRecord) -> bool:
        """The machine's owner, or the client that created it. A session with no name is its sender's."""
        context, origin = request.context, session.origin
        if not (session.name and (context.served or context.model)):
            return True
        if session.creators or not origin or (origin.served, origin.model) != (context.served, context.model):
            return False
        return not context.served or session.creator == (await request.owner()).settings.principal

    def record_of(self, file: Session) -> SessionRecord:
        """A Pi session with no name is stored only with its first turn."""
        return self._store.sessions.get(file.id) or SessionRecord(
            id=file.id, folder=file.cwd or "", path=file.path, limits=self._store.former_limits(file.id)
        )

    async def readable(self, request: Request, sessions: list[SessionRecord]) -> list[SessionRecord]:
        sessions = [session for session in sessions if not self.hides(session.id)]
        if not request.context.served:
            return sessions
        return await request.as_owner(
            lambda owner: [s for s in sessions if "read" in owner.grants.allowed(s.id, s.folder)]
        )

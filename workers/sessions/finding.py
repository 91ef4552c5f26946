"""Which session a caller means, and whether it may reach it."""

import os
import re
from dataclasses import dataclass

from ...bus import errors, origin
from ...bus.context import Context
from ...bus.contracts import agent
from ...bus.errors import Fault, Refused
from ...bus.operation import LOCAL_IDS
from ...bus.system import launch
from ..lib import repositories
from ..lib.grants import Permission, not_found
from ..lib.owner_file import Principal
from ..lib.pi_files.catalog import Session
from .access import Access
from .limits import Gate
from .store import SessionRecord, SessionStore

_ID = re.compile(f"(?:{agent.PI_IDS}|{agent.ACP_IDS})[0-9a-f]*")
_ID_LENGTH = 35
_OF_ITS_OWN: frozenset[Permission] = frozenset({"read", "send", "command"})


@dataclass(frozen=True)
class Reach:
    """A session, as one caller may use it."""

    session: SessionRecord
    ids_of: str  # whose request IDs the caller's are
    context: Context  # whose owner file limits an agent that is started for this caller
    sender: str


def scope_of(folder: str) -> str:
    checkout = repositories.checkout_around(folder)
    return repositories.main_folder(checkout) if checkout else os.path.realpath(folder)


def _within(folder: str, outer: str) -> bool:
    return folder == outer or folder.startswith(outer.rstrip(os.sep) + os.sep)


class Finder:
    def __init__(self, store: SessionStore, gate: Gate) -> None:
        self._store, self.gate = store, gate

    def calling_session(self, context: Context) -> SessionRecord | None:
        """The session of ours in which the caller runs."""
        return self._store.sessions.get(context.env.get(launch.SESSION, ""))

    def scope(self, context: Context) -> str:
        own = self.calling_session(context)
        return own.scope if own and own.scope else scope_of(context.cwd)

    def nearby(self, context: Context) -> dict[str, SessionRecord]:
        """The named sessions of the caller's repository; then those that work there, or were named above it."""
        scope, cwd = self.scope(context), os.path.realpath(context.cwd)
        in_repository = repositories.checkout_around(cwd) is not None
        found: dict[str, SessionRecord] = {}
        for session in self._store.sessions.values():
            if not session.name:
                continue
            if session.scope == scope:
                found[session.name] = session
            elif (
                _within(session.folder, scope) if in_repository else _within(cwd, session.scope)
            ) or session.folder == cwd:
                found.setdefault(session.name, session)
        return found

    def visible_names(self, context: Context) -> list[str]:
        return [name for name, session in self.nearby(context).items() if not self.gate.hides(session.id)]

    async def id_of(self, access: Access, word: str) -> str | None:
        """The ID that a name, an ID or the beginning of one stands for. None for a name that no session has."""
        if not _ID.fullmatch(word):
            session = self.nearby(access.context).get(word)
            return session.id if session else None
        if len(word) >= _ID_LENGTH:
            return word
        named = (session for session in self._store.sessions.values() if session.name)
        candidates = await self.readable(access, [s for s in named if s.id.startswith(word)])
        ids = {session.id for session in candidates}
        ids.update(await access.use(lambda library, owner: library.ids_beginning(owner, word)))
        if len(ids) > 1:
            message = f"{len(ids)} sessions have IDs that begin {word}. Give more of the ID."
            raise Refused(errors.INVALID_ARGUMENT, message)
        if not ids:
            raise self.missing(access.context, word)
        return ids.pop()

    def missing(self, context: Context, word: str) -> Fault:
        if context.served:
            return Refused(errors.NOT_FOUND_OR_DENIED, not_found().message)
        if absence := self.absence(context, word):
            return Refused(errors.NOT_FOUND, absence)
        return errors.unknown("session", word, self.visible_names(context))

    def absence(self, context: Context, name: str) -> str:
        """Why a name that the caller has reason to use is no session's here. A client with grants may not probe."""
        if (context.served and not self.calling_session(context)) or self.gate.hides(name):
            return ""
        if name in self._store.former_names(self.scope(context)):
            return f"The session {name} was deleted."
        for session in () if context.served else self._store.sessions.values():
            if session.name == name:
                return f"The session {name} belongs to {session.scope}. From here, name it {session.id}."
        return ""

    async def reach(self, access: Access, word: str, permission: Permission) -> Reach:
        """Raises Fault, marked untouched."""
        try:
            if not (session_id := await self.id_of(access, word)):
                raise self.missing(access.context, word)
            await self.gate.require_visible(access, session_id)
            session = self._store.sessions.get(session_id)
            if session and session.name:
                return await self._reach_named(access, session, permission)
            owner, found = await access.find(session_id, permission)
            return self._reach_as(access.context, owner, self.record_of(found))
        except Fault as fault:
            raise Refused(fault.code, fault.message) from None

    async def _reach_named(self, access: Access, session: SessionRecord, permission: Permission) -> Reach:
        context, own = access.context, self.calling_session(access.context)
        if not context.served:
            return Reach(session, LOCAL_IDS, context, self.sender_name(context, None))
        if own and permission == "send" and self._are_colleagues(own, session):
            return Reach(session, LOCAL_IDS, session.origin or context, own.title)
        owner = await access.use(lambda _, owner: owner)
        allowed = _allowed(owner, session)
        if permission not in allowed or (permission == "command" and "read" not in allowed):
            raise not_found()
        if permission == "send" and not session.path:
            require_no_pi_limits(owner)
        return self._reach_as(context, owner, session)

    def _are_colleagues(self, own: SessionRecord, other: SessionRecord) -> bool:
        """Sessions of one creator in one repository may hand work to each other with no grant."""
        return own.creator == other.creator and (own.scope or scope_of(own.folder)) == other.scope

    def _reach_as(self, context: Context, owner: Principal, session: SessionRecord) -> Reach:
        return Reach(session, owner.settings.principal, context, self.sender_name(context, owner))

    def sender_name(self, context: Context, owner: Principal | None) -> str:
        if own := self.calling_session(context):
            return own.title
        if (job := origin.CURRENT.get()) and job.caller.profiles:
            return job.caller.name
        return owner.settings.principal if owner and context.served else "owner"

    def record_of(self, session: Session) -> SessionRecord:
        """It is stored only with its first turn."""
        return self._store.sessions.get(session.id) or SessionRecord(
            id=session.id,
            folder=session.cwd or "",
            path=session.path,
            limits=self._store.former_limits(session.id),
        )

    async def readable(self, access: Access, sessions: list[SessionRecord]) -> list[SessionRecord]:
        sessions = [session for session in sessions if not self.gate.hides(session.id)]
        if not access.context.served:
            return sessions
        return await access.use(lambda _, owner: [s for s in sessions if "read" in _allowed(owner, s)])


def _allowed(owner: Principal, session: SessionRecord) -> frozenset[Permission]:
    allowed = owner.grants.in_repository(session.folder)
    if session.creator == owner.settings.principal and "new_session" in allowed:
        allowed |= _OF_ITS_OWN
    return owner.grants.refine(session.id, allowed)


def require_no_pi_limits(owner: Principal) -> None:
    if owner.settings.pi_runtime or owner.settings.pi_args:
        message = (
            "The owner file limits Pi with piRuntime or piArgs, which no other kind of agent would obey."
        )
        raise Refused(errors.DENIED, f"{message} Use the kind pi.")

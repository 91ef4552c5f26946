"""Saved sessions behind their grants: the one entry point for workers."""

import os
from collections.abc import Mapping

from msgspec import UNSET

from ....bus import errors
from ....bus.codec import Json
from ....bus.contracts.driver import Mark
from ....bus.contracts.pi_api import SessionsQuery
from ....bus.contracts.pi_tools import ReadArgs
from ....bus.contracts.transcript import Usage
from ....bus.errors import Fault
from ....bus.operation import Verb
from ...config.grants import not_found
from ...config.owner_file import Principal
from . import views
from .files import files, unsaved
from .files.catalog import Catalog, Session, identify
from .files.index import Indexes, LiveLeaf
from .files.records import timestamp
from .listing import Lister

# A file cannot tell whether somebody runs Pi on it, so every value is unknown.
_FILE_ACTIVITY: Json = {"source": "file"} | dict.fromkeys(
    (
        "observed_at",
        "idle",
        "streaming",
        "compacting",
        "pending_messages",
        "pending_message_count",
        "settlement",
    )
)


class SessionFiles:
    """Holds only caches, which any number of owners can share. Blocking, and not thread-safe."""

    def __init__(self) -> None:
        self._catalog = Catalog()
        self._lister = Lister()
        self._indexes = Indexes()

    def locate(self, owner: Principal, session_id: str, *, in_trash: bool = False) -> Session | None:
        """This checks no grant. The receipts of a session that is in the trash stay under its grants."""
        roots = owner.settings.session_roots
        # In this order, so that a file which appears in between is not missed.
        new = next((session for session in unsaved.sessions(roots) if session.id == session_id), None)
        trash = (item.session for item in (files.trashed(roots) if in_trash else ()))
        return (
            self._catalog.find(roots, session_id)
            or new
            or next((s for s in trash if s.id == session_id), None)
        )

    def find(self, owner: Principal, session_id: str, permission: Verb) -> Session:
        if not (session := self.locate(owner, session_id)):
            raise not_found()
        owner.grants.require(session.id, session.cwd, permission)
        return session

    def list_sessions(
        self, owner: Principal, args: SessionsQuery, live: Mapping[str, Json] | None = None
    ) -> Json:
        """`live` maps session IDs to fields for their rows. Only readable rows get them."""
        roots = owner.settings.session_roots
        new, sessions = list(unsaved.sessions(roots)), self._catalog.scan(roots)
        sessions += [session for session in new if not os.path.exists(session.path)]
        return self._lister.page(owner, sessions, args, live or {})

    def read(
        self, owner: Principal, args: ReadArgs, *, live_leaf: LiveLeaf = UNSET, activity: Json | None = None
    ) -> Json:
        """The status view is answered as for a session that is not running."""
        session = self.find(owner, args.session_id, "read")
        reply: Json = {"session_id": session.id, "activity": activity or dict(_FILE_ACTIVITY)}
        if args.view == "status":
            wait = "unavailable" if args.after_settlement or args.wait_ms else "not_requested"
            return reply | {"view": "status", "generation": None, "wait": {"status": wait}}
        with self._indexes.open(session) as snapshot:
            return reply | views.read(snapshot, args, live_leaf)

    def last_answer(self, path: str, live_leaf: LiveLeaf = UNSET) -> views.Answer | None:
        """The caller has checked the grant."""
        if not (session := identify(path)):
            return None
        with self._indexes.open(session) as snapshot:
            return views.last_answer(snapshot, live_leaf)

    def exchange(self, path: str, mark: Mark) -> tuple[views.Answer | None, Usage | None]:
        """What came of a prompt that was sent under a grant, and so needs none now."""
        if not (session := identify(path)):
            return None, None
        with self._indexes.open(session) as snapshot:
            return views.answer_to(snapshot, mark), views.usage_of(snapshot, mark)

    def ids_beginning(self, owner: Principal, prefix: str) -> list[str]:
        roots, grants = owner.settings.session_roots, owner.grants
        known = (*self._catalog.scan(roots), *unsaved.sessions(roots))
        return [s.id for s in known if s.id.startswith(prefix) and grants.allowed(s.id, s.cwd)]

    def folder(self, owner: Principal, folder_id: str) -> str:
        """The resolved path of a folder in which the owner may create sessions."""
        path = next((folder.path for folder in owner.settings.folders if folder.id == folder_id), None)
        if owner.settings.any_folder and os.path.isabs(folder_id):
            path = folder_id
        if path is None or "new_session" not in owner.grants.in_repository(path):
            raise not_found("folder")
        if not os.path.isdir(path):
            raise Fault(
                errors.INVALID_PROJECT_FOLDER, f"Folder {folder_id} is no directory; create it first."
            )
        return os.path.realpath(path)

    def trashed(self, owner: Principal) -> list[files.Trashed]:
        """What the owner may restore, last deleted first."""
        grants = owner.grants
        items = [
            item
            for item in files.trashed(owner.settings.session_roots)
            if "delete" in grants.allowed(item.session.id, item.session.cwd)
        ]
        return sorted(items, key=lambda item: item.deleted_ns, reverse=True)

    def list_trash(self, owner: Principal) -> list[Json]:
        return [
            {
                "session_id": item.session.id,
                "restore_token": item.token,
                "cwd": item.session.cwd,
                "deleted_at": timestamp(item.deleted_ns),
            }
            for item in self.trashed(owner)
        ]

    def restore(self, owner: Principal, token_or_id: str) -> Session:
        for item in self.trashed(owner):
            if token_or_id in (item.token, item.session.id):
                return files.restore(item)
        raise not_found("deleted session")

"""The `list` tool."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from operator import attrgetter
from typing import BinaryIO

from ....bus.codec import Json
from ....bus.contracts.pi_api import SessionsQuery
from ....bus.errors import Fault
from ....bus.operation import Verb
from ...config.grants import SESSION_PERMISSIONS, Grants
from ...config.owner_file import Principal
from .files.catalog import Session
from .files.messages import role_of, text_of
from .files.records import Follower, as_string, parse_entry, timestamp

_TITLE_LENGTH = 120
_MOST_DIGESTS = 50_000


class _Digest:
    """What a row needs from a file. Unlike an index it has a fixed size, so thousands can be kept."""

    __slots__ = ("follower", "leaf_id", "name", "prompt")

    def __init__(self) -> None:
        self.follower = Follower()
        self.name = ""
        self.prompt = ""
        self.leaf_id: str | None = None

    @property
    def title(self) -> str | None:
        return self.name or self.prompt or None

    def update(self, file: BinaryIO) -> None:
        spans: list[tuple[int, int]] = []
        for offset, line in self.follower.lines(file):
            spans.append((len(line), offset))
            if (self.prompt and b'"session_info"' not in line) or (entry := parse_entry(line)) is None:
                continue
            if entry.get("type") == "session_info":
                self.name = (as_string(entry.get("name")) or "").strip()
            elif not self.prompt and role_of(entry) == "user":
                words = " ".join(text_of(entry["message"]).split(maxsplit=_TITLE_LENGTH))
                self.prompt = words if len(words) <= _TITLE_LENGTH else words[: _TITLE_LENGTH - 1] + "…"
        for span in reversed(spans):
            if (entry := parse_entry(os.pread(file.fileno(), *span))) is not None:
                self.leaf_id = entry["id"]
                break


class Lister:
    def __init__(self) -> None:
        self._digests: dict[str, tuple[Session, _Digest]] = {}

    def page(
        self, owner: Principal, sessions: list[Session], args: SessionsQuery, live: Mapping[str, Json]
    ) -> Json:
        # The path settles ties, so that pages neither repeat nor miss a row.
        sessions.sort(key=attrgetter("path"), reverse=True)
        sessions.sort(key=attrgetter("modified_ns"), reverse=True)
        visible = _visible(owner.grants, sessions)
        if query := args.query.casefold():
            visible = (pair for pair in visible if self._matches(query, *pair))
        end = args.offset + args.limit
        chosen = list(islice(visible, args.offset, end + 1))
        return {
            "sessions": [self._row(session, allowed, live) for session, allowed in chosen[: args.limit]],
            "next_offset": end if len(chosen) > args.limit else None,
            "folders": [
                {"folder_id": folder.id}
                for folder in owner.settings.folders
                if "new_session" in owner.grants.in_repository(folder.path)
            ],
        }

    def _matches(self, query: str, session: Session, allowed: frozenset[Verb]) -> bool:
        if query in session.id:
            return True
        if "read" not in allowed:  # Or a query could spell out a title that the row withholds.
            return False
        if query in (session.cwd or "").casefold():
            return True
        digest = self._digest(session)
        return digest is not None and query in (digest.title or "").casefold()

    def _row(self, session: Session, allowed: frozenset[Verb], live: Mapping[str, Json]) -> Json:
        digest = self._digest(session) if "read" in allowed else None
        if digest is None:
            return {"session_id": session.id}
        return {
            "session_id": session.id,
            "title": digest.title,
            "cwd": session.cwd,
            "leaf_id": digest.leaf_id,
            "modified_at": timestamp(session.modified_ns),
            "permissions": {name: name in allowed for name in SESSION_PERMISSIONS},
            "live": None,
            **live.get(session.id, {}),
        }

    def _digest(self, session: Session) -> _Digest | None:
        seen, digest = self._digests.pop(session.id, None) or (None, _Digest())
        if seen is not session:  # The catalog makes a new Session whenever the file changes.
            try:
                with session.open() as file:
                    if not digest.follower.continues(file):
                        digest = _Digest()
                    digest.update(file)
            except Fault:
                return None
        if len(self._digests) >= _MOST_DIGESTS:
            del self._digests[next(iter(self._digests))]
        self._digests[session.id] = (session, digest)
        return digest


def _visible(grants: Grants, sessions: list[Session]) -> Iterator[tuple[Session, frozenset[Verb]]]:
    """Lazy, because resolving a folder costs several stats and a page needs few of them."""
    folders: dict[str | None, frozenset[Verb]] = {}
    for session in sessions:
        cwd = session.header.cwd
        if (inherited := folders.get(cwd)) is None:
            inherited = folders[cwd] = grants.in_repository(cwd)
        if allowed := grants.refine(session.id, inherited) - {"new_session"}:
            yield session, allowed

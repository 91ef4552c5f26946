"""Byte offsets of a session's entries, kept up to date as its file grows."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from msgspec import UNSET, UnsetType

from .....bus import errors
from .....bus.codec import Json
from .....bus.errors import Fault
from .catalog import Session
from .messages import edited, messages_of
from .records import Follower, parse_entry
from .tree import Context, Node, Tree

# What a running Pi reports: an entry ID, or None before the first entry. UNSET when no Pi runs.
LiveLeaf = str | UnsetType | None


class _Rewritten(Fault):
    """An entry is not where the index has it."""


@dataclass(frozen=True)
class Snapshot:
    """An open session file with its index. Text is loaded entry by entry, on demand."""

    session: Session
    tree: Tree
    file: BinaryIO

    def leaf(self, live: LiveLeaf = UNSET) -> Node | None:
        if live is None or not self.tree.nodes:
            return None
        last = self.tree.nodes[-1]
        # Pi may name a leaf that it has not written yet.
        return last if live is UNSET else self.tree.by_id.get(live, last)

    def load(self, node: Node) -> Json:
        entry = parse_entry(os.pread(self.file.fileno(), node.length, node.offset))
        if entry is None or entry["id"] != node.id:
            raise _Rewritten(
                errors.INVALID_SESSION, "The session file was rewritten during the read; read again."
            )
        return entry

    def message(self, context: Context, node: Node, index: int) -> Json:
        message = messages_of(self.load(node))[index]
        edit = context.edits.get(node.id)
        return message if edit is None else edited(message, self.load(edit)["replacement"])


class Indexes:
    """The indexes of the sessions read most lately. The one in use is kept whatever its size."""

    def __init__(self, *, max_sessions: int = 64, max_entries: int = 250_000) -> None:
        self._max_sessions = max_sessions
        self._max_entries = max_entries
        self._cache: dict[str, tuple[Follower, Tree]] = {}

    def __len__(self) -> int:
        return len(self._cache)

    @contextmanager
    def open(self, session: Session) -> Generator[Snapshot]:
        with session.open() as file:
            # Taken out first, so that a failure halfway leaves no half-updated index behind.
            cached = self._cache.pop(session.id, None)
            follower, tree = cached if cached and cached[0].continues(file) else (Follower(), Tree())
            for offset, line in follower.lines(file):
                if (entry := parse_entry(line)) is not None:
                    tree.add(entry, offset, len(line))
            self._make_room(len(tree.nodes))
            self._cache[session.id] = (follower, tree)
            try:
                yield Snapshot(session, tree, file)
            except _Rewritten:
                del self._cache[session.id]
                raise

    def _make_room(self, entries: int) -> None:
        entries += sum(len(tree.nodes) for _, tree in self._cache.values())
        while self._cache and (len(self._cache) >= self._max_sessions or entries > self._max_entries):
            _, tree = self._cache.pop(next(iter(self._cache)))
            entries -= len(tree.nodes)

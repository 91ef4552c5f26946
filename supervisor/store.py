"""What outlives the supervisor: receipts, generations and claims."""

import hashlib
import sqlite3
import time
from typing import Any

import msgspec

from ..bus.errors import RECEIPT_EXPIRED
from ..bus.system import processes
from ..bus.system.blobs import LARGE, Blobs
from ..bus.system.database import Database, evict
from ..bus.system.limits import limit
from ..bus.wire import Error, Frames, Route, Ticket
from .state import Holder, Receipt

_MIGRATIONS = [
    """
    CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
    INSERT INTO counters VALUES ('epoch', 0), ('generation_floor', 0);
    CREATE TABLE places (
        key TEXT PRIMARY KEY, generation INTEGER NOT NULL, used REAL NOT NULL,
        pid INTEGER, started REAL, route BLOB
    );
    CREATE TABLE receipts (
        caller TEXT NOT NULL, id TEXT NOT NULL, digest TEXT NOT NULL, target TEXT NOT NULL,
        op TEXT NOT NULL, dispatches INTEGER NOT NULL, created REAL NOT NULL, expires REAL NOT NULL,
        size INTEGER NOT NULL DEFAULT 0, outcome BLOB,
        PRIMARY KEY (caller, id)
    );
    CREATE INDEX receipts_by_expiry ON receipts (expires, size)
    """,
    """
    ALTER TABLE places ADD COLUMN birth TEXT;
    ALTER TABLE receipts ADD COLUMN files TEXT;
    CREATE INDEX receipts_with_files ON receipts (files, size) WHERE files IS NOT NULL
    """,
]
# The first release knew a claim's owner by a start time that moves with the clock. Within this many
# seconds it is taken for the same process, since two owners would be worse than a claim that lingers.
_CLOCK_STEP = 3600

Found = tuple[Receipt, dict[str, Any]]  # with the facts that only people need

_Outcome = tuple[list[bytes], Error | None]
_EVICTED = Error(
    RECEIPT_EXPIRED, "This request ran, but its outcome was dropped to stay within PIPEYARD_KEEP_BYTES."
)
_DELETED = Error(RECEIPT_EXPIRED, "This request ran, but the file that held its outcome is gone.")


class Outcomes(Blobs):
    """The large frames of outcomes."""

    def needs_files(self, frames: Frames) -> bool:
        return any(len(frame) >= LARGE for frame in frames)

    def names(self, ticket: Ticket, frames: Frames) -> dict[int, str]:
        """By the frame's position, with which each name ends."""
        large = (position for position, frame in enumerate(frames) if len(frame) >= LARGE)
        name = hashlib.sha256(repr((ticket.caller, ticket.id)).encode()).hexdigest()
        return {position: f"{name}-{position}" for position in large}

    def save_frames(self, ticket: Ticket, frames: Frames) -> None:
        for position, name in self.names(ticket, frames).items():
            self.save(name, frames[position])

    def restore(self, frames: list[bytes], names: str) -> list[bytes] | None:
        for name in names.split():
            if (frame := self.load(name)) is None:
                return None
            frames[int(name.rpartition("-")[2])] = frame
        return frames


class Store:
    """`find` has a connection of its own, so one thread may call it while another writes."""

    def __init__(self) -> None:
        self._db = Database("supervisor.db", _MIGRATIONS)
        self._lookups = Database("supervisor.db", _MIGRATIONS)
        self.path, self.outcomes = self._db.path, Outcomes("outcomes")
        with self._db.writing() as db:
            db.execute("UPDATE counters SET value = value + 1 WHERE name = 'epoch'")
            counters = dict(db.execute("SELECT name, value FROM counters").fetchall())
            self._generations: dict[str, int] = dict(db.execute("SELECT key, generation FROM places"))
        self.epoch: int = counters["epoch"]
        self._floor: int = counters["generation_floor"]

    def close(self) -> None:
        self._lookups.close()
        self._db.close()

    def last_generation(self, key: str) -> int:
        return self._generations.get(key, self._floor)

    def place(self, route: Route, generation: int, owner: Holder | None) -> None:
        self._generations[route.key] = generation
        # Without its config, which may hold secrets. A claimed place never needs it.
        bare = msgspec.msgpack.encode(Route(route.key, route.kind, route.name))
        claim = (owner.pid, owner.started, bare, owner.birth) if owner else (None,) * 4
        with self._db.writing() as db:
            row = (route.key, generation, time.time(), *claim)
            db.execute("REPLACE INTO places VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def claims(self) -> list[tuple[Route, Holder]]:
        with self._db.reading() as db:
            rows = db.execute(
                "SELECT route, pid, started, birth FROM places WHERE pid IS NOT NULL"
            ).fetchall()
        return [(msgspec.msgpack.decode(route, type=Route), _holder(*owner)) for route, *owner in rows]

    def find(self, caller: str, id: str) -> Found | None:
        with self._lookups.reading() as db:
            columns = "digest, dispatches, outcome, files, target, op, created"
            query = f"SELECT {columns} FROM receipts WHERE caller = ? AND id = ?"
            row = db.execute(query, (caller, id)).fetchone()
        if not row:
            return None
        digest, dispatches, outcome, files, target, op, created = row
        frames, error = msgspec.msgpack.decode(outcome, type=_Outcome) if outcome else (None, None)
        if files and frames and not (frames := self.outcomes.restore(frames, files)):
            frames, error = [], _DELETED
        return Receipt(digest, dispatches, frames, error), {"target": target, "op": op, "created": created}

    def record(self, ticket: Ticket, dispatches: int, target: str, op: str, timeout: float) -> None:
        now = time.time()
        # A held ticket matters only while its caller waits, and a power cut ends that wait too.
        expires = now + (limit("KEEP_SECONDS") if ticket.keep else timeout + 60)
        with self._db.writing(durable=ticket.keep) as db:
            row = (ticket.caller, ticket.id, ticket.digest, target, op, dispatches, now, expires)
            db.execute("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, NULL, NULL)", row)

    def settle(self, ticket: Ticket, frames: Frames, error: Error | None) -> None:
        """Its large frames must have been saved in `outcomes`."""
        files = self.outcomes.names(ticket, frames)
        small = [b"" if position in files else frame for position, frame in enumerate(frames)]
        outcome = msgspec.msgpack.encode((small, error))
        size = len(outcome) + sum(len(frames[position]) for position in files)
        # Not durable: after a power cut the receipt would say "unknown", which is safe.
        with self._db.writing(durable=False) as db:
            row = (outcome, size, " ".join(files.values()) or None, ticket.caller, ticket.id)
            db.execute(
                "UPDATE receipts SET outcome = ?, size = ?, files = ? WHERE caller = ? AND id = ?", row
            )

    def withdraw(self, ticket: Ticket) -> None:
        with self._db.writing(durable=False) as db:
            which = (ticket.caller, ticket.id)
            db.execute("UPDATE receipts SET dispatches = dispatches - 1 WHERE caller = ? AND id = ?", which)
            db.execute("DELETE FROM receipts WHERE caller = ? AND id = ? AND dispatches < 1", which)

    def prune(self, in_use: set[str]) -> None:
        now = time.time()
        with self._db.writing(durable=False) as db:
            before = _files(db)
            evict(db, "receipts", "outcome", msgspec.msgpack.encode(([], _EVICTED)))
            kept = _files(db)
            query = "SELECT key, generation FROM places WHERE used < ? AND pid IS NULL"
            for key, generation in db.execute(query, (now - limit("KEEP_SECONDS"),)).fetchall():
                if key not in in_use:
                    # The floor keeps a forgotten key's generations growing.
                    self._floor = max(self._floor, generation)
                    self._generations.pop(key, None)
                    db.execute("DELETE FROM places WHERE key = ?", (key,))
                    db.execute(
                        "UPDATE counters SET value = ? WHERE name = 'generation_floor'", (self._floor,)
                    )
        for name in before - kept:
            self.outcomes.delete(name)
        self.outcomes.prune(kept)


def _files(db: sqlite3.Connection) -> set[str]:
    rows = db.execute("SELECT files FROM receipts WHERE files IS NOT NULL AND size > 0")
    return {name for (names,) in rows for name in names.split()}


def _holder(pid: int, started: float, birth: str | None) -> Holder:
    if birth is None and abs((processes.start_time(pid) or 0) - started) < _CLOCK_STEP:
        birth = processes.birth(pid)
    return Holder(pid, started, birth or "")

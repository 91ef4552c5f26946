"""What outlives the supervisor: receipts, generations and claims."""

import hashlib
import sqlite3
import time

import msgspec

from ..bus import codec
from ..bus.errors import RECEIPT_EXPIRED
from ..bus.system.blobs import LARGE, Blobs
from ..bus.system.database import Database, evict
from ..bus.system.limits import limit
from ..bus.system.wall_clock import trusted_time
from ..bus.wire import Error, Frames, Memo, Route, Ticket
from .core.state import Holder, Receipt
from .migrations import MIGRATIONS

_Outcome = tuple[list[bytes], Error | None]
_EVICTED = Error(
    RECEIPT_EXPIRED, "This request ran, but its outcome was dropped to stay within PIPEYARD_KEEP_BYTES."
)
_DELETED = Error(RECEIPT_EXPIRED, "This request ran, but the file that held its outcome is gone.")


class Outcomes(Blobs):
    """The large frames of outcomes."""

    def names(self, ticket: Ticket, frames: Frames) -> dict[int, str]:
        """By the frame's position, with which each name ends."""
        if not (large := [position for position, frame in enumerate(frames) if len(frame) >= LARGE]):
            return {}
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
        self._db = Database("supervisor.db", MIGRATIONS)
        self._lookups = Database("supervisor.db", MIGRATIONS)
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
        return [(msgspec.msgpack.decode(route, type=Route), Holder(*owner)) for route, *owner in rows]

    def find(self, caller: str, id: str) -> Receipt | None:
        with self._lookups.reading() as db:
            columns = "digest, dispatches, outcome, files, memo, target, op, kind, created"
            query = f"SELECT {columns} FROM receipts WHERE caller = ? AND id = ?"
            row = db.execute(query, (caller, id)).fetchone()
        if not row:
            return None
        digest, dispatches, outcome, files, memo, *facts = row
        frames, error = msgspec.msgpack.decode(outcome, type=_Outcome) if outcome else (None, None)
        if files and frames and not (frames := self.outcomes.restore(frames, files)):
            frames, error = [], _DELETED
        return Receipt(digest, dispatches, frames, error, memo and codec.decode(memo, Memo), *facts)

    def record(self, ticket: Ticket, receipt: Receipt, timeout: float) -> None:
        now = receipt.created
        # A held ticket matters only while its caller waits, and a power cut ends that wait too.
        expires = now + (limit("KEEP_SECONDS") if ticket.keep else timeout + 60)
        with self._db.writing(durable=ticket.keep) as db:
            row = (ticket.caller, ticket.id, ticket.digest, receipt.target, receipt.op, receipt.dispatches)
            insert = "REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, NULL, NULL, ?, NULL)"
            db.execute(insert, (*row, now, expires, receipt.kind))

    def settle(self, ticket: Ticket, frames: Frames, error: Error | None, memo: Memo | None = None) -> None:
        """Its large frames must have been saved in `outcomes`."""
        files = self.outcomes.names(ticket, frames)
        small = [b"" if position in files else frame for position, frame in enumerate(frames)]
        outcome = msgspec.msgpack.encode((small, error))
        size = len(outcome) + sum(len(frames[position]) for position in files)
        # Not durable: after a power cut the receipt would say "unknown", which is safe.
        with self._db.writing(durable=False) as db:
            row = (
                outcome,
                size,
                " ".join(files.values()) or None,
                memo and codec.dumps(memo),
                ticket.caller,
                ticket.id,
            )
            db.execute(
                "UPDATE receipts SET outcome = ?, size = ?, files = ?, memo = ? WHERE caller = ? AND id = ?",
                row,
            )

    def withdraw(self, ticket: Ticket) -> None:
        with self._db.writing(durable=False) as db:
            which = (ticket.caller, ticket.id)
            db.execute("UPDATE receipts SET dispatches = dispatches - 1 WHERE caller = ? AND id = ?", which)
            db.execute("DELETE FROM receipts WHERE caller = ? AND id = ? AND dispatches < 1", which)

    def prune(self, in_use: set[str]) -> None:
        now = trusted_time()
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

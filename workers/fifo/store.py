"""The mailboxes on disk. A change and the note of who asked for it share one transaction."""

import hashlib
import sqlite3
import time
from dataclasses import dataclass

from ...bus import errors
from ...bus.contracts.fifo import FifoState
from ...bus.errors import Fault
from ...bus.system.database import Database, evict
from ...bus.system.limits import limit

_MIGRATIONS = [
    """
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, project TEXT NOT NULL, name TEXT NOT NULL, created REAL NOT NULL,
        size INTEGER NOT NULL, origin BLOB NOT NULL, remark TEXT NOT NULL DEFAULT '',
        lease TEXT, reader INTEGER, leased REAL, data BLOB NOT NULL
    );
    CREATE INDEX messages_in_order ON messages (project, name, id, size);
    CREATE INDEX messages_on_lease ON messages (lease) WHERE lease IS NOT NULL;
    CREATE TABLE done (
        token TEXT PRIMARY KEY, digest TEXT NOT NULL, message INTEGER NOT NULL, expires REAL NOT NULL,
        size INTEGER NOT NULL, data BLOB
    );
    CREATE INDEX done_by_expiry ON done (expires, size)
    """
]
_COLUMNS = "id, data, origin, remark, created"
_NONCE_SECONDS = 24 * 3600

Box = tuple[str, str]  # a project, and a name


@dataclass
class Message:
    id: int
    data: bytes
    origin: bytes  # with whose rights it goes to a bound target
    remark: str  # why its delivery failed, if it did
    created: float


def _digest(verb: str, box: Box, data: bytes = b"") -> str:
    return hashlib.sha256(ascii((verb, box)).encode() + data).hexdigest()


class FifoStore:
    def __init__(self) -> None:
        self._db = Database("fifos.db", _MIGRATIONS)

    def _earlier(self, db: sqlite3.Connection, token: str, digest: str) -> tuple[int, bytes | None] | None:
        row = db.execute("SELECT digest, message, data FROM done WHERE token = ?", (token,)).fetchone()
        if row and row[0] != digest:
            message = f"The request ID {token[3:]!r} was already used with other arguments. Choose a new one."
            raise Fault(errors.REQUEST_ID_CONFLICT, message, untouched=True)
        return row and row[1:]

    def _remember(self, db: sqlite3.Connection, token: str, digest: str, message: int, data: bytes) -> None:
        # Only a caller's own ID can come back for the content.
        kept, seconds = (data, limit("KEEP_SECONDS")) if token.startswith("id:") else (b"", _NONCE_SECONDS)
        row = (token, digest, message, time.time() + seconds, len(kept), kept)
        db.execute("INSERT INTO done VALUES (?, ?, ?, ?, ?, ?)", row)

    def _append(self, db: sqlite3.Connection, box: Box, data: bytes, origin: bytes) -> int:
        query = "SELECT COUNT(*), TOTAL(size) FROM messages WHERE project = ? AND name = ?"
        count, size = db.execute(query, box).fetchone()
        for name, needed in (("FIFO_MAX_MESSAGES", count + 1), ("FIFO_MAX_BYTES", size + len(data))):
            if needed > limit(name):
                message = (
                    f"The FIFO {box[1]} is full: PIPEYARD_{name} is {limit(name):,}. Take messages out first."
                )
                raise Fault(errors.BUSY, message, untouched=True)
        insert = "INSERT INTO messages (project, name, created, size, origin, data) VALUES (?, ?, ?, ?, ?, ?)"
        return db.execute(insert, (*box, time.time(), len(data), origin, data)).lastrowid or 0

    def put(self, box: Box, token: str, data: bytes, origin: bytes) -> int:
        digest = _digest("put", box, data)
        with self._db.writing() as db:
            if earlier := self._earlier(db, token, digest):
                return earlier[0]
            id = self._append(db, box, data, origin)
            self._remember(db, token, digest, id, b"")
            return id

    def taken(self, box: Box, token: str) -> bytes | None:
        """What this token has already been handed."""
        with self._db.reading() as db:
            earlier = self._earlier(db, token, _digest("get", box))
        if earlier and earlier[1] is None:
            raise Fault(errors.RECEIPT_EXPIRED, "This request got a message, which is no longer kept.")
        return earlier and earlier[1]

    def lease(self, box: Box, token: str, reader: int) -> Message | None:
        """The message that the token holds already, or else the oldest free one."""
        with self._db.writing(durable=False) as db:
            query = f"SELECT {_COLUMNS} FROM messages WHERE project = ? AND name = ? AND"
            row = db.execute(
                f"{query} id IN (SELECT id FROM messages WHERE lease = ?)", (*box, token)
            ).fetchone()
            row = row or db.execute(f"{query} lease IS NULL ORDER BY id LIMIT 1", box).fetchone()
            if row:
                change = "UPDATE messages SET lease = ?, reader = ?, leased = ? WHERE id = ?"
                db.execute(change, (token, reader, time.time(), row[0]))
            return row and Message(*row)

    def hand_over(self, box: Box, token: str, message: Message) -> None:
        with self._db.writing() as db:
            if db.execute("DELETE FROM messages WHERE id = ? AND lease = ?", (message.id, token)).rowcount:
                self._remember(db, token, _digest("get", box), message.id, message.data)

    def answer(self, message: Message, box: Box, data: bytes) -> int | None:
        """A bound target has taken the message. Its answer, if any, goes in this box under the number returned."""
        with self._db.writing() as db:
            db.execute("DELETE FROM messages WHERE id = ?", (message.id,))
            return self._append(db, box, data, message.origin) if data else None

    def set_aside(self, message: Message, name: str, remark: str) -> None:
        with self._db.writing() as db:
            change = "UPDATE messages SET name = ?, remark = ?, lease = NULL WHERE id = ?"
            db.execute(change, (name, remark, message.id))

    def release(self, token: str) -> None:
        with self._db.writing(durable=False) as db:
            db.execute("UPDATE messages SET lease = NULL WHERE lease = ?", (token,))

    def leases(self) -> list[tuple[str, int, float]]:
        """Each lease's token, reader and time."""
        with self._db.reading() as db:
            return db.execute("SELECT lease, reader, leased FROM messages WHERE lease IS NOT NULL").fetchall()

    def boxes(self, project: str) -> dict[str, FifoState]:
        query = """SELECT name, COUNT(*), SUM(size), COUNT(lease), MIN(created)
                   FROM messages WHERE project = ? GROUP BY name"""
        with self._db.reading() as db:
            rows = db.execute(query, (project,)).fetchall()
        return {row[0]: FifoState(*row) for row in rows}

    def prune(self) -> None:
        with self._db.writing(durable=False) as db:
            evict(db, "done", "data", None)

"""The mailboxes on disk. A change and the note of who asked for it share one transaction."""

import asyncio
import json
import os
import sqlite3
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from ....bus import errors
from ....bus.contracts.fifo import FifoState
from ....bus.errors import Fault, Refused
from ....bus.system.blobs import LARGE, Blobs
from ....bus.system.database import Database, Migration, evict
from ....bus.system.limits import limit


def _name_senders(db: sqlite3.Connection) -> None:
    """A message of version 1 has its sender's context alone, and what that allows is all that limits it."""
    for id, origin in db.execute("SELECT id, origin FROM messages").fetchall():
        if "cwd" in json.loads(origin):
            db.execute("UPDATE messages SET origin = ? WHERE id = ?", (b'{"context":%b}' % origin, id))
    db.execute("ALTER TABLE done DROP COLUMN digest")  # the supervisor's receipt judges an ID


_MIGRATIONS: list[Migration] = [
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
    """,
    """
    ALTER TABLE messages ADD COLUMN file TEXT;
    ALTER TABLE done ADD COLUMN file TEXT;
    CREATE INDEX messages_in_files ON messages (file) WHERE file IS NOT NULL;
    CREATE INDEX done_in_files ON done (file, size) WHERE file IS NOT NULL
    """,
    _name_senders,
    "CREATE TABLE readers (project TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (project, name))",
]
_COLUMNS = "id, data, origin, remark, created, file"

Box = tuple[str, str]  # a project, and a name


@dataclass
class Message:
    id: int
    data: bytes
    origin: bytes  # with whose rights it goes to a bound target
    remark: str  # why its delivery failed, if it did
    created: float
    file: str | None = None  # that holds its data, if that is large


@dataclass
class Content:
    """Bytes that are ready to be put in a box. Large ones are in a file already."""

    size: int
    data: bytes = b""
    file: str | None = None


class FifoStore:
    def __init__(self) -> None:
        self._db = Database("fifos.db", _MIGRATIONS)
        self._files = Blobs("messages")

    def has_reader(self, box: Box) -> bool:
        with self._db.reading() as db:
            return bool(db.execute("SELECT 1 FROM readers WHERE project = ? AND name = ?", box).fetchone())

    def note_reader(self, box: Box) -> None:
        if not self.has_reader(box):
            with (
                suppress(Fault),
                self._db.writing(durable=False) as db,
            ):  # a full disk must not keep it from reading
                db.execute("INSERT INTO readers VALUES (?, ?)", box)

    async def stage(self, data: bytes) -> Content:
        """Large content is written from a thread, so that no other box waits for it."""
        if len(data) < LARGE:
            return Content(len(data), data)
        await asyncio.to_thread(self._files.save, file := os.urandom(12).hex(), data)
        return Content(len(data), file=file)

    def _load(self, file: str) -> bytes | None:
        mapped = self._files.load(file)
        return mapped and mapped[:]

    @contextmanager
    def _writing(self, *files: str | None) -> Generator[sqlite3.Connection]:
        """A transaction, after which those of `files` that no row names are deleted."""
        try:
            with self._db.writing() as db:
                yield db
        finally:
            for file in filter(None, files):
                if file not in self._files_in_use():
                    self._files.delete(file)

    def _files_in_use(self) -> set[str]:
        query = """SELECT file FROM messages WHERE file IS NOT NULL
                   UNION SELECT file FROM done WHERE file IS NOT NULL AND size > 0"""
        with self._db.reading() as db:
            return {file for (file,) in db.execute(query)}

    def _earlier(self, db: sqlite3.Connection, token: str) -> tuple[int, bytes | None] | None:
        query = "SELECT message, data, file FROM done WHERE token = ? AND expires > ?"
        row = db.execute(query, (token, time.time())).fetchone()
        return row and (row[0], self._load(row[2]) if row[2] and row[1] is not None else row[1])

    def _remember(self, db: sqlite3.Connection, token: str, id: int, got: Message | None = None) -> None:
        data, file = (got.data, got.file) if got else (b"", None)
        row = (token, id, time.time() + limit("KEEP_SECONDS"), len(data), b"" if file else data, file)
        db.execute("REPLACE INTO done VALUES (?, ?, ?, ?, ?, ?)", row)

    def _append(self, db: sqlite3.Connection, box: Box, content: Content, origin: bytes) -> int:
        query = "SELECT COUNT(*), TOTAL(size) FROM messages WHERE project = ? AND name = ?"
        count, size = db.execute(query, box).fetchone()
        for name, needed in (("FIFO_MAX_MESSAGES", count + 1), ("FIFO_MAX_BYTES", size + content.size)):
            if needed > limit(name):
                message = (
                    f"The FIFO {box[1]} is full: PIPEYARD_{name} is {limit(name):,}. Take messages out first."
                )
                raise Refused(errors.BUSY, message)
        insert = "INSERT INTO messages (project, name, created, size, origin, data, file) VALUES (?, ?, ?, ?, ?, ?, ?)"
        row = (*box, time.time(), content.size, origin, content.data, content.file)
        return db.execute(insert, row).lastrowid or 0

    def put(self, box: Box, token: str, content: Content, origin: bytes) -> int:
        with self._writing(content.file) as db:
            if earlier := self._earlier(db, token):
                return earlier[0]
            id = self._append(db, box, content, origin)
            self._remember(db, token, id)
            return id

    def would_be_new(self, box: Box, token: str) -> bool:
        """Whether a put would be the box's only message, and no replay."""
        query = """SELECT 1 FROM messages WHERE project = ? AND name = ?
                   UNION ALL SELECT 1 FROM done WHERE token = ? LIMIT 1"""
        with self._db.reading() as db:
            return not db.execute(query, (*box, token)).fetchone()

    def taken(self, token: str) -> bytes | None:
        """What this token has already been handed."""
        with self._db.reading() as db:
            earlier = self._earlier(db, token)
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
        message = row and Message(*row)
        if message and message.file:
            message.data = self._load(message.file) or self._give_up(box, message)
        return message

    def _give_up(self, box: Box, message: Message) -> NoReturn:
        """Or it would stand before the later messages for ever."""
        with self._db.writing() as db:
            db.execute("DELETE FROM messages WHERE id = ?", (message.id,))
        lost = f"Message {message.id} of the FIFO {box[1]} is lost: its file in the state folder was deleted."
        raise Fault(errors.STORE_FAILED, lost)

    def hand_over(self, token: str, message: Message, *, keep: bool) -> None:
        """Only a caller with a request ID can come back for the content."""
        with self._writing(message.file) as db:
            if db.execute("DELETE FROM messages WHERE id = ? AND lease = ?", (message.id, token)).rowcount:
                self._remember(db, token, message.id, message if keep else None)

    def answer(self, message: Message, box: Box, content: Content) -> int | None:
        """A bound target has taken the message. Its answer, if any, goes in this box under the number returned."""
        with self._writing(message.file, content.file) as db:
            db.execute("DELETE FROM messages WHERE id = ?", (message.id,))
            return self._append(db, box, content, message.origin) if content.size else None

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
        self._files.prune(self._files_in_use())

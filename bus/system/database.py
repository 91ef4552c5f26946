"""SQLite in WAL mode, with a schema version and errors that say what to do."""

import os
import sqlite3
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from ..errors import STORE_FAILED, Fault, Refused
from . import paths
from .limits import limit
from .wall_clock import trusted_time

Migration = str | Callable[[sqlite3.Connection], None]

_ADVICE = {
    "SQLITE_FULL": "Free some disk space.",
    "SQLITE_IOERR": "Check that the disk has room and is healthy.",
    "SQLITE_READONLY": "Make the file and its folder writable.",
    "SQLITE_CANTOPEN": "Make the file and its folder writable.",
    "SQLITE_BUSY": "Another program has it locked; close that program.",
}
_DAMAGED = (
    "It is damaged, and was left as it is. Run `pipeyard down`, then restore it from a backup, "
    "or move it away to start afresh without what it held."
)


class Database:
    """One connection. Any thread may use it, but only one at a time."""

    def __init__(self, name: str, migrations: Sequence[Migration]) -> None:
        """`migrations[n]` takes the schema from version n to n + 1. Released ones never change."""
        self.path = paths.state_file(name)
        self._durable: bool | None = None
        with self._explained():
            if not os.path.exists(self.path):
                os.close(os.open(self.path, os.O_CREAT, 0o600))
            self._db = sqlite3.connect(self.path, isolation_level=None, timeout=5, check_same_thread=False)
            version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > len(migrations):
                raise Fault(STORE_FAILED, f"{self.path} was written by a newer Pipeyard. Upgrade this one.")
            # Without this, a sync on macOS leaves the data in the drive's cache. Others ignore it.
            self._db.execute("PRAGMA fullfsync = ON")
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA journal_size_limit = 16777216")
        for number, migration in enumerate(migrations[version:], version + 1):
            with self.writing() as db:
                if db.execute("PRAGMA user_version").fetchone()[0] < number:  # or another process came first
                    migration(db) if callable(migration) else run_script(db, migration)
                    db.execute(f"PRAGMA user_version = {number}")

    @contextmanager
    def _explained(self) -> Generator[None]:
        try:
            yield
        except OSError as error:
            cause = f"Cannot use the store {self.path}: {error.strerror}."
            raise Refused(STORE_FAILED, f"{cause} {_ADVICE['SQLITE_CANTOPEN']}") from None
        except sqlite3.Error as error:
            kind = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            cause = f"Cannot use the store {self.path}: {error}."
            raise Refused(STORE_FAILED, f"{cause} {_ADVICE.get(kind, _DAMAGED)}") from None

    @contextmanager
    def reading(self) -> Generator[sqlite3.Connection]:
        with self._explained():
            yield self._db

    @contextmanager
    def writing(self, *, durable: bool = True) -> Generator[sqlite3.Connection]:
        """One transaction. It survives any crash of ours; if `durable`, a power cut too."""
        with self._explained():
            if durable != self._durable:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            self._db.execute("BEGIN IMMEDIATE")
            try:
                yield self._db
                self._db.execute("COMMIT")
            finally:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")

    def close(self) -> None:
        self._db.close()


def run_script(db: sqlite3.Connection, script: str) -> None:
    """Unlike `executescript`, this stays within the transaction."""
    for statement in script.split(";"):
        db.execute(statement)


def evict(db: sqlite3.Connection, table: str, column: str, marker: bytes | None) -> None:
    """Drop a table's expired rows. Over the size limit the oldest lose only `column`, so their IDs stay known."""
    db.execute(f"DELETE FROM {table} WHERE expires < ?", (trusted_time(),))
    totals = f"SELECT rowid, SUM(size) OVER (ORDER BY expires DESC) AS total FROM {table}"
    oldest = f"size > 0 AND rowid IN (SELECT rowid FROM ({totals}) WHERE total > ?)"
    db.execute(f"UPDATE {table} SET {column} = ?, size = 0 WHERE {oldest}", (marker, limit("KEEP_BYTES")))

"""The history's file, and all that writes to it.

Records that agree in all that a filter can ask for, but their time, form a stream. There are few streams
however many records there are, so a query picks streams first and reads no record that it does not return.
"""

import re
import sqlite3
from collections.abc import Iterable

from ...bus import codec
from ...bus.contracts.history import Record
from ...bus.contracts.transcript import Usage
from ...bus.outcomes import OPEN
from ...bus.system.database import Database, Migration
from ...bus.system.wall_clock import trusted_time
from ..config.model import HistoryEntry


def with_one_word_for_done(record: bytes) -> bytes:
    """Version 1 called a request that succeeded `ok`. A record's own outcome comes before its arguments."""
    return re.sub(rb'"outcome":"(\w+)"', lambda found: found[0].replace(b'"ok"', b'"done"'), record, count=1)


def _version_2(db: sqlite3.Connection) -> None:
    db.create_function("reworded", 1, with_one_word_for_done)
    db.execute("UPDATE records SET body = reworded(body)")


_MIGRATIONS: list[Migration] = [
    """
    CREATE TABLE streams (
        id INTEGER PRIMARY KEY, kind TEXT NOT NULL, caller TEXT NOT NULL, session TEXT NOT NULL,
        target TEXT NOT NULL, failed INTEGER NOT NULL, UNIQUE (kind, caller, session, target, failed)
    );
    CREATE TABLE records (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, parent TEXT,
        stream INTEGER NOT NULL, at REAL NOT NULL, open INTEGER NOT NULL, body BLOB NOT NULL
    );
    CREATE INDEX records_by_stream ON records (stream);
    CREATE INDEX records_by_time ON records (at);
    CREATE INDEX records_by_parent ON records (parent) WHERE parent IS NOT NULL;
    CREATE INDEX open_records ON records (id) WHERE open;
    CREATE TABLE turns (
        id TEXT PRIMARY KEY, session_id TEXT NOT NULL, session TEXT NOT NULL, caller TEXT NOT NULL,
        queued REAL NOT NULL, ended REAL, ran INTEGER NOT NULL, model TEXT NOT NULL, input_tokens INTEGER,
        output_tokens INTEGER, cost REAL, currency TEXT NOT NULL
    );
    CREATE INDEX turns_by_session ON turns (session_id, queued);
    CREATE INDEX turns_by_end ON turns (ended);
    CREATE TABLE gaps (id TEXT PRIMARY KEY, start REAL NOT NULL, end REAL NOT NULL, reason TEXT NOT NULL);
    CREATE TABLE marks (name TEXT PRIMARY KEY, value NOT NULL)
    """,
    _version_2,
    "ALTER TABLE turns ADD COLUMN job TEXT NOT NULL DEFAULT ''",
]
PRUNED = "pruned"  # these three marks are times
USAGE_PRUNED = "usage pruned"
OFF_SINCE = "off since"
OFF_GAP = "off-"  # how the ID of a gap begins in which history was off
_DAY = 24 * 3600
_USAGE_DAYS = 400  # the totals of turns are small, and outlast their records
_PRUNED_AT_ONCE = 2000
_JITTER_SECONDS = 60


def open_database() -> Database:
    return Database("history.db", _MIGRATIONS)


def mark(db: sqlite3.Connection, name: str) -> float | None:
    found = db.execute("SELECT value FROM marks WHERE name = ?", (name,)).fetchone()
    return found and found[0]


def set_mark(db: sqlite3.Connection, name: str, value: float | None) -> None:
    if value is None:
        db.execute("DELETE FROM marks WHERE name = ?", (name,))
    else:
        db.execute("REPLACE INTO marks VALUES (?, ?)", (name, value))


def records_of(rows: Iterable[tuple[int, bytes]]) -> list[Record]:
    found: list[Record] = []
    for number, body in rows:
        found.append(record := codec.decode(body, Record))
        record.number = number
    return found


def find(db: sqlite3.Connection, id: str) -> Record | None:
    return next(iter(records_of(db.execute("SELECT number, body FROM records WHERE id = ?", (id,)))), None)


class Writer:
    """For one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self._streams: dict[tuple[object, ...], int] = {}
        self._latest: float = db.execute("SELECT COALESCE(MAX(at), 0) FROM records").fetchone()[0]
        self.ended: list[Record] = []

    def put(self, record: Record, at: float, session_id: str = "", model: str = "", job: str = "") -> None:
        db = self.db
        if record.session:
            self._place_in_session(record, record.session)
        if record.kind == "turn" and not self._count_turn(record, session_id, model, job):
            return
        if record.kind == "approval" and record.parent:  # what an agent asks is asked in the name of the send
            of_send = "SELECT id FROM records JOIN turns USING (id) WHERE parent = ?"
            (record.parent,) = db.execute(of_send, (record.parent,)).fetchone() or (record.parent,)
        if record.kind == "gap":
            end = record.time + (record.duration_ms or 0) / 1000
            db.execute("REPLACE INTO gaps VALUES (?, ?, ?, ?)", (record.id, record.time, end, record.reason))
        # Times must go up with numbers, for `since` and for pruning. Any later one was that of a clock gone wrong.
        at = max(at, self._latest) if self._latest - at < _JITTER_SECONDS else at
        if at < self._latest:
            db.execute("UPDATE records SET at = ?1 WHERE at > ?1", (at,))
        self._latest = at
        is_request_under_way = record.outcome in OPEN and record.kind != "turn"
        db.execute(
            "REPLACE INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (
                record.id,
                record.parent,
                self._stream(record),
                self._latest,
                is_request_under_way,
                _body(record),
            ),
        )
        if record.outcome not in OPEN:
            self.ended.append(record)

    def _stream(self, record: Record) -> int:
        key = (record.kind, record.caller, record.session or "", record.target, record.failed)
        if key not in self._streams:
            self.db.execute("INSERT OR IGNORE INTO streams VALUES (NULL, ?, ?, ?, ?, ?)", key)
            query = "SELECT id FROM streams WHERE (kind, caller, session, target, failed) = (?, ?, ?, ?, ?)"
            self._streams[key] = self.db.execute(query, key).fetchone()[0]
        return self._streams[key]

    def _place_in_session(self, record: Record, session_id: str) -> None:
        """A process knows only its session's ID. Turns run in order, so it acts for the oldest that is open."""
        named = "SELECT session FROM turns WHERE session_id = ? ORDER BY queued DESC LIMIT 1"
        if not (found := self.db.execute(named, (session_id,)).fetchone()):
            return
        record.session = found[0]
        record.caller = found[0] if record.caller == session_id else record.caller
        record.sender = found[0] if record.sender == session_id else record.sender
        if not record.parent:
            under_way = """SELECT id FROM turns WHERE session_id = ?1 AND queued <= ?2
                AND (ended IS NULL OR (ended >= ?2 AND ran)) AND id != ?3 ORDER BY queued LIMIT 1"""
            turn = self.db.execute(under_way, (session_id, record.time, record.id)).fetchone()
            record.parent = turn and turn[0]

    def _count_turn(self, turn: Record, session_id: str, model: str, job: str) -> bool:
        """False if it is told again, and its end is known already or was not to be recorded."""
        if self.db.execute("SELECT 1 FROM turns WHERE id = ? AND ended NOT NULL", (turn.id,)).fetchone():
            return False
        usage = turn.usage or Usage()
        ended = None if turn.outcome in OPEN else turn.time + (turn.duration_ms or 0) / 1000
        while_off = "SELECT 1 FROM gaps WHERE id GLOB ? AND ? BETWEEN start AND end"
        if self.db.execute(while_off, (f"{OFF_GAP}*", ended)).fetchone():
            self.db.execute("DELETE FROM turns WHERE id = ?", (turn.id,))
            return False
        ran = turn.bytes_out is not None or turn.usage is not None
        self.db.execute(
            "REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(turn.id, session_id, turn.receiver or session_id, turn.caller, turn.time, ended, ran),
                *(
                    usage.model or model,
                    usage.input_tokens,
                    usage.output_tokens,
                    usage.cost,
                    usage.currency or "",
                    job,
                ),
            ),
        )
        return True

    def give_up_on(self, but: set[str], at: float, reason: str) -> None:
        """The end of any other request that is open will never be told."""
        for (id,) in self.db.execute("SELECT id FROM records WHERE open").fetchall():
            if id not in but and (record := find(self.db, id)):
                if record.kind == "approval" or record.outcome == "waiting":
                    record.reason = f"It was waiting for approval. {reason}"
                else:
                    record.reason = f"It may or may not have run. {reason}"
                record.outcome = "unknown"
                self.put(record, at)


def _body(record: Record) -> bytes:
    """Without the fields that say nothing."""
    fields = {name: getattr(record, name) for name in record.__struct_fields__ if name != "number"}
    return codec.dumps({name: value for name, value in fields.items() if value not in (None, "", [])})


def prune(database: Database, settings: HistoryEntry) -> bool:
    """Drops some of the oldest records if they are past a limit. True if there may be more to do."""
    now, most = trusted_time(), settings.max_mb * (1 << 20)
    with database.writing(durable=False) as db:
        if db.execute("DELETE FROM turns WHERE ended < ?", (now - _USAGE_DAYS * _DAY,)).rowcount:
            set_mark(db, USAGE_PRUNED, now - _USAGE_DAYS * _DAY)
        db.execute("DELETE FROM gaps WHERE end < ?", (now - _USAGE_DAYS * _DAY,))
        size, used = _sizes(db)
        # Over the size limit a small share goes at a time, so that little more goes than has to.
        before, count = now - settings.keep_days * _DAY, _PRUNED_AT_ONCE
        if used > most:
            before, count = float("inf"), min(count, int(most) >> 14 or 1)
        oldest = "SELECT number, at FROM records WHERE at < ? ORDER BY at LIMIT ?"
        if doomed := db.execute(oldest, (before, count)).fetchall():
            db.execute("DELETE FROM records WHERE number <= ?", (doomed[-1][0],))
            db.execute(
                "DELETE FROM streams WHERE NOT EXISTS (SELECT 1 FROM records WHERE stream = streams.id)"
            )
            set_mark(db, PRUNED, doomed[-1][1])
            return True
    if size > 1.25 * max(most, used):  # the limit was lowered, and freed pages would never be used again
        with database.reading() as db:
            db.execute("VACUUM")
    return False


def _sizes(db: sqlite3.Connection) -> tuple[int, int]:
    """Of the file, and of its pages that are in use."""
    pages, free, page = (
        db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("page_count", "freelist_count", "page_size")
    )
    return pages * page, (pages - free) * page

"""The balance sheet: sizes and times of every run, and never content."""

import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from ...bus.codec import Json
from ...bus.contracts.pipe import BalanceSheet, Stats, Totals
from ...bus.system.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, session TEXT NOT NULL, pipe TEXT NOT NULL,
        tool TEXT NOT NULL, agent TEXT NOT NULL, chars_in INTEGER NOT NULL, chars_out INTEGER NOT NULL,
        ms REAL NOT NULL, error TEXT, expanded INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX runs_by_time ON runs (time);
    CREATE TABLE refs (ref TEXT PRIMARY KEY, run INTEGER NOT NULL)
    """
]
_MAX_RUNS = 1_000_000
_CHARACTERS_PER_TOKEN = 4
_SUMS = """COUNT(*), COUNT(error), TOTAL(chars_in), TOTAL(chars_out), TOTAL(expanded), COALESCE(AVG(ms), 0)"""


@dataclass
class Entry:
    session: str
    pipe: str
    tool: str
    agent: str
    chars_in: int
    chars_out: int  # equal to chars_in for a failed run, which saves nothing
    ms: float
    error: str | None = None


class Ledger:
    """Raises Fault if its store cannot be used."""

    def __init__(self) -> None:
        self._opened: Database | None = None

    @property
    def _db(self) -> Database:
        self._opened = self._opened or Database("ledger.db", _MIGRATIONS)
        return self._opened

    def record(self, entry: Entry, refs: Iterable[str]) -> None:
        row = [v.encode(errors="replace").decode()[:200] if isinstance(v, str) else v for v in astuple(entry)]
        with self._db.writing(durable=False) as db:
            run = db.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", (time.time(), *row)
            )
            db.executemany("REPLACE INTO refs VALUES (?, ?)", [(ref, run.lastrowid) for ref in refs])

    def expanded(self, ref: str, characters: int) -> None:
        with self._db.writing(durable=False) as db:
            change = "UPDATE runs SET expanded = expanded + ? WHERE id = (SELECT run FROM refs WHERE ref = ?)"
            db.execute(change, (characters, ref))

    def prune(self) -> None:
        with self._db.writing(durable=False) as db:
            db.execute("DELETE FROM runs WHERE id <= (SELECT MAX(id) FROM runs) - ?", (_MAX_RUNS,))
            db.execute("DELETE FROM refs WHERE run < (SELECT MIN(id) FROM runs)")

    def sheet(self, wanted: Stats) -> BalanceSheet:
        since = time.time() - wanted.last_hours * 3600 if wanted.last_hours else 0
        where, values = (
            "WHERE time >= ?1 AND (?2 IS NULL OR session = ?2)",
            (since, wanted.session_id or None),
        )
        with self._db.reading() as db:

            def by(column: str) -> dict[str, Totals]:
                query = f"SELECT {column}, {_SUMS} FROM runs {where} GROUP BY 1 ORDER BY COUNT(*) DESC"
                return {name: _totals(*sums) for name, *sums in db.execute(query, values)}

            total = _totals(*db.execute(f"SELECT {_SUMS} FROM runs {where}", values).fetchone())
            note = f"Tokens are estimates: characters divided by {_CHARACTERS_PER_TOKEN}."
            return BalanceSheet(total, by("pipe"), by("tool"), by("agent"), note)

    def last(self, count: int) -> list[Json]:
        with self._db.reading() as db:
            rows = db.execute("SELECT * FROM runs ORDER BY id DESC LIMIT ?", (count,))
            return [dict(zip([column[0] for column in rows.description], row, strict=True)) for row in rows]


def _totals(runs: int, failed: int, chars_in: float, chars_out: float, expanded: float, ms: float) -> Totals:
    saved = int(chars_in - chars_out - expanded)
    return Totals(
        runs=runs,
        failed=failed,
        chars_in=int(chars_in),
        chars_out=int(chars_out),
        chars_expanded=int(expanded),
        chars_saved=saved,
        tokens_saved=int(saved / _CHARACTERS_PER_TOKEN),
        mean_ms=round(ms, 1),
    )

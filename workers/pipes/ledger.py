"""The balance sheet: sizes and times of every run, and never content."""

import asyncio
import os
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import astuple, dataclass

from ...bus.codec import Json
from ...bus.contracts.history import Savings, SavingsQuery
from ...bus.contracts.pipe import BalanceSheet, Stats, Totals
from ...bus.errors import Fault
from ...bus.rules import current_profiles, is_denied, named_target
from ...bus.system import paths
from ...bus.system.database import Database
from ...bus.system.logs import Log
from ..runtime.offload import Offload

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
_FILE = "ledger.db"
_MOST_UNWRITTEN = 10_000
_ROW_BYTES = 100
_BYTES_PER_WEIGHT = 8  # SQLite sums a byte sooner than the distiller reads one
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
    """No run waits for it. Entries are written from a thread, and trouble with them is only logged."""

    def __init__(self, offload: Offload, log: Log) -> None:
        self._offload, self._log = offload, log
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._room = threading.Semaphore(_MOST_UNWRITTEN)
        self._store: Database | None = None

    def _write(self, *statements: tuple[str, Sequence[object]]) -> None:
        if self._room.acquire(blocking=False):
            self._thread.submit(self._execute, statements)
        else:
            self._log.say("The balance sheet is too far behind, so an entry was left out.")

    def _execute(self, statements: Iterable[tuple[str, Sequence[object]]]) -> None:
        try:
            self._store = self._store or _open()
            with self._store.writing(durable=False) as db:
                for statement, values in statements:
                    db.execute(statement, values)
        except Fault as fault:
            self._log.say(str(fault))
        finally:
            self._room.release()

    async def written(self) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: None))

    def record(self, entry: Entry, refs: Iterable[str]) -> None:
        row = [v.encode(errors="replace").decode()[:200] if isinstance(v, str) else v for v in astuple(entry)]
        self._write(
            ("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", (time.time(), *row)),
            *(("REPLACE INTO refs SELECT ?, MAX(id) FROM runs", (ref,)) for ref in refs),
        )

    def expanded(self, ref: str, characters: int) -> None:
        change = "UPDATE runs SET expanded = expanded + ? WHERE id = (SELECT run FROM refs WHERE ref = ?)"
        self._write((change, (characters, ref)))

    def prune(self) -> None:
        self._write(
            ("DELETE FROM runs WHERE id <= (SELECT MAX(id) FROM runs) - ?", (_MAX_RUNS,)),
            ("DELETE FROM refs WHERE run < (SELECT MIN(id) FROM runs)", ()),
        )

    async def sheet(self, wanted: Stats) -> BalanceSheet:
        """Raises Fault if the store cannot be used."""
        await self.written()
        sheet = await self._offload.run(_size() // _BYTES_PER_WEIGHT, _sheet, wanted)
        if current_profiles():  # tools and agents go by free labels, of which no rule can judge
            sheet.by_tool, sheet.by_agent = {}, {}
            sheet.by_pipe = {pipe: totals for pipe, totals in sheet.by_pipe.items() if _is_shown(pipe)}
        return sheet

    async def savings(self, wanted: SavingsQuery) -> list[Savings]:
        await self.written()
        return await self._offload.run(_size() // _BYTES_PER_WEIGHT, _savings, wanted)

    async def last(self, count: int) -> list[Json]:
        await self.written()
        rows = await self._offload.run(min(_size(), count * _ROW_BYTES), _last, count)
        if current_profiles():
            return [row | {"session": "", "tool": "", "agent": ""} for row in rows if _is_shown(row["pipe"])]
        return rows


def _is_shown(pipe: str) -> bool:
    return not is_denied(named_target("pipe", pipe))


def _open() -> Database:
    return Database(_FILE, _MIGRATIONS)


def _size() -> int:
    with suppress(OSError):
        return os.path.getsize(paths.state_file(_FILE))
    return 0


def _sheet(wanted: Stats) -> BalanceSheet:
    since = time.time() - wanted.last_hours * 3600 if wanted.last_hours else 0
    where, values = (
        "WHERE time >= ?1 AND (?2 IS NULL OR session = ?2)",
        (since, wanted.session_id or None),
    )
    with closing(_open()) as store, store.reading() as db:

        def by(column: str) -> dict[str, Totals]:
            query = f"SELECT {column}, {_SUMS} FROM runs {where} GROUP BY 1 ORDER BY COUNT(*) DESC"
            return {name: _totals(*sums) for name, *sums in db.execute(query, values)}

        total = _totals(*db.execute(f"SELECT {_SUMS} FROM runs {where}", values).fetchone())
        note = f"Tokens are estimates: characters divided by {_CHARACTERS_PER_TOKEN}."
        return BalanceSheet(total, by("pipe"), by("tool"), by("agent"), note)


def _savings(wanted: SavingsQuery) -> list[Savings]:
    query = (
        f"SELECT CAST(time / ?1 AS INTEGER) * ?1, {_SUMS} FROM runs WHERE time >= ?2 GROUP BY 1 ORDER BY 1"
    )
    with closing(_open()) as store, store.reading() as db:
        rows = db.execute(query, (min(wanted.bucket, 1 << 62), wanted.since or 0))
        return [Savings(start, _totals(*sums)) for start, *sums in rows]


def _last(count: int) -> list[Json]:
    with closing(_open()) as store, store.reading() as db:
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

"""Reads the history's file. Each function is called within one read transaction."""

import heapq
import sqlite3
from fnmatch import fnmatchcase
from itertools import islice

from ...bus import errors
from ...bus.contracts.history import Filter, Follow, Page, Query, Record, Spent, Tree, UsageQuery, UsageReport
from ...bus.errors import Refused
from ...bus.system.durations import clock
from . import store

_MOST_EFFECTS = 5000
_DEEPEST = 200
_MOST_GAPS = 5
_END = 1 << 62


def latest(db: sqlite3.Connection, query: Query) -> Page:
    end = _END if query.before is None else max(0, min(query.before, _END))
    numbers = _numbers(db, query, 0, end, query.limit + 1, backwards=True)
    older = numbers[query.limit - 1] if len(numbers) > query.limit else None
    notices = [] if older else _pruning(db, query.since)
    return Page(_load(db, numbers[: query.limit][::-1]), older, _last_number(db), notices)


def following(db: sqlite3.Connection, query: Follow) -> Page:
    # A cursor beyond the end is from a file that has since been deleted.
    after = query.after if 0 <= query.after <= _last_number(db) else 0
    numbers = _numbers(db, query, after, _END, query.limit, backwards=False)
    newer = numbers[-1] if len(numbers) == query.limit else _last_number(db)
    return Page(_load(db, numbers), numbers[0] if numbers else None, newer, [])


def _last_number(db: sqlite3.Connection) -> int:
    return db.execute("SELECT COALESCE(MAX(seq), 0) FROM sqlite_sequence WHERE name = 'records'").fetchone()[
        0
    ]


def _numbers(
    db: sqlite3.Connection, wanted: Filter, after: int, before: int, count: int, *, backwards: bool
) -> list[int]:
    if wanted.since is not None:
        first = db.execute("SELECT number FROM records WHERE at >= ? ORDER BY at LIMIT 1", (wanted.since,))
        after = max(after, (first.fetchone() or [_END])[0] - 1)
    between = f"number > ? AND number < ? ORDER BY number {'DESC' if backwards else 'ASC'} LIMIT ?"
    if wanted.caller is None and wanted.target is None and not (wanted.failed or wanted.kinds):
        return [
            n for (n,) in db.execute(f"SELECT number FROM records WHERE {between}", (after, before, count))
        ]
    of_stream = f"SELECT number FROM records WHERE stream = ? AND {between}"
    # Only the streams with the nearest records can have any that make the page.
    heads = (
        (head, stream)
        for stream in _streams(db, wanted)
        for (head,) in db.execute(of_stream, (stream, after, before, 1))
    )
    nearest = (heapq.nlargest if backwards else heapq.nsmallest)(count, heads)
    cursors = [db.execute(of_stream, (stream, after, before, count)) for _, stream in nearest]
    numbers = [number for (number,) in islice(heapq.merge(*cursors, reverse=backwards), count)]
    for cursor in cursors:
        cursor.close()
    return numbers


def _streams(db: sqlite3.Connection, wanted: Filter) -> list[int]:
    return [
        id
        for id, kind, caller, session, target, failed in db.execute("SELECT * FROM streams")
        if kind == "gap"
        or (
            (failed or not wanted.failed)
            and (not wanted.kinds or kind in wanted.kinds)
            and (wanted.caller is None or wanted.caller in (caller, session or caller))
            and (wanted.target in (None, target) or fnmatchcase(target, wanted.target or ""))
        )
    ]


def _load(db: sqlite3.Connection, numbers: list[int]) -> list[Record]:
    query = "SELECT number, body FROM records WHERE number = ?"
    return store.records_of(db.execute(query, (number,)).fetchone() for number in numbers)


def _pruning(db: sqlite3.Connection, since: float | None) -> list[str]:
    pruned = store.mark(db, store.PRUNED)
    if pruned is None or pruned < (since or 0):
        return []
    return [f"Records up to {clock(pruned)} have been pruned, by the keep_days or max_mb of history."]


def causes_of(db: sqlite3.Connection, record: Record) -> list[Record]:
    causes = [record]
    while len(causes) < _DEEPEST and (parent := causes[-1].parent) and (found := store.find(db, parent)):
        causes.append(found)
    return causes[1:]


def tree(db: sqlite3.Connection, id: str) -> Tree:
    if not (id.isprintable() and (record := store.find(db, id))):
        why = " ".join(["`pipeyard history` lists them.", *_pruning(db, None)])
        raise Refused(errors.NOT_FOUND, f"There is no record with the ID {id[:100]!r}. {why}")
    below = """WITH RECURSIVE below (id) AS (
            VALUES (?1) UNION SELECT records.id FROM records JOIN below ON parent = below.id LIMIT ?2
        ) SELECT number, body FROM below JOIN records USING (id) WHERE id != ?1"""
    effects = store.records_of(db.execute(below, (id, _MOST_EFFECTS + 1)))
    effects.sort(key=lambda effect: effect.time)
    return Tree(record, causes_of(db, record), effects, len(effects) < _MOST_EFFECTS)


def usage(db: sqlite3.Connection, query: UsageQuery) -> UsageReport:
    since = query.since or 0
    sums = f"""SELECT CAST(ended / ?1 AS INTEGER) * ?1, {query.by}, currency, COUNT(*), SUM(input_tokens),
        SUM(output_tokens), SUM(cost), SUM(input_tokens IS NULL AND output_tokens IS NULL), SUM(cost IS NULL)
        FROM turns WHERE ended >= ?2 AND ran AND caller = COALESCE(?3, caller)
        GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"""
    rows: dict[tuple[float | None, str], Spent] = {}
    total = Spent(name="")
    for start, name, currency, turns, input, output, cost, tokenless, costless in db.execute(
        sums, (query.bucket and min(query.bucket, _END), since, query.caller)
    ):
        for spent in (rows.setdefault((start, name), Spent(name=name, start=start)), total):
            spent.turns += turns
            spent.turns_without_tokens += tokenless
            spent.turns_without_cost += costless
            if input is not None:
                spent.input_tokens = (spent.input_tokens or 0) + input
            if output is not None:
                spent.output_tokens = (spent.output_tokens or 0) + output
            if cost is not None:
                spent.cost[currency] = round(spent.cost.get(currency, 0) + cost, 9)
    return UsageReport(list(rows.values()), total, _doubts_about_usage(db, since))


def _doubts_about_usage(db: sqlite3.Connection, since: float) -> list[str]:
    gaps = db.execute(
        "SELECT start, end, reason FROM gaps WHERE end >= ? ORDER BY start", (since,)
    ).fetchall()
    notices = [f"There are {len(gaps) - _MOST_GAPS} earlier gaps in the history."] * (len(gaps) > _MOST_GAPS)
    notices += [
        f"Turns that ended from {clock(start)} to {clock(end)} may be missing. {reason.partition('. ')[0].rstrip('.')}."
        for start, end, reason in gaps[-_MOST_GAPS:]
    ]
    if (pruned := store.mark(db, store.USAGE_PRUNED)) and pruned > since:
        notices.append(f"Turns that ended before {clock(pruned)} are no longer counted.")
    if count := db.execute("SELECT COUNT(*) FROM turns WHERE ended IS NULL").fetchone()[0]:
        notices.append(f"Turns that have not ended are not counted yet: {count}.")
    return notices

"""Queries, totals and pruning, on a file that is filled directly."""

import os
import time
from contextlib import closing
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from pipeyard.bus.contracts.history import Follow, Query, UsageQuery
from pipeyard.bus.contracts.transcript import Usage
from pipeyard.bus.errors import Fault
from pipeyard.workers.config.model import HistoryEntry
from pipeyard.workers.history import queries, store
from support.history import record, writing


@pytest.fixture
def database():
    with closing(store.open_database()) as opened:
        yield opened


def read(database, query, *arguments):
    with database.reading() as db:
        return query(db, *arguments)


def turn(id, session, ended, usage=None, **values):
    values = {"caller": "owner", "bytes_out": 1, "usage": usage, "duration_ms": 1000} | values
    return record(id, kind="turn", receiver=session, time=ended - 1, **values)


def test_pages_in_either_direction_give_each_matching_record_once(database):
    made = [
        record(
            n,
            kind="gap" if n == 77 else ("tool", "pipe")[n % 2],
            caller=f"c{n % 3}",
            session="c0" if n % 10 == 1 else None,
            target=f"{'ab'[n % 7 % 2]}.t{n % 11}",
            outcome="failed" if n % 5 == 0 else "done",
        )
        for n in range(150)
    ]
    with writing(database) as writer:
        for n, each in enumerate(made):
            writer.put(each, at=n // 2)
    filters = some.fixed_dictionaries(
        {
            "since": some.none() | some.integers(0, 80),
            "caller": some.sampled_from([None, "c0", "c1", "nobody"]),
            "target": some.sampled_from([None, "a.*", "*.t1?", "[!a].t3", "b.t2"]),
            "failed": some.booleans(),
            "kinds": some.sampled_from([[], ["pipe"], ["pipe", "tool"]]),
        }
    )

    def matches(each, since, caller, target, failed, kinds):
        passes = (
            (caller is None or caller in (each.caller, each.session))
            and fnmatchcase(each.target, target or "*")
            and (each.failed or not failed)
            and each.kind in (kinds or [each.kind])
        )
        return int(each.id) // 2 >= (since or 0) and (passes or each.kind == "gap")

    @settings(max_examples=60)
    @given(filters, some.sampled_from([1, 7, 1000]))
    def check(wanted, limit):
        backwards, forwards, before, after = [], [], None, 0
        while page := read(database, queries.latest, Query(**wanted, before=before, limit=limit)):
            backwards[:0] = [each.id for each in page.records]
            if not (before := page.older):
                break
        while (page := read(database, queries.following, Follow(**wanted, after=after, limit=limit))).records:
            forwards += [each.id for each in page.records]
            after = page.newer
        assert backwards == forwards == [each.id for each in made if matches(each, **wanted)]

    check()


def test_a_follower_sees_an_open_record_again_when_it_ends(database):
    with writing(database) as writer:
        writer.put(record("slow", outcome="running"), 1)
        writer.put(record("quick"), 2)
    cursor = read(database, queries.latest, Query()).newer
    with writing(database) as writer:
        writer.put(record("slow"), 3)
    assert [r.id for r in read(database, queries.following, Follow(after=cursor)).records] == ["slow"]
    assert [(r.id, r.outcome) for r in read(database, queries.latest, Query()).records] == [
        ("quick", "done"),
        ("slow", "done"),
    ]


def test_a_tree_has_causes_and_effects_and_nothing_beside_them(database):
    with writing(database) as writer:
        for id, parent in [
            ("leaf", "mid"),
            ("deep", "leaf"),
            ("aunt", "root"),
            ("mid", "root"),
            ("root", None),
        ]:
            writer.put(record(id, parent=parent), 1)
    tree = read(database, queries.tree, "mid")
    assert ([r.id for r in tree.causes], {r.id for r in tree.effects}) == (["root"], {"leaf", "deep"})
    with pytest.raises(Fault, match="NOT_FOUND"):
        read(database, queries.tree, "' OR 1 --")


def test_usage_keeps_currencies_apart_and_counts_the_turns_that_report_nothing(database):
    with writing(database) as writer:
        writer.put(turn(1, "al", 100, Usage(10, 2, 0.5, "USD", "m")), 1, "id-al")
        writer.put(turn(2, "al", 170, Usage(1, 1, 2.0, "EUR", "m"), outcome="cut"), 1, "id-al")
        writer.put(turn(3, "al", 175, Usage(5, 5)), 1, "id-al", "chosen")
        writer.put(turn(4, "bo", 179), 1, "id-bo")
        writer.put(turn(5, "bo", 179, outcome="stopped", bytes_out=None), 1, "id-bo")  # it never began
        writer.put(turn(1, "al", 100, Usage(10, 2, 0.5, "USD", "m")), 1, "id-al")  # told again
    al, bo = read(database, queries.usage, UsageQuery()).rows
    assert (al.turns, al.input_tokens, al.cost, al.turns_without_cost) == (3, 16, {"EUR": 2, "USD": 0.5}, 1)
    assert (bo.turns, bo.input_tokens, bo.cost, bo.turns_without_tokens) == (1, None, {}, 1)
    rows = read(database, queries.usage, UsageQuery(by="model", bucket=60)).rows
    assert [(row.start, row.name) for row in rows] == [(60, "m"), (120, ""), (120, "chosen"), (120, "m")]
    assert read(database, queries.usage, UsageQuery(since=171)).total.turns == 2


def test_old_records_are_pruned_which_a_listing_says_and_usage_stays_whole(database):
    now = time.time()
    with writing(database) as writer:
        writer.put(turn("old", "al", now - 3 * 86400, Usage(7, 7)), now - 3 * 86400, "id-al")
        writer.put(record("new"), now)
    while store.prune(database, HistoryEntry(keep_days=2)):
        pass
    page = read(database, queries.latest, Query())
    assert [r.id for r in page.records] == ["new"] and "pruned" in page.notices[0]
    assert read(database, queries.latest, Query(since=now - 86400)).notices == []
    report = read(database, queries.usage, UsageQuery())
    assert (report.total.input_tokens, report.notices) == (7, [])


def test_a_lowered_size_limit_keeps_the_newest_records_and_shrinks_the_file(database):
    with writing(database) as writer:
        for n in range(3000):
            writer.put(record(n, arguments={"text": "x" * 900}), time.time())
    while store.prune(database, HistoryEntry(max_mb=1)):
        pass
    kept = [int(r.id) for r in read(database, queries.latest, Query(limit=1000)).records]
    assert kept == list(range(kept[0], 3000)) and 500 < len(kept) < 1000
    database.close()
    assert os.path.getsize(database.path) <= 1.1 * (1 << 20)

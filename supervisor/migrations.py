"""The versions of supervisor.db. A released step never changes, so it spells out the formats of its day."""

import ast
import json
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import msgspec

from ..bus import codec
from ..bus.codec import Json
from ..bus.operation import digest_of
from ..bus.system import paths, processes, repositories
from ..bus.system.database import Migration, run_script
from ..bus.system.limits import limit

_VERSION_1 = """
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
"""
_VERSION_2 = """
    ALTER TABLE places ADD COLUMN birth TEXT;
    ALTER TABLE receipts ADD COLUMN files TEXT;
    CREATE INDEX receipts_with_files ON receipts (files, size) WHERE files IS NOT NULL
"""


def _version_3(db: sqlite3.Connection) -> None:
    """Every request ID gets its receipt here. The workers of sessions and FIFOs had kept some themselves."""
    run_script(
        db, "ALTER TABLE receipts ADD COLUMN kind TEXT DEFAULT ''; ALTER TABLE receipts ADD COLUMN memo BLOB"
    )
    _rename_workers(db)
    _identify_holders(db)
    _mark_failed_tools(db)
    for key, record in _rows("sessions.db", "SELECT key, record FROM turns"):
        if key.startswith("("):
            caller, id = ast.literal_eval(key)
            _adopt_turn(db, caller, id, json.loads(record))
    for (record,) in _rows("sessions.db", "SELECT record FROM sessions"):
        if (session := json.loads(record)).get("key", "").startswith("("):
            caller, id = ast.literal_eval(session["key"])
            _adopt_creation(db, caller, id, session)
    for token, data in _rows("fifos.db", "SELECT token, data FROM done WHERE token GLOB 'id:*'"):
        # Which FIFO it was for is not known, so the ID conflicts with any request, and takes no second message.
        id, _, profile = token.removeprefix("id:").partition("\n")
        _add(
            db,
            f"{profile}/local" if profile else "local",
            id,
            "",
            ("fifo", "fifos.get", "fifo"),
            [b"null", data or b""],
        )


def _rename_workers(db: sqlite3.Connection) -> None:
    for old, new in (
        ("config", "directory"),
        ("hosts", "hooks"),
        ("history", "sessions"),
        ("journal", "history"),
    ):
        db.execute("UPDATE OR REPLACE places SET key = ? WHERE key = ?", (new, old))
        for end in (".log", ".log.1"):
            before, after = (os.path.join(paths.state_dir("logs"), name + end) for name in (old, new))
            if os.path.exists(before) and not os.path.exists(after):
                os.rename(before, after)


def _identify_holders(db: sqlite3.Connection) -> None:
    """Version 1 knew a claim's owner by a start time, which moves with the clock. Within an hour it is taken for
    the same process, since two owners would be worse than a claim that lingers."""
    for pid, started in db.execute("SELECT pid, started FROM places WHERE pid AND birth IS NULL").fetchall():
        is_same = abs((processes.start_time(pid) or 0) - started) < 3600
        db.execute(
            "UPDATE places SET birth = ? WHERE pid = ?", ((is_same and processes.birth(pid)) or "", pid)
        )


def _mark_failed_tools(db: sqlite3.Connection) -> None:
    db.execute("UPDATE receipts SET kind = 'tool' WHERE op GLOB 'tool*'")
    for row, outcome in db.execute("SELECT rowid, outcome FROM receipts WHERE kind = 'tool' AND size > 0"):
        if re.search(rb'"isError"\s*:\s*true|"error":true', outcome):
            db.execute(
                """UPDATE receipts SET memo = CAST('{"code":"TOOL_FAILED"}' AS BLOB) WHERE rowid = ?""",
                (row,),
            )


def _rows(store: str, query: str) -> Iterator[Any]:
    """Of another worker's store, which is not in use while the supervisor starts. A damaged one is its to report."""
    if os.path.exists(path := paths.state_file(store)):
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as other:
            yield from other.execute(query)


def _add(
    db: sqlite3.Connection,
    caller: str,
    id: str,
    digest: str,
    sent_to: tuple[str, str, str],
    frames: list[bytes],
) -> None:
    """`sent_to` is the worker, the operation and its kind. An ID that has a receipt keeps that."""
    (target, op, kind), now, outcome = sent_to, time.time(), msgspec.msgpack.encode((frames, None))
    row = (caller, id, digest, target, op, now, now + limit("KEEP_SECONDS"), len(outcome), outcome, kind)
    db.execute("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, 1, ?, ?, ?, ?, NULL, ?, NULL)", row)


def _adopt_turn(db: sqlite3.Connection, caller: str, id: str, record: Json) -> None:
    turn, which = record["turn"], (caller, id)
    known = db.execute("SELECT digest FROM receipts WHERE caller = ? AND id = ?", which).fetchone()

    def as_pi_send(mode: str, sent: Json) -> None:
        asked = {"id": turn["session_id"], "text": turn["text"]} | ({} if mode == "queue" else {"mode": mode})
        db.execute("DELETE FROM receipts WHERE caller = ? AND id = ?", which)
        reply = codec.dumps(sent | {"turn": turn["id"]})
        _add(db, caller, id, digest_of("pi.send", "", asked, b""), ("sessions", "pi.send", "send"), [reply])

    for mode in ("native", "idle_only", "steer") if known and record.get("direct") else ():
        if known[0] == digest_of("send", turn["session_id"], [turn["text"], mode]):
            as_pi_send(mode, record["admitted"])
    if not known and record.get("acknowledged"):
        as_pi_send("queue", record["acknowledged"])
    asked = {"name": turn["session"], "text": turn["text"]} | ({"steer": True} if record.get("steer") else {})
    digest = digest_of("agents.send", repositories.scope_of(record["context"]["cwd"]), asked, b"")
    _add(db, caller, id, digest, ("sessions", "agents.send", "send"), [codec.dumps(turn["id"])])
    memo = codec.dumps({"handle": f"turn:{turn['id']}"})
    db.execute("UPDATE receipts SET memo = ? WHERE caller = ? AND id = ?", (memo, *which))


def _adopt_creation(db: sqlite3.Connection, caller: str, id: str, session: Json) -> None:
    name, kind, model, (_, folder, worktree), (mode, permissions, budget, _) = ast.literal_eval(
        session["asked"]
    )
    asked = {
        "name": name,
        "kind": kind != "pi" and kind,
        "model": model,
        "folder": folder,
        "worktree": worktree,
    }
    asked |= {"mode": mode, "permissions": permissions != "ask" and permissions, "token_budget": budget}
    asked["profile"] = session["origin"].get("profile")
    place = repositories.scope_of(session["origin"]["cwd"])
    digest = digest_of("agents.create", place, {key: value for key, value in asked.items() if value}, b"")
    shown = ("name", "id", "folder", "branch", "model", "mode", "created_at", "permissions", "token_budget")
    agent = {key: session[key] for key in shown if key in session} | {"kind": kind}
    _add(db, caller, id, digest, ("sessions", "agents.create", "session"), [codec.dumps(agent)])


MIGRATIONS: list[Migration] = [_VERSION_1, _VERSION_2, _version_3]

"""The versions of sessions.db. A released step never changes, so it spells out the formats of its day."""

import json
import sqlite3

from ...bus import codec
from ...bus.system.database import Migration

_VERSION_1 = """
    CREATE TABLE sessions (id TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE turns (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, key TEXT NOT NULL UNIQUE, session TEXT NOT NULL,
        state TEXT NOT NULL, ended REAL, stop_key TEXT, record BLOB NOT NULL
    );
    CREATE INDEX turns_by_session ON turns (session, number, state);
    CREATE INDEX turns_by_end ON turns (ended);
    CREATE INDEX turns_by_stop ON turns (stop_key) WHERE stop_key IS NOT NULL
"""
_VERSION_2 = (
    "CREATE TABLE former_names (scope BLOB, name TEXT, deleted REAL NOT NULL, PRIMARY KEY (scope, name))"
)
_VERSION_3 = "CREATE TABLE former_limits (id TEXT PRIMARY KEY, limits BLOB NOT NULL)"


def _version_4(db: sqlite3.Connection) -> None:
    """Prompts and answers get rows of their own, a turn's state one value, and a session its total of tokens."""
    db.execute(
        "CREATE TABLE texts (turn TEXT NOT NULL, part TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (turn, part))"
    )
    sessions = {id: json.loads(record) for id, record in db.execute("SELECT id, record FROM sessions")}
    for (id,) in db.execute("SELECT id FROM turns").fetchall():
        old = json.loads(db.execute("SELECT record FROM turns WHERE id = ?", (id,)).fetchone()[0])
        turn = old.pop("turn")
        texts = {part: codec.to_bytes(turn.pop(part, "")) for part in ("text", "answer")}
        db.executemany("INSERT INTO texts VALUES (?, ?, ?)", [(id, *text) for text in texts.items()])

        life = {key: old.get(key) for key in ("offered_at", "admitted", "stop_key", "code")}
        life |= {key: turn[key] for key in ("reason", "started_at", "ended_at")}
        life |= {"attempt": old.get("attempt", 0), "cleared": ["budget"] * old.get("over_budget", False)}
        life["if_busy"] = "steer" if old.get("steer") else "queue"
        life["phase"] = "running" if old.get("admitted") else "offered" if old.get("offered_at") else "queued"
        life |= {"phase": "ended", "ending": turn["state"]} if turn["ended_at"] else {"reason": ""}

        session, usage = sessions.get(turn["session_id"], {}), codec.as_object(turn["usage"])
        spent = (usage.get("input_tokens") or 0) + (usage.get("output_tokens") or 0)
        session["tokens_used"] = session.get("tokens_used", 0) + spent
        if (turn["request_id"] or "").startswith("fifo-"):  # a message of a bound FIFO, which may come again
            old["key"] = turn["request_id"]
        new = old | turn | {"life": life, "folder": session.get("folder", old["context"]["cwd"])}
        new |= {"text_bytes": len(texts["text"]), "answer_bytes": len(texts["answer"])}
        db.execute("UPDATE OR IGNORE turns SET key = ? WHERE id = ?", (new["key"], id))
        db.execute("UPDATE turns SET record = ? WHERE id = ?", (codec.dumps(new), id))
    db.executemany(
        "UPDATE sessions SET record = ? WHERE id = ?", [(codec.dumps(s), id) for id, s in sessions.items()]
    )


_VERSION_5 = "CREATE INDEX turns_by_session_and_end ON turns (session, ended)"

MIGRATIONS: list[Migration] = [_VERSION_1, _VERSION_2, _VERSION_3, _version_4, _VERSION_5]

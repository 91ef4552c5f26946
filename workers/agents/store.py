"""Sessions and their turns, on disk. Environments hold secrets, and SQLite keeps what is deleted, so none is here."""

import os
import time
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.contracts import pi_api
from ...bus.contracts.agents import MISHAPS, STORE, HandedOver, Rules, Turn, TurnState
from ...bus.contracts.confinement import Level
from ...bus.contracts.driver import Permissions
from ...bus.contracts.transcript import Usage
from ...bus.errors import Refused
from ...bus.system import processes
from ...bus.system.database import Database
from ...bus.system.limits import limit
from ...bus.system.wall_clock import trusted_time
from ...bus.wire import OWNER, Caller
from .migrations import MIGRATIONS
from .turn_states import Life

_FOREVER = 1 << 31
# A Pi session that has no name is somebody's own, and is driven prompt by prompt.
_UNNAMED = Rules(max_wait=0, max_silence=None, on_failure="continue")


class Worktree(Struct, frozen=True):
    root: str
    project: str  # the checkout whose config and guards hold there
    is_ours: bool  # so it is made again if it goes. To be removed it needs its own mark too
    guards: tuple[str, ...] = ()  # the files and folders by which the project limits this kind of agent


class Visitor(Struct, frozen=True):
    """The process of `agent open`, which becomes the agent's own terminal."""

    pid: int
    birth: str
    turn: str = ""  # once it has the conversation: the turn whose story tells of the visit

    @property
    def is_there(self) -> bool:
        return processes.birth(self.pid) == self.birth

    @property
    def whereabouts(self) -> str:
        state = "is open" if self.turn else "is being opened"
        return f"The session {state} in its own terminal, as process {self.pid}."


class OfJob(Struct, frozen=True):
    id: str
    name: str


class SessionRecord(Struct, kw_only=True, omit_defaults=True):
    """A session that was created under a name, or a Pi session that has been sent a turn."""

    id: str
    folder: str
    path: str = ""  # Pi's session file
    kind: str = "pi"
    name: str | None = None
    scope: str = ""  # the repository, or else the folder, within which the name holds
    model: str | None = None
    mode: str | None = None
    reported_model: str | None = None
    reported_mode: str | None = None
    branch: str | None = None
    base: str | None = None  # the commit at which it began
    worktree: Worktree | None = None  # an earlier release recorded only the branch
    creator: str | None = None  # the principal of an owner file; None for the machine's owner
    origin: Context | None = None  # where it was created, and so whose config describes its kind
    key: str = ""  # of the request that created it
    created_at: float = 0
    limits: Caller | None = None  # the profiles that bind its processes
    permissions: Permissions = "ask"
    token_budget: int | None = None
    tokens_used: int = 0  # with those of the sessions that it has created
    creators: tuple[str, ...] = ()  # the session that created it, the one that created that, and so on
    chosen_rules: Rules = Rules()
    sandbox: Level = "off"
    allowances: tuple[str, ...] = ()  # the rules by which its owner lets it reach outside its sandbox
    visitor: Visitor | None = None  # who may have left by now
    visited_at: float = 0  # when a terminal last got its conversation
    job: OfJob | None = None  # the one that made it

    @property
    def rules(self) -> Rules:
        return self.chosen_rules if self.name else _UNNAMED

    @property
    def root(self) -> str:
        """Its whole worktree, or else its folder."""
        return self.worktree.root if self.worktree else self.folder

    @property
    def title(self) -> str:
        return self.name or self.id


class TurnRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A turn without its prompt and its answer, which stay on disk until they are asked for."""

    id: str
    key: str  # of the request that made it
    session_id: str
    session: str  # its name, or else its ID
    folder: str  # the session's, by which rights go even after it is deleted
    sender: str
    request_id: str | None = None
    queued_at: float
    context: Context  # its owner file, if it has one, says how Pi is started
    caller: Caller = OWNER
    cause: str = ""
    sender_session: str | None = None
    hops: int = 0
    handoff: HandedOver | None = None
    position: int = 0  # in the transcript, before any of its entries
    run_position: int = 0  # there, before its latest offer
    batch: str = ""  # the first turn since its inbox was last empty
    mends: str | None = None  # the turn that a restart cut off, with which this asks the agent to go on
    restarts: int = 0  # that have cut off that work
    life: Life
    notices: tuple[str, ...] = ()
    usage: Usage | None = None
    text_bytes: int = 0
    answer_bytes: int = 0
    entry_id: str | None = None  # these two are how its driver knows the answer
    stop_reason: str | None = None

    @property
    def tokens(self) -> int:
        return self.usage.tokens if self.usage else 0

    def shown(self, text: str = "", answer: str = "") -> Turn:
        life = self.life
        return Turn(
            id=self.id,
            session_id=self.session_id,
            session=self.session,
            state=life.state,
            reason=life.reason,
            cause=life.held.cause if life.held else life.cause,
            hold=life.hold,
            until=life.held and life.held.until,
            sender=self.sender,
            request_id=self.request_id,
            text=text,
            answer=answer,
            queued_at=self.queued_at,
            started_at=life.started_at,
            ended_at=life.ended_at,
            usage=self.usage,
            notices=list(self.notices),
            hops=self.hops,
            handoff=self.handoff,
        )


def new_turn_id() -> str:
    return f"turn_{os.urandom(8).hex()}"


def follow_up_key(record: TurnRecord) -> str:
    """That of the turn which goes on with this one after a restart."""
    return f"after:{record.id}"


def storable(context: Context) -> Context:
    """The context without its environment, but with the files that the environment named."""
    owner = pi_api.named_owner_file(context)
    return structs.replace(context, env={}, config=context.named_config, owner=owner)


class SessionStore:
    """Raises Fault if the file cannot be used. The sessions are few and small, so they are kept in memory too."""

    def __init__(self) -> None:
        self._db = Database(STORE, MIGRATIONS)
        with self._db.reading() as db:
            rows = db.execute("SELECT id, record FROM sessions ORDER BY rowid")
            self.sessions = {id: codec.decode(record, SessionRecord) for id, record in rows}

    def save_session(self, session: SessionRecord) -> None:
        if session.visitor and session.sandbox != "off":
            problem = f"{session.title} has a sandbox, and its agent's own terminal would run outside that."
            raise Refused(errors.DENIED, f"{problem} Use `pipeyard agent watch` and `send`.")
        with self._db.writing() as db:
            change = "INSERT INTO sessions VALUES (?, ?) ON CONFLICT DO UPDATE SET record = excluded.record"
            db.execute(change, (session.id, codec.dumps(session)))
        self.sessions[session.id] = session

    def visitor(self, session_id: str) -> Visitor | None:
        """The one who is there at this moment."""
        visitor = (session := self.sessions.get(session_id)) and session.visitor
        return visitor if visitor and visitor.is_there else None

    def require_no_visitor(self, session_id: str) -> None:
        if visitor := self.visitor(session_id):
            raise Refused(errors.SESSION_BUSY, f"{visitor.whereabouts} Leave that first.")

    def change_session(self, session_id: str, **changes: object) -> None:
        """One that has been deleted meanwhile stays so."""
        if session := self.sessions.get(session_id):
            self.save_session(structs.replace(session, **changes))

    def forget_session(self, session_id: str) -> None:
        """Its turns, and the memory of its name, stay for as long as receipts do."""
        session = self.sessions.get(session_id)
        with self._db.writing() as db:
            db.execute("DELETE FROM sessions WHERE id = ?", (session_id,))
            if session and session.name:
                row = (os.fsencode(session.scope), session.name, time.time())
                db.execute("INSERT OR REPLACE INTO former_names VALUES (?, ?, ?)", row)
            if session and session.path and session.limits:  # Pi's file can come back from the trash
                limits = codec.dumps(session.limits)
                db.execute("INSERT OR REPLACE INTO former_limits VALUES (?, ?)", (session_id, limits))
        self.sessions.pop(session_id, None)

    def former_limits(self, session_id: str) -> Caller | None:
        """Those that bound a Pi session when it was deleted."""
        with self._db.reading() as db:
            row = db.execute("SELECT limits FROM former_limits WHERE id = ?", (session_id,)).fetchone()
        return row and codec.decode(row[0], Caller)

    def former_names(self, scope: str) -> list[str]:
        with self._db.reading() as db:
            rows = db.execute("SELECT name FROM former_names WHERE scope = ?", (os.fsencode(scope),))
            return [name for (name,) in rows]

    def add_turn(self, record: TurnRecord, text: str) -> None:
        with self._db.writing() as db:
            # Its key may be that of a deleted session's turn, whose receipt has expired.
            db.execute("UPDATE turns SET key = id WHERE key = ?", (record.key,))
            row = (record.id, record.key, record.session_id, record.life.state, codec.dumps(record))
            db.execute("INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, NULL, NULL, ?)", row)
            db.execute("INSERT INTO texts VALUES (?, 'text', ?)", (record.id, codec.to_bytes(text)))

    def save_turns(self, records: Sequence[TurnRecord], answer: str, tokens: int, *, durable: bool) -> None:
        """All or none. The answer and the newly spent tokens are the first one's.

        What a power cut loses of a turn's progress is found again, from receipts and transcripts.
        """
        spenders: dict[str, SessionRecord] = {}
        with self._db.writing(durable=durable) as db:
            for record in records:
                row = (
                    record.life.state,
                    record.life.ended_at,
                    record.life.stop_key,
                    codec.dumps(record),
                    record.id,
                )
                db.execute(
                    "UPDATE turns SET state = ?, ended = ?, stop_key = ?, record = ? WHERE id = ?", row
                )
            if answer:
                db.execute(
                    "REPLACE INTO texts VALUES (?, 'answer', ?)", (records[0].id, codec.to_bytes(answer))
                )
            if tokens and (own := self.sessions.get(records[0].session_id)):
                for session in filter(None, map(self.sessions.get, (own.id, *own.creators))):
                    spenders[session.id] = spender = structs.replace(
                        session, tokens_used=session.tokens_used + tokens
                    )
                    db.execute(
                        "UPDATE sessions SET record = ? WHERE id = ?", (codec.dumps(spender), session.id)
                    )
        self.sessions |= spenders

    def forget_turn(self, turn_id: str) -> None:
        with self._db.writing() as db:
            db.execute("DELETE FROM turns WHERE id = ?", (turn_id,))
            db.execute("DELETE FROM texts WHERE turn = ?", (turn_id,))

    def text(self, record: TurnRecord, part: Literal["text", "answer"] = "text", most: int = -1) -> str:
        """The prompt or the answer, or its first bytes."""
        # Not by `blobopen`, since a connection never forgets a blob that it has opened.
        wanted = "body" if most < 0 else f"substr(body, 1, {most})"
        with self._db.reading() as db:
            query = f"SELECT {wanted} FROM texts WHERE turn = ? AND part = ?"
            row = db.execute(query, (record.id, part)).fetchone()
        return row[0].decode(errors="replace") if row and row[0] else ""

    def whole(self, record: TurnRecord) -> Turn:
        return record.shown(self.text(record), self.text(record, "answer"))

    def _turns(self, where: str, *values: object) -> list[TurnRecord]:
        with self._db.reading() as db:
            rows = db.execute(f"SELECT record FROM turns WHERE {where}", values).fetchall()
        return [codec.decode(record, TurnRecord) for (record,) in rows]

    def turn(self, turn_id: str) -> TurnRecord | None:
        return next(iter(self._turns("id = ?", turn_id.encode(errors="replace").decode())), None)

    def turn_under(self, key: str) -> TurnRecord | None:
        """A key lasts no longer than the receipt that gave it, after which its request ID is free again.

        A job's lasts as long as its session, since a job may rest for longer than that.
        """
        record = next(iter(self._turns("key = ?", key)), None)
        if record and (session := self.sessions.get(record.session_id)) and session.job:
            return record
        is_old = record and record.life.ending and record.queued_at < time.time() - limit("KEEP_SECONDS")
        return None if is_old else record

    def open_turns(self) -> list[TurnRecord]:
        return self._turns("ended IS NULL ORDER BY number")

    def last_ended(self, seconds: float) -> list[TurnRecord]:
        """The turn that ended last, and those that ended within this time before it."""
        return self._turns(
            "ended >= (SELECT MAX(ended) FROM turns) - ? ORDER BY ended DESC LIMIT 500", seconds
        )[::-1]

    def stopped_by(self, stop_key: str) -> list[TurnRecord]:
        return self._turns("stop_key = ? ORDER BY number", stop_key)

    def latest_turns(self, session_id: str, count: int) -> list[TurnRecord]:
        """Oldest first."""
        return self._turns("session = ? ORDER BY number DESC LIMIT ?", session_id, min(count, _FOREVER))[::-1]

    def last_to_end(self, session_id: str) -> TurnRecord | None:
        """Turns may overtake those that are held, so this need not be the last that was sent."""
        return next(
            iter(
                self._turns(
                    "session = ? AND ended NOT NULL ORDER BY ended DESC, number DESC LIMIT 1", session_id
                )
            ),
            None,
        )

    def last_mishap(self, session_id: str) -> TurnRecord | None:
        where = "session = ? AND state IN (?, ?, ?) ORDER BY number DESC LIMIT 1"
        return next(iter(self._turns(where, session_id, *MISHAPS)), None)

    def ended_since(self, session_id: str, since: float) -> list[TurnRecord]:
        return self._turns("session = ? AND ended >= ? ORDER BY ended, number", session_id, since)

    def last_answered(self, session_id: str) -> TurnRecord | None:
        """As `last_to_end`, but for the turns that only wrote a handoff's note."""
        no_brief = "json_extract(CAST(record AS TEXT), '$.life.is_brief') IS NULL"
        where = f"session = ? AND ended NOT NULL AND {no_brief} ORDER BY ended DESC, number DESC LIMIT 1"
        return next(iter(self._turns(where, session_id)), None)

    def undone_in(self, batch: TurnRecord) -> list[TurnRecord]:
        """The turns of this one's batch that have ended and are not done. Oldest first."""
        since_first = "number >= (SELECT number FROM turns WHERE id = ?)"
        where = f"session = ? AND {since_first} AND ended NOT NULL AND state != 'done' ORDER BY number"
        return self._turns(where, batch.session_id, batch.batch or batch.id)

    def last_state(self, session_id: str) -> TurnState | None:
        with self._db.reading() as db:
            query = "SELECT state FROM turns WHERE session = ? ORDER BY number DESC LIMIT 1"
            row = db.execute(query, (session_id,)).fetchone()
        return row and row[0]

    def prune(self) -> list[str]:
        """A named session keeps its turns. Returns the IDs of the others that have none left, and are forgotten."""
        named = codec.to_json([session.id for session in self.sessions.values() if session.name])
        with self._db.writing(durable=False) as db:
            old = "ended < ? AND session NOT IN (SELECT value FROM json_each(?))"
            long_ago = trusted_time() - limit("KEEP_SECONDS")
            db.execute(
                f"DELETE FROM texts WHERE turn IN (SELECT id FROM turns WHERE {old})", (long_ago, named)
            )
            db.execute(f"DELETE FROM turns WHERE {old}", (long_ago, named))
            db.execute("DELETE FROM former_names WHERE deleted < ?", (long_ago,))
        plain = [session.id for session in self.sessions.values() if not (session.name or session.limits)]
        idle = [session_id for session_id in plain if self.last_state(session_id) is None]
        for session_id in idle:
            self.forget_session(session_id)
        return idle

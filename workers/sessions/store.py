"""Sessions and their turns, on disk. No environment is ever stored, since environments hold secrets."""

import os
import time

from msgspec import Struct, structs

from ...bus import codec, origin
from ...bus.context import Context
from ...bus.contracts import sessions
from ...bus.contracts.agent import Admitted, Permissions
from ...bus.contracts.turns import STORE, Turn
from ...bus.errors import Fault
from ...bus.system.database import Database
from ...bus.system.limits import limit
from ...bus.wire import OWNER, Caller

_MIGRATIONS = [
    """
    CREATE TABLE sessions (id TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE turns (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, key TEXT NOT NULL UNIQUE, session TEXT NOT NULL,
        state TEXT NOT NULL, ended REAL, stop_key TEXT, record BLOB NOT NULL
    );
    CREATE INDEX turns_by_session ON turns (session, number, state);
    CREATE INDEX turns_by_end ON turns (ended);
    CREATE INDEX turns_by_stop ON turns (stop_key) WHERE stop_key IS NOT NULL
    """,
    "CREATE TABLE former_names (scope BLOB, name TEXT, deleted REAL NOT NULL, PRIMARY KEY (scope, name))",
    "CREATE TABLE former_limits (id TEXT PRIMARY KEY, limits BLOB NOT NULL)",
]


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
    made_worktree: str | None = None  # its path, if Pipeyard made it
    creator: str | None = None  # the principal of an owner file; None for the machine's owner
    origin: Context | None = None  # where it was created, and so whose config describes its kind
    key: str = ""  # what it was created under
    asked: str = ""  # all that its creator chose, which a repeat of the request must match
    created_at: float = 0
    limits: Caller | None = None  # the profiles that bind its processes
    permissions: Permissions = "ask"
    token_budget: int | None = None

    @property
    def title(self) -> str:
        return self.name or self.id


class TurnRecord(Struct, kw_only=True, omit_defaults=True):
    turn: Turn
    key: str  # what it was submitted under
    context: Context  # its owner file, if it has one, says how Pi is started
    caller: Caller = OWNER
    cause: str = ""
    sender_session: str | None = None
    steer: bool = False
    over_budget: bool = False  # the owner has let it go past its session's budget
    direct: bool = False  # it went straight to Pi, and the supervisor has its receipt
    position: int = 0  # in the transcript, before any of its entries
    attempt: int = 0  # how often the agent has certainly not taken it
    offered_at: float | None = None
    admitted: Admitted | None = None
    acknowledged: sessions.Sent | None = None  # what `pi send` first replied
    stop_key: str | None = None  # of the stop that ended it, or took it back
    code: str | None = None  # of the fault that ended it
    entry_id: str | None = None  # these two are Pi's, of the answer
    stop_reason: str | None = None


def key_of(ids_of: str, request_id: str | None, nonce: str) -> str:
    """A caller with a profile has its own request IDs."""
    job = origin.CURRENT.get()
    ids_of = job.caller.own(ids_of) if job else ids_of
    return ascii((ids_of, request_id) if request_id is not None else nonce)


def storable(context: Context) -> Context:
    """The context without its environment, but with the files that the environment named."""
    owner = sessions.named_owner_file(context)
    return structs.replace(context, env={}, config=context.named_config, owner=owner)


class SessionStore:
    """Raises Fault if the file cannot be used. The sessions are few and small, so they are kept in memory too."""

    def __init__(self) -> None:
        self._db = Database(STORE, _MIGRATIONS)
        self._unsaved: dict[str, TurnRecord] = {}  # newer than their rows, which could not be written
        with self._db.reading() as db:
            rows = db.execute("SELECT id, record FROM sessions ORDER BY rowid")
            self.sessions = {id: codec.decode(record, SessionRecord) for id, record in rows}

    def save_session(self, session: SessionRecord) -> None:
        with self._db.writing() as db:
            change = "INSERT INTO sessions VALUES (?, ?) ON CONFLICT DO UPDATE SET record = excluded.record"
            db.execute(change, (session.id, codec.dumps(session)))
        self.sessions[session.id] = session

    def update_session(self, session: SessionRecord) -> None:
        """One that has been deleted meanwhile stays so."""
        if session.id in self.sessions:
            self.save_session(session)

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

    def add_turn(self, record: TurnRecord) -> None:
        turn = record.turn
        with self._db.writing() as db:
            row = (turn.id, record.key, turn.session_id, turn.state, codec.dumps(record))
            db.execute("INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, NULL, NULL, ?)", row)

    def save_turn(self, record: TurnRecord, *, durable: bool = False) -> None:
        """What a power cut loses of a turn's progress is found again, from its receipt and its transcript."""
        turn = record.turn
        try:
            with self._db.writing(durable=durable) as db:
                row = (turn.state, turn.ended_at, record.stop_key, codec.dumps(record), turn.id)
                db.execute(
                    "UPDATE turns SET state = ?, ended = ?, stop_key = ?, record = ? WHERE id = ?", row
                )
        except Fault:
            self._unsaved[turn.id] = record
            raise
        self._unsaved.pop(turn.id, None)

    def forget_turn(self, turn_id: str) -> None:
        with self._db.writing() as db:
            db.execute("DELETE FROM turns WHERE id = ?", (turn_id,))

    def _turns(self, where: str, *values: object) -> list[TurnRecord]:
        with self._db.reading() as db:
            rows = db.execute(f"SELECT id, record FROM turns WHERE {where}", values).fetchall()
        return [self._unsaved.get(id) or codec.decode(record, TurnRecord) for id, record in rows]

    def turn(self, turn_id: str) -> TurnRecord | None:
        return next(iter(self._turns("id = ?", turn_id.encode(errors="replace").decode())), None)

    def turn_under(self, key: str) -> TurnRecord | None:
        return next(iter(self._turns("key = ?", key)), None)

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
        return self._turns("session = ? ORDER BY number DESC LIMIT ?", session_id, min(count, 1 << 31))[::-1]

    def turn_before(self, turn: Turn) -> Turn | None:
        earlier = (
            "session = ? AND number < (SELECT number FROM turns WHERE id = ?) ORDER BY number DESC LIMIT 1"
        )
        return next((record.turn for record in self._turns(earlier, turn.session_id, turn.id)), None)

    def last_state(self, session_id: str, *, ended: bool = False) -> str | None:
        with self._db.reading() as db:
            only = "AND ended IS NOT NULL" if ended else ""
            query = f"SELECT state FROM turns WHERE session = ? {only} ORDER BY number DESC LIMIT 1"
            row = db.execute(query, (session_id,)).fetchone()
        return row and row[0]

    def prune(self) -> list[str]:
        """A named session keeps its turns. Returns the IDs of the others that have none left, and are forgotten."""
        named = codec.dumps([session.id for session in self.sessions.values() if session.name]).decode()
        with self._db.writing(durable=False) as db:
            old = "ended < ? AND session NOT IN (SELECT value FROM json_each(?))"
            long_ago = time.time() - limit("KEEP_SECONDS")
            db.execute(f"DELETE FROM turns WHERE {old}", (long_ago, named))
            db.execute("DELETE FROM former_names WHERE deleted < ?", (long_ago,))
        plain = [session.id for session in self.sessions.values() if not (session.name or session.limits)]
        idle = [session_id for session_id in plain if self.last_state(session_id) is None]
        for session_id in idle:
            self.forget_session(session_id)
        return idle

"""Stores what the supervisor hands over, and what earlier supervisors left in their trails."""

import glob
import os
import time
from contextlib import suppress

import msgspec

from ...bus import codec, errors
from ...bus.contracts.history import Record
from ...bus.contracts.history_feed import CLOSED, Details, Entry, Fed, Feed, trail_folder
from ...bus.errors import Fault
from ...bus.system.database import Database
from . import settings, store
from .describing import describe
from .masking import Secrets
from .store import Writer

_decode_pairs = msgspec.msgpack.Decoder(list[tuple[bytes, Details | None]]).decode
_CRASHED = (
    "The supervisor ended without warning. What began or ended in its last moment may be missing, "
    "and the records before that may lack their arguments."
)


class Intake:
    """Use it from one thread."""

    def __init__(self, database: Database) -> None:
        self._database, self._secrets = database, Secrets()
        self._recovered = False

    def take(self, feed: Feed, blob: bytes) -> tuple[Fed, list[Record]]:
        """The reply, and the records that have ended. Raises Fault, and then nothing was stored."""
        stamps, (wanted, _) = settings.stamps(), settings.load()
        pairs = [(codec.decode(entry, Entry), details) for entry, details in _decode_pairs(blob)]
        trails = [] if self._recovered else _trails_of_others(feed.run)
        if wanted.enabled:
            self._learn_secrets([details for _, details in pairs if details])
        with self._database.writing(durable=False) as db:
            writer, ours = Writer(db), f"run {feed.run}"
            stored = max(store.mark(db, ours) or 0, feed.stored)
            if feed.after > stored:
                raise Fault(errors.STORE_FAILED, "The batch of records before this one was not stored.")
            began = min([pairs[0][0].at if pairs else time.time(), *(run / 1e9 for run, _ in trails)])
            _note_switch(writer, wanted.enabled, began)
            for run, path in trails if wanted.enabled else ():
                self._recover(writer, run, path, min([feed.run, *(r for r, _ in trails if r > run)]) / 1e9)
            # Of a request that began and ended within the batch, the end says all. A turn's start places its calls.
            last = {entry.record.id: entry.sequence for entry, _ in pairs}
            for entry, details in pairs if wanted.enabled else ():
                record = entry.record
                if entry.sequence > stored and (last[record.id] == entry.sequence or record.kind == "turn"):
                    self._store(writer, entry, details, keep_arguments=wanted.arguments)
            if not pairs or pairs[-1][0].sequence > stored:
                writer.give_up_on(set(feed.open), time.time(), "Its end was not recorded.")
            if pairs:
                store.set_mark(db, ours, max(stored, pairs[-1][0].sequence))
        if not self._recovered:
            self._clear(trails, ours)
        return Fed(None if wanted.enabled else stamps), writer.ended

    def _store(self, writer: Writer, entry: Entry, details: Details | None, *, keep_arguments: bool) -> None:
        record = entry.record
        try:
            describe(record, details, self._secrets, keep_arguments=keep_arguments)
            if not details:
                _keep_details(writer, record)
            writer.put(record, entry.at, entry.session_id, entry.model, entry.job)
        except (ValueError, OverflowError, RecursionError) as error:  # or it would hold up all that follow
            reason = f"A record of the kind {record.kind} could not be stored ({type(error).__name__})."
            writer.put(_gap(f"gap-{os.urandom(5).hex()}", record.time, entry.at, reason), entry.at)

    def _learn_secrets(self, batch: list[Details]) -> None:
        """All of them first, since a pipe's nodes end before the pipe whose request has the environment."""
        for launch in {details.launch for details in batch}:
            self._secrets.learn_launch(launch)
        for context in {details.context for details in batch}:
            self._secrets.learn_context(context)

    def _recover(self, writer: Writer, run: int, path: str, next_start: float) -> None:
        try:
            with open(path, "rb") as file:
                lines, changed = file.read().splitlines(), os.fstat(file.fileno()).st_mtime
        except OSError:
            lines, changed = [], run / 1e9
        stored = store.mark(writer.db, f"run {run}") or 0
        for line in lines:
            with suppress(ValueError):  # the last line, or one that the crash tore
                entry = codec.decode(store.with_one_word_for_done(line), Entry)
                if entry.sequence > stored:
                    stored = entry.sequence
                    self._store(writer, entry, None, keep_arguments=False)
        store.set_mark(writer.db, f"run {run}", stored)
        writer.give_up_on(set(), next_start, "The supervisor ended before it did.")
        if lines[-1:] != [CLOSED]:
            writer.put(_gap(f"gap-{run:x}", changed, next_start, _CRASHED), next_start)

    def _clear(self, trails: list[tuple[int, str]], ours: str) -> None:
        self._recovered = True
        if trails:
            with self._database.writing() as db:  # on the disk for good, before their other copy goes
                store.set_mark(db, "recovered", time.time())
        with suppress(OSError):
            for _, path in trails:
                os.unlink(path)
            with self._database.writing(durable=False) as db:
                db.execute("DELETE FROM marks WHERE name GLOB 'run *' AND name != ?", (ours,))


def _trails_of_others(run: int) -> list[tuple[int, str]]:
    folder = trail_folder()
    names = (name.removesuffix(".trail") for name in glob.glob("*.trail", root_dir=folder))
    runs = sorted(int(name) for name in names if name.isdecimal() and int(name) != run)
    return [(other, os.path.join(folder, f"{other}.trail")) for other in runs]


def _keep_details(writer: Writer, record: Record) -> None:
    """Those of its start, for an end that came without any."""
    if earlier := store.find(writer.db, record.id):
        record.kind, record.arguments, record.task = earlier.kind, earlier.arguments, earlier.task
        record.sender, record.receiver, record.target = earlier.sender, earlier.receiver, earlier.target


def _note_switch(writer: Writer, enabled: bool, when: float) -> None:
    off_since = store.mark(writer.db, store.OFF_SINCE)
    if enabled and off_since:
        writer.put(
            _gap(f"{store.OFF_GAP}{int(off_since * 1e9):x}", off_since, when, "History was turned off."), when
        )
    if enabled == bool(off_since):
        store.set_mark(writer.db, store.OFF_SINCE, None if enabled else when)


def _gap(id: str, start: float, end: float, reason: str) -> Record:
    length = round(max(0, end - start) * 1000, 3)
    return Record(id=id, time=start, kind="gap", outcome="unknown", reason=reason, duration_ms=length)

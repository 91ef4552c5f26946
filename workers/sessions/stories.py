"""Transcripts for readers: past turns whole, and new entries as they come."""

import asyncio
import time
from itertools import islice

from ...bus import errors
from ...bus.contracts import turns
from ...bus.contracts.transcript import Activity, Entry, Notice, Text, ToolUse
from ...bus.errors import Refused
from ..lib.transcripts import Transcript
from .access import Access
from .finding import Finder
from .inbox import Inboxes
from .store import SessionStore

_POLL_SECONDS = 0.05
_MOST_ENTRIES = 2000


class Stories:
    def __init__(self, store: SessionStore, finder: Finder, inboxes: Inboxes) -> None:
        self._store, self._finder, self._inboxes = store, finder, inboxes

    async def read(self, access: Access, reading: turns.Reading) -> list[turns.Story]:
        session = (await self._finder.reach(access, reading.session, "read")).session
        self._inboxes.named_by(session.id, access.context)
        records = [
            self._inboxes.current(r) for r in self._store.latest_turns(session.id, max(reading.limit, 1))
        ]
        start = min((record.position for record in records), default=0)
        activities = await asyncio.to_thread(_activities, Transcript(session.id), start)
        return [turns.Story(record.turn, activities.get(record.turn.id, [])) for record in records]

    async def follow(self, access: Access, follow: turns.Follow) -> turns.News:
        """Returns as soon as there is anything new."""
        transcripts: dict[str, Transcript] = {}
        positions: dict[str, int] = {}
        named: dict[str, str] = {}  # by ID
        for name, position in follow.positions.items():
            session = (await self._finder.reach(access, name, "read")).session
            self._inboxes.named_by(session.id, access.context)
            if session.name:
                named[session.id] = session.name
            transcripts[name] = transcript = Transcript(session.id)
            starts = (record.position for record in self._inboxes.turns_of(session.id))
            positions[name] = min(starts, default=transcript.size) if position is None else position
        entries: dict[str, list[Entry]] = {}
        looked_at = dict(positions)
        # A reader that has no position yet gets one at once, so that nothing slips by between two requests.
        until = time.monotonic() + (0 if None in follow.positions.values() else min(access.remaining, 30))
        while True:
            for name, transcript in transcripts.items():
                if (size := transcript.size) > looked_at[name]:
                    looked_at[name] = size
                    for entry, behind in islice(transcript.read(positions[name]), _MOST_ENTRIES):
                        positions[name] = behind
                        entries.setdefault(name, []).append(entry)
            if entries or time.monotonic() >= until:
                return turns.News(entries, {**positions})
            # Its name may pass to a new session, in whose transcript these positions mean nothing.
            for session_id in named.keys() - self._store.sessions.keys():
                raise Refused(errors.NOT_FOUND, f"The session {named[session_id]} was deleted.")
            await asyncio.sleep(_POLL_SECONDS)


def _activities(transcript: Transcript, start: int) -> dict[str, list[Activity]]:
    """By turn. The pieces of a message are joined, thoughts are left out, and each tool stands where it began."""
    by_turn: dict[str, dict[object, list[Activity]]] = {}
    for entry, position in transcript.read(start):
        parts, event = by_turn.setdefault(entry.turn, {}), entry.event
        last = next(reversed(parts.values()), None)
        if isinstance(event, Text) and not event.thought:
            (last if last and isinstance(last[0], Text) else parts.setdefault(position, [])).append(event)
        elif isinstance(event, ToolUse):
            parts[event.id] = [event]
        elif isinstance(event, Notice):
            parts[position] = [event]
    return {turn: [_joined(pieces) for pieces in parts.values()] for turn, parts in by_turn.items()}


def _joined(pieces: list[Activity]) -> Activity:
    texts = [piece.text for piece in pieces if isinstance(piece, Text)]
    return Text("".join(texts)) if texts else pieces[0]

"""Transcripts for readers: past turns, and new entries as they come. A reply is bounded, however much was said."""

import asyncio
import time
from itertools import islice

from ...bus import errors
from ...bus.contracts import agents
from ...bus.contracts.agents import Turn
from ...bus.contracts.transcript import Activity, Ended, Entry, Notice, Text, ToolUse, UsedSoFar
from ...bus.errors import Refused
from .inbox import Inboxes
from .lookup import Lookup
from .request import Request
from .store import SessionRecord, SessionStore
from .transcripts import Transcript

_POLL_SECONDS = 0.05
_MOST_ENTRIES = 2000
_PAGE_BYTES = 16 << 20  # of prompts and answers, and again of the transcript
_BEGINNING_BYTES = 4000  # of each text that is beyond that
_CLIPPED = "Only the beginning of this turn's prompt and answer is shown. `agents.turn` gives them whole."
_LEFT_OUT = Notice("More was said than one reading holds. `agents.follow` gives all of it, in pages.")


class Stories:
    def __init__(self, store: SessionStore, lookup: Lookup, inboxes: Inboxes) -> None:
        self._store, self._lookup, self._inboxes = store, lookup, inboxes

    async def read(
        self, request: Request, session: SessionRecord, reading: agents.Reading
    ) -> list[agents.Story]:
        records, turns, room = self._store.latest_turns(session.id, reading.limit), list[Turn](), _PAGE_BYTES
        for record in reversed(records):
            size = record.text_bytes + record.answer_bytes
            most = -1 if size <= max(room, _BEGINNING_BYTES) else _BEGINNING_BYTES
            room -= size if most < 0 else 0
            texts = (self._store.text(record, "text", most), self._store.text(record, "answer", most))
            turns.append(self._inboxes.shown(record, *texts))
            turns[-1].notices += [_CLIPPED] * (most > 0)
        start = min((record.position for record in records), default=0)
        try:
            activities = await asyncio.to_thread(_activities, Transcript(session.id), start)
        except OSError as error:
            raise Refused(errors.STORE_FAILED, f"The transcript cannot be read: {error}.") from None
        return [_story(turn, activities.get(turn.id, [])) for turn in reversed(turns)]

    async def follow(self, request: Request, follow: agents.Follow) -> agents.Gained:
        """Returns as soon as there is anything new."""
        sessions = {name: await self._lookup.reach(request, name, "read") for name in follow.positions}
        positions: dict[str, int] = {}
        for name, session in sessions.items():
            head, given = self._inboxes.head(session.id), follow.positions[name]
            positions[name] = (
                given if given is not None else head.position if head else Transcript(session.id).size
            )

        entries: dict[str, list[Entry]] = {}
        looked_at = dict(positions)
        # A reader that has no position yet gets one at once, so that nothing slips by between two requests.
        until = time.monotonic() + (0 if None in follow.positions.values() else min(request.remaining, 30))
        while True:
            for name, session in sessions.items():
                transcript, end = Transcript(session.id), positions[name] + _PAGE_BYTES // len(sessions)
                if (size := transcript.size) > looked_at[name]:
                    looked_at[name] = size
                    for entry, behind in islice(transcript.read(positions[name]), _MOST_ENTRIES):
                        positions[name] = behind
                        if _is_for_readers(entry):
                            entries.setdefault(name, []).append(entry)
                        if behind > end:
                            break
            if entries or time.monotonic() >= until:
                return agents.Gained(entries, {**positions})
            for session in sessions.values():
                # Its name may pass to a new session, in whose transcript these positions mean nothing.
                if session.name and session.id not in self._store.sessions:
                    raise Refused(errors.NOT_FOUND, f"The session {session.name} was deleted.")
            await asyncio.sleep(_POLL_SECONDS)


def _story(turn: Turn, activities: list[Activity]) -> agents.Story:
    """An agent that died never told how its tools ended."""
    if turn.hold or not turn.is_open:
        for activity in activities:
            if isinstance(activity, ToolUse) and activity.status == "running":
                activity.status = "unknown"
    return agents.Story(turn, activities)


def _is_for_readers(entry: Entry) -> bool:
    return not (
        isinstance(entry.event, UsedSoFar) or (isinstance(entry.event, Ended) and entry.event.provisional)
    )


def _activities(transcript: Transcript, start: int) -> dict[str, list[Activity]]:
    """By turn. The pieces of a message are joined, thoughts are left out, and each tool stands where it began."""
    by_turn: dict[str, dict[object, list[Activity]]] = {}
    room = _PAGE_BYTES
    for entry, position in transcript.read(start):
        parts, event = by_turn.setdefault(entry.turn, {}), entry.event
        last = next(reversed(parts.values()), None)
        if isinstance(event, Text) and not event.thought and (room := room - len(event.text)) < 0:
            parts[_LEFT_OUT.text] = [_LEFT_OUT]
        elif isinstance(event, Text) and not event.thought:
            (last if last and isinstance(last[0], Text) else parts.setdefault(position, [])).append(event)
        elif isinstance(event, ToolUse):
            parts[event.id] = [event]
        elif isinstance(event, Notice):
            parts[position] = [event]
    return {turn: [_joined(pieces) for pieces in parts.values()] for turn, parts in by_turn.items()}


def _joined(pieces: list[Activity]) -> Activity:
    texts = [piece.text for piece in pieces if isinstance(piece, Text)]
    return Text("".join(texts)) if texts else pieces[0]

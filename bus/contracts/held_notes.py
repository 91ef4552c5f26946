"""What is kept of a server's notifications while their reader is behind."""

from .. import codec
from ..codec import Json, as_object
from . import mcp

_MAX_CHANGES = 10_000


class HeldNotes:
    """The latest progress, each change once, and a count of the rest. Questions are never held."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Json] = {}
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._latest or self._dropped)

    def add(self, message: Json) -> None:
        method, params = str(message.get("method")), as_object(message.get("params"))
        key = (method, codec.to_json([params.get("uri"), params.get("taskId")]))
        says_what_is_now = method.endswith(("/progress", "/list_changed", "/updated", "/status", "/complete"))
        if says_what_is_now and (key in self._latest or len(self._latest) < _MAX_CHANGES):
            self._latest[key] = message
        else:
            self._dropped += 1

    def take(self) -> list[Json]:
        messages = list(self._latest.values())
        if self._dropped:
            text = f"{self._dropped:,} messages of the server were dropped, as they came faster than they were read."
            log = {"level": "warning", "logger": "pipeyard", "data": text}
            messages.insert(0, mcp.notification("notifications/message", log))
        self._latest, self._dropped = {}, 0
        return messages

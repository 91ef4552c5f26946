"""Server-sent events, with no limit of their own below the bus's."""

from collections.abc import Callable

from ...bus.system.limits import limit


class EventParser:
    def __init__(self, event: Callable[[str, bytes], object], too_long: Callable[[], None]) -> None:
        self._event, self._too_long = event, too_long
        self.last_id: str | None = None
        self.retry: float | None = None  # seconds that the server asks us to wait before reconnecting
        self.reset()

    def reset(self) -> None:
        """For a new stream: half an event from the last one is dropped."""
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._kind, self._id = "", self.last_id
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> None:
        if self._after_cr and chunk.startswith(b"\n"):
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            self._size += len(piece)
            if self._size > limit("MAX_MESSAGE_BYTES"):
                self.reset()
                return self._too_long()
            self._line.append(piece)
            if piece.endswith((b"\n", b"\r")):
                line, self._line = b"".join(self._line).rstrip(b"\r\n"), []
                self._field(line)
        return None

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            kind, data = self._kind or "message", b"\n".join(self._data)
            self._kind, self._data, self._size, self.last_id = "", [], 0, self._id
            if data:
                self._event(kind, data)
        elif name == b"data":
            self._data.append(value)
        elif name == b"event":
            self._kind = value.decode(errors="replace")
        elif name == b"id" and value.isascii():
            self._id = value.decode()
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value) / 1000

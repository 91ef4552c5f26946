"""Pi's RPC: JSON lines, in which commands get responses and everything else is an event."""

import asyncio
import re
from collections.abc import Callable

from .....bus import codec, errors
from .....bus.codec import Json, as_object
from .....bus.errors import Fault
from .....bus.system.limits import exceeded
from .....bus.system.lines import LineSplitter, PipeReader, PipeWriter

_CHATTER = (
    b'{"type":"message_start"',
    b'{"type":"message_end"',
    b'{"type":"tool_execution_update"',
    b'{"type":"bash_execution_update"',
)


class PiRejected(Fault):
    def __init__(self, response: Json) -> None:
        super().__init__(errors.PI_REJECTED, f"Pi refused: {response.get('error')}")


class Rpc:
    """It does not own the descriptors. If the peer ends, open commands are never answered."""

    def __init__(self, reads: int, writes: int, on_event: Callable[[Json], None]) -> None:
        self._on_event = on_event
        self._last_id = 0
        self._open: dict[str, Callable[[Json], None]] = {}
        self.writer = PipeWriter(writes)
        self.reader = PipeReader(reads, LineSplitter(self._on_line, self._too_long).feed)

    def tell(self, kind: str, /, **fields: object) -> None:
        self.writer.write(codec.dumps({"type": kind, **fields}), b"\n")

    def begin(self, kind: str, on_response: Callable[[Json], None], /, **fields: object) -> None:
        """`on_response` runs before any event that Pi wrote later."""
        self._last_id += 1
        self._open[id := f"y{self._last_id}"] = on_response
        self.tell(kind, id=id, **{key: value for key, value in fields.items() if value is not None})

    async def ask(self, kind: str, /, **fields: object) -> Json:
        """The response's data. Raises PiRejected."""
        answer = asyncio.Future[Json]()
        self.begin(kind, lambda response: None if answer.done() else answer.set_result(response), **fields)
        if not (response := await answer).get("success"):
            raise PiRejected(response)
        return as_object(response.get("data"))

    def _on_line(self, line: bytes) -> None:
        if line.startswith(_CHATTER):
            return
        try:
            message = as_object(codec.loads(line))
        except ValueError:
            return  # an extension's stray print
        if message.get("type") != "response":
            self._on_event(message)
        elif on_response := self._open.pop(str(message.get("id")), None):
            on_response(message)

    def _too_long(self, ends: bytes) -> None:
        found = re.match(rb'\{"id":"(y\d+)"', ends)
        if found and (on_response := self._open.pop(found[1].decode(), None)):
            on_response({"error": exceeded("MAX_MESSAGE_BYTES", "The size of its response").message})

    def close(self) -> None:
        self.writer.close()
        self.reader.close()

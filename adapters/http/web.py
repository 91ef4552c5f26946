"""The little of HTTP that /mcp needs, straight on ASGI: every call pays for each layer here."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import parse_qs

from ...bus import errors
from ...bus.codec import on_one_line
from ...bus.errors import Fault
from ...bus.system.limits import exceeded, limit

Event = MutableMapping[str, Any]

_KEEP_ALIVE_SECONDS = 15
_QUICK_SECONDS = 0.05


class HttpError(Fault):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(errors.DENIED if status in (403, 421) else errors.INVALID_ARGUMENT, message)
        self.status, self.headers = status, headers or {}


class Outbox:
    """Messages on their way to one HTTP response. Whoever fills it holds back when `waiting` grows."""

    def __init__(self) -> None:
        self.messages: list[bytes] = []
        self.status: int | None = None  # set with the last message
        self.closed = False
        self.reader = 0
        self.waiting = 0  # bytes
        self.drained = asyncio.Event()
        self._news = asyncio.Event()

    def put(self, data: bytes) -> None:
        if not self.closed:
            self.messages.append(data)
            self.waiting += len(data)
            self.drained.clear()
            self._news.set()

    def take(self) -> list[bytes]:
        taken, self.messages, self.waiting = self.messages, [], 0
        self.drained.set()
        return taken

    def finish(self, data: bytes, status: int) -> None:
        if not self.closed:
            self.messages.append(data)
            self.status = status

    def close(self) -> None:
        self.closed = True
        self._news.set()

    def reopen(self) -> "Outbox":
        """For a new reader, which takes over from any other."""
        self.closed = False
        self.reader += 1
        self._news.set()
        return self

    def wake(self) -> None:
        self._news.set()

    async def wait(self, seconds: float = _KEEP_ALIVE_SECONDS) -> None:
        """Until there is news, or it is time for a sign of life."""
        if not (self.messages or self.closed):
            self._news.clear()
            timer = asyncio.get_running_loop().call_later(seconds, self._news.set)
            try:
                await self._news.wait()
            finally:
                timer.cancel()


class WebRequest:
    def __init__(
        self, scope: Event, receive: Callable[[], Awaitable[Event]], send: Callable[[Event], Awaitable[None]]
    ) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.headers: dict[str, str] = {}
        self.repeated: set[str] = set()
        self.extra_headers: dict[str, str] = {}
        self.token: str | None = None  # the hash of a bearer token that stands for a profile
        self.max_body = limit("MAX_MESSAGE_BYTES")
        self._gone = False
        for raw_name, value in scope["headers"]:
            name = raw_name.decode("latin-1")
            if name in self.headers:
                self.repeated.add(name)
            self.headers[name] = value.decode("latin-1").strip()

    def query(self, name: str) -> str | None:
        text = self._scope["query_string"]
        return parse_qs(text.decode("latin-1")).get(name, [None])[0] if text else None

    def accepts(self, kind: str) -> bool:
        accept = self.headers.get("accept", "*/*").lower()
        return kind in accept or "*/*" in accept or f"{kind.partition('/')[0]}/*" in accept

    async def body(self) -> bytes:
        parts: list[bytes] = []
        size = 0
        while max(size, int(self.headers.get("content-length", 0))) <= self.max_body:
            event = await self._receive()
            parts.append(event.get("body", b""))
            size += len(parts[-1])
            if not event.get("more_body") and size <= self.max_body:
                return b"".join(parts)
        if self.max_body == limit("MAX_MESSAGE_BYTES"):
            raise HttpError(413, str(exceeded("MAX_MESSAGE_BYTES", "The size of the body")))
        raise HttpError(413, f"The body is over this endpoint's limit of {self.max_body:,} bytes.")

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in (self.extra_headers | headers).items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def reply(self, status: int, body: bytes = b"", kind: str = "application/json") -> None:
        await self._start(
            status, {"content-length": str(len(body))} | ({"content-type": kind} if body else {})
        )
        await self._send({"type": "http.response.body", "body": body})

    async def answer(self, outbox: Outbox) -> None:
        """Plain JSON if the answer is the only message and comes soon; otherwise a stream of events."""
        await outbox.wait(_QUICK_SECONDS)  # most answers come before it pays to watch the connection
        if not outbox.closed:
            await self._await_news(outbox)
        if outbox.status and (len(outbox.messages) == 1 or not self.accepts("text/event-stream")):
            await self.reply(outbox.status, outbox.messages[-1])
        elif not self._gone:
            await self.stream(outbox)

    async def _await_news(self, outbox: Outbox) -> None:
        watch = asyncio.create_task(self._notice_leaving(outbox))
        try:
            await outbox.wait()
            while not (outbox.closed or self._gone or self.accepts("text/event-stream")):
                outbox.take()  # a client that takes no stream gets the answer alone
                await outbox.wait()
        finally:
            watch.cancel()

    async def stream(self, outbox: Outbox) -> None:
        watch, reader = asyncio.create_task(self._notice_leaving(outbox)), outbox.reader
        await self._start(
            200, {"content-type": "text/event-stream", "cache-control": "no-cache, no-transform"}
        )
        try:
            while not self._gone and reader == outbox.reader:
                lines = (b"event: message\ndata: %s\n\n" % on_one_line(event) for event in outbox.take())
                await self._send(
                    {"type": "http.response.body", "body": b"".join(lines) or b":\n\n", "more_body": True}
                )
                if outbox.closed and not outbox.messages:
                    break
                await outbox.wait()
        finally:
            watch.cancel()
        await self._send({"type": "http.response.body"})

    async def _notice_leaving(self, outbox: Outbox) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._gone = True
        outbox.wake()

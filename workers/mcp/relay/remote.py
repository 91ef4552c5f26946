"""What the HTTP transports share: credentials, redirects, rate limits and event streams."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx2 as httpx
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    stop_before_delay,
)

from ....bus import backoff, codec, errors
from ....bus.codec import as_object
from ....bus.contracts import mcp
from ....bus.errors import Fault, Refused
from ....bus.system import paths
from ....bus.system.limits import limit
from ...config.logins import Login
from .. import http_client
from .refusals import Throttled, host_of, refusal
from .transport import BadStatus, Outgoing, Transport, Unsent

T = TypeVar("T")

POST_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
GET_HEADERS = {"accept": "text/event-stream"}

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.UnsupportedProtocol)
_MAX_REDIRECTS = 3
_MAX_THROTTLED_TRIES = 5
_ANSWER_SECONDS = 1  # the least time that is worth a further try
_LONGEST_RETRY_MS = 24 * 3600 * 1000


class Events:
    """The events of one stream, across all the connections that carry it."""

    def __init__(self) -> None:
        self.last_id: str | None = None
        self.retry: float | None = None  # seconds that the server asks us to wait before reconnecting

    async def read(self, response: httpx.Response) -> AsyncGenerator[tuple[str, bytes]]:
        """The kind and data of each. Raises httpx.SSEError at one that is over the size limit."""
        response.encoding = "utf-8-sig"  # the format allows no other, whatever the header says
        async for event in httpx.EventSource(response, max_event_size=limit("MAX_MESSAGE_BYTES")):
            if event.id and event.id.isascii() and event.id.isprintable():  # it has to fit in a header
                self.last_id = event.id.strip()
            if event.retry is not None and event.retry >= 0:
                self.retry = min(event.retry, _LONGEST_RETRY_MS) / 1000
            if event.data:
                yield event.event, event.data.encode()


class RemoteTransport(Transport):
    patience: float  # for how many seconds a request may meet silence before the server is pinged

    _listening: asyncio.Task[None] | None = None
    _client: httpx.AsyncClient | None = None
    _auth: httpx.Auth | None = None
    _waiting_since: float | None = None  # when the first request went out, since the server last spoke
    _throttled = 0  # how many messages wait for another try

    async def open(self) -> None:
        os.environ.update(self.launch.env)  # the caller's proxies and certificates
        self._where = host_of(self.launch.url)
        self._client = http_client.new_client(self.launch.headers | {mcp.VIA_HEADER: paths.state_id()})
        if self.launch.oauth is None:
            return
        login = Login(self.name, self.launch)
        if login.settings.needs_no_user or login.record().logged_in:
            from ..login.oauth import Bearer

            self._auth = bearer = Bearer(login)
            await bearer.prepare()

    async def close(self) -> None:
        await self._stop_listening()
        if self._client:
            await self._client.aclose()

    async def _listen_in_background(self, listening: Coroutine[Any, Any, None]) -> None:
        await self._stop_listening()
        self._listening = asyncio.create_task(listening)

    async def _stop_listening(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])

    def has_read_all(self) -> bool:
        return not self._throttled

    def is_suspect(self) -> bool:
        return self._waiting_since is not None and time.monotonic() - self._waiting_since > self.patience

    def _expect_answer(self, message: Outgoing) -> None:
        if message.id is not None and self._waiting_since is None:
            self._waiting_since = time.monotonic()

    def _heard(self) -> None:
        self._waiting_since = None

    async def _at_the_servers_pace(self, message: Outgoing, post: Callable[[], Awaitable[T]]) -> T:
        """Post again after each HTTP 429, unless the wait would outlast the caller."""

        def stop(state: RetryCallState) -> bool:
            too_late = stop_before_delay(self._time_allowed(message) - _ANSWER_SECONDS)
            return state.attempt_number == _MAX_THROTTLED_TRIES or too_late(state)

        async def pause(seconds: float) -> None:
            self._throttled += 1
            try:
                await asyncio.sleep(seconds)
            finally:
                self._throttled -= 1

        throttled = retry_if_exception_type(Throttled)
        retrying = AsyncRetrying(sleep=pause, stop=stop, wait=_throttled_wait, retry=throttled, reraise=True)
        return await retrying(post)

    def _time_allowed(self, message: Outgoing) -> float:
        """A caller's request carries its deadline. Our own have the time of a start."""
        params = as_object(as_object(codec.loads(message.data)).get("params"))
        milliseconds = as_object(params.get("_meta")).get(mcp.TIMEOUT_KEY)
        return milliseconds / 1000 if isinstance(milliseconds, int) else self.launch.connect_timeout

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        content: bytes | None = None,
        silence: float | None = None,
    ) -> AsyncGenerator[httpx.Response]:
        """The response, with its body unread. It counts as broken after `silence` seconds with no byte."""
        assert self._client
        timeout = http_client.timeouts(read=silence)
        try:
            for _ in range(_MAX_REDIRECTS):
                async with self._client.stream(
                    method, url, headers=headers, content=content, auth=self._auth, timeout=timeout
                ) as response:
                    # Other redirects would drop the body, or take the credentials to another origin.
                    onward = response.next_request if response.status_code in (307, 308) else None
                    if not (onward and same_origin(url, onward.url)):
                        yield response
                        return
                url = str(onward.url)
            raise Refused(errors.UNAVAILABLE, f"{self._where} redirects in a circle.")
        except _NEVER_SENT as error:
            message = f"Cannot reach {self._where}: {_reason(error)}."
            raise Unsent(errors.UNAVAILABLE, message) from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            raise self._broken(_reason(error)) from None

    def _broken(self, reason: str) -> Fault:
        message = f"The connection to {self._where} ended before the answer ({reason})."
        return Fault(errors.OUTCOME_UNKNOWN, f"{message} The call may have run.")

    def _refusal(self, response: httpx.Response, body: bytes | None) -> BadStatus:
        return refusal(self.name, self.launch, response, body or b"")


def _throttled_wait(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = error.wait if isinstance(error, Throttled) else None
    return asked or backoff.delay(state.attempt_number, first=0.25, most=2)


def _reason(error: Exception) -> str:
    return str(error) or type(error).__name__


def same_origin(url: str, other: httpx.URL) -> bool:
    one = httpx.URL(url)
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def is_stream(response: httpx.Response) -> bool:
    kind = response.headers.get("content-type", "").partition(";")[0]
    return response.is_success and kind.strip().lower() == "text/event-stream"


async def read_body(response: httpx.Response) -> bytes | None:
    """None if it is over the limit."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit("MAX_MESSAGE_BYTES"):
            return None
    return bytes(body)

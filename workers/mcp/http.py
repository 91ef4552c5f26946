"""Remote servers: Streamable HTTP in both eras, and the older HTTP with SSE."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urljoin, urlsplit

import httpx2 as httpx

from ...bus import backoff, codec, errors
from ...bus.codec import as_object
from ...bus.contracts import mcp, mcp_headers
from ...bus.errors import Fault
from ...bus.system import paths
from ...bus.system.limits import limit
from ..lib import oauth
from ..lib.secrets import Redactor
from .sse import EventParser
from .transport import Outgoing, Refused, SessionExpired, Transport, Unsent

_POST = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_GET = {"accept": "text/event-stream"}
_NO_SESSION = re.compile(rb"session.?id|no valid session|not initialized", re.IGNORECASE)
_MAX_RESUMES = 5
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.UnsupportedProtocol)


class _Remote(Transport):
    _listening: asyncio.Task[None] | None = None
    _client: httpx.AsyncClient | None = None

    async def open(self) -> None:
        os.environ.update(self.launch.env)  # the caller's proxies and certificates
        self._where = urlsplit(self.launch.url).netloc.rpartition("@")[2]  # the path may be a secret
        self._auth = oauth.stored_auth(self.name, self.launch)
        own = {mcp.VIA_HEADER: paths.state_id()}
        try:
            self._client = self._new_client(own)
        except (ValueError, OSError) as error:
            fix = "Check the proxy and certificate variables, such as ALL_PROXY and SSL_CERT_FILE."
            raise Fault(errors.START_FAILED, f"Cannot set up HTTP ({type(error).__name__}). {fix}") from None

    def _new_client(self, own: dict[str, str]) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            headers={name.encode(): value.encode() for name, value in (self.launch.headers | own).items()},
            timeout=httpx.Timeout(None, connect=15),
            # Shorter than most servers keep a connection, so that a request never meets a closing one.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=3),
        )

    @asynccontextmanager
    async def _stream(
        self, method: str, url: str, extra: dict[str, str], content: bytes | None = None
    ) -> AsyncGenerator[httpx.Response]:
        assert self._client
        try:
            for _ in range(3):
                request = self._client.stream(method, url, headers=extra, content=content, auth=self._auth)
                async with request as response:
                    target = urljoin(url, response.headers.get("location", ""))
                    # The headers hold credentials, so only a redirect within the origin is followed.
                    if response.status_code not in (307, 308) or not _same_origin(url, target):
                        yield response
                        return
                url = target
            raise Fault(errors.UNAVAILABLE, f"{self._where} redirects in a circle.", untouched=True)
        except _NEVER_SENT as error:
            raise Unsent(
                errors.UNAVAILABLE, f"Cannot reach {self._where}: {_reason(error)}.", untouched=True
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._broken(_reason(error)) from None

    def _broken(self, reason: str) -> Fault:
        message = (
            f"The connection to {self._where} ended before the answer ({reason}). The call may have run."
        )
        return Fault(errors.OUTCOME_UNKNOWN, message)

    def _refusal(self, status: int, body: bytes) -> Refused:
        said = Redactor(self.launch.secrets).clean(body)[:300].decode(errors="replace").strip()
        message = f"{self._where} answered HTTP {status}: {said}"
        if status == 401:
            fix = "Check its token." if self.launch.oauth is None else f"Run `pipeyard login {self.name}`."
            message = f"The server {self.name} wants credentials (HTTP 401). {fix}"
        unknown = not (300 <= status < 500 or status in (501, 503, 508))  # only these say that nothing ran
        refused = Refused(
            errors.OUTCOME_UNKNOWN if unknown else errors.UNAVAILABLE, message, untouched=not unknown
        )
        refused.status = status
        return refused

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        if self._client:
            await self._client.aclose()


class HttpTransport(_Remote):
    _session: str | None = None

    def _headers(self, message: Outgoing | None = None) -> dict[str, str]:
        found = {"mcp-protocol-version": self.version} if self.version else {}
        if self.version != mcp.MODERN:
            return found | ({"mcp-session-id": self._session} if self._session else {})
        if message and message.method:
            found["mcp-method"] = mcp_headers.encode(message.method)
            if key := mcp_headers.name_key(message.method):
                params = as_object(codec.loads(message.data).get("params"))
                found["mcp-name"] = mcp_headers.encode(name := str(params.get(key)))
                schema = self.schema_of(name) if message.method == "tools/call" else None
                mirrored = mcp_headers.mirrored(schema, params.get("arguments"))
                found |= {header: mcp_headers.encode(text) for header, text in mirrored if text is not None}
        return found

    async def send(self, message: Outgoing) -> None:
        id, answered = message.id, asyncio.Event()

        def on_event(kind: str, data: bytes) -> None:
            if kind == "message" and self.listener.receive(data, id):
                answered.set()

        def too_long() -> None:
            self.listener.too_long(b"", id)
            answered.set()

        events = EventParser(on_event, too_long)
        extra = _POST if message.method == "initialize" else _POST | self._headers(message)
        try:
            async with self._stream("POST", self.launch.url, extra, message.data) as response:
                if message.method == "initialize":
                    self._session = response.headers.get("mcp-session-id")
                if response.is_success and _is_stream(response):
                    await _pump(response, events, answered)
                elif (body := await _read(response)) is None:
                    too_long()
                else:
                    return self._take(message, response.status_code, body, "mcp-session-id" in extra)
        except Fault as fault:
            if fault.code != errors.OUTCOME_UNKNOWN or events.last_id is None:
                raise
        if id is not None and not answered.is_set():
            await self._resume(events, answered)
        return None

    def _take(self, message: Outgoing, status: int, body: bytes, had_session: bool) -> None:
        # The specification says 404; many servers say 400 and name the session.
        if had_session and (
            status == 404
            or (status == 400 and _NO_SESSION.search(body[:500]) and not _is_answer_to(message, body))
        ):
            raise SessionExpired(
                errors.UNAVAILABLE, f"{self._where} has forgotten the session.", untouched=True
            )
        if status < 300 and message.id is None:
            return
        is_answer = status < 300 or (status in (400, 404, 500) and self.version and b'"jsonrpc"' in body)
        if not (is_answer and message.id and self.listener.receive(body, message.id)):
            raise self._refusal(status, body)

    async def _resume(self, events: EventParser, answered: asyncio.Event) -> None:
        """The older protocol lets a server close a stream, and the client pick it up again."""
        failures = 0
        while events.last_id is not None and self.version != mcp.MODERN and failures < _MAX_RESUMES:
            await asyncio.sleep(min(events.retry or 0.2, 10))
            events.reset()
            failures += 1
            with suppress(Fault):
                extra = _GET | self._headers() | {"last-event-id": events.last_id}
                async with self._stream("GET", self.launch.url, extra) as response:
                    if not (response.is_success and _is_stream(response)):
                        break
                    before = events.last_id
                    await _pump(response, events, answered)
                    failures *= events.last_id == before
            if answered.is_set():
                return
        raise self._broken("the stream closed")

    async def initialized(self) -> None:
        if self._listening:
            self._listening.cancel()
        opened = asyncio.Event()
        self._listening = asyncio.create_task(self._listen(opened))
        with suppress(TimeoutError):  # some servers send no headers until they have an event
            await asyncio.wait_for(opened.wait(), 0.5)

    async def _listen(self, opened: asyncio.Event) -> None:
        """The stream for messages that belong to no request."""
        events = EventParser(lambda _, data: self.listener.receive(data), lambda: None)
        failures = 0
        while True:
            events.reset()
            extra = _GET | self._headers() | ({"last-event-id": events.last_id} if events.last_id else {})
            with suppress(Fault):
                async with self._stream("GET", self.launch.url, extra) as response:
                    opened.set()
                    if response.status_code == 404 and self._session and failures:
                        return self.listener.lost(f"{self._where} has forgotten the session.")
                    if response.is_client_error or (response.is_success and not _is_stream(response)):
                        return None
                    if response.is_success:
                        failures = 0
                        await _pump(response, events, asyncio.Event())
            failures += 1
            await asyncio.sleep(backoff.delay(failures, first=0.5, most=30))

    async def close(self) -> None:
        if self._session and self._client and not self._client.is_closed:
            with suppress(Fault, TimeoutError):
                async with asyncio.timeout(1), self._stream("DELETE", self.launch.url, self._headers()):
                    pass
        await super().close()


class SseTransport(_Remote):
    async def open(self) -> None:
        await super().open()
        endpoint: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._listening = asyncio.create_task(self._listen(endpoint))
        self._endpoint = await endpoint
        if not _same_origin(self.launch.url, self._endpoint):
            raise Fault(errors.START_FAILED, f"{self._where} wants its messages sent to another origin.")

    async def _listen(self, endpoint: asyncio.Future[str]) -> None:
        def on_event(kind: str, data: bytes) -> None:
            if kind == "message":
                self.listener.receive(data)
            elif kind == "endpoint" and not endpoint.done():
                endpoint.set_result(urljoin(self.launch.url, data.decode(errors="replace")))

        fault = Fault(errors.UNAVAILABLE, f"{self._where} closed its event stream.")
        try:
            async with self._stream("GET", self.launch.url, _GET) as response:
                if not (response.is_success and _is_stream(response)):
                    raise self._refusal(response.status_code, await _read(response) or b"")
                await _pump(
                    response, EventParser(on_event, lambda: self.listener.too_long(b"")), asyncio.Event()
                )
        except Fault as error:
            fault = error
        if endpoint.done():
            self.listener.lost(fault.message)
        else:
            endpoint.set_exception(fault)

    async def send(self, message: Outgoing) -> None:
        async with self._stream("POST", self._endpoint, _POST, message.data) as response:
            body = await _read(response) or b""
        if response.status_code == 404:
            raise Unsent(errors.UNAVAILABLE, f"{self._where} has forgotten the session.", untouched=True)
        if not response.is_success:
            raise self._refusal(response.status_code, body)


def _is_answer_to(message: Outgoing, body: bytes) -> bool:
    """Then it is the request's own error, whatever it says of sessions."""
    with suppress(ValueError):
        answer = as_object(codec.loads(body))
        return answer.get("id") == message.id and as_object(answer.get("error")).get("code") not in (
            -32000,
            -32001,
        )
    return False


def _same_origin(one: str, other: str) -> bool:
    return urlsplit(one)[:2] == urlsplit(other)[:2]


def _reason(error: Exception) -> str:
    return str(error) or type(error).__name__


def _is_stream(response: httpx.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


async def _pump(response: httpx.Response, events: EventParser, answered: asyncio.Event) -> None:
    chunks = response.aiter_bytes()
    async for chunk in chunks:
        events.feed(chunk)
        if answered.is_set():
            break
    # A stream that is read to its end leaves a connection that can be used again.
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(0.02):
            async for _ in chunks:
                pass


async def _read(response: httpx.Response) -> bytes | None:
    """None if it is over the limit."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit("MAX_MESSAGE_BYTES"):
            return None
    return bytes(body)

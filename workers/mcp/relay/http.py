"""Streamable HTTP, in both eras: each request is a POST, answered in its body or on its own event stream."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from functools import partial

import httpx2 as httpx
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from ....bus import backoff, codec, errors
from ....bus.codec import Json, as_list, as_object
from ....bus.contracts import mcp, mcp_headers
from ....bus.errors import Fault
from ....bus.system.tasks import within
from .refusals import Throttled
from .remote import GET_HEADERS, POST_HEADERS, Events, RemoteTransport, is_stream, read_body
from .transport import BadStatus, Outgoing, SessionExpired

_NO_SESSION = re.compile(rb"session.?id|no valid session|not initialized", re.IGNORECASE)
_SESSION_ERRORS = (-32000, -32001)  # the codes that the official SDKs give for a missing session
_PASSING_STATUSES = (408, 409, 429)  # 409: the server has not yet noticed that our last connection is gone

_MAX_RESUME_FAILURES = 7  # in a row, which takes about 15 s
_DEFAULT_RETRY_SECONDS = 0.5  # for a server that closes a stream and names no pause
_LEAST_RETRY_SECONDS = 0.05
# A stream that has died without closing looks like a quiet one, so both are opened anew.
_LISTEN_SILENCE_SECONDS = 120
_SUBSCRIPTION_SILENCE_SECONDS = 900  # these cannot be resumed, and the lists are fetched again
_LISTEN_OPEN_SECONDS = 0.5  # some servers send no headers until they have an event
_STREAM_END_SECONDS = 0.02
_GOODBYE_SECONDS = 1


class HttpTransport(RemoteTransport):
    patience = 10
    answers_everything = True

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

    def _receive(self, data: bytes, request: Outgoing) -> bool:
        """True if it is the request's answer."""
        if request.method == "tools/list" and self.version == mcp.MODERN and b"x-mcp-header" in data:
            with suppress(ValueError):
                answer = as_object(codec.loads(data))
                if tools := as_list(as_object(answer.get("result")).get("tools")):
                    answer["result"]["tools"] = [tool for tool in tools if self._can_call(as_object(tool))]
                    data = codec.dumps(answer)
        return self.listener.receive(data, request.id)

    def _can_call(self, tool: Json) -> bool:
        if flaw := mcp_headers.flaw_in(tool.get("inputSchema")):
            self.log(f"pipeyard: left out the tool {tool.get('name')!a}: {flaw}\n".encode())
        return not flaw

    async def send(self, message: Outgoing) -> None:
        events = Events()
        try:
            answered = await self._at_the_servers_pace(message, partial(self._post, message, events))
        except Fault as fault:
            if fault.code != errors.OUTCOME_UNKNOWN or not self._can_resume(events):
                raise
            answered = False
        if message.id is not None and not answered:
            await self._resume(events, message.id)

    async def _post(self, message: Outgoing, events: Events) -> bool:
        """False if the answer's stream closed before the answer."""
        headers = POST_HEADERS if message.method == "initialize" else POST_HEADERS | self._headers(message)
        silence = _SUBSCRIPTION_SILENCE_SECONDS if message.method == "subscriptions/listen" else None
        self._expect_answer(message)
        async with self._request("POST", self.launch.url, headers, message.data, silence) as response:
            self._heard()
            if message.method == "initialize":
                self._session = response.headers.get("mcp-session-id")
            if response.is_success and message.id is None:
                await _finish(response.aiter_bytes())
                return True
            if is_stream(response):
                return await self._take_events(response, events, message)
            body = await read_body(response)
        if body is None:
            self.listener.too_long(b"", message.id)
        else:
            self._take_body(message, response, body, "mcp-session-id" in headers)
        return True

    def _take_body(self, message: Outgoing, response: httpx.Response, body: bytes, had_session: bool) -> None:
        status = response.status_code
        # The specification says 404; many servers say 400 and name the session.
        names_session = status == 400 and _NO_SESSION.search(body[:500]) and not _is_answer_to(message, body)
        if had_session and (status == 404 or names_session):
            forgotten = f"{self._where} has forgotten the session."
            raise SessionExpired(errors.UNAVAILABLE, forgotten)
        is_error_answer = status in (400, 404, 500) and self.version and b'"jsonrpc"' in body
        may_be_answer = message.id is not None and (response.is_success or is_error_answer)
        if not (may_be_answer and self._receive(body, message)):
            raise self._refusal(response, body)

    async def _take_events(self, response: httpx.Response, events: Events, request: Outgoing) -> bool:
        """Pass on the stream of a request. True once it has brought the answer."""
        expects_answer = request.method != "subscriptions/listen"
        try:
            async with aclosing(events.read(response)) as stream:
                if expects_answer:
                    self._expect_answer(request)
                async for kind, data in stream:
                    self._heard()
                    if kind == "message" and self._receive(data, request):
                        await _finish(stream)
                        return True
                    if expects_answer:
                        self._expect_answer(request)
        except httpx.SSEError:
            self.listener.too_long(b"", request.id)
            return True
        return False

    # The older protocol lets a server close a stream at any time, and the client pick it up again.

    def _can_resume(self, events: Events) -> bool:
        return events.last_id is not None and self.version != mcp.MODERN

    def _resume_headers(self, events: Events) -> dict[str, str]:
        return GET_HEADERS | self._headers() | ({"last-event-id": events.last_id} if events.last_id else {})

    async def _resume(self, events: Events, id: int) -> None:
        """Poll for as long as the server takes part. The caller's deadline cancels this."""
        if not self._can_resume(events):
            raise self._broken("the stream closed")
        answered = False
        while not answered:
            await asyncio.sleep(_pace(events))
            try:
                async for attempt in _reconnecting(events, _MAX_RESUME_FAILURES):
                    with attempt:
                        answered = await self._poll(events, id)
            except Fault as fault:
                # Whatever kept us from the stream, the call itself had begun.
                raise self._broken(f"it could not be resumed: {fault.message.rstrip('.')}") from None

    async def _poll(self, events: Events, id: int) -> bool:
        async with self._request("GET", self.launch.url, self._resume_headers(events)) as response:
            self._heard()
            if not is_stream(response):
                raise self._refusal(response, await read_body(response))
            with suppress(httpx.TransportError):  # a proxy may cut every stream of a long job
                return await self._take_events(response, events, Outgoing(b"", id=id))
        return False

    # It also has a stream for messages that belong to no request.

    async def initialized(self) -> None:
        opened = asyncio.Event()
        await self._listen_in_background(self._listen(opened))
        await within(_LISTEN_OPEN_SECONDS, opened.wait())

    async def _listen(self, opened: asyncio.Event) -> None:
        events, was_served = Events(), False
        try:
            while True:
                async for attempt in _reconnecting(events, tries=None):
                    with attempt:
                        await self._listen_once(events, opened, attempt.retry_state.attempt_number > 1)
                was_served = True
                await asyncio.sleep(_pace(events))
        except BadStatus as refused:
            # At first, 404 is how some servers say that they have no such stream.
            if refused.status == 404 and self._session and was_served:
                self.on_session_expired()
        except Fault:
            pass  # the login has ended, which the next call reports

    async def _listen_once(self, events: Events, opened: asyncio.Event, after_outage: bool) -> None:
        headers = self._resume_headers(events)
        async with self._request(
            "GET", self.launch.url, headers, silence=_LISTEN_SILENCE_SECONDS
        ) as response:
            opened.set()
            if not is_stream(response):
                raise self._refusal(response, b"")
            if after_outage:
                self.doubt_lists()
            try:
                async for kind, data in events.read(response):
                    if kind == "message":
                        self.listener.receive(data)
            except httpx.SSEError:
                events.last_id = None  # or the event that was too long would come again
            except httpx.TransportError:
                pass

    async def close(self) -> None:
        await self._stop_listening()
        if self._session and self._client and not self._client.is_closed:
            with suppress(Fault, TimeoutError):
                goodbye = self._request("DELETE", self.launch.url, self._headers())
                async with asyncio.timeout(_GOODBYE_SECONDS), goodbye:
                    pass
        await super().close()


def _pace(events: Events) -> float:
    """The pause before a stream is opened again."""
    return _DEFAULT_RETRY_SECONDS if events.retry is None else max(events.retry, _LEAST_RETRY_SECONDS)


def _reconnecting(events: Events, tries: int | None) -> AsyncRetrying:
    """Tries to open a stream through an outage, and never sooner than the server has asked."""

    def wait(state: RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        asked = error.wait if isinstance(error, Throttled) else None
        return max(asked or 0, _pace(events), backoff.delay(state.attempt_number, first=0.25, most=30))

    def may_pass(error: BaseException) -> bool:
        if isinstance(error, BadStatus):
            return error.status in _PASSING_STATUSES or (error.status >= 500 and error.status != 501)
        return isinstance(error, Fault) and error.code != errors.DENIED

    retrying = AsyncRetrying(retry=retry_if_exception(may_pass), wait=wait, reraise=True)
    return retrying.copy(stop=stop_after_attempt(tries)) if tries else retrying


async def _finish(rest: AsyncIterator[object]) -> None:
    """A response that is read to its end leaves a connection that can be used again."""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(_STREAM_END_SECONDS):
            async for _ in rest:
                pass


def _is_answer_to(message: Outgoing, body: bytes) -> bool:
    """Then it is the request's own error, whatever it says of sessions."""
    with suppress(ValueError):
        answer = as_object(codec.loads(body))
        code = as_object(answer.get("error")).get("code")
        return answer.get("id") == message.id and code not in _SESSION_ERRORS
    return False

"""The HTTP transport of 2024-11-05: messages are posted, and every answer comes on one event stream."""

import asyncio
import time
from functools import partial

import httpx2 as httpx

from ....bus import errors
from ....bus.errors import Fault
from .remote import GET_HEADERS, POST_HEADERS, Events, RemoteTransport, is_stream, read_body, same_origin
from .transport import Outgoing, Unsent

_IDLE_SECONDS = 30  # a stream can die unused, and the next call should not be the one to find out


class SseTransport(RemoteTransport):
    patience = 2

    async def open(self) -> None:
        await super().open()
        self._heard_at = time.monotonic()
        self._endpoint = await self._at_the_servers_pace(Outgoing(b"{}"), self._connect)

    async def _connect(self) -> str:
        """Open the stream, whose first event says where to post."""
        endpoint: asyncio.Future[httpx.URL] = asyncio.get_running_loop().create_future()
        await self._listen_in_background(self._listen(endpoint))
        if not same_origin(self.launch.url, await endpoint):
            raise Fault(errors.START_FAILED, f"{self._where} wants its messages sent to another origin.")
        return str(endpoint.result())

    async def _listen(self, endpoint: asyncio.Future[httpx.URL]) -> None:
        fault = Fault(errors.UNAVAILABLE, f"{self._where} closed its event stream.")
        try:
            async with self._request("GET", self.launch.url, GET_HEADERS) as response:
                if not is_stream(response):
                    raise self._refusal(response, await read_body(response))
                await self._take_events(response, endpoint)
        except Fault as error:
            fault = error
        if endpoint.done():
            self.listener.lost(fault.message)
        else:
            endpoint.set_exception(fault)

    async def _take_events(self, response: httpx.Response, endpoint: asyncio.Future[httpx.URL]) -> None:
        try:
            async for kind, data in Events().read(response):
                self._heard()
                self._heard_at = time.monotonic()
                if kind == "message":
                    self.listener.receive(data)
                elif kind == "endpoint" and not endpoint.done():
                    endpoint.set_result(response.url.join(data.decode()))
        except httpx.SSEError:
            self.listener.too_long(b"")

    def is_suspect(self) -> bool:
        return super().is_suspect() or time.monotonic() - self._heard_at > _IDLE_SECONDS

    async def send(self, message: Outgoing) -> None:
        await self._at_the_servers_pace(message, partial(self._post, message))

    async def _post(self, message: Outgoing) -> None:
        self._expect_answer(message)
        async with self._request("POST", self._endpoint, POST_HEADERS, message.data) as response:
            body = await read_body(response)
        if response.status_code == 404:
            raise Unsent(errors.UNAVAILABLE, f"{self._where} has forgotten the session.")
        if not response.is_success:
            self._heard()
            raise self._refusal(response, body)

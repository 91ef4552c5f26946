"""One subscription upstream for any number of subscribers."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from ...bus import backoff, codec
from ...bus.codec import Json
from ...bus.contracts import mcp
from ...bus.contracts.mcp import Asker, RpcError
from ...bus.errors import Fault
from .peer import Peer, result_of

_ACKNOWLEDGE_SECONDS = 3
_LIST_CHANGES = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}


class Subscriptions:
    def __init__(self, peer: Peer, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]) -> None:
        self._peer, self._spawn = peer, spawn
        self._counts: dict[str, int] = {}
        self._setups: dict[str, asyncio.Task[None]] = {}
        self._streams: dict[str, asyncio.Task[None]] = {}
        self._acknowledgements: dict[int, asyncio.Future[None]] = {}

    async def follow_lists(self) -> None:
        """Servers of the older protocol announce list changes unasked."""
        if self._peer.modern:
            with suppress(RpcError):
                await self._listen("", _LIST_CHANGES)

    async def add(self, uri: str) -> None:
        """Raises RpcError if the server refuses. Call `remove` in any case."""
        self._counts[uri] = self._counts.get(uri, 0) + 1
        if uri not in self._setups:
            self._setups[uri] = self._spawn(self._subscribe(uri))
        await asyncio.shield(self._setups[uri])

    def remove(self, uri: str) -> None:
        self._counts[uri] -= 1
        if not self._counts[uri]:
            del self._counts[uri]
            self._setups.pop(uri).cancel()
            if stream := self._streams.pop(uri, None):
                stream.cancel()
            elif not self._peer.modern:
                self._spawn(self._quietly("resources/unsubscribe", uri))

    async def renew(self) -> None:
        """A new session of the older protocol knows nothing of the last one's subscriptions."""
        await asyncio.gather(*(self._quietly("resources/subscribe", uri) for uri in self._counts))

    def acknowledged(self, id: object) -> None:
        waiting = self._acknowledgements.get(id) if isinstance(id, int) else None
        if waiting and not waiting.done():
            waiting.set_result(None)

    async def _quietly(self, method: str, uri: str) -> None:
        with suppress(RpcError, Fault):
            await self._peer.ask(method, {"uri": uri})

    async def _subscribe(self, uri: str) -> None:
        if self._peer.modern:
            await self._listen(uri, {"resourceSubscriptions": [uri]})
        else:
            await self._peer.ask("resources/subscribe", {"uri": uri})

    async def _listen(self, key: str, wanted: Json) -> None:
        begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._streams[key] = self._spawn(self._keep_listening(wanted, begun))
        with suppress(TimeoutError):
            await asyncio.wait_for(begun, _ACKNOWLEDGE_SECONDS)

    async def _keep_listening(self, wanted: Json, begun: asyncio.Future[None]) -> None:
        params, tries = codec.dumps({"notifications": wanted}), 0
        while not self._peer.cause:
            id = self._peer.next_id()
            self._acknowledgements[id] = begun
            try:
                result_of(await self._peer.request(id, "subscriptions/listen", params, Asker()))
            except RpcError as error:
                if not begun.done():
                    begun.set_exception(error)
                if error.code in (mcp.METHOD_NOT_FOUND, mcp.INVALID_PARAMS):
                    return
            except Fault:
                pass
            finally:
                del self._acknowledgements[id]
            tries += 1
            await asyncio.sleep(backoff.delay(tries, first=0.25, most=15))

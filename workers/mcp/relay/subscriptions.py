"""One subscription upstream for any number of subscribers."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from tenacity import AsyncRetrying, retry_if_result, wait_exponential

from ....bus import codec
from ....bus.codec import Json
from ....bus.contracts import mcp
from ....bus.contracts.mcp import Asker, RpcError
from ....bus.errors import Fault
from ....bus.system.tasks import within
from ...runtime.jsonrpc import result_of
from .peer import Peer

_ACKNOWLEDGE_SECONDS = 3
_LONGEST_PAUSE_SECONDS = 15
_LIST_CHANGES = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}


class Subscriptions:
    def __init__(self, peer: Peer, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]) -> None:
        self._peer, self._spawn = peer, spawn
        self._counts: dict[str, int] = {}
        self._setups: dict[str, asyncio.Task[None]] = {}
        self._streams: dict[str, asyncio.Task[None]] = {}
        self._acknowledgements: dict[int, Callable[[], None]] = {}  # by the id of the request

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
        async with asyncio.TaskGroup() as tasks:
            for uri in self._counts:
                tasks.create_task(self._quietly("resources/subscribe", uri))

    def acknowledged(self, id: object) -> None:
        if isinstance(id, int) and id in self._acknowledgements:
            self._acknowledgements[id]()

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
        await within(_ACKNOWLEDGE_SECONDS, begun)

    async def _keep_listening(self, wanted: Json, begun: asyncio.Future[None]) -> None:
        """A server may end the stream at any time."""
        wait = wait_exponential(0.25, max=_LONGEST_PAUSE_SECONDS)
        await AsyncRetrying(retry=retry_if_result(bool), wait=wait)(self._listen_once, wanted, begun)

    async def _listen_once(self, wanted: Json, begun: asyncio.Future[None]) -> bool:
        """True if it is worth asking again."""

        def on_acknowledged() -> None:
            if not begun.done():
                begun.set_result(None)
            elif wanted is _LIST_CHANGES:  # changes since the last stream ended have gone unheard
                self._peer.transport.doubt_lists()

        id, params = self._peer.next_id(), codec.dumps({"notifications": wanted})
        self._acknowledgements[id] = on_acknowledged
        try:
            with suppress(Fault):
                result_of(await self._peer.request(id, "subscriptions/listen", params, Asker()))
        except RpcError as error:
            if not begun.done():
                begun.set_exception(error)
            if error.code in (mcp.METHOD_NOT_FOUND, mcp.INVALID_PARAMS):
                return False
        finally:
            del self._acknowledgements[id]
        return not self._peer.cause

"""Opens the conversation with a server: which transport it takes, and which era it speaks."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ....bus import errors
from ....bus.codec import Json, as_list, as_object
from ....bus.contracts import mcp
from ....bus.contracts.mcp import Catalog, RpcError
from ....bus.errors import Fault
from ....bus.system.alarms import time_limit
from ...config.launch import Launch
from ...runtime.jsonrpc import ServerLost
from .peer import CLIENT_INFO, Peer
from .stdio import StdioTransport
from .transport import BadStatus, Transport, Unsent

# Declared once for all callers. Each question is then checked against the client that would get it.
_CAPABILITIES: dict[str, Any] = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"tools": {}, "context": {}},
    "roots": {"listChanged": True},
}
# A server that offers an app must give text too, so a client without apps loses nothing.
_SHARED_EXTENSIONS = {"extensions": {mcp.APPS: {"mimeTypes": ["text/html;profile=mcp-app"]}}}
_SAME_IN_BOTH_ERAS = (401, 403, 429, 502, 503, 504, 508)  # HTTP statuses
_CLOCK_TICK_SECONDS = 0.05


class Handshake:
    def __init__(
        self, name: str, launch: Launch, new_peer: Callable[[], Peer], log: Callable[[bytes], None]
    ) -> None:
        self._name, self._launch, self._new_peer, self._log = name, launch, new_peer, log
        self.peer: Peer | None = None

    async def run(self, remembered: str | None) -> tuple[Peer, Catalog]:
        """Raises Fault. Whatever happens, the caller closes `peer`."""
        if self._launch.transport != "auto":
            return await self._negotiate(self._launch.transport, remembered)
        try:
            return await self._negotiate("http", remembered)
        except BadStatus as refused:
            if refused.status not in (400, 404, 405):
                raise
            try:
                return await self._negotiate("sse", remembered)
            except BadStatus:
                raise refused from None

    async def _open(self, kind: str) -> Peer:
        if self.peer:
            await self.peer.transport.close()
        transport: type[Transport] = StdioTransport
        if kind != "stdio":
            from .http import HttpTransport
            from .sse import SseTransport

            transport = SseTransport if kind == "sse" else HttpTransport
        self.peer = peer = self._new_peer()
        peer.transport = transport(self._name, self._launch, peer, self._log)
        await peer.transport.open()
        return peer

    async def _negotiate(self, kind: str, remembered: str | None) -> tuple[Peer, Catalog]:
        pinned = self._launch.protocol
        peer = await self._open(kind)
        try:
            if pinned in ("modern", mcp.MODERN):
                return peer, await _discover(peer)
            if pinned != "auto" or kind == "sse":
                return peer, await initialize(peer, pinned)
            if remembered in mcp.LEGACY:
                return await self._initialize_or_discover(peer, kind)
            return await self._probe(peer, kind)
        except RpcError as error:
            raise Fault(
                errors.START_FAILED, f"The server {self._name} refused the handshake: {error}"
            ) from None

    async def _probe(self, peer: Peer, kind: str) -> tuple[Peer, Catalog]:
        try:
            return peer, await self._discover_in_time(peer)
        except (RpcError, BadStatus) as error:
            if not _may_mean_other_era(error):
                raise
            with suppress(ServerLost, Unsent):  # it answered the probe, and then died of it
                return peer, await initialize(peer)
        except (ServerLost, Unsent):
            if peer.transport.remote or not peer.transport.has_read_all():
                raise  # the probe is not to blame
        except TimeoutError:
            pass
        except Fault as fault:
            if fault.code != errors.OUTCOME_UNKNOWN:
                raise
        return await self._initialize_or_discover(await self._open(kind), kind)

    async def _initialize_or_discover(self, peer: Peer, kind: str) -> tuple[Peer, Catalog]:
        """For a server that seems to be of the older era, but may have been upgraded, or only slow."""
        try:
            return peer, await initialize(peer)
        except (RpcError, BadStatus) as error:
            if not _may_mean_other_era(error):
                raise
        peer = await self._open(kind)
        return peer, await _discover(peer)

    async def _discover_in_time(self, peer: Peer) -> Catalog:
        """Raises TimeoutError. The clock runs once the server has the probe, so a slow start is no silence."""

        async def hold_clock(restart: Callable[[], None]) -> None:
            while True:
                if not peer.transport.has_read_all():
                    restart()
                await asyncio.sleep(_CLOCK_TICK_SECONDS)

        async with time_limit(self._launch.probe_timeout) as restart:
            holding = asyncio.create_task(hold_clock(restart))
            try:
                return await _discover(peer)
            finally:
                holding.cancel()


def _may_mean_other_era(error: RpcError | BadStatus) -> bool:
    return not (isinstance(error, BadStatus) and error.status in _SAME_IN_BOTH_ERAS)


async def _discover(peer: Peer) -> Catalog:
    peer.transport.version = mcp.MODERN
    try:
        result = await peer.ask("server/discover")
    except RpcError as error:
        # In a rolling upgrade, one instance refuses a version that the server as a whole supports.
        supported = as_list(as_object(error.error.get("data")).get("supported"))
        if error.code != mcp.UNSUPPORTED_VERSION or mcp.MODERN not in supported:
            raise
        result = await peer.ask("server/discover")
    if mcp.MODERN not in as_list(result.get("supportedVersions")):
        raise RpcError(mcp.UNSUPPORTED_VERSION, f"It does not speak {mcp.MODERN}.")
    return _catalog(mcp.MODERN, as_object(result.get("_meta")).get(mcp.SERVER_INFO_KEY), result)


async def initialize(peer: Peer, wanted: str = "") -> Catalog:
    peer.transport.version = ""
    version = wanted if wanted in mcp.LEGACY else mcp.LEGACY[0]
    extensions = peer.transport.launch.extensions
    capabilities = _CAPABILITIES | (_SHARED_EXTENSIONS if extensions is None else extensions)
    params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": CLIENT_INFO}
    result = await peer.ask("initialize", params)
    agreed = result.get("protocolVersion")
    peer.transport.version = agreed if agreed in mcp.LEGACY else version
    await peer.deliver(mcp.notification("notifications/initialized"))
    await peer.transport.initialized()
    return _catalog(peer.transport.version, result.get("serverInfo"), result)


def _catalog(version: str, info: object, result: Json) -> Catalog:
    instructions = result.get("instructions")
    instructions = instructions if isinstance(instructions, str) else None
    return Catalog(version, as_object(info), as_object(result.get("capabilities")), instructions, {})

"""Connections are counted, so that when descriptors run short the newcomer is refused and the rest go on."""

import asyncio
import resource
from contextlib import suppress

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...bus import errors
from ...bus.contracts import mcp
from ...bus.contracts.mcp import RpcError
from ..mcp.session import error_response

_WANTED_DESCRIPTORS = 10_240  # the most that macOS gives
_RESERVED = 96  # for the bus, for files, and for the refusals
_MAX_REFUSALS = 32
_REFUSAL_SECONDS = 2


def counting_protocol() -> type[asyncio.Protocol]:
    """Raises this process's limit of descriptors as far as it may, and gives a protocol that stays below it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    if soft == resource.RLIM_INFINITY:
        soft = wanted
    elif soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    most = max(soft - _RESERVED, soft // 4)
    refusals: dict[asyncio.Transport, None] = {}  # oldest first

    class Counted(HttpToolsProtocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
            if len(self.connections) >= most:
                transport.set_protocol(_Refusal(transport, most, refusals))
                return
            super().connection_made(transport)
            # Uvicorn would wait for ever for a first request.
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    return Counted


class _Refusal(asyncio.Protocol):
    """Answers 503, and lingers: closing on a request that is still unread would reset the connection."""

    def __init__(self, transport: asyncio.Transport, most: int, others: dict[asyncio.Transport, None]):
        self._transport, self._others = transport, others
        cause = f"{errors.BUSY}: {most} connections are open, all that `ulimit -n` allows. Nothing ran."
        body = error_response(RpcError(mcp.INTERNAL_ERROR, cause))
        transport.write(
            b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n"
            b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
        )
        self._timer = asyncio.get_running_loop().call_later(_REFUSAL_SECONDS, transport.close)
        if len(others) >= _MAX_REFUSALS:
            oldest = next(iter(others))
            del others[oldest]
            oldest.close()
        others[transport] = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._others.pop(self._transport, None)

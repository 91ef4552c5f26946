"""A JSON-RPC conversation with one MCP server."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ....bus import VERSION, codec
from ....bus.codec import Json
from ....bus.contracts import mcp
from ....bus.contracts.mcp import Asker
from ....bus.errors import Fault
from ....bus.system.tasks import Tasks
from ...runtime.jsonrpc import JsonRpcPeer, Message, request_bytes, result_of
from .transport import Outgoing, Transport

CLIENT_INFO = {"name": "pipeyard", "version": VERSION}
_SERVER_NEWS = ("/progress", "/message", "/updated", "/list_changed")
_CLIENT_METHODS = ("tools/", "prompts/", "resources/", "completion/", "logging/", "server/", "initialize")


class Peer(JsonRpcPeer):
    transport: Transport

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say
        self._tasks = Tasks()

    @property
    def modern(self) -> bool:
        return self.transport.version == mcp.MODERN

    @property
    def name(self) -> str:
        return self.transport.name

    def _may_send(self, method: str, *, behind_junk: bool) -> bool:
        if behind_junk:
            return method in mcp.QUESTIONS or method.endswith(_SERVER_NEWS)
        return not method.startswith(_CLIENT_METHODS)

    def _skipped(self, data: bytes) -> None:
        shown = f": {data.decode(errors='replace')}" if self.transport.launch.verbose else ""
        self._say(f"skipped {len(data)} bytes of output that are not JSON-RPC{shown}")

    async def request(
        self, id: int, method: str, params: bytes, asker: Asker, extra: Json | None = None
    ) -> Message:
        """The server's answer. `params` is a JSON object without `_meta`."""
        meta = asker.meta | extra if extra else asker.meta
        if asker.progress or asker.patience:
            meta = meta | {"progressToken": id}
        if self.modern:
            meta = meta | {
                mcp.VERSION_KEY: mcp.MODERN,
                mcp.CAPABILITIES_KEY: asker.capabilities,
                mcp.CLIENT_INFO_KEY: asker.info or CLIENT_INFO,
            }
            if asker.log_level:
                meta[mcp.LOG_LEVEL_KEY] = asker.log_level
        if meta:
            params = b'{"_meta":%s%s%s' % (codec.dumps(meta), b"" if params == b"{}" else b",", params[1:])
        answer = self._expect(id)
        try:
            await self.transport.send(Outgoing(request_bytes(id, method, params), method, id))
            return await answer
        except asyncio.CancelledError:
            # On modern HTTP, closing the stream was the cancellation.
            if method not in ("initialize", "server/discover") and not (
                self.modern and self.transport.remote
            ):
                self.tell(mcp.notification("notifications/cancelled", {"requestId": id}))
            raise
        finally:
            self._forget(id)

    async def ask(self, method: str, params: Json | None = None, asker: Asker | None = None) -> Json:
        """A request of our own. Raises RpcError if the server answers with one."""
        return result_of(
            await self.request(self.next_id(), method, codec.dumps(params or {}), asker or Asker())
        )

    async def deliver(self, message: Json) -> None:
        await self.transport.send(Outgoing(codec.dumps(message), message.get("method")))

    def tell(self, message: Json) -> None:
        """Send a notification or an answer, without waiting."""

        async def deliver() -> None:
            with suppress(Fault):  # the next request meets the same trouble, and reports it
                await self.deliver(message)

        self._tasks.start(deliver())

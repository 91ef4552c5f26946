"""Keeps a server's catalog current, in memory and on disk."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ...bus import backoff
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import mcp, servers
from ...bus.contracts.mcp import Catalog, RpcError
from ...bus.errors import Fault
from .peer import Peer

KINDS = frozenset({"tools", "prompts", "resources"})  # the capabilities that have lists
_HARMLESS = frozenset(
    {*mcp.LISTS, servers.CATALOG.name, "resources/read", "prompts/get", "completion/complete"}
)
_MAX_PAGES = 1000
_SIDE_LIST_SECONDS = 2  # prompts and resources may not hold up the start
_REFETCH_SECONDS = 60


class Lists:
    def __init__(self, peer: Peer, catalog: Catalog) -> None:
        self._peer, self.catalog = peer, catalog
        self.tool_ops: set[str] = set()
        self.repeatable = _HARMLESS

    def schema_of(self, tool: str) -> object:
        return as_object(self.catalog.tool(tool)).get("inputSchema")

    def differences(self, earlier: Catalog) -> set[str]:
        lists = self.catalog.lists
        return {mcp.LISTS[method][1] for method in lists if lists[method] != earlier.lists.get(method)}

    async def fetch(self, kinds: frozenset[str]) -> None:
        """Raises Fault if the server is lost."""
        offered = kinds & {"tools", *self.catalog.capabilities}
        fetches = (self._fetch(method) for method, (_, kind) in mcp.LISTS.items() if kind in offered)
        for outcome in await asyncio.gather(*fetches, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        hints = {
            servers.tool_op(str(t.get("name"))): as_object(t.get("annotations")) for t in self.catalog.tools
        }
        safe = (
            op for op, h in hints.items() if h.get("readOnlyHint") is True or h.get("idempotentHint") is True
        )
        self.tool_ops, self.repeatable = set(hints), _HARMLESS.union(safe)

    async def _fetch(self, method: str) -> None:
        key, kind = mcp.LISTS[method]
        try:
            async with asyncio.timeout(None if kind == "tools" else _SIDE_LIST_SECONDS):
                self.catalog.lists[method] = await self._all_pages(method, key)
        except (RpcError, TimeoutError):
            self.catalog.lists.pop(method, None)

    async def _all_pages(self, method: str, key: str) -> list[Json]:
        items: list[Json] = []
        cursors: list[object] = []
        while len(cursors) < _MAX_PAGES:
            page = await self._peer.ask(method, {"cursor": cursors[-1]} if cursors else {})
            items += filter(None, map(as_object, as_list(page.get(key))))
            if page.get("nextCursor") is None or page["nextCursor"] in cursors:
                break
            cursors.append(page["nextCursor"])
        return items

    async def follow(self, changes: "Changes", fetched: Callable[[frozenset[str]], None]) -> None:
        """Fetch again whatever changes, until cancelled."""
        in_vain = 0  # a server that announces a change at every listing must not keep us spinning
        while True:
            kinds, before = await changes.take(), dict(self.catalog.lists)
            with suppress(Fault, TimeoutError):
                await asyncio.wait_for(self.fetch(kinds), _REFETCH_SECONDS)
            fetched(kinds)
            await asyncio.sleep(backoff.delay(in_vain + 1, first=0.05, most=60))
            in_vain = in_vain + 1 if self.catalog.lists == before and changes.pending else 0


class Changes:
    """The lists that are out of date. Changes come in bursts, and a burst shares one fetch."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._any = asyncio.Event()

    @property
    def pending(self) -> bool:
        return self._any.is_set()

    def add(self, *kinds: str) -> None:
        self._kinds.update(kinds)
        self._any.set()

    def clear(self) -> None:
        self._kinds.clear()
        self._any.clear()

    async def take(self) -> frozenset[str]:
        await self._any.wait()
        kinds = frozenset(self._kinds)
        self.clear()
        return kinds

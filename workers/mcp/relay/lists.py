"""Keeps a server's catalog current, in memory and on disk."""

import asyncio
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from ....bus import backoff
from ....bus.codec import Json, as_object, is_list
from ....bus.context import Stamp, stamp
from ....bus.contracts import mcp, servers
from ....bus.contracts.mcp import Catalog, RpcError
from ....bus.errors import Fault
from ....bus.system.tasks import within
from .peer import Peer

KINDS = frozenset({"tools", "prompts", "resources"})  # the capabilities that have lists
_HARMLESS = frozenset(
    {*mcp.LISTS, servers.CATALOG.name, "resources/read", "prompts/get", "completion/complete"}
)
_MAX_PAGES = 1000
_SIDE_LIST_SECONDS = 2  # prompts and resources may not hold up the start
_REFETCH_SECONDS = 60
_REMOTE_LIFETIME = 3600  # no file shows that a remote server was deployed anew
_JUST_FETCHED_SECONDS = 1
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar", ".dll")


def program_stamps(argv: list[str], cwd: str) -> dict[str, Stamp]:
    """The files that an upgrade would replace. Other arguments may name data, which changes all the time."""
    files = (os.path.join(cwd, word) for word in (*argv[:1], *(w for w in argv[1:] if w.endswith(_SCRIPTS))))
    return {file: found for file in files if (found := stamp(file))}


class Lists:
    def __init__(self, peer: Peer, catalog: Catalog) -> None:
        self._peer, self.catalog = peer, catalog
        self.tool_ops: set[str] = set()
        self.app_ops: set[str] = set()  # of tools that are not for models
        self.repeatable = _HARMLESS
        self._longest = _REMOTE_LIFETIME if peer.transport.remote else catalog.lifetime
        self._lifetimes: dict[str, float] = {}  # that the server gave, by list method

    @property
    def is_expired(self) -> bool:
        return not 0 <= time.time() - self.catalog.fetched < self.catalog.lifetime

    async def refresh(self) -> None:
        """For one who asks. A busy server's lists may stay as they are, unless they are known to be bad."""
        bad = self.is_expired or "tools/list" in self.catalog.failed
        if bad or self.catalog.failed or time.time() - self.catalog.fetched > _JUST_FETCHED_SECONDS:
            await within(None if bad else _SIDE_LIST_SECONDS + 1, self.fetch(KINDS))

    def schema_of(self, tool: str) -> object:
        return as_object(self.catalog.tool(tool)).get("inputSchema")

    def snapshot(self) -> Catalog:
        return structs.replace(self.catalog, lists=dict(self.catalog.lists))

    def differences(self, earlier: Catalog) -> set[str]:
        lists = self.catalog.lists
        return {mcp.LISTS[method][1] for method in lists if lists[method] != earlier.lists.get(method)}

    async def fetch(self, kinds: frozenset[str], side_seconds: float = _SIDE_LIST_SECONDS) -> None:
        """Raises Fault if the server is lost."""
        offered = kinds & {"tools", *self.catalog.capabilities}
        fetches = (
            self._fetch(method, side_seconds) for method, (_, kind) in mcp.LISTS.items() if kind in offered
        )
        for outcome in await asyncio.gather(*fetches, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        if offered == KINDS & {"tools", *self.catalog.capabilities}:
            self.catalog.fetched = time.time()
        self.catalog.lifetime = min([self._longest, *self._lifetimes.values()])
        apps = (tool for tool in self.catalog.tools if not mcp.is_for_models(tool))
        self.app_ops = {servers.tool_op(str(tool.get("name"))) for tool in apps}
        hints = {
            servers.tool_op(str(t.get("name"))): as_object(t.get("annotations")) for t in self.catalog.tools
        }
        safe = (
            op for op, h in hints.items() if h.get("readOnlyHint") is True or h.get("idempotentHint") is True
        )
        self.tool_ops, self.repeatable = set(hints), _HARMLESS.union(safe)

    async def _fetch(self, method: str, side_seconds: float) -> None:
        key, kind = mcp.LISTS[method]
        try:
            async with asyncio.timeout(None if kind == "tools" else side_seconds):
                self.catalog.lists[method] = await self._all_pages(method, key)
            self.catalog.failed.pop(method, None)
        except TimeoutError:
            if method not in self.catalog.lists or self.is_expired:
                self._lose(method, f"It did not answer {method} within {side_seconds:g} s.")
        except RpcError as error:
            # Servers leave out lists that they have no use for, but tools that are announced must be there.
            announced = kind == "tools" and kind in self.catalog.capabilities
            if error.code == mcp.METHOD_NOT_FOUND and not announced:
                self.catalog.lists.pop(method, None)
                self.catalog.failed.pop(method, None)
            else:
                self._lose(method, f"It answered {method} with {mcp.error_text(error.error)}")

    def _lose(self, method: str, why: str) -> None:
        self.catalog.lists.pop(method, None)
        self.catalog.failed[method] = why

    async def _all_pages(self, method: str, key: str) -> list[Json]:
        items: list[Json] = []
        cursors: list[object] = []
        self._lifetimes[method] = math.inf
        while len(cursors) < _MAX_PAGES:
            page = await self._peer.ask(method, {"cursor": cursors[-1]} if cursors else {})
            listed: object = page.get(key) or []
            if not is_list(listed) or (key == "tools" and key not in page):
                raise RpcError(mcp.INTERNAL_ERROR, f"The result has no list {key}.")
            found = filter(None, map(as_object, listed))
            if page.get("nextCursor") in cursors:  # it has begun again, as some do for an empty cursor
                return items + [item for item in found if item not in items]
            items += found
            # SDKs say 0 unless told otherwise, and honouring that would start every server at every listing.
            if isinstance(ttl := page.get("ttlMs"), int | float) and 0 < ttl < 1e12:
                self._lifetimes[method] = min(self._lifetimes[method], ttl / 1000)
            if page.get("nextCursor") is None:
                return items
            cursors.append(page["nextCursor"])
        raise RpcError(mcp.INTERNAL_ERROR, f"The list has more than {_MAX_PAGES} pages.")

    async def follow(self, changes: "Changes", fetched: Callable[[frozenset[str]], None]) -> None:
        """Fetch again whatever changes, until cancelled."""
        in_vain = 0  # a server that announces a change at every listing must not keep us spinning
        while True:
            kinds, announced = await changes.take()
            before = self.snapshot()
            with suppress(Fault):
                await within(_REFETCH_SECONDS, self.fetch(kinds, _REFETCH_SECONDS - 1))
            fetched(announced | self.differences(before))
            await asyncio.sleep(backoff.delay(in_vain + 1, first=0.05, most=60))
            in_vain = in_vain + 1 if self.catalog.lists == before.lists and changes.pending else 0


class Changes:
    """The lists that are out of date. Changes come in bursts, and a burst shares one fetch."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._announced: set[str] = set()
        self._any = asyncio.Event()

    @property
    def pending(self) -> bool:
        return self._any.is_set()

    def add(self, *kinds: str, quietly: bool = False) -> None:
        """`quietly` if the server has announced nothing: then clients hear only of a real difference."""
        self._kinds.update(kinds)
        self._announced.update(() if quietly else kinds)
        self._any.set()

    def clear(self) -> None:
        self._kinds.clear()
        self._announced.clear()
        self._any.clear()

    async def take(self) -> tuple[frozenset[str], frozenset[str]]:
        """The kinds to fetch, and those of them that were announced."""
        await self._any.wait()
        kinds = frozenset(self._kinds), frozenset(self._announced)
        self.clear()
        return kinds

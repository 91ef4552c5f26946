"""The catalogs of many servers at once, without letting one slow server hold up the rest."""

import asyncio
import time

from ...bus.contracts.mcp import Catalog
from ...bus.contracts.servers import Server
from ...bus.errors import Fault
from ..lib import calling, catalog_cache
from ..lib.runtime import Worker

_LISTING_SECONDS = 3
_SEARCH_SECONDS = 10
_RETRY_SECONDS = 30


class Catalogs:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._learning: dict[str, tuple[float, asyncio.Task[Catalog | Fault]]] = {}
        self._slow: set[str] = set()  # these have kept a listing waiting, and may not do so again

    async def _learn(self, server: Server) -> Catalog | Fault:
        try:
            return await calling.catalog_of(self._worker.bus, server, server.reach().boot)
        except Fault as fault:
            return fault

    def _learning_of(self, server: Server) -> asyncio.Task[Catalog | Fault]:
        now = time.monotonic()
        for key, (began, task) in list(self._learning.items()):
            if task.done() and now - began > _RETRY_SECONDS:
                del self._learning[key]
        if server.catalog_key not in self._learning:
            self._learning[server.catalog_key] = (now, self._worker.spawn(self._learn(server)))
        return self._learning[server.catalog_key][1]

    async def of(
        self, wanted: list[Server], notices: list[str], *, patient: bool = False, start: bool = True
    ) -> dict[str, Catalog]:
        """From the cache, by name. With `start`, a server that has never run is started to fill it."""
        known = {
            s.name: catalog for s in wanted if s.route and (catalog := catalog_cache.load(s.catalog_key))
        }
        tasks = {
            s.catalog_key: self._learning_of(s) for s in wanted if start and s.route and s.name not in known
        }
        if awaited := [task for key, task in tasks.items() if patient or key not in self._slow]:
            await asyncio.wait(awaited, timeout=_SEARCH_SECONDS if patient else _LISTING_SECONDS)
        self._slow.update(key for key, task in tasks.items() if not task.done())
        found: dict[str, Catalog] = {}
        for server in wanted:
            task = tasks.get(server.catalog_key)
            outcome = task.result() if task and task.done() else known.get(server.name)
            if isinstance(outcome, Catalog):
                found[server.name] = outcome
            else:
                why = server.problem or (outcome.message if outcome else "It is still starting.")
                notices.append(f"The server {server.name} is not listed. {why}")
        return found

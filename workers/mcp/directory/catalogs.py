"""The catalogs of many servers at once, without letting one slow server hold up the rest."""

import asyncio
import time
from collections.abc import Collection

from ....bus.contracts.mcp import Catalog
from ....bus.contracts.servers import Server
from ....bus.errors import Fault
from ...runtime.worker import Worker
from .. import calling, catalog_cache

_LISTING_SECONDS = 3
_SEARCH_SECONDS = 10
_UNREPORTED_SECONDS = 120  # how long a failure that came after its listing waits for the next one

_Attempt = asyncio.Task[Catalog | Fault]


class Catalogs:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._attempts: dict[str, tuple[float, _Attempt]] = {}  # by catalog key, with when each began
        self._slow: set[str] = set()  # these have kept a listing waiting, and may not do so again

    async def _learn(self, server: Server) -> Catalog | Fault:
        try:
            boot = server.reach().boot
            catalog = await calling.catalog_of(self._worker.bus, server, boot, fresh=not server.offline)
        except Fault as fault:
            return fault
        self._slow.discard(server.catalog_key)
        del self._attempts[server.catalog_key]  # from now on the cache has it, and says for how long
        return catalog

    def _attempt(self, server: Server) -> _Attempt:
        now, key = time.monotonic(), server.catalog_key
        for other, (began, task) in list(self._attempts.items()):
            if task.done() and now - began > _UNREPORTED_SECONDS:
                del self._attempts[other]
        if key not in self._attempts:
            self._attempts[key] = (now, self._worker.spawn(self._learn(server)))
        return self._attempts[key][1]

    def _outcome(self, key: str, attempt: _Attempt) -> Catalog | Fault | None:
        if not attempt.done():
            self._slow.add(key)
            return None
        if key in self._attempts and self._attempts[key][1] is attempt:
            del self._attempts[key]  # a failure is reported once, and then tried again
        return attempt.result()

    async def of(
        self,
        wanted: list[Server],
        notices: list[str],
        methods: Collection[str] = ("tools/list",),
        *,
        patient: bool = False,
        start: bool = True,
    ) -> dict[str, Catalog]:
        """By name. With `start`, a server is asked unless these lists of it are current in the cache."""
        cached = {s.name: catalog_cache.load(s.catalog_key) for s in wanted if s.route}
        current = {
            name
            for name, catalog in cached.items()
            if catalog and catalog_cache.is_current(catalog) and catalog.failed.keys().isdisjoint(methods)
        }
        unknown = [s for s in wanted if s.route and s.name not in current] if start else []
        attempts = {s.catalog_key: self._attempt(s) for s in unknown}
        if awaited := [task for key, task in attempts.items() if patient or key not in self._slow]:
            await asyncio.wait(awaited, timeout=_SEARCH_SECONDS if patient else _LISTING_SECONDS)
        outcomes = {key: self._outcome(key, attempt) for key, attempt in attempts.items()}

        found: dict[str, Catalog] = {}
        for server in wanted:
            name, old = server.name, cached.get(server.name)
            outcome = old if name in current else outcomes.get(server.catalog_key)
            if isinstance(outcome, Catalog):
                found[name] = outcome
                notices += (
                    f"The server {name} is not fully listed. {outcome.failed[method]}"
                    for method in methods
                    if method in outcome.failed
                )
                continue
            waiting = "It is still starting." if start else "It was not started for this listing."
            why = server.problem or (outcome.message if outcome else waiting)
            if old:
                found[name] = old
                notices.append(f"What is listed of the server {name} may be out of date. {why}")
            else:
                notices.append(f"The server {name} is not listed. {why}")
        return found

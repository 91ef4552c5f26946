"""Takes up the work that an earlier supervisor, or an earlier generation of a worker, has left unfinished."""

import asyncio
from collections.abc import Callable

from ..bus import wire
from ..bus.aclient import AsyncClient
from ..bus.contracts import supervisor
from ..bus.errors import Fault
from ..bus.system import unfinished
from .core.fleet import Fleet
from .core.state import AT_REST


class Resumption:
    """Such a worker always runs, so that it can tell how things stand. It begins nothing until somebody asks for
    work, since this supervisor may have been started by a mere look."""

    def __init__(self, fleet: Fleet, say: Callable[[str], None], *, resumed: bool) -> None:
        self._fleet, self._say, self.resumed = fleet, say, resumed
        self._calling: set[str] = set()

    def missing(self) -> list[wire.Route]:
        def is_missing(route: wire.Route) -> bool:
            worker = self._fleet.workers.get(route.key)
            return route.key not in self._calling and (not worker or worker.state in AT_REST)

        return [] if self._fleet.closed else list(filter(is_missing, unfinished.marked()))

    async def resume(self) -> None:
        self.resumed = True
        await asyncio.gather(*map(self.call, unfinished.marked()))

    async def call(self, route: wire.Route) -> None:
        self._calling.add(route.key)
        try:
            async with AsyncClient(wire.OWNER, nested=True) as bus:
                await bus.ask(supervisor.TAKE_UP(self.resumed, to=route))
        except Fault as fault:
            self._say(f"{route.name} did not take up its work: {fault}")
            await asyncio.sleep(supervisor.TAKE_UP.timeout)
        finally:
            self._calling.discard(route.key)

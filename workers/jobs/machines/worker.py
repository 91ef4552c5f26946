"""The machine worker. It lives for as long as one `machine join`."""

import asyncio

from ....bus import errors
from ....bus.contracts import machines
from ....bus.errors import Refused
from ....bus.operation import Empty
from ...runtime.worker import Job, Worker
from .. import addresses

_LEAVING_SECONDS = 5


class MachineWorker(Worker):
    async def start(self) -> None:
        self._is_taken = False
        self.bind(machines.JOIN, self._join)

    async def _join(self, join: machines.Join, request: Job) -> Empty:
        if self._is_taken:
            request.began = False  # the earlier one may be on its way out, and then the next worker gets this
            await asyncio.sleep(_LEAVING_SECONDS)
            raise Refused(errors.NAME_TAKEN, f"{join.name} is joined from this clone already.")
        address = addresses.required(join.temporal, request)
        from .serving import Serving  # late, since the extra may be missing

        self._is_taken = True
        try:
            await Serving(self, join, request, address).serve()
        finally:
            self.leave_after_replies()  # the SDK's threads may not have ended
        return Empty()

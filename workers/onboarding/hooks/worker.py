"""Answers hosts' hooks."""

import time

from ....bus.aclient import AsyncClient
from ....bus.context import Context
from ....bus.contracts import hooks, procedures
from ....bus.contracts.hooks import Hook, HookExit
from ....bus.contracts.pipe import Run
from ....bus.system.spool import Spool
from ....bus.wire import Route
from ...runtime.offload import LARGE_JSON, Offload
from ...runtime.worker import Job, Worker
from .answering import Hooks

_MARGIN = 0.9  # of a hook's time goes to its pipe, which leaves some to answer in


class HooksWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._hooks, self._offload = Hooks(), Offload()
        self.bind(hooks.HOOK, self._hook)

    async def _hook(self, hook: Hook, job: Job) -> tuple[HookExit, bytes]:
        timeout = job.remaining * _MARGIN
        if len(job.blob) <= LARGE_JSON:
            return (await _answer(self.bus, self._hooks, hook, job.context, job.blob, timeout))[0]
        frames, copy = await self._offload.run_on_bus(
            _answer, self._hooks, hook, job.context, Spool(job.blob), timeout
        )
        self._hooks.told |= copy.told
        return frames


async def _answer(
    bus: AsyncClient, answerer: Hooks, hook: Hook, context: Context, payload: bytes, timeout: float
) -> tuple[tuple[HookExit, bytes], Hooks]:
    """The reply, and the answerer, which is a copy if this ran in another process."""
    deadline = time.monotonic() + timeout

    async def run(request: Run, where: Context, data: bytes) -> tuple[bytes | None, str | None]:
        left = max(0.0, deadline - time.monotonic())
        ran, output = await procedures.run_pipe(bus, request, where, Spool(data), timeout=left)
        with output:
            return output.read("the hook") if ran.value.changed else None, ran.value.fallback

    return (await answerer.answer(hook, context, payload, run)).frames(), answerer

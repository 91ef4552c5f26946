"""Answers hosts' hooks."""

from ...bus.contracts import flows, hooks, onboard, toolspec
from ...bus.contracts.hooks import Hook, HookExit
from ...bus.contracts.pipe import Run
from ...bus.system.spool import Spool
from ...bus.wire import Route
from ..lib.runtime import Job, Worker
from .answering import Hooks

_MARGIN = 0.9  # of a hook's time goes to its pipe, which leaves some to answer in


class HooksWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._hooks = Hooks()
        self.bind(hooks.HOOK, self._hook)
        # In the first release these were on this route.
        for op in (onboard.ONBOARD, onboard.ALIASES, toolspec.CALL):
            self.ops[op.name] = self._pass_to_onboard

    async def _hook(self, hook: Hook, job: Job) -> tuple[HookExit, bytes]:
        async def run(request: Run, data: bytes) -> tuple[bytes | None, str | None]:
            ran, output = await flows.run_pipe(
                self.bus, request, Spool(data), timeout=job.remaining * _MARGIN
            )
            with output:
                return output.read("the hook") if ran.value.changed else None, ran.value.fallback

        return (await self._hooks.answer(hook, job.blob, run)).frames()

    async def _pass_to_onboard(self, job: Job) -> tuple[bytes, ...]:
        return tuple(
            (await self.bus.call(onboard.SERVICE, job.op, *job.frames, timeout=job.remaining)).frames
        )

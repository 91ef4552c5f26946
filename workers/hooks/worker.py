"""Answers hosts' hooks, and installs Pipeyard in hosts and shells."""

import os

from ...bus import errors
from ...bus.codec import Json
from ...bus.context import service
from ...bus.contracts.mcp import ToolCall
from ...bus.contracts.requests import Ran, Run
from ...bus.errors import Fault
from ...bus.system.spool import Spool
from ...bus.wire import Route
from ..lib.runtime import Job, Worker
from ..onboard import aliases, tools
from ..onboard.aliases import Aliases
from ..onboard.onboarding import Onboard, onboard
from ..onboard.plan import Report
from .answering import Hook, Hooks

_MARGIN = 0.9  # of a hook's time goes to its pipe, which leaves some to answer in


class HooksWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._hooks = Hooks()
        self.ops |= {"hook": self._hook, "onboard": self._onboard, "aliases": self._aliases}
        self.tools = {
            tools.PipeOnboard: self._pipe_onboard,
            tools.PipeInstallAliases: self._pipe_install_aliases,
            tools.PipeRemoveAliases: self._pipe_remove_aliases,
        }

    async def _hook(self, job: Job) -> tuple[Json, bytes]:
        async def run(request: Run, data: bytes) -> tuple[bytes | None, str | None]:
            answer = await self.bus.call(
                service("pipe"), "run", request, data, timeout=job.remaining * _MARGIN
            )
            ran = answer.body(Ran)
            if not ran.path:
                return answer.blob if ran.changed else None, ran.fallback
            with Spool.of_file(ran.path) as output:
                os.unlink(ran.path)
                return output.read("the hook"), None

        return (await self._hooks.answer(job.body(Hook), job.blob, run)).frames()

    async def _onboard(self, job: Job) -> Report:
        return await onboard(self.bus, job.body(Onboard))

    async def _aliases(self, job: Job) -> Report:
        return aliases.change(job.body(Aliases))

    async def _pipe_onboard(self, given: tools.PipeOnboard, call: ToolCall, _: Job) -> str:
        call.context.model = True
        hosts = [given.environment] if given.environment else []
        return _told(await onboard(self.bus, Onboard(call.context, hosts, given.target_dir)))

    async def _pipe_install_aliases(self, given: tools.PipeInstallAliases, call: ToolCall, _: Job) -> str:
        return _told(aliases.change(Aliases(call.context, [given.shells])))

    async def _pipe_remove_aliases(self, _given: tools.PipeRemoveAliases, call: ToolCall, _: Job) -> str:
        return _told(aliases.change(Aliases(call.context, [], remove=True)))


def _told(report: Report) -> str:
    if report.problems:
        raise Fault(errors.INVALID_CONFIG, "\n".join([*report.problems, *report.lines]))
    return "\n".join(report.lines)

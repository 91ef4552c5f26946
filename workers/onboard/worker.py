"""Installs Pipeyard in hosts, shells and Pi."""

from ...bus import errors
from ...bus.contracts import onboard
from ...bus.contracts.onboard import Aliases, Onboard, Report
from ...bus.contracts.toolspec import ToolCall
from ...bus.errors import Fault
from ...bus.wire import Route
from ..lib.pi_extension.install import install
from ..lib.runtime import Job, Worker
from . import aliases, onboarding


class OnboardWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.bind(onboard.ONBOARD, self._onboard)
        self.bind(onboard.ALIASES, self._aliases)
        self.bind(onboard.PI_EXTENSION, self._pi_extension)
        self.tools = {
            onboard.PipeOnboard: self._pipe_onboard,
            onboard.PipeInstallAliases: self._pipe_install_aliases,
            onboard.PipeRemoveAliases: self._pipe_remove_aliases,
        }

    async def _onboard(self, wish: Onboard, _: Job) -> Report:
        return await onboarding.onboard(self.bus, wish)

    async def _aliases(self, wish: Aliases, _: Job) -> Report:
        return aliases.change(wish)

    async def _pi_extension(self, wish: onboard.PiExtension, _: Job) -> list[str]:
        return install(wish.context, remove=wish.remove, dry_run=wish.dry_run)

    async def _pipe_onboard(self, given: onboard.PipeOnboard, call: ToolCall, _: Job) -> str:
        call.context.model = True
        hosts = [given.environment] if given.environment else []
        return _told(await onboarding.onboard(self.bus, Onboard(call.context, hosts, given.target_dir)))

    async def _pipe_install_aliases(self, given: onboard.PipeInstallAliases, call: ToolCall, _: Job) -> str:
        return _told(aliases.change(Aliases(call.context, [given.shells])))

    async def _pipe_remove_aliases(self, _given: onboard.PipeRemoveAliases, call: ToolCall, _: Job) -> str:
        return _told(aliases.change(Aliases(call.context, [], remove=True)))


def _told(report: Report) -> str:
    if report.problems:
        raise Fault(errors.INVALID_CONFIG, "\n".join([*report.problems, *report.lines]))
    return "\n".join(report.lines)

"""Installs Pipeyard in hosts, shells and Pi."""

from ...bus import errors
from ...bus.contracts import onboard
from ...bus.contracts.onboard import Aliases, Onboard, Report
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

    async def _onboard(self, wish: Onboard, job: Job) -> Report:
        return await onboarding.onboard(self.bus, wish, job.context)

    async def _aliases(self, wish: Aliases, job: Job) -> Report:
        return aliases.change(wish, job.context)

    async def _pi_extension(self, wish: onboard.PiExtension, job: Job) -> list[str]:
        return install(job.context, remove=wish.remove, dry_run=wish.dry_run)

    async def _pipe_onboard(self, given: onboard.PipeOnboard, job: Job) -> str:
        job.context.model = True
        hosts = [given.environment] if given.environment else []
        return _told(await onboarding.onboard(self.bus, Onboard(hosts, given.target_dir), job.context))

    async def _pipe_install_aliases(self, given: onboard.PipeInstallAliases, job: Job) -> str:
        return _told(aliases.change(Aliases([given.shells]), job.context))

    async def _pipe_remove_aliases(self, _given: onboard.PipeRemoveAliases, job: Job) -> str:
        return _told(aliases.change(Aliases(remove=True), job.context))


def _told(report: Report) -> str:
    if report.problems:
        raise Fault(errors.INVALID_CONFIG, "\n".join([*report.problems, *report.lines]))
    return "\n".join(report.lines)

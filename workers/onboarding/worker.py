"""Installs Pipeyard in hosts, shells and Pi."""

from ...bus import errors
from ...bus.contracts import onboard
from ...bus.contracts.onboard import Aliases, Onboard, Report
from ...bus.errors import Fault
from ...bus.system import launch
from ...bus.wire import Route
from ..agents.pi.extension.install import install
from ..runtime.worker import Job, Worker
from . import aliases, project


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

    async def _onboard(self, wanted: Onboard, job: Job) -> Report:
        return await project.onboard(self.bus, wanted, job.context)

    async def _aliases(self, wanted: Aliases, job: Job) -> Report:
        return aliases.change(wanted, job.context)

    async def _pi_extension(self, wanted: onboard.PiExtension, job: Job) -> list[str]:
        with launch.callers_umask(job.context.env):
            return install(job.context, remove=wanted.remove, dry_run=wanted.dry_run)

    async def _pipe_onboard(self, given: onboard.PipeOnboard, job: Job) -> str:
        job.context.model = True
        hosts = [given.environment] if given.environment else []
        return _told(await project.onboard(self.bus, Onboard(hosts, given.target_dir), job.context))

    async def _pipe_install_aliases(self, given: onboard.PipeInstallAliases, job: Job) -> str:
        return _told(aliases.change(Aliases([given.shells]), job.context))

    async def _pipe_remove_aliases(self, _given: onboard.PipeRemoveAliases, job: Job) -> str:
        return _told(aliases.change(Aliases(remove=True), job.context))


def _told(report: Report) -> str:
    if report.problems:
        raise Fault(errors.INVALID_CONFIG, "\n".join([*report.problems, *report.lines]))
    return "\n".join(report.lines)

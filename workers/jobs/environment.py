"""A job's environment: that of the command which started or last resumed it, in an owner-only file until it ends."""

from contextlib import suppress
from pathlib import Path

from msgspec import structs

from ...bus.context import LIMITS_VARIABLE, Context
from ...bus.contracts import pi_api
from ...bus.system import launch, paths
from ..agents.environments import Stored, needed_by
from ..runtime.environment import portable
from .rules.plan import Plan
from .steps.site import Site

_OF_THE_STARTER = (launch.SESSION, LIMITS_VARIABLE)  # who it is, which no later caller changes


def lasting(context: Context, identity: dict[str, str]) -> Context:
    """What is stored with the job itself."""
    env = {name: context.env[name] for name in _OF_THE_STARTER if name in context.env} | identity
    return structs.replace(
        context, env=env, config=context.named_config, owner=pi_api.named_owner_file(context)
    )


def context_with(site: Site, given: dict[str, str]) -> Context:
    env = {name: value for name, value in portable(given).items() if name not in (*_OF_THE_STARTER, "_")}
    return structs.replace(site.context, cwd=site.project, env=env | site.context.env)


def file_of(site: Site) -> Path:
    return Path(site.folder, "environment")


class Environment:
    def __init__(self, site: Site, plan: Plan) -> None:
        self._site, self._plan = site, plan
        self.context: Context | None = None  # None while the job cannot go on without its owner
        self.lost: list[str] = []  # by a restart
        self.needed: list[str] = []
        if stored := Stored.read(str(file_of(site))):
            self.lost, self.needed = stored.lost, stored.needed
            self.context = None if stored.needed else context_with(site, stored.variables)

    def replace(self, given: dict[str, str]) -> None:
        """Raises Refused."""
        context, plan = context_with(self._site, given), self._plan
        stored = Stored.of(context.env, keeps_all=plan.keep_env)
        if not plan.keep_env:
            kinds = {kind for task in plan.tasks.values() for kind in (task.agent, task.reviewer) if kind}
            stored.needed = sorted({name for kind in kinds for name in needed_by(kind, context)})
        paths.private(self._site.folder)
        stored.write(str(file_of(self._site)))
        self.context, self.lost, self.needed = context, [], stored.needed

    def forget(self) -> None:
        self.context, self.lost = None, []
        with suppress(OSError):  # the next worker tries again
            file_of(self._site).unlink()

"""A job's environment: that of the command which started or last resumed it, in an owner-only file until it ends."""

from contextlib import suppress
from pathlib import Path

from msgspec import structs

from ...bus import codec, errors
from ...bus.context import LIMITS_VARIABLE, Context
from ...bus.contracts import pi_api
from ...bus.errors import Refused
from ...bus.system import launch, paths
from ..agents.environments import Stored, is_harmless, needed_by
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
        with suppress(OSError, ValueError):
            stored = codec.decode(file_of(site).read_bytes(), Stored)
            self.lost, self.needed = stored.lost, stored.needed
            self.context = None if stored.needed else context_with(site, stored.variables)

    def replace(self, given: dict[str, str]) -> None:
        """Raises Refused."""
        context, plan = context_with(self._site, given), self._plan
        kept = {
            name: value for name, value in context.env.items() if plan.keep_env or is_harmless(name, value)
        }
        kinds = {kind for task in plan.tasks.values() for kind in (task.agent, task.reviewer) if kind}
        needed = (
            set[str]() if plan.keep_env else {name for kind in kinds for name in needed_by(kind, context)}
        )
        stored = Stored(kept, sorted(context.env.keys() - kept.keys()), sorted(needed), "")
        try:
            paths.private(self._site.folder)
            paths.write_atomically(str(file_of(self._site)), codec.dumps(stored))
        except OSError as error:
            raise Refused(
                errors.STORE_FAILED, f"Cannot write {file_of(self._site)}: {error.strerror}."
            ) from None
        self.context, self.lost, self.needed = context, [], stored.needed

    def forget(self) -> None:
        self.context, self.lost = None, []
        with suppress(OSError):  # the next worker tries again
            file_of(self._site).unlink()

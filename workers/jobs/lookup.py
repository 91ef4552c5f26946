"""Which of this machine's jobs a caller may see, and which one it means."""

from ...bus import errors, rules
from ...bus.context import Context
from ...bus.errors import Fault
from ...bus.system import repositories
from ..config.grants import not_found
from .steps.site import Site
from .store import JobStore


class Lookup:
    """For one request. A client that has a `principal` in an owner file sees only the jobs that it started."""

    def __init__(self, store: JobStore, context: Context, principal: str | None) -> None:
        self._store, self._context, self.principal = store, context, principal
        self._scope = repositories.scope_of(context.cwd)

    def visible(self, *, everywhere: bool) -> list[Site]:
        return [
            site
            for site in self._store.sites.values()
            if (site.scope == self._scope or (everywhere and not self.principal))
            and self.principal in (None, site.principal)
            and not rules.is_denied(rules.named_target("job", site.name))
        ]

    def find(self, name: str) -> Site | None:
        """By its name in the caller's repository, or by its ID."""
        sites = self.visible(everywhere=name in self._store.sites)
        return next((site for site in sites if name in (site.name, site.id)), None)

    def missing(self, name: str) -> Fault:
        if self._context.served:
            return not_found("job")
        elsewhere = [
            f"One belongs to {site.scope}. From here, name it {site.id}."
            for site in self.visible(everywhere=True)
            if site.name == name
        ]
        return errors.unknown("job", name, (site.name for site in self.visible(everywhere=False)), elsewhere)

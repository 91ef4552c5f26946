"""Who may do what to which session."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ...bus import errors
from ...bus.errors import Fault
from .repositories import in_main_checkout

Permission = Literal["read", "send", "command", "bash", "delete", "new_session"]
SESSION_PERMISSIONS: tuple[Permission, ...] = ("read", "send", "command", "bash", "delete")
PERMISSIONS: tuple[Permission, ...] = (*SESSION_PERMISSIONS, "new_session")


def not_found(what: str = "session") -> Fault:
    """One wording for missing and denied, so that a caller cannot probe for sessions."""
    return Fault(
        errors.NOT_FOUND_OR_DENIED,
        f"The {what} does not exist or is not granted for this; check `list` and the owner file's grants.",
    )


@dataclass(frozen=True)
class Rule:
    scope: str  # A session ID or a resolved folder. The leading slash keeps the two apart.
    values: Mapping[Permission, bool | None]


class Grants:
    def __init__(self, rules: Iterable[Rule] = (), *, default: bool = False) -> None:
        self._default = default
        self._scopes: dict[str, dict[Permission, bool]] = {}
        for rule in rules:
            scope = self._scopes.setdefault(rule.scope, {})
            for name, value in rule.values.items():
                if value is None:
                    scope.pop(name, None)
                else:
                    scope[name] = value

    def in_folder(self, folder: str | None) -> frozenset[Permission]:
        """What folder rules allow at the place where `folder` really is, right now."""
        values: dict[Permission, bool] = {}
        if self._scopes and folder and os.path.isabs(folder):
            try:
                place = os.path.realpath(folder)
            except (OSError, ValueError):  # A header can hold text that is no path.
                return frozenset()
            while True:
                values = self._scopes.get(place, {}) | values
                if place == (parent := os.path.dirname(place)):
                    break
                place = parent
        return frozenset(name for name in PERMISSIONS if values.get(name, self._default))

    def in_repository(self, folder: str) -> frozenset[Permission]:
        """As `in_folder`, but a worktree that no rule names has what its repository's first checkout has."""
        named = any(
            os.path.commonpath([scope, folder]) == scope for scope in self._scopes if os.path.isabs(scope)
        )
        return self.in_folder(folder if named else in_main_checkout(folder))

    def refine(self, session_id: str, inherited: frozenset[Permission]) -> frozenset[Permission]:
        """Lay a session's own rules over what its folder allows."""
        own = self._scopes.get(session_id)
        if not own:
            return inherited
        return frozenset(name for name in PERMISSIONS if own.get(name, name in inherited))

    def require(self, session_id: str, cwd: str | None, permission: Permission) -> None:
        """Needs no session file, so it can also guard the replay of a delete."""
        allowed = self.refine(session_id, self.in_folder(cwd))
        if permission not in allowed:
            raise not_found()
        if permission == "command" and "read" not in allowed:
            raise Fault(
                errors.STOP_REQUIRES_READ,
                "Stopping returns queued text, so it needs `read` beside `command`; grant both.",
            )

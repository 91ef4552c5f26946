"""Who may do what to which session. Profiles and an owner file's grants are two ways to write the rules."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ...bus import errors, rules
from ...bus.errors import Refused
from ...bus.operation import Verb
from ...bus.rules import Ruling
from ...bus.system.repositories import in_main_checkout
from ...bus.wire import Caller

_OF_ITS_MAKER: frozenset[Verb] = frozenset({"read", "send", "command", "delete"})
SESSION_PERMISSIONS: tuple[Verb, ...] = ("read", "send", "command", "bash", "delete")
PERMISSIONS: tuple[Verb, ...] = (*SESSION_PERMISSIONS, "new_session")


def not_found(what: str = "session") -> Refused:
    """One wording for missing and denied, so that a caller cannot probe for sessions."""
    return Refused(
        errors.NOT_FOUND_OR_DENIED,
        f"The {what} does not exist or is not granted for this; check `list` and the owner file's grants.",
    )


@dataclass(frozen=True)
class Rule:
    scope: str  # A session ID or a resolved folder. The leading slash keeps the two apart.
    values: Mapping[Verb, bool | None]


class Grants:
    def __init__(self, rules: Iterable[Rule] = (), *, default: bool = False) -> None:
        self._default = default
        self.has_made: Callable[[str], bool] = lambda _: (
            False
        )  # whether its principal made the session with this ID
        self._scopes: dict[str, dict[Verb, bool]] = {}
        for rule in rules:
            scope = self._scopes.setdefault(rule.scope, {})
            for name, value in rule.values.items():
                if value is None:
                    scope.pop(name, None)
                else:
                    scope[name] = value

    def in_folder(self, folder: str | None) -> frozenset[Verb]:
        """What folder rules allow at the place where `folder` really is, right now."""
        values: dict[Verb, bool] = {}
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

    def in_repository(self, folder: str | None) -> frozenset[Verb]:
        """As `in_folder`, but a worktree that no rule names has what its repository's first checkout has."""
        if self._scopes and folder and os.path.isabs(folder):
            with suppress(OSError, ValueError):
                place = os.path.realpath(folder)
                if not any(
                    os.path.commonpath([scope, place]) == scope
                    for scope in self._scopes
                    if os.path.isabs(scope)
                ):
                    folder = in_main_checkout(folder)
        return self.in_folder(folder)

    def refine(self, session_id: str, inherited: frozenset[Verb]) -> frozenset[Verb]:
        """Lay a session's own rules over what its folder allows."""
        if "new_session" in inherited and self.has_made(session_id):
            inherited |= _OF_ITS_MAKER
        own = self._scopes.get(session_id)
        if not own:
            return inherited
        return frozenset(name for name in PERMISSIONS if own.get(name, name in inherited))

    def allowed(self, session_id: str, folder: str | None) -> frozenset[Verb]:
        return self.refine(session_id, self.in_repository(folder))

    def require(self, session_id: str, folder: str | None, permission: Verb) -> None:
        """Needs no session file, so it can also guard the replay of a delete."""
        allowed = self.allowed(session_id, folder)
        if permission not in allowed:
            raise not_found()
        if permission == "command" and "read" not in allowed:
            raise Refused(
                errors.STOP_REQUIRES_READ,
                "Stopping returns queued text, so it needs `read` beside `command`; grant both.",
            )


EVERYTHING = Grants(default=True)


class Resource(NamedTuple):
    """A session, or one that is about to be made. Profiles go by its name, and grants by its ID and folder."""

    id: str
    name: str
    folder: str | None

    @property
    def target(self) -> str:
        return rules.named_target("agent", self.name)


def decide(caller: Caller, grants: Grants, verb: Verb, resource: Resource) -> Ruling:
    """What the profiles say, if they deny it or the grants allow it. Otherwise this raises Refused."""
    ruling = rules.ruling(caller.profiles, resource.target)
    if ruling.verdict != "deny":
        grants.require(resource.id, resource.folder, verb)
    return (
        rules.ALLOWED if ruling.verdict == "ask" and verb == "read" else ruling
    )  # nobody is asked about a look

"""What is learnt about one server, from its entry and from its host's other settings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ....bus.codec import Json, as_object, is_list, is_object
from ....bus.contracts.tool_bans import ToolBan
from ..document import Keys
from .places import Source


@dataclass(frozen=True)
class Setting:
    """One key's value in one file."""

    key: str
    value: Any
    source: Source
    trusted: Callable[[], bool] = lambda: True  # if not, it may restrict a server and do nothing else

    @property
    def where(self) -> str:
        return f"{self.key} in {self.source.path}"

    @property
    def is_managed(self) -> bool:
        return self.source.scope == "managed"


@dataclass(frozen=True)
class Off:
    """One reason for which a server is not run."""

    reason: str
    mark: str = ""  # what `servers enable` records, so that it overrides this reason and no later one
    locked: bool = False  # an administrator's, which nothing overrides


@dataclass
class Reading:
    name: str
    source: Source
    cwd: str  # the caller's, as is `env`
    env: dict[str, str]
    raw: Json = field(default_factory=dict[str, Any])  # in the host's terms
    ours: Json = field(default_factory=dict[str, Any])  # in those of pipes.json
    off: list[Off] = field(default_factory=list[Off])
    bans: list[ToolBan] = field(default_factory=list[ToolBan])
    notes: list[str] = field(default_factory=list[str])  # what is not honoured
    variables: dict[str, str] = field(default_factory=dict[str, str])  # that the host sets for its servers
    fallbacks: dict[str, str] = field(default_factory=dict[str, str])  # for variables that the caller lacks
    problem: str = ""  # why it cannot be run here

    @property
    def is_remote(self) -> bool:
        return bool(self.ours.get("url"))

    def set(self, path: str, value: object) -> None:
        """One of our keys, such as `oauth.clientId`."""
        parent, _, key = path.rpartition(".")
        if not parent:
            self.ours[key] = value
        elif self.ours.get(parent) is not False:
            self.ours[parent] = as_object(self.ours.get(parent)) | {key: value}

    def switch_off(self, setting: Setting, what: str = "switches it off") -> None:
        mark = ": ".join([setting.source.path, *map(str, setting.source.within), setting.key])
        self.off.append(Off(f"{setting.where} {what}.", mark, setting.is_managed))

    def ban(self, setting: Setting, pattern: str, unless: Iterable[str] = (), prefix: str = "") -> None:
        """`prefix` is what the host puts before a tool's name, if the patterns hold that too."""
        ban = ToolBan(pattern, list(unless), prefix, setting.where, setting.is_managed)
        if pattern.endswith("*") and ban.covers("") and not ban.unless:
            self.switch_off(setting, "allows none of its tools")
        else:
            self.bans.append(ban)

    def note(self, setting: Setting, why: str) -> None:
        self.notes.append(f"{setting.where} is not honoured: {why}.")


def lookup(value: object, keys: Keys) -> Any:
    for key in keys:
        value = as_object(value).get(str(key))
    return value


def merged(weaker: Json, stronger: Json) -> Json:
    """Objects are merged at every depth; anything else is replaced."""
    return weaker | {
        key: merged(weaker[key], value) if is_object(value) and is_object(weaker.get(key)) else value
        for key, value in stronger.items()
    }


def names_in(value: object) -> list[str] | None:
    """A list of names, for which one name may stand. None if it is neither."""
    names: list[Any] = value if is_list(value) else [value]
    return names if all(isinstance(name, str) for name in names) else None

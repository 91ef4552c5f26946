"""Where an instance's entry stood and what it said, so that anyone can tell later whether it still does."""

import hashlib
import json
import os

from ...bus.codec import as_object
from ...bus.context import stamp
from ...bus.errors import Fault
from .discovery import stores
from .discovery.reading import lookup
from .discovery.search import Declared
from .loader import Config

# The keys that say what runs, in every host's spelling.
_LAUNCH_KEYS = (
    *("command", "args", "cwd", "type", "transport", "protocol", "share", "sandbox", "enabled", "disabled"),
    *("env", "environment", "env_file", "envFile", "env_vars", "inherit_env"),
    *("url", "httpUrl", "serverUrl", "headers", "http_headers", "env_http_headers"),
    *("bearer_token", "bearer_token_env_var", "oauth"),
)


def revision_of(raw: object) -> str:
    said = json.dumps([as_object(raw).get(key) for key in _LAUNCH_KEYS], sort_keys=True, default=str)
    return hashlib.sha256(said.encode()).hexdigest()[:16]


def mark_of(declared: Declared, origin: str, project: str | None) -> str:
    """It is JSON in ASCII, since a path need not be valid Unicode. An entry that is in no file has no revision."""
    revision = revision_of(lookup(declared.document.value, declared.keys)) if stamp(origin) else None
    return json.dumps([declared.name, origin, declared.keys, revision, project])


def namesakes(marks: dict[str, str], config: Config, folders: tuple[str, ...]) -> list[str]:
    """The keys of other projects' instances that have the name of a server in `folders`, from another file."""
    read = {key: json.loads(mark) for key, mark in marks.items()}
    here = {(name, origin) for name, origin, *_, project in read.values() if project in folders}
    here.update((name, declared.source.path) for name, declared in config.servers.items())
    names = {name for name, _ in here}
    return [
        key
        for key, (name, origin, *_, project) in read.items()
        if project and name in names and (name, origin) not in here
    ]


def is_outdated(mark: str, config: Config, folders: tuple[str, ...]) -> bool:
    """Whether the entry was edited, removed, switched off or replaced. `config` speaks only for `folders`."""
    name, origin, keys, revision, project = json.loads(mark)
    if config.choices.of(origin, name).enabled is False or (project and not os.path.isdir(project)):
        return True
    if project in (None, *folders) and (present := config.servers.get(name)):
        is_off = present.reading.off and not config.choices.of(origin, name).enabled
        if origin in present.shadows or (origin == present.source.path and is_off):
            return True
    try:
        return bool(revision) and revision != revision_of(lookup(stores.read(origin).value, keys))
    except Fault:  # a file that does not parse says nothing either way
        return not os.path.exists(origin)

"""Where a call comes from. Work runs in the caller's context, never the daemon's."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from . import codec
from .errors import INVALID_ARGUMENT, Fault
from .system import launch
from .wire import Caller, Route

Stamp = tuple[int, int, int] | None
LIMITS_VARIABLE = "PIPEYARD_LIMITS"  # hands a caller's profiles down to the programs that run for it
ONLY_TOOLS_VARIABLE = "PIPEYARD_ONLY_TOOLS"  # the names, with commas between, to which `serve` keeps


class Context(Struct, omit_defaults=True):
    cwd: str
    env: dict[str, str]
    config: str | None = None  # a config file that the user named
    extra_config: str | None = None  # one that a model named: it adds pipes and servers, and nothing else
    served: bool = False  # nobody typed this, so a project's own config needs trust
    model: bool = False  # the arguments come from a model, and may not widen what runs or is read
    client: str = ""  # the bus client, to which `"share": "client"` servers are tied
    session: str = ""  # one of that client's sessions
    roots: tuple[str, ...] = ()  # folders that an MCP client has opened
    extensions: dict[str, Any] | None = None  # what an MCP client can do beyond the core protocol
    owner: str | None = None  # a Pi owner file that the user named
    profile: str | None = None  # as given with --as. What limits a request is its caller, not this.
    no_programs: bool = False  # nodes that come with the request may name none, even of `allow_commands`
    confined: str = (
        ""  # the ID of the session in whose sandbox its programs run. No worker opens a file for it
    )

    @classmethod
    def current(cls, client: str, config: str | None = None, *, served: bool = False) -> "Context":
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            raise Fault(
                INVALID_ARGUMENT, "The working directory no longer exists. Change to one that does."
            ) from None
        return cls(cwd, launch.own_environment(), config, served=served, client=client)

    def narrow_to(self, caller: Caller) -> None:
        """A context may claim fewer rights than its request's caller has, and never more."""
        self.served |= caller.role != "owner"
        self.model |= caller.role == "model" or bool(caller.profiles)
        self.confined = caller.session if caller.confined else self.confined
        if caller.profiles:
            self.env = self.env | limits_of(caller)

    @property
    def home(self) -> str:
        return self.env.get("HOME") or os.path.expanduser("~")

    def path(self, path: str, base: str | None = None) -> str:
        """An absolute path, as the caller would read this one."""
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return os.path.normpath(os.path.join(base or self.cwd, path))

    def upward(self) -> Iterator[str]:
        folder = self.cwd
        yield folder
        while folder != (folder := os.path.dirname(folder)):
            yield folder

    @property
    def named_config(self) -> str | None:
        named = self.config or self.env.get("PIPE_CONFIG_PATH")
        return self.path(named) if named else None


def limits_of(caller: Caller) -> dict[str, str]:
    """The variables by which a program's own `pipeyard` commands are bound as this caller is."""
    if not caller.profiles:
        return {}
    return {LIMITS_VARIABLE: codec.to_json(Caller(name=caller.name, profiles=caller.profiles))}


def stamp(path: str) -> Stamp:
    """Changes when the file does. None if there is no file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_ctime_ns, status.st_size, status.st_ino)


def stamps_of(files: Iterable[str]) -> dict[str, Stamp]:
    return {path: stamp(path) for path in files}


def unchanged(stamps: Mapping[str, Stamp]) -> bool:
    return all(stamp(path) == was for path, was in stamps.items())


def service(kind: str) -> Route:
    """The route to one of the workers of which there is a single one: directory, pipe and so on."""
    return Route(kind, kind, kind, concurrency=1024)

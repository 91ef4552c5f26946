"""Who is calling, and from where. Work runs in the caller's context, never the daemon's."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from .errors import INVALID_ARGUMENT, Fault
from .system import paths
from .wire import Route

Stamp = tuple[int, int, int] | None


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
    owner: str | None = None  # a Pi owner file that the user named

    @classmethod
    def current(cls, client: str, config: str | None = None, *, served: bool = False) -> "Context":
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            raise Fault(
                INVALID_ARGUMENT, "The working directory no longer exists. Change to one that does."
            ) from None
        return cls(cwd, dict(os.environ), config, served=served, client=client)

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

    def project_pipe_files(self) -> Iterator[str]:
        """Where a project's pipes.json may be, nearest first. The search ends at a repository's root."""
        for folder in self.upward():
            yield os.path.join(folder, "pipes.json")
            if os.path.exists(os.path.join(folder, ".git")):
                return

    def user_pipe_files(self) -> list[str]:
        return [os.path.join(paths.config_dir(), "pipes.json"), os.path.join(self.home, ".mcp-pipe.json")]

    def forbids_fallback(self) -> bool:
        """Whether any pipe in reach says `"on_error": "fail"`.

        This is for when the config cannot be parsed, or no worker can be asked which pipe applies.
        """
        for path in (self.named_config, *self.project_pipe_files(), *self.user_pipe_files()):
            try:
                if path and os.path.isfile(path):
                    with open(path, "rb") as file:
                        if re.search(rb"(?i)on.?error\W+fail", file.read(1 << 24).replace(b"\0", b"")):
                            return True
            except OSError:
                return True
        return False


def stamp(path: str) -> Stamp:
    """Changes when the file does. None if there is no file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_ctime_ns, status.st_size, status.st_ino)


def service(kind: str) -> Route:
    """The route to one of the workers of which there is a single one: config, pipe and so on."""
    return Route(kind, kind, kind, concurrency=1024)

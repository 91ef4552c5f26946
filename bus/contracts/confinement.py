"""What a confined program may touch, and what a confined session has in place of the bus."""

from typing import Literal

from msgspec import Struct

from ..context import Context
from ..wire import Caller

Level = Literal["off", "read-only", "workspace"]


class Policy(Struct, frozen=True, omit_defaults=True):
    """Beyond the system's own folders, nothing else is there. Paths are absolute, and the longest one decides."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    checkouts: tuple[str, ...] = ()  # which other sandboxes may write, so that no link there opens its target
    workspace: str = ""  # a folder of `write`, in which the files that configure programs stay read-only
    replaced: tuple[tuple[str, str], ...] = ()  # a path, and the folder or file that is seen there instead
    sockets: str = ""  # the one folder whose sockets it may reach
    temporary: str = ""  # where the tool cannot give it a /tmp of its own
    tool: str = ""  # the path of bwrap or srt. By default it is looked for


class AgentFiles(Struct, frozen=True):
    """What a confined agent gets of its folder in the home. Each pair is the user's path and a name in `folder`."""

    folder: str
    settings: tuple[tuple[str, str], ...] = ()
    logins: tuple[tuple[str, str], ...] = ()
    projects: tuple[str, ...] = ()  # the folders of which its settings may tell


class Listener(Struct):
    """A confined session's socket. Whatever comes in there is asked as this caller, in this context."""

    path: str
    caller: Caller
    context: Context


class Confinement(Struct):
    """How a session's agent is started, and any other program that runs for that session."""

    policy: Policy
    env: dict[str, str]  # all that is seen inside
    files: AgentFiles
    listener: Listener | None = None  # for the start of its agent

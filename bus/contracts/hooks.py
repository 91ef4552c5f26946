"""The hooks worker."""

from msgspec import Struct

from ..context import service
from ..operation import Operation

SERVICE = service("hooks")


class Hook(Struct):
    """The blob is the host's payload."""

    host: str


class HookExit(Struct):
    """How the hook's process ends. The blob is its standard output."""

    status: int
    stderr: str


HOOK = Operation(SERVICE, "hook", Hook, HookExit, timeout=25)  # Cline waits for 30 s

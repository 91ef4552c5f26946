"""What the script worker and a sandbox process say to each other."""

import msgspec
from msgspec import Struct, field

from ....bus.errors import LIMIT_EXCEEDED, Fault, Refused
from ....bus.wire import Error

# The interpreter's own bound on a file or a variable. It cuts some streams short a little above this.
MAX_VALUE_BYTES = 10_000_000


def check_size(data: bytes | bytearray, what: str, *, untouched: bool = False) -> None:
    if len(data) > MAX_VALUE_BYTES:
        message = f"{what} is over the sandbox's fixed limit of {MAX_VALUE_BYTES:,} bytes."
        raise (Refused if untouched else Fault)(LIMIT_EXCEEDED, message)


class Start(Struct, tag=True):
    script: str
    stdin: bytes
    max_commands: int
    max_output: int
    commands: list[str] = field(default_factory=list[str])  # the worker runs these
    env: dict[str, str] = field(default_factory=dict[str, str])


class Began(Struct, tag=True):
    """The process has started up, so the script's time runs from now."""


class Call(Struct, tag=True):
    """The script has come to one of the worker's commands."""

    id: int
    argv: list[str]
    stdin: bytes | None = None  # None until the worker has asked for it
    stray: bool = False  # the input may be meant for another command


class Return(Struct, tag=True):
    id: int
    stdout: bytes = b""
    stderr: str = ""
    error: Error | None = None
    wants_stdin: bool = False  # nothing ran: call again, with the input


class Finish(Struct, tag=True):
    stdout: bytes = b""
    stderr: str = ""
    error: Error | None = None
    status: int | None = None  # None if the script did not come to an exit status, as at a limit
    idle: bool = True  # nothing of the script is still running, so the process can take another


Message = Start | Began | Call | Return | Finish


def parsed(message: object) -> Message:
    return msgspec.convert(message, Message)

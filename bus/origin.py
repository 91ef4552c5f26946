"""In whose name, and for the sake of which request, the code that is running now sends its requests.

A worker sets this once for each job, so no call site passes it on.
"""

from contextvars import ContextVar
from typing import NamedTuple

from .wire import Caller


class Origin(NamedTuple):
    caller: Caller
    cause: str = ""
    trace: str = ""
    admitted: str = ""  # the target for which the supervisor let the job through


CURRENT: ContextVar[Origin | None] = ContextVar("origin", default=None)


class acting_for:  # a class, as a generator would cost each tool call several times as much
    """For work that is done later or for one of many clients, such as a message that waited in a FIFO."""

    def __init__(self, caller: Caller, cause: str = "") -> None:
        self._origin = Origin(caller, cause)

    def __enter__(self) -> None:
        self._earlier = CURRENT.set(self._origin)

    def __exit__(self, *_: object) -> None:
        CURRENT.reset(self._earlier)

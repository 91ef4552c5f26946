"""In whose name, and for the sake of which request, the code that is running now sends its requests.

A worker sets this once for each job, so no call site passes it on.
"""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from .wire import Caller


class Origin(NamedTuple):
    caller: Caller
    cause: str = ""
    trace: str = ""
    admitted: str = ""  # the target for which the supervisor let the job through


CURRENT: ContextVar[Origin | None] = ContextVar("origin", default=None)


@contextmanager
def acting_for(caller: Caller, cause: str = "") -> Generator[None]:
    """For work that is done later or for one of many clients, such as a message that waited in a FIFO."""
    earlier = CURRENT.set(Origin(caller, cause))
    try:
        yield
    finally:
        CURRENT.reset(earlier)

"""The script worker: sandboxed shell scripts, and the filters that pipes borrow from it."""

from types import NoneType
from typing import Annotated

from msgspec import Struct

from ..arguments import INPUT
from ..context import service
from ..operation import Operation
from .toolspec import Arguments

SERVICE = service("script")


class Script(Struct):
    """The blob is the script's input. The reply's body is its stderr, the blob its output."""

    script: str


class Filter(Struct):
    """The blob is the input, and the reply's blob the output."""

    argv: list[str]
    ok_exit_codes: list[int]


RUN = Operation(SERVICE, "sh", Script, str, changes="script", timeout=600)
FILTER = Operation(SERVICE, "filter", Filter, NoneType, repeat=1)  # a filter has no effect


class RunScript(Arguments, kw_only=True):
    """Run a bash script in a sandbox with no host files or network, and get only its output. It has grep, sed,
    awk, jq and so on, plus: SERVER.TOOL key=value (stdin is its input), a pipe by name, expand REF,
    fifo put|get|ls NAME, ask SESSION (sends it stdin). Example: github.list_issues repo=x | jq -r '.[].title'.
    It stops at the first error. A request_id runs it at most once."""

    tool = "run"
    kind = "script"
    changes = "script"
    script: str
    stdin: Annotated[str, INPUT] = ""
    request_id: str | None = None


TOOLS = [RunScript]

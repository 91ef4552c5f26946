"""The pipe worker: running pipes, handoffs, originals, and the balance sheet."""

import os
from types import NoneType
from typing import Annotated, ClassVar, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

from ..arguments import INCIDENTAL, INPUT, RECEIVER, SENDER, arg
from ..context import service
from ..errors import RECEIPT_EXPIRED, Fault
from ..operation import Operation
from ..system.spool import Spool
from ..system.text import table
from .toolspec import Arguments

SERVICE = service("pipe")
PREVIEW_OVER = 30_000  # bytes of a tool's result beyond which a model gets a distilled preview


Hours = Annotated[float, Meta(gt=0, le=1e8)]


class Run(Struct, omit_defaults=True):
    """Run a pipe on the blob, or on a spooled file. With no pipe and no nodes, the mappings choose."""

    pipe: str | None = None
    nodes: str | None = None  # a dynamic pipe, as JSON
    tool: str = ""  # what the mappings match, and the balance sheet's label
    agent: str = ""
    vars: dict[str, str] = field(default_factory=dict[str, str])
    manifest: str | None = None
    no_input: bool = False  # run although the input is empty
    preview_over: int | None = None  # distil output that is still larger than this, for a model
    lenient: bool = False  # on an error return the input, unless the pipe forbids it
    verbose: Annotated[bool, INCIDENTAL] = False
    spooled: Annotated[str | None, INCIDENTAL] = None


class Handoff(Struct, omit_defaults=True):
    """Shorten the blob, or a spooled file, for another agent. Without either, the text is the sender's answer."""

    sender: Annotated[str | None, SENDER] = None  # the mappings match this
    to: Annotated[str | None, RECEIVER] = None  # a session or a FIFO, for a delivery
    task: str = ""  # the receiver's instruction; what it names is kept too
    focus: str = ""
    budget: int | None = None
    verbatim: bool = False  # only a pipe that may not be skipped applies
    pipe: str | None = None
    lenient: bool = False  # as in a `Run`. A failed delivery is always an error
    with_ref: bool = False  # keep the original even if nothing is left out, and give its reference
    brief: bool = False  # the text is a note that the sending session is first asked to write
    no_text: Annotated[bool, INCIDENTAL] = False  # the sender must be a session
    awaited: Annotated[bool, INCIDENTAL] = False  # the receiver must be one, as its answer will be waited for
    spooled: Annotated[str | None, INCIDENTAL] = None


class Ran(Struct, omit_defaults=True):
    """The output is the blob, or else the file at `path`. Notes carry lines for stderr."""

    pipe: str | None = None
    path: str | None = None
    disposable: bool = False  # the caller deletes the file
    changed: bool = True  # if False, the output is the input, and is not sent back
    fallback: str | None = None  # the error on which the input was returned
    ref: str = ""  # of the original, if that was asked for

    def output(self, blob: bytes, data: Spool) -> Spool:
        if not self.path:
            return Spool(blob) if self.changed else data
        try:
            output = Spool.of_file(self.path)
        except FileNotFoundError:
            raise Fault(
                RECEIPT_EXPIRED, "This request ran, but its large output is no longer kept."
            ) from None
        if self.disposable:
            os.unlink(self.path)
        return output


class Delivered(Struct, kw_only=True):
    """A handoff is in its receiver's durable inbox, or in a FIFO."""

    status: Literal["delivered"] = "delivered"
    sender: str | None = field(name="from")
    to: str
    ref: str
    characters: int
    via: Literal["fifo", "pi", "agent"]
    message: int | UnsetType = UNSET  # its number in the FIFO
    disposition: str | UnsetType | None = UNSET
    turn: str | UnsetType = UNSET  # which the receiver takes it in
    notices: list[str] | UnsetType = UNSET


class Shape(Struct):
    """Fit the tool result in the blob for a model. The reply's body is the result."""

    tool: str


class Expand(Struct):
    ref: str
    lines: str = ""
    search: str = ""
    pointer: str | None = None
    counts: bool = True  # against the savings; not when a person reads it, and no model


class Stats(Struct):
    """Show what the pipes have saved."""

    session_id: Annotated[
        str | None, arg("only the runs under this PIPE_SESSION_ID", flag="--session", metavar="ID")
    ] = None
    last_hours: Annotated[Hours | None, arg("only the runs of this many hours", metavar="HOURS")] = None


class Totals(Struct):
    runs: int
    failed: int
    chars_in: int
    chars_out: int
    chars_expanded: int
    chars_saved: int
    tokens_saved: int
    mean_ms: float


class BalanceSheet(Struct):
    total: Totals
    by_pipe: dict[str, Totals]
    by_tool: dict[str, Totals]
    by_agent: dict[str, Totals]
    note: str

    def text(self) -> str:
        if not self.total.runs:
            return f"No pipe has run yet. {self.note}"
        rows = [("total", self.total)]
        for by, sums in (("pipe", self.by_pipe), ("tool", self.by_tool), ("agent", self.by_agent)):
            rows += [(f"{by} {name or '-'}", totals) for name, totals in sums.items()]
        heads = (
            "",
            "RUNS",
            "FAILED",
            "CHARS IN",
            "CHARS OUT",
            "EXPANDED",
            "SAVED",
            "~TOKENS SAVED",
            "MEAN MS",
        )
        body = table(heads, ((name, *(f"{n:,}" for n in structs.astuple(totals))) for name, totals in rows))
        return f"{body}\n\nSaved is in, less out, less what was expanded later. {self.note}"


RUN = Operation(SERVICE, "pipes.run", Run, Ran, str, changes="pipe", permission="pipe:{pipe}", timeout=600)
SHORTEN = Operation(
    SERVICE, "handoff", Handoff, Ran, str, changes="handoff", permission="pipe:{pipe}", timeout=600
)
DELIVER = Operation(
    SERVICE,
    "deliver",
    Handoff,
    Delivered,
    str,
    changes="handoff",
    permission="pipe:{pipe}",
    resumes=True,
    timeout=600,
)
SHAPE = Operation(SERVICE, "shape", Shape, bytes, changes="pipe", timeout=300)
EXPAND = Operation(SERVICE, "expand", Expand, NoneType, repeat=1, timeout=120)  # the text is the blob
STATS = Operation(SERVICE, "pipes.stats", Stats, BalanceSheet, repeat=1, offered="api", command="stats")

Line = Annotated[int, Meta(ge=1)]


class _Tool(Arguments, kw_only=True):
    kind: ClassVar[str] = "pipe"


class PipeRun(_Tool, kw_only=True):
    """Run text through a named pipe, and return the output."""

    tool = "pipe_run"
    changes = "pipe"
    permission = "pipe:{pipe_name}"
    pipe_name: str
    input_text: Annotated[str, INPUT]
    vars: dict[str, str | int | float | bool] | None = None
    manifest_path: str | None = None
    config_path: str | None = None


class PipeRunDynamic(_Tool, kw_only=True):
    """Run text through a JSON list of nodes: {"cmd":"distill","args":{"budget":N,"focus":"words"}},
    {"cmd":PIPE}, {"type":"mcp","server":S,"tool":T,"input_key":K,"args":{}}, or {"cmd":PROGRAM,"args":[]}
    for grep, jq, sed and the like, or one in the config's allow_commands."""

    tool = "pipe_run_dynamic"
    changes = "pipe"
    nodes_json: str
    input_text: Annotated[str, INPUT]
    allow_shell: bool = False
    config_path: str | None = None


class PipeReadFile(_Tool, kw_only=True):
    """Read a large file, or some of its lines, through a pipe that shortens it."""

    tool = "pipe_read_file"
    changes = "pipe"
    permission = "pipeyard.pipe_read_file"
    path: str
    pipe_name: str = "standard-distill"
    start_line: Line | None = None
    end_line: Line | None = None
    config_path: str | None = None


class PipeAnalyzeFile(_Tool, kw_only=True):
    """Give a file's size and the pipe to read it with."""

    tool = "pipe_analyze_file"
    permission = "pipeyard.pipe_analyze_file"
    read_only = True
    path: str
    config_path: str | None = None


class PipeAgentHandoff(_Tool, kw_only=True):
    """Shorten an agent's output (default: from_agent's last answer) for the next. deliver sends it, once per
    request_id, to to_agent (a session or FIFO) with task as its instruction; wait gives its answer. brief has
    from_agent write a note first."""

    tool = "pipe_agent_handoff"
    resumable_if = "deliver"
    changes = "handoff"
    timeout = 3700
    output: Annotated[str | None, INPUT] = None
    pipe_name: str = ""
    from_agent: Annotated[str, SENDER] = ""
    to_agent: Annotated[str, RECEIVER] = ""
    deliver: bool = False
    task: str = ""
    focus: str = ""
    budget: int | None = None
    verbatim: bool = False
    brief: bool = False
    wait: bool = False
    request_id: str | None = None


class PipeExpand(_Tool, kw_only=True):
    """Fetch the original of distilled text by its reference: all of it, some lines, a search or a JSON pointer."""

    tool = "pipe_expand"
    read_only = True
    ref: str
    lines: Annotated[str | int, Meta(description="Like 120-180")] = ""
    search: str = ""
    pointer: str | None = None


class GetPipeStats(_Tool, kw_only=True):
    """Show how much text the pipes have saved."""

    tool = "get_pipe_stats"
    read_only = True
    session_id: str | None = None
    last_hours: Annotated[float, Meta(gt=0)] | None = None
    config_path: str | None = None


class PipeAuditLast(_Tool, kw_only=True):
    """Show the sizes and times of the latest runs."""

    tool = "pipe_audit_last"
    read_only = True
    limit: Annotated[int, Meta(ge=1, le=100)] = 1


TOOLS = [
    PipeRun,
    PipeRunDynamic,
    PipeReadFile,
    PipeAnalyzeFile,
    PipeAgentHandoff,
    PipeExpand,
    GetPipeStats,
    PipeAuditLast,
]

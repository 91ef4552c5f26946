"""The MCP tools that the pipe worker runs."""

from typing import Annotated, ClassVar

from msgspec import Meta

from ...bus.contracts.toolspec import Arguments

Line = Annotated[int, Meta(ge=1)]


class _Tool(Arguments, kw_only=True):
    kind: ClassVar[str] = "pipe"


class PipeRun(_Tool, kw_only=True):
    """Run text through a named pipe, and return the output."""

    tool = "pipe_run"
    pipe_name: str
    input_text: str
    vars: dict[str, str | int | float | bool] | None = None
    manifest_path: str | None = None
    config_path: str | None = None


class PipeRunDynamic(_Tool, kw_only=True):
    """Run text through a JSON list of nodes: {"cmd":"distill","args":{"budget":N,"focus":"words"}},
    {"cmd":PIPE}, {"type":"mcp","server":S,"tool":T,"input_key":K,"args":{}}, or {"cmd":PROGRAM,"args":[]}
    for grep, jq, sed, awk, sort and the like, or a program in the config's allow_commands."""

    tool = "pipe_run_dynamic"
    nodes_json: str
    input_text: str
    allow_shell: bool = False
    config_path: str | None = None


class PipeReadFile(_Tool, kw_only=True):
    """Read a large file, or some of its lines, through a pipe that shortens it."""

    tool = "pipe_read_file"
    path: str
    pipe_name: str = "standard-distill"
    start_line: Line | None = None
    end_line: Line | None = None
    config_path: str | None = None


class PipeAnalyzeFile(_Tool, kw_only=True):
    """Give a file's size and the pipe to read it with, without returning its content."""

    tool = "pipe_analyze_file"
    read_only = True
    path: str
    config_path: str | None = None


class PipeAgentHandoff(_Tool, kw_only=True):
    """Shorten one agent's output for the next, by the named pipe or the mappings. With deliver, send it to
    to_agent (a Pi session's ID, or else a FIFO's name), once per request_id, and return a receipt."""

    tool = "pipe_agent_handoff"
    output: str
    pipe_name: str = ""
    from_agent: str = ""
    to_agent: str = ""
    deliver: bool = False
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

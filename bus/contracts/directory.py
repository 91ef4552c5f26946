"""The directory worker: what a caller's config comes to."""

from types import NoneType
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

from ..arguments import arg
from ..codec import Json
from ..context import Stamp, service
from ..operation import OWNERS, Empty, Operation
from ..system.text import counted, one_line, printable, table
from .mcp import Catalog
from .servers import Server
from .supervisor import WorkerStatus
from .toolspec import Arguments, Tool

SERVICE = service("directory")


class Lookup(Struct):
    """A question about the caller's config, or about one server in it."""

    server: str = ""
    fresh: bool = False  # ask the server, not the cache
    start: bool = True  # if False, offers come from the cache alone


class Plan(Struct):
    """Turn `key=value` words into a tool's arguments, by its schema."""

    server: str
    tool: str
    pairs: list[tuple[str, str]]
    arguments: Json  # those that are typed already


class Planned(Struct):
    server: Server
    arguments: Json
    input_key: str | None  # where piped input would go, if anywhere


class FormQuery(Struct):
    """A tool's arguments, as `pairs` of `call` name them. Its server starts only if they are not known."""

    server: str
    tool: str


class Field(Struct, kw_only=True):
    key: str  # `a.b` for a member of an object
    types: list[str]  # none is any
    required: bool
    description: str
    choices: list[str]  # these two are written as one would type them
    default: str | None


class Form(Struct):
    description: str
    fields: list[Field]


class Toggle(Struct):
    action: Literal["enable", "disable", "allow-commands"]
    server: str
    tool: str | None = None


class Trust(Struct):
    """Let agents use this project's config. Until then, `serve`, hooks and the Pi bridge pass over it."""

    revoke: Annotated[bool, arg("take the trust back", flag="--revoke --remove")] = False


class Directory(Struct):
    """What a caller's config comes to. It holds until one of the stamps changes."""

    servers: dict[str, Server]
    stamps: dict[str, Stamp]
    notices: list[str]
    has_mappings: bool


class Menu(Struct):
    """The tools of an endpoint. It holds until it expires, or one of the stamps changes."""

    tools: list[Tool]
    stamps: dict[str, Stamp]
    notices: list[str]
    expires: float | None = None  # on the wall clock


class PipeSummary(Struct):
    name: str
    description: str
    nodes: list[str]
    origin: str
    problem: str | None


class MappingSummary(Struct):
    trigger: str
    pipe: str


class ServerSummary(Struct):
    name: str
    origin: str


class Inventory(Struct):
    pipes: list[PipeSummary]
    mappings: list[MappingSummary]
    servers: list[ServerSummary]
    programs: list[str]
    notices: list[str]

    def text(self) -> str:
        pipes = ((p.name, one_line(" | ".join(p.nodes), 50), p.problem or p.description) for p in self.pipes)
        parts = [table(("PIPE", "NODES", "DESCRIPTION"), pipes)]
        if self.mappings:
            parts.append(table(("MAPPING", "PIPE"), map(structs.astuple, self.mappings)))
        if self.servers:
            parts.append(table(("SERVER", "FROM"), map(structs.astuple, self.servers)))
        if self.programs:
            parts.append(f"Programs on PATH: {', '.join(self.programs)}")
        return "\n\n".join(parts)


class ServerRow(Struct):
    name: str
    origin: str
    transport: str
    enabled: bool
    problem: str | None
    tools: dict[str, str] | None  # each one's exposure; None if the server has never been listed
    key: str | UnsetType | None = UNSET  # of its worker, whose state `procedures.list_servers` puts in
    state: str | UnsetType = UNSET
    reason: str | None = None  # why it is disabled
    tool_reasons: dict[str, str] = field(default_factory=dict[str, str])  # the host's rule against each
    shadows: list[str] = field(default_factory=list[str])  # the files whose entry of this name is not used
    notes: list[str] = field(default_factory=list[str])  # what of its entry is not honoured

    def remarks(self) -> list[str]:
        lines = [f"{tool} is disabled by {where}." for tool, where in self.tool_reasons.items()]
        lines += (f"It shadows the entry in {path}." for path in self.shadows)
        return [f"{self.name}: {line}" for line in (*lines, *self.notes)]


class ServerListing(Struct):
    servers: list[ServerRow]
    notices: list[str]
    passed_over: list[str] = field(default_factory=list[str])  # servers that hosts have and we do not read

    def remarks(self) -> list[str]:
        """What the table of servers has no room for."""
        lines: list[str] = []
        for row in self.servers:
            if trouble := row.problem if row.enabled else row.reason:
                lines.append(f"{row.name}: {trouble}")
            lines += row.remarks()
        return [*lines, *self.notices, *self.passed_over]


class Toggled(Struct):
    origin: str
    commands: list[str]


class Trusted(Struct):
    folders: list[str]
    files: list[str]


class Finding(Struct, omit_defaults=True):
    """A problem in a config. One about a whole file has only its text."""

    text: str
    file: str | None = None
    line: int | None = None
    key: str | None = None
    message: str | None = None
    fatal: bool | None = None


class Trial(Struct):
    name: str
    failed: bool
    detail: str


class Verification(Struct):
    files: list[str]
    problems: list[Finding]
    servers: list[Trial]
    notes: list[str] = field(default_factory=list[str])  # worth knowing, but no failure

    def text(self) -> str:
        lines = [f"problem: {problem.text}" for problem in self.problems]
        lines += (f"note: {note}" for note in self.notes)
        lines += (f"{'failed' if s.failed else 'ok'}: server {s.name}: {s.detail}" for s in self.servers)
        failures = len(self.problems) + sum(server.failed for server in self.servers)
        checked = ", ".join(self.files) or "no config file"
        lines.append(f"Checked {checked}: {counted(failures, 'problem') if failures else 'no problems'}.")
        return printable("\n".join(lines))


class Checkup(Struct):
    problems: list[str]  # what keeps a file, a server or a pipe from being used
    outdated: list[str]  # the keys of the instances whose entries no longer stand
    namesakes: list[str] = []  # and of other projects' instances that share only a name with a server here


Offers = dict[str, dict[str, list[Json]]]  # by server and list method: its prompts and resources

DIRECTORY = Operation(SERVICE, "directory", Lookup, Directory, repeat=1)
MENU = Operation(SERVICE, "menu", Lookup, Menu, repeat=1)
OFFERS = Operation(SERVICE, "offers", Lookup, Offers, str, repeat=1)
CATALOG = Operation(SERVICE, "catalog", Lookup, Catalog, repeat=1, timeout=120)
PLAN = Operation(SERVICE, "plan", Plan, Planned, repeat=1, timeout=120)
FORM = Operation(SERVICE, "servers.form", FormQuery, Form, repeat=1, timeout=120, offered="api")
INVENTORY = Operation(
    SERVICE,
    "pipes.list",
    Empty,
    Inventory,
    help="List the pipes, mappings and servers.",
    repeat=1,
    offered="api",
    command="list",
)
SERVERS = Operation(SERVICE, "servers", Lookup, ServerListing, repeat=1)
CHECKUP = Operation(SERVICE, "checkup", list[WorkerStatus], Checkup, repeat=1)
TOGGLE = Operation(SERVICE, "toggle", Toggle, Toggled, changes="command", repeat=1, permission=OWNERS)
TRUST = Operation(
    SERVICE,
    "trust",
    Trust,
    Trusted,
    changes="command",
    repeat=1,
    permission=OWNERS,
    offered="python",
    command="trust",
)
VERIFY = Operation(
    SERVICE,
    "verify",
    Empty,
    Verification,
    help="Check the config, and start each server to see that it works.",
    repeat=1,
    timeout=600,
    offered="python",
)
SCHEMA = Operation(SERVICE, "schema", NoneType, bytes, repeat=1)


class _Tool(Arguments, kw_only=True):
    kind: ClassVar[str] = SERVICE.kind
    config_path: str | None = None


class ListPipes(_Tool, kw_only=True):
    """List the pipes, mappings and MCP servers that are configured."""

    tool = "list_pipes"
    read_only = True


class PipeListShadowTools(_Tool, kw_only=True):
    """Search the tools of the user's MCP servers, and pipes and programs. A query gives the best matches
    with their schemas, ready for pipe_call_tool; no query gives an overview."""

    tool = "pipe_list_shadow_tools"
    read_only = True
    query: str = ""
    server: str = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 8


class PipeVerify(_Tool, kw_only=True):
    """Check the config, and start each server to see that it works."""

    tool = "pipe_verify"


class PipeCallTool(Arguments, kw_only=True):
    """Call a tool found with pipe_list_shadow_tools. With a request_id it runs at most once."""

    tool = "pipe_call_tool"
    kind = ""
    server: str
    tool_: str = field(name="tool")
    arguments: dict[str, Any] | None = None
    request_id: str | None = None


TOOLS = [ListPipes, PipeListShadowTools, PipeCallTool, PipeVerify]

"""The shape of pipes.json."""

import shlex
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, json

from ...bus.contracts.confinement import Level
from ...bus.errors import INVALID_CONFIG, Fault

Seconds = Annotated[float, Meta(gt=0, le=1e8)]
Scalar = str | int | float | bool | None
Exposure = Literal["direct", "deferred", "hidden"]


def word_of(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def words_of(given: str | list[Scalar]) -> list[str]:
    """A `command` or `args`. Split it before placeholders are filled, so that a value stays one argument."""
    try:
        return shlex.split(given) if isinstance(given, str) else list(map(word_of, given))
    except ValueError as error:
        raise Fault(INVALID_CONFIG, f"{error}.") from None


class _Entry(Struct, kw_only=True, forbid_unknown_fields=True):
    description: str = ""


class Tee(_Entry, kw_only=True):
    """Saves a node's input to a file."""

    path: str
    sink: Literal["file"] = "file"
    mode: Literal["append", "overwrite"] = "append"


class Node(_Entry, kw_only=True):
    """One step of a pipe."""

    type: Annotated[str, Meta(examples=["binary", "script", "mcp", "validator", "builtin", "pipe"])] = (
        "binary"
    )
    cmd: str = ""
    args: list[Any] | dict[str, Any] = field(default_factory=list[Any])
    id: str | None = None
    next: str | None = None
    condition: str | None = None
    optional: bool = False
    timeout: Seconds | None = None
    ok_exit_codes: list[int] = field(default_factory=lambda: [0])
    help_msg: str | None = None
    tee: Tee | None = None
    branches: dict[str, str] = field(default_factory=dict[str, str])
    server: str = ""
    tool: str = ""
    input_key: str | None = "content"

    @property
    def label(self) -> str:
        return f"{self.server}.{self.tool}" if self.type == "mcp" else self.cmd


NODE_TYPES = ("binary", "script", "mandate", "mcp", "validator", "builtin", "pipe")


class Logging(_Entry, kw_only=True):
    """Lines on stderr as the nodes run."""

    enabled: bool | None = None
    level: Literal["compact", "verbose"] | None = None
    prefix: str | None = None
    fields: list[str] = field(default_factory=lambda: ["trigger", "node", "tokens", "timing"])


class Pipe(_Entry, kw_only=True):
    """Nodes that run in order, each on the output of the one before."""

    name: Annotated[str, Meta(min_length=1)]
    nodes: list[Node] = field(default_factory=list[Node])
    branch_sequences: dict[str, list[Node]] = field(default_factory=dict[str, list[Node]])
    vars: dict[str, Scalar] = field(default_factory=dict[str, Scalar])
    manifest: str | None = None
    logging: Logging | None = None
    on_error: Literal["passthrough", "fail"] = "passthrough"

    @property
    def all_nodes(self) -> list[Node]:
        return [node for nodes in (self.nodes, *self.branch_sequences.values()) for node in nodes]


class Mapping(_Entry, kw_only=True):
    """Chooses a pipe. The trigger is tool:REGEX, size:>N or default."""

    trigger: str
    pipe: str


class ToolEntry(_Entry, kw_only=True):
    """Settings for one tool of a server, or for a pattern of them."""

    exposure: Exposure = "deferred"
    enabled: bool = True


class SandboxEntry(_Entry, kw_only=True):
    """What sandboxes may touch besides. A project's config can only take away, by `read_only` and `hide`."""

    read: list[str] = field(default_factory=list[str])
    write: list[str] = field(default_factory=list[str])
    env: list[str] = field(default_factory=list[str])
    read_only: list[str] = field(default_factory=list[str])
    hide: list[str] = field(default_factory=list[str])


class ServerEntry(_Entry, kw_only=True):
    """An MCP server: a command, or a URL."""

    command: str | list[Scalar] | None = None
    args: str | list[Scalar] = field(default_factory=list[Scalar])
    cwd: str | None = None
    env: dict[str, Scalar] = field(default_factory=dict[str, Scalar])
    env_file: str | None = None
    inherit_env: bool | list[str] = False
    url: str | None = None
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    headers: dict[str, str] = field(default_factory=dict[str, str])
    bearer_token: str | None = None
    oauth: dict[str, Any] | bool = True
    protocol: Literal[
        "auto", "modern", "legacy", "2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"
    ] = "auto"
    share: Literal["project", "global", "client"] | None = None
    enabled: bool = True
    exposure: Exposure = "deferred"
    tools: dict[str, ToolEntry] = field(default_factory=dict[str, ToolEntry])
    tool_exposure: dict[str, Exposure] = field(default_factory=dict[str, Exposure], name="toolExposure")
    only_tools: list[str] | None = None
    distill: bool = False
    timeout: Seconds | None = None
    progress_resets_timeout: bool = False
    startup_timeout: Seconds | None = None
    idle_timeout: Annotated[float, Meta(ge=0, le=1e8)] = 600
    max_concurrency: Annotated[int, Meta(ge=1, le=1 << 20)] = 256
    max_rss_mb: Annotated[int, Meta(ge=0, le=1 << 30)] = 0
    verbose: bool = False
    sandbox: Level = "off"


class Binding(_Entry, kw_only=True):
    """Sends a FIFO's messages to a pipe, to a server's tool, or to a Pi session."""

    pipe: str | None = None
    server: str | None = None
    tool: str | None = None
    input_key: str | None = None
    args: dict[str, Any] = field(default_factory=dict[str, Any])
    session: str | None = None
    reply_to: str | None = None
    timeout: Seconds = 600


class ProfileEntry(_Entry, kw_only=True):
    """Limits a caller. A rule is a pattern for SERVER.TOOL, pipe:NAME, fifo:NAME, agent:NAME or job:NAME."""

    allow: list[str] | None = None
    ask: list[str] = field(default_factory=list[str])
    deny: list[str] = field(default_factory=list[str])


class HistoryEntry(_Entry, kw_only=True):
    """What is recorded, and for how long. Only the user's own config can say."""

    enabled: bool = True
    arguments: bool = True
    keep_days: Annotated[float, Meta(gt=0, le=1e5)] = 30
    max_mb: Annotated[float, Meta(ge=1, le=1e7)] = 512


class AgentEntry(_Entry, kw_only=True):
    """A kind of agent: a program that speaks the Agent Client Protocol on its standard streams."""

    command: str | list[Scalar]
    args: str | list[Scalar] = field(default_factory=list[Scalar])
    cwd: str | None = None
    env: dict[str, Scalar] = field(default_factory=dict[str, Scalar])
    env_file: str | None = None
    type: Literal["stdio", "local", "custom"] = (
        "stdio"  # as hosts' entries say; there is no other way to run one
    )
    enabled: bool = True
    disabled: bool = False


class File(_Entry, kw_only=True):
    """Pipeyard's pipes.json."""

    schema: str = field(default="", name="$schema")
    version: Scalar = None
    pipes: list[Pipe] = field(default_factory=list[Pipe])
    mappings: list[Mapping] = field(default_factory=list[Mapping])
    servers: dict[str, ServerEntry] = field(default_factory=dict[str, ServerEntry])
    fifos: dict[str, Binding] = field(default_factory=dict[str, Binding])
    profiles: dict[str, ProfileEntry] = field(default_factory=dict[str, ProfileEntry])
    notify: str | list[str] | None = None
    agents: dict[str, AgentEntry] = field(default_factory=dict[str, AgentEntry])
    history: HistoryEntry | bool | None = None
    sandbox: SandboxEntry | None = None
    authorized_roots: list[str] = field(default_factory=list[str])
    allow_commands: list[str] = field(default_factory=list[str])
    job_commands: list[str] = field(default_factory=list[str])
    temporal: str | None = None
    hooks: dict[str, Any] = field(default_factory=dict[str, Any])


def json_schema() -> dict[str, Any]:
    """For editors: `pipeyard verify --schema` prints it."""
    (_,), definitions = json.schema_components([File], ref_template="#/$defs/{name}")
    for definition in definitions.values():
        definition["patternProperties"] = {"^(_|//|comment$)": {}}
    root = definitions.pop("File")
    root["properties"]["mcpServers"] = {"type": "object"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "pipes.json",
        "$defs": definitions,
    }


Position = tuple[list[Node], int]


def targets(pipe: Pipe) -> dict[str, Position]:
    """Where `next` and branches can lead. A node's id wins over a sequence's name."""
    places: dict[str, Position] = {name: (nodes, 0) for name, nodes in pipe.branch_sequences.items()}
    lists = {"node": pipe.nodes} | {f"branch_{name}": nodes for name, nodes in pipe.branch_sequences.items()}
    for name, nodes in lists.items():
        places |= {node.id or f"__{name}_{index}__": (nodes, index) for index, node in enumerate(nodes)}
    return places

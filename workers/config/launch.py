"""What an mcp worker is told about its server."""

from typing import Any

from msgspec import Struct, field

from ...bus.contracts.confinement import Policy


class Launch(Struct, kw_only=True):
    catalog_key: str
    transport: str  # stdio, http, sse, or auto for HTTP with SSE as the fallback
    cwd: str
    env: dict[str, str]
    argv: list[str] = field(default_factory=list[str])
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict[str, str])
    entry: str = ""  # tells it from other entries with this URL, each of which has its own login
    oauth: dict[str, Any] | None = None
    commands: list[str] = field(default_factory=list[str])  # `!command` values that the user has allowed
    secrets: list[str] = field(default_factory=list[str])  # never to be logged or shown
    protocol: str = "auto"
    connect_timeout: float = 60
    probe_timeout: float = 3
    private: bool = False  # one client has it to itself
    extensions: dict[str, Any] | None = None  # that client's, if it has declared any
    further_copy_env: dict[str, str] = field(default_factory=dict[str, str])  # if one runs in this folder
    roots_file: str = ""  # made when it takes a client's roots, after which each client gets its own
    verbose: bool = False
    policy: Policy | None = None

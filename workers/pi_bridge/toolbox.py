"""The user's MCP servers as tools of Pi. They run under the supervisor, so every Pi shares them."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json, as_list, as_object
from ...bus.contracts import mcp, procedures, supervisor
from ...bus.contracts.mcp import Catalog
from ...bus.contracts.servers import Server, call_tool
from ...bus.contracts.tool_output import adds_to, output_of
from ...bus.errors import Fault
from ...bus.rules import permitted_servers, permitted_tools
from ..agents.pi.extension.install import agent_dir
from ..agents.pi.live.holders import digest
from ..config import document, servers
from ..config.loader import Config
from ..mcp import calling, catalog_cache
from ..mcp.directory import menu
from ..servers import clipboard
from .link import Hello, Screen

STATES = ("connecting", "connected", "failed", "offline", "cached")
_NAME_LENGTH = 64


class Toolbox:
    def __init__(self, bus: AsyncClient, hello: Hello, screen: Screen, changed: Callable[[], None]) -> None:
        self._bus, self._hello, self._screen, self._changed = bus, hello, screen, changed
        self.servers: dict[str, Server] = {}
        self.catalogs: dict[str, Catalog] = {}
        self.connecting: dict[str, asyncio.Task[None]] = {}
        self._tried: set[str] = set()  # catalog keys
        self._errors: dict[str, str] = {}
        self._status: supervisor.Status | None = None  # None until the supervisor has been asked
        self._targets: dict[str, tuple[Server, str]] = {}

    def load(self, config: Config, *, eager: bool) -> list[Json]:
        """The tools as far as the cache knows them. Servers that it does not know are started."""
        names, launches = self._run_by_pi(config)
        self.servers = {
            name: server
            for name, server in permitted_servers(servers.resolve_all(config)).items()
            if _word(name) not in names and _launch_of(config.servers[name].raw) not in launches
        }
        self.catalogs = {}
        for name, server in self.servers.items():
            if not (server.enabled and server.route):
                continue
            config.watch(catalog_cache.path(server.catalog_key))
            if catalog := catalog_cache.load(server.catalog_key):
                catalog.lists["tools/list"] = permitted_tools(name, catalog.tools)
                self.catalogs[name] = catalog
                for file in catalog.program:
                    config.watch(file)
            current = catalog and (server.offline or catalog_cache.is_current(catalog))
            asked_for = eager or server.origin == clipboard.ORIGIN
            allowed = not server.offline or (asked_for and server.transport == "stdio")
            if allowed and (eager or not current) and server.catalog_key not in self._tried:
                self.connect(server)
        return self._definitions()

    def _run_by_pi(self, config: Config) -> tuple[set[str], list[object]]:
        hello = self._hello
        names, launches = set(map(_word, hello.own_servers if hello.own_mcp else ())), list[object]()
        folders = [agent_dir(config.context), *([os.path.join(hello.cwd, ".pi")] if hello.trusted else [])]
        for folder in folders if hello.own_mcp else ():
            with suppress(Fault):
                config.watch(path := os.path.join(folder, "mcp.json"))
                for name, raw in as_object(as_object(document.read(path).value).get("mcpServers")).items():
                    if as_object(raw).get("type") != "sse" and any(_launch_of(raw)):  # Pi refuses SSE
                        names.add(_word(name))
                        launches.append(_launch_of(raw))
        return names, launches

    def _definitions(self) -> list[Json]:
        offered = [
            (server, tool)
            for name, catalog in self.catalogs.items()
            for tool in filter(mcp.is_for_models, catalog.tools)
            if isinstance(tool.get("name"), str)
            and (server := self.servers[name]).exposure_of(tool["name"]) != "hidden"
        ]
        plain = [f"mcp__{_word(server.name)}__{_word(tool['name'])}" for server, tool in offered]
        counts, definitions, self._targets = Counter(plain), list[Json](), {}
        for name, (server, tool) in zip(plain, offered, strict=True):
            try:
                schema = menu.portable_schema(tool.get("inputSchema"))
            except ValueError as error:
                self._screen.warn_once(f"{server.name}.{tool['name']} is left out, as {error}.")
                continue
            if counts[name] > 1 or len(name) > _NAME_LENGTH:
                name = f"{name[: _NAME_LENGTH - 9]}_{digest(server.name + '/' + tool['name'])[:8]}"
            self._targets[name] = (server, tool["name"])
            instructions = self.catalogs[server.name].instructions or ""
            about = server.description or instructions.partition("\n")[0]
            namespace = {"name": f"mcp__{_word(server.name)}", "description": about}
            definitions.append(
                {
                    "name": name,
                    "label": f"{server.name}/{tool['name']}",
                    "description": str(tool.get("description") or tool.get("title") or tool["name"]),
                    "parameters": schema,
                    "exposure": server.exposure_of(tool["name"]),
                    "namespace": namespace | ({"instructions": instructions} if instructions else {}),
                    "annotations": as_object(tool.get("annotations")),
                }
            )
        for name, catalog in self.catalogs.items():  # Pi shows a namespace's instructions only on request
            own = [tool for tool in definitions if self._targets[tool["name"]][0].name == name]
            menu.add_instructions(own, catalog.instructions)
        return definitions

    # Connections

    def connect(self, server: Server, *, restart: bool = False) -> asyncio.Task[None]:
        async def work() -> None:
            try:
                route = server.reach()
                if restart and self._state_of_worker(server) not in (None, "stopped"):
                    await self._bus.ask(supervisor.RELEASE(supervisor.WorkerKey(route.key, grace=5)))
                catalog = await calling.catalog_of(self._bus, server, route.boot, fresh=True)
                calling.require_tools(server, catalog)
            except Fault as fault:
                self._errors[server.name] = fault.message
            await self.observe()
            del self.connecting[server.name]
            self._changed()

        if server.name not in self.connecting:
            self._tried.add(server.catalog_key)
            self._errors.pop(server.name, None)
            self.connecting[server.name] = asyncio.create_task(work())
        return self.connecting[server.name]

    async def observe(self) -> None:
        if any(server.enabled for server in self.servers.values()):
            self._status = await procedures.status_or_down(self._bus)

    def _worker_of(self, server: Server) -> supervisor.WorkerStatus | None:
        return self._status.worker(server.route.key) if self._status and server.route else None

    def _state_of_worker(self, server: Server) -> str | None:
        worker = self._worker_of(server)
        return worker and worker.state

    def state_of(self, server: Server) -> str:
        state = self._state_of_worker(server)
        if not server.enabled:
            return "disabled"
        if server.name in self.connecting or state == "starting":
            return "connecting"
        if state in ("ready", "unresponsive") and (
            server.name in self.catalogs or server.name not in self._errors
        ):
            self._errors.pop(server.name, None)
            return "connected"
        if server.problem or server.name in self._errors or state in ("failed", "backoff"):
            return "failed"
        down = self._status and not self._status.supervisor
        return "cached" if server.name in self.catalogs and not down else "offline"

    def problem_of(self, server: Server) -> str:
        worker = self._worker_of(server)
        return server.problem or self._errors.get(server.name) or (worker and worker.last_error) or ""

    def footer(self) -> str:
        counts = Counter(map(self.state_of, self.servers.values()))
        parts = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
        return parts and f"MCP {parts}"

    # Calls

    async def call(self, name: str, arguments: Json) -> Json:
        """The server's result. Raises Fault."""
        if name not in self._targets:
            raise errors.unknown("tool", name, self._targets)
        server, tool = self._targets[name]
        asker = mcp.Asker(self._bus.name, client=self._bus.name, by_model=True)
        to_terminal = server.origin == clipboard.ORIGIN and self._hello.mode == "tui"
        if to_terminal:
            asker.meta = {clipboard.TERMINAL_KEY: True}
        response = await self._bus.ask(call_tool(server, tool, arguments, asker))
        if response.value.error:
            output_of(response, f"{server.name}.{tool}")
        result = as_object(codec.loads(response.blob))
        if to_terminal and (encoded := as_object(result.get("_meta")).get(clipboard.TERMINAL_KEY)):
            self._screen.write(clipboard.osc52(str(encoded), in_tmux="TMUX" in os.environ))
        if remarks := response.value.remarks():
            result["content"] = [*as_list(result.get("content")), *mcp.remark_blocks(remarks)]
        return result


def for_pi(result: Json) -> Json:
    """An MCP result with only the blocks that Pi knows: text and images."""
    content = list(map(_block, map(as_object, as_list(result.get("content")))))
    structured, text = result.get("structuredContent"), mcp.text_of({"content": content})
    if structured is not None and (text is None or adds_to(text, structured)):
        content.append({"type": "text", "text": codec.to_json(structured)})
    for block in content:
        # Providers refuse a request with half a surrogate pair, in this turn and all later ones.
        if "text" in block:
            block["text"] = codec.well_formed(block["text"])[0]
    return {"content": content, "details": {}, "isError": result.get("isError") is True}


def _block(block: Json) -> Json:
    inner = as_object(block.get("resource", block))
    data, kind = inner.get("data", inner.get("blob")), str(inner.get("mimeType", ""))
    if kind.startswith("image/") and isinstance(data, str):
        return {"type": "image", "data": data, "mimeType": kind}
    if isinstance(text := inner.get("text"), str):
        return {"type": "text", "text": text}
    rest = {key: value for key, value in inner.items() if key not in ("data", "blob")}
    omitted = " Its binary content cannot be shown in Pi." if data else ""
    return {"type": "text", "text": codec.to_json(rest) + omitted}


def _word(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _launch_of(raw: object) -> list[object]:
    return [as_object(raw).get(key) or None for key in ("command", "args", "env", "url", "headers")]

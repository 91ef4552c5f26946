"""Pipeyard's parts as a script's commands. They run in the worker, in the caller's context."""

import re
from collections.abc import Callable
from contextlib import suppress

from ....bus import codec, errors
from ....bus.aclient import AsyncClient
from ....bus.codec import Json
from ....bus.contracts import approvals, fifo, pipe, procedures, schemas
from ....bus.contracts.pipe import Expand, Run
from ....bus.errors import Fault
from ....bus.rules import named_target
from ....bus.wire import Error
from ...config import servers
from ...config.loader import Config
from ...config.sandbox_names import OWN_COMMANDS, RESERVED, is_plain
from ...mcp import calling, catalog_cache
from ...mcp.tool_arguments import input_key_of, typed_arguments
from ...runtime.worker import Job, for_model
from ..fifos.client import Fifos
from .options import Options
from .protocol import Call, Return, check_size


class _InputWanted(Exception):
    """A command reads its input only if it has a use for it, and before it does anything."""


class Commands:
    def __init__(self, bus: AsyncClient, config: Config, job: Job) -> None:
        self._bus, self._config, self._context, self._job = bus, config, config.context, job
        self._fifos = Fifos(bus, config)
        self._tools: dict[str, tuple[str, str]] = {}

    async def names(self, script: str) -> list[str]:
        """The commands that this script might use. The shell must know them all before it starts."""
        for server in self._config.servers:
            if server in script:
                self._tools |= {
                    f"{server}.{tool}": (server, tool) for tool in await self._tools_of(server, script)
                }
        named = (
            name for name in (*self._config.pipes, *self._config.bindings, *self._tools) if name.isprintable()
        )
        return [*OWN_COMMANDS, *(name for name in named if name not in RESERVED and name[:2] != "__")]

    async def _tools_of(self, name: str, script: str) -> list[str]:
        """Those that the script spells out, and those that it could compute, as in `SERVER.$tool`."""
        prefix = rf"(?<![\w.-]){re.escape(name)}\."
        server = servers.find(self._config, name)
        catalog = catalog_cache.current(server.catalog_key)
        if not catalog and re.search(prefix + r"""[\w-]*["']?[$`{]""", script):
            with suppress(Fault):
                catalog = await calling.catalog_of(self._bus, server, self._job.remaining)
        listed = [str(tool.get("name")) for tool in catalog.tools] if catalog else []
        return [*listed, *filter(is_plain, re.findall(prefix + r"([\w.:@+-]+)", script))]

    async def serve(self, call: Call) -> Return:
        said: list[str] = []
        try:
            check_size(output := await self._run(call, said.append), "It ran, but its output")
            return Return(call.id, output, _lines(said))
        except _InputWanted:
            return Return(call.id, wants_stdin=True)
        except Fault as fault:
            return Return(call.id, stderr=_lines(said), error=Error.of(fault))

    async def _run(self, call: Call, say: Callable[[str], None]) -> bytes:
        match call.argv:
            case ["ask", *words]:
                return await self._ask(call, words)
            case ["expand", *words]:
                return await self._expand(words)
            case ["fifo", *words]:
                return await self._fifo(call, words)
            case ["pipe", *words]:
                given = Options("pipe").add("NAME").add("KEY=VALUE", nargs="*", default=[]).parse_args(words)
                return await self._pipe(call, given.NAME, getattr(given, "KEY=VALUE"), say)
            case [name, *words] if name in self._config.pipes:
                return await self._pipe(call, name, words, say)
            case [name, *words] if name in self._config.bindings:
                Options(name).parse_args(words)
                shown = {"input": for_model(_input(call))}
                await approvals.admit(self._bus, named_target("fifo", name), shown, self._job.remaining)
                return await self._fifos.ask(name, _input(call), self._job.remaining)
            case _:
                return await self._tool(call, *self._tools[call.argv[0]], _pairs(call.argv[1:]), say)

    async def _pipe(self, call: Call, name: str, words: list[str], say: Callable[[str], None]) -> bytes:
        request = Run(name, tool="script", vars=dict(_pairs(words)), no_input=True)
        return await procedures.pipe_bytes(
            self._bus, request, self._context, _input(call), self._job.remaining, say
        )

    async def _tool(
        self, call: Call, server_name: str, name: str, pairs: list[tuple[str, str]], say: procedures.Say
    ) -> bytes:
        data, job, context = _input(call), self._job, self._context
        server = servers.find(self._config, server_name)
        server.reach()
        server.tool_op(name)  # a disabled tool starts no server, and shows no schema
        tool = await calling.find_tool(self._bus, server, name, job.remaining, dict(pairs))
        arguments = typed_arguments(tool, pairs)
        if data and (key := _input_key(call, tool, arguments)):
            arguments[key] = codec.input_text(data, f"{server_name}.{name}")
        return codec.to_bytes(
            await calling.call_tool(self._bus, context, server, name, arguments, None, say, job.remaining)
        )

    async def _expand(self, words: list[str]) -> bytes:
        options = Options("expand").add("REF").add("--lines", default="", metavar="N-M")
        given = options.add("--search", default="", metavar="TEXT").add("--pointer").parse_args(words)
        wanted = Expand(given.REF, given.lines, given.search, given.pointer)
        return (await self._bus.ask(pipe.EXPAND(wanted, timeout=self._job.remaining))).blob

    async def _ask(self, call: Call, words: list[str]) -> bytes:
        given = Options("ask").add("SESSION_ID").add("--request-id", metavar="ID").parse_args(words)
        if not (text := codec.input_text(_input(call), "an agent")).strip():
            raise Fault(
                errors.INVALID_ARGUMENT, "There is nothing to ask: the question comes from standard input."
            )
        asking = procedures.ask_session(
            self._bus, self._context, given.SESSION_ID, text, self._job.remaining, request_id=given.request_id
        )
        return _as_line(await asking)

    async def _fifo(self, call: Call, words: list[str]) -> bytes:
        action = Options("fifo").add("action", choices=("put", "get", "ls")).parse_args(words[:1]).action
        options = Options(f"fifo {action}")
        if action == "ls":
            options.parse_args(words[1:])
            return _as_line(codec.to_bytes(fifo.listing_text(await self._fifos.listing())))
        options.add("NAME").add("--request-id", metavar="ID")
        if action == "put":
            given = options.parse_args(words[1:])
            await self._fifos.put(given.NAME, _input(call), given.request_id)
            return b""
        given = options.add("--wait", type=float, default=0, metavar="SECONDS").parse_args(words[1:])
        if not 0 <= given.wait <= 1e8:
            options.error("--wait must be a number of seconds")
        return await self._fifos.get(given.NAME, given.wait, given.request_id)


def _input(call: Call) -> bytes:
    if call.stdin is None:
        raise _InputWanted
    return call.stdin


def _input_key(call: Call, tool: Json, arguments: Json) -> str | None:
    key, declared = input_key_of(tool, arguments), schemas.arguments_of(tool)
    if key not in arguments and key in declared:
        return key
    if call.stray:
        return None
    if key not in arguments and not declared:
        return key
    fix = 'Name one, as in KEY="$(cat)" </dev/null, or give it no input.'
    raise Fault(
        errors.INVALID_ARGUMENT, f"It was given input, but has no one open text argument for it. {fix}"
    )


def _pairs(words: list[str]) -> list[tuple[str, str]]:
    for word in words:
        if word.find("=") < 1:
            raise Fault(errors.INVALID_ARGUMENT, f"Expected KEY=VALUE, not {word[:200]!r}.")
    return [(key, value) for key, _, value in (word.partition("=") for word in words)]


def _as_line(data: bytes) -> bytes:
    return data if not data or data.endswith(b"\n") else data + b"\n"


def _lines(said: list[str]) -> str:
    return "".join(f"{line}\n" for line in said).encode(errors="backslashreplace").decode()

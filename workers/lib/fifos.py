"""How other workers use the FIFOs of a caller's project."""

import os
from collections.abc import Callable

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.context import service
from ...bus.contracts import mcp, reports
from ...bus.contracts.requests import FifoGet, FifoPut, Lookup, PiSend, Ran, Run, fifo_token
from ...bus.errors import Fault
from ...bus.pending import ticket_for
from ...bus.system.spool import Spool
from ...bus.wire import ALWAYS, Frames
from . import calling
from .config import servers
from .config.loader import Config
from .config.model import Binding
from .tool_arguments import input_key_of

_ROUTE = service("fifo")


class Fifos:
    def __init__(self, bus: AsyncClient, config: Config) -> None:
        self._bus, self._config, self._context = bus, config, config.context
        self.bound: dict[str, Binding] = {}
        for settings in reversed(config.settings):
            self.bound |= settings.fifos

    async def put(self, name: str, data: bytes, request_id: str | None = None) -> int:
        """The message's number."""
        request = FifoPut(self._context, name, fifo_token(request_id))
        return (await self._bus.call(_ROUTE, "put", request, data, repeat=ALWAYS)).json()["message"]

    async def get(self, name: str, wait: float = 0, request_id: str | None = None) -> bytes | None:
        handed: list[bytes] = []

        def take(frames: Frames, reply: Callable[[Frames], None]) -> None:
            handed.append(frames[1])
            reply([b"null"])

        request = FifoGet(self._context, name, fifo_token(request_id), wait, os.getpid())
        try:
            answer = await self._bus.call(
                _ROUTE, "get", request, on_note=take, repeat=ALWAYS, timeout=wait + 60
            )
        except Fault as fault:
            if fault.code != errors.EMPTY:
                raise
            return None
        return handed[0] if handed else answer.blob

    async def listing(self) -> str:
        return reports.fifos((await self._bus.call(_ROUTE, "list", Lookup(self._context), repeat=1)).json())

    def flaw(self, name: str) -> str | None:
        """What is wrong with a binding, if anything."""
        binding, config, route = self.bound[name], self._config, [name]
        if describe(binding) is None:
            return "It must name exactly one of: a pipe, a server and its tool, a session."
        for kind, target, known in (
            ("pipe", binding.pipe, config.pipes),
            ("server", binding.server, config.servers),
        ):
            if target and target not in known:
                return errors.unknown(kind, target, known).message
        while route[-1] in self.bound and route[-1] not in route[:-1]:
            route.append(self.bound[route[-1]].reply_to or f"{route[-1]}.out")
        return (
            f"Its answers would go round for ever: {' to '.join(route)}." if route[-1] in route[:-1] else None
        )

    async def ask(self, name: str, data: bytes, timeout: float, request_id: str | None = None) -> bytes:
        """Send straight to the target of a bound FIFO, and return its answer."""
        binding, bus, context = self.bound[name], self._bus, self._context
        timeout, ticket = min(timeout, binding.timeout), ticket_for(request_id, data, caller="fifo")
        if flaw := self.flaw(name):
            raise Fault(errors.INVALID_CONFIG, f"The FIFO {name} is bound wrongly. {flaw}", untouched=True)
        text, exact = codec.to_unicode(data)
        if not (exact or binding.pipe):
            raise Fault(errors.INVALID_ARGUMENT, "The message is not UTF-8, which only a pipe can take.")
        if binding.session:
            send = PiSend(context, binding.session, text, request_id, wait=True)
            return (await bus.call(service("history"), "send", send, timeout=timeout)).blob
        if binding.pipe:
            run = Run(context, binding.pipe, tool=f"fifo:{name}", no_input=True, keep=ticket is not None)
            answer = await bus.call(service("pipe"), "run", run, data, timeout=timeout, ticket=ticket)
            with answer.body(Ran).output(answer.blob, Spool(data)) as output:
                return output.read(f"the FIFO {name}")
        server, tool = servers.find(self._config, binding.server or ""), binding.tool or ""
        key = binding.input_key or input_key_of(
            await calling.find_tool(bus, server, tool, timeout), binding.args
        )
        payload = mcp.call_payload(tool, {key: text} | binding.args, f"fifo:{name}")
        answer = await bus.call(
            server.reach(), server.tool_op(tool), *payload, timeout=timeout, ticket=ticket
        )
        return codec.to_bytes(mcp.output_of(answer, f"{server.name}.{tool}"))


def describe(binding: Binding) -> str | None:
    """The target in words, or None unless there is exactly one."""
    tool = binding.server and binding.tool and f"{binding.server}.{binding.tool}"
    targets = [
        f"{kind} {to}"
        for kind, to in (("pipe", binding.pipe), ("tool", tool), ("session", binding.session))
        if to
    ]
    return targets[0] if len(targets) == 1 else None


def project_of(config: Config) -> str:
    """The scope of a caller's FIFOs, in a form that SQLite can hold."""
    return config.project.encode(errors="backslashreplace").decode()

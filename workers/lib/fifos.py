"""How other workers use the FIFOs of a caller's project."""

import os

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import fifo, pipe, procedures
from ...bus.contracts.fifo import FifoGet, FifoPut
from ...bus.contracts.mcp import Asker
from ...bus.contracts.pipe import Run
from ...bus.contracts.servers import call_tool
from ...bus.contracts.tool_output import output_of
from ...bus.errors import Fault, Refused
from ...bus.operation import Empty
from ...bus.system.spool import Spool
from . import calling
from .config import servers
from .config.loader import Config
from .config.model import Binding
from .tool_arguments import input_key_of


class Fifos:
    def __init__(self, bus: AsyncClient, config: Config) -> None:
        self._bus, self._config, self._context = bus, config, config.context
        self.bound: dict[str, Binding] = {}
        for settings in reversed(config.settings):
            self.bound |= settings.fifos

    async def put(self, name: str, data: bytes, request_id: str | None = None, key: str = "") -> int:
        """The message's number."""
        order = fifo.PUT(FifoPut(name), self._context, data, request_id=request_id, key=key)
        return (await self._bus.ask(order)).value.message

    async def get(self, name: str, wait: float = 0, request_id: str | None = None) -> bytes:
        """Raises Fault, which is EMPTY if there is no message."""
        request = FifoGet(name, wait, os.getpid())
        return await procedures.take_message(self._bus, request, self._context, request_id=request_id)

    async def listing(self) -> list[fifo.FifoState]:
        return (await self._bus.ask(fifo.LIST(Empty(), self._context))).value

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

    async def ask(self, name: str, data: bytes, timeout: float, message_name: str | None = None) -> bytes:
        """Send straight to the target of a bound FIFO, and return its answer. A named message is sent once."""
        binding, bus, context = self.bound[name], self._bus, self._context
        timeout = min(timeout, binding.timeout)
        if flaw := self.flaw(name):
            raise Refused(errors.INVALID_CONFIG, f"The FIFO {name} is bound wrongly. {flaw}")
        if binding.pipe:
            run = Run(binding.pipe, tool=f"fifo:{name}", no_input=True)
            ran = await bus.ask(
                fifo.once_for_message(pipe.RUN(run, context, data, timeout=timeout), message_name, data)
            )
            with ran.value.output(ran.blob, Spool(data)) as output:
                return output.read(f"the FIFO {name}")
        try:
            text = codec.input_text(data, f"the {describe(binding)}")
        except Fault as fault:  # no later try would go better, so the message must not hold up the rest
            raise Fault(fault.code, fault.message) from None
        if binding.session:
            return await procedures.ask_session(
                bus, context, binding.session, text, timeout, key=message_name or ""
            )
        server, tool = servers.find(self._config, binding.server or ""), binding.tool or ""
        key = binding.input_key or input_key_of(
            await calling.find_tool(bus, server, tool, timeout), binding.args
        )
        order = call_tool(server, tool, {key: text} | binding.args, Asker(f"fifo:{name}"), timeout=timeout)
        response = await bus.ask(fifo.once_for_message(order, message_name, data))
        return output_of(response, f"{server.name}.{tool}").encode()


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

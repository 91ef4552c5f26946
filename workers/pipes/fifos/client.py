"""How other workers use the FIFOs of a caller's project."""

import os

from ....bus import codec, errors
from ....bus.aclient import AsyncClient
from ....bus.contracts import fifo, pipe, procedures
from ....bus.contracts.fifo import FifoGet, FifoPut
from ....bus.contracts.mcp import Asker
from ....bus.contracts.pipe import Run
from ....bus.contracts.servers import call_tool
from ....bus.contracts.tool_output import output_of
from ....bus.errors import Fault, Refused
from ....bus.operation import Empty
from ....bus.system.spool import Spool
from ...config import bindings, servers
from ...config.loader import Config
from ...mcp import calling
from ...mcp.tool_arguments import input_key_of


class Fifos:
    def __init__(self, bus: AsyncClient, config: Config) -> None:
        self._bus, self._config, self._context = bus, config, config.context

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

    async def ask(self, name: str, data: bytes, timeout: float, message_name: str | None = None) -> bytes:
        """Send straight to the target of a bound FIFO, and return its answer. A named message is sent once."""
        binding, bus, context = self._config.bindings[name], self._bus, self._context
        timeout = min(timeout, binding.timeout)
        if flaw := bindings.flaw(self._config, name):
            raise Refused(errors.INVALID_CONFIG, f"The FIFO {name} is bound wrongly. {flaw}")
        if binding.pipe:
            run = Run(binding.pipe, tool=f"fifo:{name}", no_input=True)
            ran = await bus.ask(
                fifo.once_for_message(pipe.RUN(run, context, data, timeout=timeout), message_name, data)
            )
            with ran.value.output(ran.blob, Spool(data)) as output:
                return output.read(f"the FIFO {name}")
        try:
            text = codec.input_text(data, f"the {bindings.describe(binding)}")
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


def project_of(config: Config) -> str:
    """The scope of a caller's FIFOs, in a form that SQLite can hold."""
    return config.project.encode(errors="backslashreplace").decode()

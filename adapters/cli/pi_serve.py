"""`pipeyard pi serve`."""

import asyncio
import os

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context, service
from ...bus.contracts.pi import PiFront
from ...bus.contracts.requests import Lookup
from ...bus.errors import Fault
from ..mcp.pi import PiView
from ..mcp.stdio import StdioFront
from ..mcp.view import say


async def serve(owner: str | None) -> None:
    async with AsyncClient() as bus, AsyncClient() as http_bus:
        context = Context.current(bus.name, served=True)
        context.model, context.owner = True, owner and context.path(owner)
        try:
            front = (await bus.call(service("history"), "front", Lookup(context), repeat=1)).body(PiFront)
        except Fault as fault:
            if fault.code.startswith(("INVALID_", "OVERLAPPING_")):
                fault = Fault(errors.INVALID_CONFIG, str(fault))
            raise fault from None
        view = PiView(bus, context, front.tools)
        if front.port is None:
            return await StdioFront(view).run()
        http = asyncio.create_task(_listen(http_bus, context, front, front.port))
        if not os.isatty(0):
            stdio = asyncio.create_task(StdioFront(view).run())
            await asyncio.wait([stdio, http], return_when=asyncio.FIRST_COMPLETED)
            if http.done() and isinstance(problem := http.exception(), Fault):
                say(f"serving on stdio only. {problem.message}")  # another front end may have the port
            await stdio
            if view.has_client:  # a host started us, and has gone
                http.cancel()
                return None
        return await http


async def _listen(bus: AsyncClient, context: Context, front: PiFront, port: int) -> None:
    from ..http.pi import PiHttpFront
    from ..http.server import load_token

    token = load_token(front.token_file)
    await PiHttpFront(bus, lambda _server, _session: PiView(bus, context, front.tools), token).run(port)

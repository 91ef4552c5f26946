"""`pipeyard pi serve`."""

import asyncio

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import pi_api
from ...bus.contracts.pi_api import PiEndpoint
from ...bus.errors import Fault
from ...bus.operation import Empty
from ...bus.wire import Caller
from ..mcp.pi import PiView
from ..mcp.stdio import StdioEndpoint
from .invocation import Invocation

_OWNER_FILE_ERRORS = (
    errors.INVALID_HTTP_CONFIG,
    errors.INVALID_OWNER_CONFIG,
    errors.INVALID_PI_RUNTIME,
    errors.INVALID_PROJECT_FOLDER,
    errors.OVERLAPPING_STORAGE,
)


async def serve(cli: Invocation, caller: Caller, context: Context, owner: str | None) -> None:
    async with AsyncClient(caller) as bus, AsyncClient(caller) as http_bus:
        context.client, context.served = bus.name, True
        context.model, context.owner = True, owner and context.path(owner)
        try:
            front = (await bus.ask(pi_api.ENDPOINT(Empty(), context))).value
        except Fault as fault:
            if fault.code in _OWNER_FILE_ERRORS:
                fault = Fault(errors.INVALID_CONFIG, str(fault))
            raise fault from None
        view = PiView(bus, context)
        if front.port is None:
            return await StdioEndpoint(view).run()
        http = asyncio.create_task(_listen(http_bus, context, front, front.port))
        if 0 not in cli.terminals:
            stdio = asyncio.create_task(StdioEndpoint(view).run())
            await asyncio.wait([stdio, http], return_when=asyncio.FIRST_COMPLETED)
            if http.done() and isinstance(problem := http.exception(), Fault):
                # Another front end may have the port.
                cli.tell(f"pipeyard: serving on stdio only. {problem.message}")
            await stdio
            if view.has_client:  # a host started us, and has gone
                http.cancel()
                return None
        return await http


async def _listen(bus: AsyncClient, context: Context, front: PiEndpoint, port: int) -> None:
    from ..http.server import load_token, serve_pi

    await serve_pi(bus, lambda _server, _session: PiView(bus, context), port, load_token(front.token_file))

"""`pipeyard pi serve`."""

import asyncio
import os

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import sessions
from ...bus.contracts.sessions import PiFront
from ...bus.errors import Fault
from ...bus.wire import MODEL
from ..mcp.pi import PiView
from ..mcp.stdio import StdioFront
from ..mcp.view import say

_OWNER_FILE_ERRORS = (
    errors.INVALID_HTTP_CONFIG,
    errors.INVALID_OWNER_CONFIG,
    errors.INVALID_PI_RUNTIME,
    errors.INVALID_PROJECT_FOLDER,
    errors.OVERLAPPING_STORAGE,
)


async def serve(owner: str | None) -> None:
    async with AsyncClient(MODEL) as bus, AsyncClient(MODEL) as http_bus:
        context = Context.current(bus.name, served=True)
        context.model, context.owner = True, owner and context.path(owner)
        try:
            front = (await bus.ask(sessions.FRONT(sessions.SessionsQuery(context)))).value
        except Fault as fault:
            if fault.code in _OWNER_FILE_ERRORS:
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

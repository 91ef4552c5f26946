"""`pipeyard ui`."""

from typing import Annotated

import uvloop
from typer import Option

from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import procedures, supervisor
from ...bus.wire import OWNER, Caller
from .browser import open_privately
from .command import command
from .invocation import Invocation, encoded
from .options import Actor, Config


@command("pipeyard ui", "pipeyard ui --port 8766 --no-browser")
def ui_command(
    cli: Invocation,
    actor: Actor,
    config: Config = None,
    port: Annotated[
        int, Option("--port", metavar="PORT", help="listen on this loopback port (default: any free one)")
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="only print the address")] = False,
) -> None:
    """The address lets one browser in, once. The page acts as you, in this folder, until Ctrl+C."""
    actor.require_owner("pipeyard ui", config)
    caller, context = actor.identify(OWNER, config)
    uvloop.run(_serve(cli, caller, context, port, browse=not no_browser))


async def _serve(cli: Invocation, caller: Caller, context: Context, port: int, *, browse: bool) -> None:
    from ..dashboard.server import Dashboard
    from ..http import listening

    with listening.on_loopback(port) as listener:
        async with AsyncClient(caller, starts_only_for=supervisor.STATUS.name) as bus:
            await procedures.start_supervisor(bus)
            dashboard = Dashboard(bus, caller, context, listener.getsockname()[1])
            cli.write([encoded(dashboard.address)])
            cli.tell("pipeyard: this address works once. Ctrl+C closes the dashboard, and your agents go on.")
            if browse:
                open_privately(cli, dashboard.address)
            await listening.server_of(dashboard.app).serve([listener])

"""`pipeyard serve`."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts import mcp
from ...bus.errors import Fault
from ...bus.system import paths
from ...bus.wire import MODEL, Caller
from . import completion
from .command import command
from .invocation import Invocation
from .options import Actor, Config

if TYPE_CHECKING:
    from ...bus.aclient import AsyncClient
    from ..mcp.view import View


def _origin(text: str) -> str:
    """As a browser sends it: in lower case, and without a slash or its scheme's own port."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?", origin):
        raise ValueError(f"expected one origin, such as http://localhost:5173, not {text!r}")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


@command("pipeyard serve", "pipeyard serve --server github", "pipeyard serve --http 8765", resident=True)
def serve_command(
    cli: Invocation,
    actor: Actor,
    config: Config = None,
    server: Annotated[
        str | None,
        Option(
            "--server",
            metavar="NAME",
            help="present this one server under its own tool names",
            autocompletion=completion.servers,
        ),
    ] = None,
    http: Annotated[
        int | None,
        Option("--http", metavar="PORT", help="listen on this loopback port instead of stdio; 0 picks one"),
    ] = None,
    token_file: Annotated[
        str | None,
        Option(
            "--token-file", metavar="FILE", help="holds the bearer token for --http, and is made if absent"
        ),
    ] = None,
    owner: Annotated[
        str | None,
        Option("--owner", metavar="FILE", help="add the pi_* tools, under this owner file's grants"),
    ] = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="let any local process use --http without a token")
    ] = False,
    origins: Annotated[
        list[str] | None,
        Option(
            "--allow-origin", parser=_origin, metavar="ORIGIN", help="let its web pages call the JSON API"
        ),
    ] = None,
) -> None:
    """A project's own config is used after `pipeyard trust`, or when --config names it."""
    if http is None and (token_file or no_auth):
        raise Fault(errors.INVALID_ARGUMENT, "--token-file and --no-auth go with --http PORT.")
    if origins and (http is None or no_auth or server):
        raise Fault(
            errors.INVALID_ARGUMENT, "--allow-origin goes with --http PORT, without --no-auth or --server."
        )
    if token_file and no_auth:
        raise Fault(errors.INVALID_ARGUMENT, "Give either --token-file or --no-auth.")
    caller, context = actor.identify(MODEL, config)
    _make_served(context, owner)
    if http is None:
        cli.serve_stdio(caller, partial(_make_view, context, server))
    else:
        import uvloop

        cli.need_own_process()
        token_file = None if no_auth else token_file or paths.state_file("http-token")
        uvloop.run(_serve_http(cli, caller, context, server, http, token_file, origins or []))


def _make_served(context: Context, owner: str | None) -> None:
    if context.env.get(mcp.UPSTREAM_VARIABLE) == paths.state_id():
        message = "This Pipeyard was started as one of its own servers, which would be a loop."
        raise Fault(
            errors.INVALID_CONFIG, f"{message} Remove that entry, or give it a PIPEYARD_HOME of its own."
        )
    context.served, context.model, context.owner = True, True, owner and context.path(owner)
    if context.named_config and not os.path.exists(context.named_config):
        raise Fault(errors.INVALID_CONFIG, f"There is no config file {context.named_config}.")
    if context.owner and not os.path.exists(context.owner):
        raise Fault(errors.INVALID_CONFIG, f"There is no owner file {context.owner}.")


def _make_view(context: Context, only: str | None, bus: "AsyncClient", say: Callable[[str], None]) -> "View":
    from ..mcp import endpoints  # late, since a process that only starts the front has no use for it

    context.client = bus.name
    return endpoints.views(bus, context, only, say)(None, os.urandom(6).hex())


async def _serve_http(
    cli: Invocation,
    caller: Caller,
    context: Context,
    only: str | None,
    port: int,
    token_file: str | None,
    origins: list[str],
) -> None:
    from ...bus.aclient import AsyncClient
    from ..http import server
    from ..mcp import endpoints

    async with AsyncClient(caller) as bus:
        context.client = bus.name
        make_view = endpoints.views(bus, context, only)
        if only:
            await make_view(None, "").directory.get()  # a mistyped name is an error now, not a 404 later
        token = None
        if token_file:
            token = server.load_token(token_file)
            cli.tell(f"pipeyard: the bearer token is in {token_file}")
        await server.serve(bus, make_view, port, token, origins)

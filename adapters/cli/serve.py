"""`pipeyard serve`."""

import os
from argparse import Namespace

import uvloop

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.client import Client
from ...bus.errors import Fault
from ...bus.system import paths
from ...bus.wire import MODEL
from ..mcp import endpoints
from ..mcp.stdio import StdioFront
from ..mcp.view import say
from .command import CONFIG, command, option


@command(
    CONFIG,
    option("--server", metavar="NAME", help="present this one server under its own tool names"),
    option(
        "--http", type=int, metavar="PORT", help="listen on this loopback port instead of stdio; 0 picks one"
    ),
    option("--token-file", metavar="FILE", help="holds the bearer token for --http, and is made if absent"),
    option("--owner", metavar="FILE", help="add the pi_* tools, under this owner file's grants"),
    option("--no-auth", action="store_true", help="let any local process use --http without a token"),
)
def serve_command(args: Namespace, _: Client) -> None:
    """A project's own config is used after `pipeyard trust`, or when --config names it."""
    if args.http is None and (args.token_file or args.no_auth):
        raise Fault(errors.INVALID_ARGUMENT, "--token-file and --no-auth go with --http PORT.")
    if args.token_file and args.no_auth:
        raise Fault(errors.INVALID_ARGUMENT, "Give either --token-file or --no-auth.")
    uvloop.run(_serve(args))


async def _serve(args: Namespace) -> None:
    async with AsyncClient(MODEL) as bus:
        context = endpoints.served_context(bus, args.config, args.owner)
        make_view = endpoints.views(bus, context, args.server)
        if args.http is None:
            return await StdioFront(make_view(None, os.urandom(6).hex())).run()
        from ..http import server

        if args.server:
            await make_view(None, "").directory.get()  # a mistyped name is an error now, not a 404 later

        token = None
        if not args.no_auth:
            path = args.token_file or paths.state_file("http-token")
            token = server.load_token(path)
            say(f"the bearer token is in {path}")
        return await server.HttpServer(bus, make_view, token).run(args.http)

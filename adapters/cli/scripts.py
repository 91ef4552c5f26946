"""The command that runs scripts."""

from argparse import Namespace

from ...bus.client import Client
from ...bus.context import service
from ...bus.contracts.requests import Script
from ...bus.pending import ticket_for
from ...bus.system import logs
from ..running import DEFAULT_TIMEOUT
from . import command as cli
from .command import ACTING, CONFIG, INPUT, command, option


@command(option("script", help="the text of a bash script"), CONFIG, *INPUT, *ACTING)
def sh_command(args: Namespace, bus: Client) -> None:
    """The script sees no file, variable or program of this machine. Besides the usual filters it has
    SERVER.TOOL KEY=VALUE, each pipe by its name, expand REF, fifo put|get|ls and ask SESSION_ID."""
    context = cli.context_of(args, bus)
    with cli.read_input(args) as data:
        stdin = data.read("a script")
    answer = bus.call(
        service("script"),
        "sh",
        Script(context, args.script),
        stdin,
        timeout=args.timeout or DEFAULT_TIMEOUT,
        ticket=ticket_for(args.request_id, context.cwd, "sh", args.script, stdin),
        trace=logs.trace_name(args.request_id),
    )
    if answer.replayed:
        cli.tell(f"pipeyard: replayed the outcome of request {args.request_id}")
    cli.write([answer.blob], end_line=False)
    if stderr := answer.json():
        cli.tell(stderr.removesuffix("\n"))

"""The command that runs scripts."""

from argparse import Namespace

from ...bus.client import Client
from ...bus.contracts import script
from ...bus.contracts.script import Script
from . import command as cli
from .command import ACTING, CONFIG, INPUT, command, option


@command(option("script", help="the text of a bash script"), CONFIG, *INPUT, *ACTING)
def sh_command(args: Namespace, bus: Client) -> None:
    """The script sees no file, variable or program of this machine. Besides the usual filters it has
    SERVER.TOOL KEY=VALUE, each pipe by its name, expand REF, fifo put|get|ls and ask SESSION_ID."""
    context = cli.context_of(args, bus)
    with cli.read_input(args) as data:
        stdin = data.read("a script")
    answer = bus.ask(
        script.RUN(Script(context, args.script), stdin, request_id=args.request_id, timeout=args.timeout)
    )
    if answer.replayed:
        cli.tell(f"pipeyard: replayed the outcome of request {args.request_id}")
    cli.write([answer.blob], end_line=False)
    if stderr := answer.value:
        cli.tell(stderr.removesuffix("\n"))

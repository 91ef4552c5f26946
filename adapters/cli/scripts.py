"""The command that runs scripts."""

from typing import Annotated

from typer import Argument

from ...bus.contracts.script import RUN, Script
from .command import command
from .invocation import Invocation
from .options import Actor, Config, Input, RequestId, Timeout


@command("pipeyard sh 'grep ERROR | sort | uniq -c' < build.log", resident=True)
def sh_command(
    cli: Invocation,
    actor: Actor,
    input: Input,
    script: Annotated[str, Argument(help="the text of a bash script")],
    config: Config = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> None:
    """The script sees no file, variable or program of this machine. Besides the usual filters it has
    SERVER.TOOL KEY=VALUE, each pipe by its name, expand REF, fifo put|get|ls and ask SESSION_ID."""
    bus, context = actor.connect(config)
    stdin = input.read().read("a script")
    answer = bus.ask(RUN(Script(script), context, stdin, request_id=request_id, timeout=timeout))
    cli.write([answer.blob], end_line=False)
    if stderr := answer.value:
        cli.tell(stderr.removesuffix("\n"))

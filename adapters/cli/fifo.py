"""`pipeyard fifo`."""

from typing import Annotated

from typer import Argument, Option

from ...bus import errors
from ...bus.contracts import fifo, procedures
from ...bus.contracts.fifo import FifoGet, FifoPut
from ...bus.errors import Fault
from ...bus.operation import Empty
from .command import command
from .derived import Group, renders
from .invocation import Invocation
from .options import Actor, Config, Input, Output, RequestId, Timeout, seconds

Name = Annotated[str, Argument(help="the FIFO's name")]


@command("git diff | pipeyard fifo put reviews", resident=True)
def _put(
    cli: Invocation,
    actor: Actor,
    input: Input,
    output: Output,
    name: Name,
    config: Config = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> None:
    data = input.read().read("a FIFO")
    bus, context = actor.connect(config)
    answer = bus.ask(fifo.PUT(FifoPut(name), context, data, request_id=request_id, timeout=timeout))
    if output.json:
        cli.write(answer.frames[:1])


def _wait(text: str) -> float:
    return 0 if str(text) in ("0", "0.0") else seconds(text)


@command("pipeyard fifo get reviews --wait 600", resident=True)
def _get(
    cli: Invocation,
    actor: Actor,
    name: Name,
    wait: Annotated[
        float, Option("--wait", parser=_wait, metavar="SECONDS", help="wait this long for one")
    ] = 0,
    config: Config = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> None:
    """The message is printed exactly. Exits with 1 if there is none."""

    def show(data: bytes) -> None:
        cli.write([data], end_line=1 in cli.terminals)

    bus, context = actor.connect(config)
    try:
        # Under a request ID the message is handed to that ID first, so that it can never reach a second reader.
        receive = show if request_id is None else None
        message = bus.run(
            procedures.take_message,
            FifoGet(name, wait, cli.pid),
            context,
            receive,
            request_id=request_id,
            timeout=timeout,
            say=lambda said: cli.tell(f"pipeyard: {said}"),
        )
    except BrokenPipeError:
        raise Fault(
            errors.CANCELLED, "The output was closed, so the message goes back to the FIFO."
        ) from None
    if not receive:
        show(message)


@renders(fifo.LIST, "pipeyard fifo ls --json")
def _list(output: Output, _: Empty, fifos: list[fifo.FifoState]) -> None:
    output.text(fifo.listing_text(fifos))


fifo_command = Group(
    _list,
    put=(_put, "Put standard input in a FIFO, as one message"),
    get=(_get, "Take the oldest message out of a FIFO"),
)

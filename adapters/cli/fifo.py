"""`pipeyard fifo`."""

from typing import Annotated

from typer import Argument, Option

from ...bus import errors
from ...bus.contracts import fifo, flows
from ...bus.contracts.fifo import FifoGet, FifoPut, fifo_token
from ...bus.errors import Fault
from .command import Group, command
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
    request = FifoPut(context, name, fifo_token(request_id, cli.nonce))
    answer = bus.ask(fifo.PUT(request, data, request_id=request_id, timeout=timeout))
    if output.json:
        cli.write(answer.frames[:1])


def _wait(text: str) -> float:
    return 0 if text == "0" else seconds(text)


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
    request = FifoGet(context, name, fifo_token(request_id, cli.nonce), wait, cli.pid)
    try:
        # Under a request ID the message is handed to that ID first, so that it can never reach a second reader.
        receive = show if request_id is None else None
        message = bus.run(
            flows.take_message,
            request,
            receive,
            timeout=timeout,
            say=lambda said: cli.tell(f"pipeyard: {said}"),
        )
    except BrokenPipeError:
        raise Fault(
            errors.CANCELLED, "The output was closed, so the message goes back to the FIFO."
        ) from None
    if not receive:
        show(message)


@command("pipeyard fifo ls --json", resident=True)
def _list(actor: Actor, output: Output, config: Config = None) -> None:
    bus, context = actor.connect(config)
    output.report(bus.ask(fifo.LIST(fifo.FifoQuery(context))).value, fifo.listing_text)


fifo_command = Group(
    put=(_put, "Put standard input in a FIFO, as one message"),
    get=(_get, "Take the oldest message out of a FIFO"),
    ls=(_list, "List this project's FIFOs"),
)

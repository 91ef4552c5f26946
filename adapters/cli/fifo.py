"""`pipeyard fifo`."""

import os
import sys
from argparse import Namespace

from ...bus import errors
from ...bus.client import Client
from ...bus.contracts import fifo, flows
from ...bus.contracts.fifo import FifoGet, FifoPut, fifo_token
from ...bus.errors import Fault
from . import command as cli
from .command import ACTING, CONFIG, INPUT, JSON, command, group, option

_NAME = option("name")


@command(_NAME, CONFIG, *INPUT, JSON, *ACTING)
def _put(args: Namespace, bus: Client) -> None:
    with cli.read_input(args) as spool:
        data = spool.read("a FIFO")
    request = FifoPut(cli.context_of(args, bus), args.name, fifo_token(args.request_id))
    answer = bus.ask(fifo.PUT(request, data, request_id=args.request_id, timeout=args.timeout))
    if args.json:
        cli.write(answer.frames[:1])


def _wait(text: str) -> float:
    return 0 if text == "0" else cli.seconds(text)


@command(
    _NAME,
    option("--wait", type=_wait, default=0, metavar="SECONDS", help="wait this long for one"),
    CONFIG,
    *ACTING,
)
def _get(args: Namespace, bus: Client) -> int:
    """The message is printed exactly. Exits with 1 if there is none."""

    def show(data: bytes) -> None:
        cli.write([data], end_line=sys.stdout.isatty())

    request = FifoGet(
        cli.context_of(args, bus), args.name, fifo_token(args.request_id), args.wait, os.getpid()
    )
    try:
        # Under a request ID the message is handed to that ID first, so that it can never reach a second reader.
        receive = show if args.request_id is None else None
        message = bus.run(
            flows.take_message,
            request,
            receive,
            timeout=args.timeout,
            say=lambda said: cli.tell(f"pipeyard: {said}"),
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise Fault(
            errors.CANCELLED, "The output was closed, so the message goes back to the FIFO."
        ) from None
    if not receive:
        show(message)
    return 0


@command(CONFIG, JSON)
def _list(args: Namespace, bus: Client) -> None:
    cli.report(args, bus.ask(fifo.LIST(fifo.FifoQuery(cli.context_of(args, bus)))).value, fifo.listing_text)


fifo_command = group(
    put=(_put, "Put standard input in a FIFO, as one message"),
    get=(_get, "Take the oldest message out of a FIFO"),
    ls=(_list, "List this project's FIFOs"),
)

"""`pipeyard fifo`."""

import os
import sys
from argparse import Namespace

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.context import service
from ...bus.contracts import reports
from ...bus.contracts.requests import FifoGet, FifoPut, Lookup, fifo_token
from ...bus.errors import Fault
from ...bus.pending import ticket_for
from ...bus.wire import ALWAYS, Frames
from . import command as cli
from .command import ACTING, CONFIG, INPUT, JSON, command, group, option

_ROUTE = service("fifo")
_NAME = option("name")


@command(_NAME, CONFIG, *INPUT, JSON, *ACTING)
def _put(args: Namespace, bus: Client) -> None:
    with cli.read_input(args) as spool:
        data = spool.read("a FIFO")
    request = FifoPut(cli.context_of(args, bus), args.name, fifo_token(args.request_id))
    ticket = ticket_for(args.request_id, "fifo put", args.name, data, request.context.cwd)
    answer = bus.call(_ROUTE, "put", request, data, repeat=ALWAYS, ticket=ticket, timeout=args.timeout or 60)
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
    printed = False

    def show(data: bytes) -> None:
        nonlocal printed
        if not printed:  # after a restart of the supervisor, it is offered again
            cli.write([data], end_line=sys.stdout.isatty())
            printed = True

    def hand_over(frames: Frames) -> Frames:
        # Under a request ID the message is handed to that ID first, so that it can never reach a second reader.
        if args.request_id is None:
            show(frames[1])
        if remark := codec.loads(frames[0]):
            cli.tell(f"pipeyard: this message was not delivered. {remark}")
        return [b"null"]

    request = FifoGet(
        cli.context_of(args, bus), args.name, fifo_token(args.request_id), args.wait, os.getpid()
    )
    try:
        answer = bus.call(
            _ROUTE, "get", request, on_note=hand_over, repeat=ALWAYS, timeout=args.timeout or args.wait + 60
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise Fault(
            errors.CANCELLED, "The output was closed, so the message goes back to the FIFO."
        ) from None
    show(answer.blob)
    return 0


@command(CONFIG, JSON)
def _list(args: Namespace, bus: Client) -> None:
    cli.report(
        args, bus.call(_ROUTE, "list", Lookup(cli.context_of(args, bus)), repeat=1).json(), reports.fifos
    )


fifo_command = group(
    put=(_put, "Put standard input in a FIFO, as one message"),
    get=(_get, "Take the oldest message out of a FIFO"),
    ls=(_list, "List this project's FIFOs"),
)

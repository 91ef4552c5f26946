"""Commands for operators and their monitors. None of them starts a supervisor."""

import time
from argparse import Namespace

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.codec import Json
from ...bus.errors import Fault
from ...bus.system.text import one_line
from ...bus.wire import Frames
from .. import monitoring
from . import command as cli
from .command import JSON, TIMEOUT, command, option
from .operation import status_of


def _status_or_down(bus: Client, timeout: float, *, usage: bool) -> Json:
    try:
        return status_of(bus, usage=usage, timeout=timeout)
    except Fault as fault:
        return monitoring.down_because(fault)


@command(JSON, TIMEOUT)
def health_command(args: Namespace, bus: Client) -> int:
    """Exits with 0 if all is well, 1 if something is degraded, and 2 if the supervisor is down."""
    code, line = monitoring.health(_status_or_down(bus, args.timeout or 5, usage=False))
    cli.report(args, monitoring.health_report(code, line), lambda _: line)
    return code


@command(TIMEOUT)
def metrics_command(args: Namespace, bus: Client) -> None:
    from ..metrics import exposition

    cli.write([exposition(_status_or_down(bus, args.timeout or 5, usage=True))])


@command(JSON, option("--backlog", action="store_true", help="begin with the recent events"))
def events_command(args: Namespace, bus: Client) -> None:
    """It goes on through restarts of the supervisor, and waits for one if there is none."""

    def show(frames: Frames) -> None:
        event = codec.loads(frames[0])
        when = time.strftime("%H:%M:%S", time.localtime(event["time"]))
        line = f"{when} {event['name']} #{event['generation']} {event['state']} {event['reason']}"
        cli.write(frames if args.json else [one_line(line).encode()])

    bus.call(None, "events", {"backlog": args.backlog}, on_note=show, standing=True)


@command(
    option("--interval", type=cli.seconds, default=1, metavar="SECONDS", help="between updates (default: 1)")
)
def top_command(args: Namespace, _: Client) -> None:
    import sys

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Fault(errors.INVALID_ARGUMENT, "top needs a terminal. `pipeyard status --json` suits a script.")
    from ..top.app import Top

    Top(args.interval).run()

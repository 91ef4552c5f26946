"""Commands for operators and their monitors. None of them starts a supervisor."""

import time
from argparse import Namespace

from ...bus import errors
from ...bus.client import Client
from ...bus.contracts import flows, supervisor
from ...bus.errors import Fault
from ...bus.operation import Note
from ...bus.system.text import one_line
from .. import monitoring
from . import command as cli
from .command import JSON, TIMEOUT, command, option


@command(JSON, TIMEOUT)
def health_command(args: Namespace, bus: Client) -> int:
    """Exits with 0 if all is well, 1 if something is degraded, and 2 if the supervisor is down."""
    code, line = monitoring.health(bus.run(flows.status_or_down, timeout=args.timeout or 5, usage=False))
    cli.report(args, monitoring.health_report(code, line), lambda _: line)
    return code


@command(TIMEOUT)
def metrics_command(args: Namespace, bus: Client) -> None:
    from ..metrics import exposition

    cli.write([exposition(bus.run(flows.status_or_down, timeout=args.timeout or 5, usage=True))])


@command(JSON, option("--backlog", action="store_true", help="begin with the recent events"))
def events_command(args: Namespace, bus: Client) -> None:
    """It goes on through restarts of the supervisor, and waits for one if there is none."""

    def show(note: Note[supervisor.Event]) -> None:
        event = note.value
        when = time.strftime("%H:%M:%S", time.localtime(event.time))
        line = f"{when} {event.name} #{event.generation} {event.state} {event.reason}"
        cli.write(note.frames if args.json else [one_line(line).encode()])

    bus.ask(supervisor.EVENTS(supervisor.EventsQuery(args.backlog)), show)


@command(
    option("--interval", type=cli.seconds, default=1, metavar="SECONDS", help="between updates (default: 1)")
)
def top_command(args: Namespace, _: Client) -> None:
    import sys

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Fault(errors.INVALID_ARGUMENT, "top needs a terminal. `pipeyard status --json` suits a script.")
    from ..top.app import Top

    Top(args.interval).run()

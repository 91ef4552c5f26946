"""Commands for operators and their monitors. None of them starts a supervisor."""

import time
from typing import Annotated

from typer import Option

from ...bus import errors
from ...bus.contracts import checkup, procedures, supervisor
from ...bus.errors import Fault
from ...bus.operation import Note
from ...bus.system.text import one_line
from ...bus.wire import OWNER
from .. import monitoring
from .command import command
from .invocation import Invocation
from .options import Actor, Output, Timeout, seconds


@command("pipeyard health --timeout 2 || echo 'needs a look'", resident=True)
def health_command(actor: Actor, output: Output, timeout: Timeout = None) -> int:
    """Exits with 0 if all is well, 1 if something is degraded, and 2 if the supervisor is down."""
    context = actor.cli.surroundings
    status = actor.look(lambda bus: checkup.health_status(bus, context, timeout=timeout))
    code, line = monitoring.health(status)
    output.report(monitoring.health_report(code, line), lambda _: line)
    return code


@command("pipeyard metrics > pipeyard.prom")
def metrics_command(cli: Invocation, actor: Actor, timeout: Timeout = None) -> None:
    from ..metrics import exposition

    status = actor.look(lambda bus: checkup.health_status(bus, cli.surroundings, usage=True, timeout=timeout))
    cli.write([exposition(status)])


@command("pipeyard events --backlog --json")
def events_command(
    cli: Invocation,
    actor: Actor,
    output: Output,
    backlog: Annotated[bool, Option("--backlog", help="begin with the recent events")] = False,
) -> None:
    """It goes on through restarts of the supervisor, and waits for one if there is none."""

    def show(note: Note[supervisor.Event]) -> None:
        event = note.value
        when = time.strftime("%H:%M:%S", time.localtime(event.time))
        line = f"{when} {event.name} #{event.generation} {event.state} {event.reason}"
        cli.write(note.frames if output.json else [one_line(line).encode()])

    observer = cli.observer()
    while actor.names_a_profile and not observer.run(procedures.status_or_down).supervisor:
        time.sleep(0.5)  # learning the profile would start one
    actor.client().ask(supervisor.EVENTS(supervisor.EventsQuery(backlog)), show)


@command("pipeyard top --interval 5")
def top_command(
    cli: Invocation,
    actor: Actor,
    interval: Annotated[
        float, Option("--interval", parser=seconds, metavar="SECONDS", help="between updates")
    ] = 1,
) -> None:
    if not {0, 1} <= cli.terminals:
        raise Fault(errors.INVALID_ARGUMENT, "top needs a terminal. `pipeyard status --json` suits a script.")
    from ..top.app import Top

    Top(interval, *actor.identify(OWNER, None, cli.cwd or "/")).run()

"""`pipeyard machine`: the machines that share the work of jobs."""

import os
import re
import signal
import sys
import time
from typing import Annotated

from typer import Option

from ...bus import errors
from ...bus.contracts import machines, procedures
from ...bus.errors import Fault, Refused
from ...bus.system import build, launch, repositories
from ...bus.system.durations import clock
from ...bus.system.text import table
from ..monitoring import duration
from .command import command
from .derived import Group, renders
from .invocation import Invocation
from .options import Actor, Config, Output, Temporal

_MOST_SLOTS = 100
_PAUSE_SECONDS = 1
# The supervisor or its worker has died, or is being replaced.
_PASSING = (
    errors.OUTCOME_UNKNOWN,
    errors.WORKER_FAILED,
    errors.UNAVAILABLE,
    errors.DEADLINE,
    errors.CLOSING,
    errors.CANCELLED,
    errors.INTERNAL,
)


@command(
    "pipeyard machine join --temporal localhost:7233 --name builder",
    "pipeyard machine join --name mac --label macos --slots 2",
)
def _join(
    cli: Invocation,
    actor: Actor,
    name: Annotated[str, Option("--name", metavar="NAME", help="what reports and a task's `on` call it")],
    labels: Annotated[
        list[str] | None, Option("--label", metavar="LABEL", help="another word for `on`")
    ] = None,
    slots: Annotated[int, Option("--slots", metavar="N", help="tasks at work here at once")] = 3,
    allow_unconfined: Annotated[
        bool, Option("--allow-unconfined", help='obey a plan\'s sandbox = "off", and run its `after`')
    ] = False,
    temporal: Temporal = None,
    config: Config = None,
) -> None:
    """Run it in a clone. It serves that repository with this machine's agents, keys and config, until it is ended.
    Whoever can start a workflow on that Temporal can run code here."""
    actor.require_owner("pipeyard machine join", config)
    join = machines.Join(name, tuple(dict.fromkeys(labels or ())), slots, allow_unconfined, temporal)
    _require_valid(join)
    bus, context = actor.connect(config)
    route = machines.route_to(name, repositories.scope_of(context.cwd))
    signal.signal(
        signal.SIGTERM, lambda _signal, _frame: sys.exit(0)
    )  # to a service manager, that is no failure
    cli.every = None  # it would draw a line that says how long it has waited

    def say(line: str) -> None:
        cli.tell(f"{clock(time.time())} {line}")

    while build.ours_is_intact():
        try:
            bus.run(procedures.up, None)
            bus.ask(machines.JOIN(join, context, to=route), lambda note: say(note.value))
            say("The supervisor has stopped. Another is started for as long as this command runs.")
        except Fault as fault:
            if fault.code not in _PASSING:
                raise
            say(
                "The supervisor or its worker was lost."
                if fault.code == errors.OUTCOME_UNKNOWN
                else fault.message
            )
        time.sleep(_PAUSE_SECONDS)
    say("Pipeyard was upgraded, so this command starts again.")
    os.execv(sys.executable, [*launch.python_command(), *cli.words])


def _require_valid(join: machines.Join) -> None:
    if wrong := [word for word in (join.name, *join.labels) if not re.match(machines.WORD, word)]:
        rule = "A name or label is 1 to 40 letters, digits, dots, dashes and underscores"
        raise Refused(errors.INVALID_ARGUMENT, f"{rule}, which {wrong[0]!r} is not.")
    if len(join.labels) > machines.MOST_LABELS:
        raise Refused(errors.INVALID_ARGUMENT, f"A machine may have {machines.MOST_LABELS} labels.")
    if not 1 <= join.slots <= _MOST_SLOTS:
        raise Refused(errors.INVALID_ARGUMENT, f"--slots must be from 1 to {_MOST_SLOTS}.")


@renders(machines.LIST, "pipeyard machine list --temporal localhost:7233")
def _list(output: Output, _: machines.Query, found: list[machines.Machine]) -> None:
    rows = (
        (
            machine.name,
            "joined" if machine.is_present else "away",
            f"{duration(max(0, time.time() - machine.seen_at))} ago",
            machine.slots,
            ", ".join(machine.labels) or None,
            "if a plan asks" if machine.allow_unconfined else "always",
            machine.version,
        )
        for machine in found
    )
    if found:
        output.text(table(("MACHINE", "STATE", "SEEN", "SLOTS", "LABELS", "CONFINES", "VERSION"), rows))
    else:
        output.remark("No machine serves this repository. `pipeyard machine join` in a clone adds one.")


machine_command = Group(_list, join=(_join, "Take the tasks of this repository's jobs"))

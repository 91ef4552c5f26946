"""Commands about the supervisor and its workers."""

import os
import time
from typing import Annotated

from typer import Argument, Option

from ...bus import codec, errors, outcomes
from ...bus.client import Client
from ...bus.contracts import checkup, mcp, procedures
from ...bus.contracts.supervisor import Status
from ...bus.operation import Bus
from ...bus.system import launch, logs, paths
from ...bus.system.durations import clock
from ...bus.system.text import printable
from .. import monitoring
from ..actions import workers
from . import completion
from .command import command
from .invocation import Invocation
from .options import Actor, Output, Timeout, seconds


@command("pipeyard up", "pipeyard up --foreground")
def up_command(
    cli: Invocation,
    actor: Actor,
    foreground: Annotated[
        bool,
        Option(
            "--foreground", help="stay in front, for a service manager; take over once no agent is at work"
        ),
    ] = False,
    timeout: Timeout = None,
) -> None:
    bus = actor.client()
    if foreground:
        # One that some command started gives way, but not in the middle of an agent's turn.
        if launch.agents_are_at_work():
            cli.tell("Waiting for the running supervisor's agents to finish.")
        while launch.agents_are_at_work():
            time.sleep(0.5)
        _stop(bus, timeout or 600)
        argv = launch.module_command("supervisor")
        env = launch.daemon_environment()
        os.chdir("/")
        os.execve(argv[0], argv, env)
    if launch.should_replace():
        _stop(bus, timeout or 600)
    elif launch.is_outdated():
        cli.tell(
            "The supervisor is outdated. It is replaced once no agent is at work, or by `pipeyard down`."
        )
    status = bus.run(procedures.up, timeout)
    cli.tell(f"The supervisor is running, as process {status.supervisor and status.supervisor.pid}.")
    if stuck := monitoring.stuck_text(status):
        cli.tell(stuck)


def _stop(bus: Client, grace: float) -> bool:
    """False if it was not running."""
    from tenacity import RetryError, Retrying, retry_if_result, stop_after_delay, wait_fixed

    from ...bus.system.processes import start_time

    if (pid := bus.run(workers.stop_supervisor, grace)) is None:
        from ...bus.system.descendants import end_what_was_abandoned

        end_what_was_abandoned()  # by one that was killed with its workers
        return False
    bus.close()
    alive = retry_if_result(lambda started: started is not None)
    try:
        Retrying(retry=alive, wait=wait_fixed(0.01), stop=stop_after_delay(10))(start_time, pid)
    except RetryError:
        raise workers.still_running(pid) from None
    return True


@command("pipeyard down", "pipeyard down github --timeout 5")
def down_command(
    cli: Invocation,
    actor: Actor,
    worker: Annotated[
        str | None,
        Argument(help="stop only this worker, and clear its failures", autocompletion=completion.workers),
    ] = None,
    timeout: Annotated[
        float, Option("--timeout", parser=seconds, metavar="SECONDS", help="for the work")
    ] = 30,
) -> None:
    if worker:
        actor.act(workers.stop, worker, grace=timeout)
    cli.tell("Stopped." if worker or _stop(actor.client(), timeout) else "The supervisor was not running.")


@command("pipeyard status --json", resident=True)
def status_command(actor: Actor, output: Output) -> None:
    """This never starts a supervisor."""

    async def ask(bus: Bus) -> Status:
        found = await procedures.status(bus, usage=True)
        return await checkup.with_config(bus, found, actor.cli.surroundings, problems=False)

    status = actor.look(ask)
    if not (status.supervisor or actor.names_a_profile) and os.path.exists(
        paths.state_file(launch.PROCESS_RECORD)
    ):
        from ...bus.system.descendants import Lineage  # late, since it brings psutil with it

        status.left_running = Lineage.recorded(only_abandoned=True).daemons()
    output.report(status, monitoring.status_text)


@command("pipeyard restart github")
def restart_command(
    cli: Invocation,
    actor: Actor,
    worker: Annotated[str, Argument(help="a name from `pipeyard status`", autocompletion=completion.workers)],
    timeout: Timeout = None,
) -> None:
    """Calls in flight get five seconds to finish. A server runs its entry as that is now.

    An agent is ended, and its next prompt starts it anew.
    """
    for name in actor.act(workers.restart, worker, timeout=timeout):
        cli.tell(f"Restarted {name}.")


@command("pipeyard logs github -n 20 --follow")
def logs_command(
    cli: Invocation,
    actor: Actor,
    worker: Annotated[
        str, Argument(help="a worker's name, `supervisor` or `trace`", autocompletion=completion.workers)
    ] = "supervisor",
    lines: Annotated[int, Option("-n", "--lines", min=1, metavar="N", help="how many lines")] = 200,
    follow: Annotated[bool, Option("-f", "--follow", help="go on printing what is added")] = False,
) -> None:
    if actor.names_a_profile:
        raise workers.logs_denied()
    context = cli.surroundings
    if not workers.has_log(worker) and (session := cli.observer().run(workers.session_id, context, worker)):
        if not (follow or workers.has_log(session)):
            raise workers.not_started(worker)
        worker = session
    if not workers.has_log(worker):
        names = workers.log_names()
        if not follow:
            raise errors.unknown("log", worker, names)
        cli.tell(f"pipeyard: waiting for a log named {worker!r}.{errors.suggestion(worker, names)}")
    reader = logs.LogReader(worker)
    cli.write([printable("".join(reader.read().splitlines(keepends=True)[-lines:])).encode()])
    while follow:
        time.sleep(0.2)
        cli.write([printable(reader.read()).encode()], end_line=False)


@command("pipeyard receipt build-7 --json", resident=True)
def receipt_command(
    actor: Actor,
    output: Output,
    id: Annotated[str, Argument(help="what was given as --request-id")],
    caller: Annotated[
        str | None, Option("--caller", metavar="NAME", help="a Pi principal, if the ID is not your own")
    ] = None,
) -> int:
    """A prompt or a handoff is followed to its answer. Exits with 1 if there is no receipt or the request did not
    succeed, with 3 if its outcome is unknown, and with 4 if it has not ended."""
    bus, context = actor.connect(cwd=actor.cli.cwd or "/")
    receipt = bus.run(procedures.receipt, context, id, caller)
    output.report(receipt, _receipt_text)
    return outcomes.exit_code(receipt.state)


def _receipt_text(receipt: procedures.Receipt) -> str:
    lines, turn, outcome = (
        [f"request  {receipt.id}", f"state    {receipt.state}"],
        receipt.turn,
        receipt.outcome,
    )
    if receipt.created:
        target = f"{turn.session} ({turn.id})" if turn else f"{receipt.target} ({receipt.op})"
        lines += [
            f"sent to  {target}",
            f"sent at  {clock(receipt.created)}",
        ]
    if receipt.error:
        # A tool's own error is in its result.
        lines.append(f"error    {receipt.error.code}: {receipt.error.message or _outcome_text(outcome)}")
    elif turn:
        lines.append(f"answer   {_beginning(turn.answer)}" if turn.state == "done" else turn.reason)
    elif outcome is not None:
        lines.append(f"outcome  {_outcome_text(outcome)}")
    return printable("\n".join(filter(None, lines)))


def _outcome_text(outcome: object) -> str:
    text = outcome if isinstance(outcome, str) else codec.to_json(outcome)
    return _beginning(mcp.text_of(codec.as_object(outcome)) or text)


def _beginning(text: str) -> str:
    return text[:500].rstrip() + ("… (--json has all of it)" if len(text) > 500 else "")

"""Commands about the supervisor and its workers."""

import os
import time
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.context import Context
from ...bus.contracts import flows, mcp, supervisor, turns
from ...bus.errors import Fault
from ...bus.system import launch, logs, paths
from ...bus.system.text import printable
from .. import monitoring
from . import completion
from .command import command
from .invocation import Invocation
from .options import Actor, Output, Timeout, counting_number, seconds


@command("pipeyard up", "pipeyard up --foreground")
def up_command(
    cli: Invocation,
    actor: Actor,
    foreground: Annotated[
        bool, Option("--foreground", help="stay in front, as under systemd or launchd")
    ] = False,
    timeout: Timeout = None,
) -> None:
    bus = actor.client()
    if foreground:
        _stop(bus, 30)  # one that some command started gives way to the service
        argv = launch.module_command("supervisor")
        env = launch.daemon_environment()
        os.chdir("/")
        os.execve(argv[0], argv, env)
    if launch.is_outdated():
        _stop(bus, timeout or 600)
    running = bus.run(flows.start_supervisor, timeout).supervisor
    cli.tell(f"The supervisor is running, as process {running and running.pid}.")


def _stop(bus: Client, grace: float) -> bool:
    """False if it was not running."""
    from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

    from ...bus.system.processes import start_time

    if not (running := bus.run(flows.status).supervisor):
        return False
    try:
        bus.ask(supervisor.DOWN(supervisor.Shutdown(grace), timeout=grace + 15))
    except Fault as fault:
        if fault.code not in (errors.NOT_RUNNING, errors.OUTCOME_UNKNOWN):
            raise
    bus.close()
    Retrying(
        retry=retry_if_result(lambda started: started is not None),
        wait=wait_fixed(0.01),
        stop=stop_after_delay(10),
        retry_error_callback=lambda _: None,
    )(start_time, running.pid)
    return True


def _session_id(cli: Invocation, bus: Client, name: str) -> str | None:
    """A session's worker and its log go by its ID. This starts no supervisor."""
    with suppress(Fault):
        named = turns.Named(Context(cli.cwd or "/", cli.env), name)
        if bus.run(flows.status).supervisor:
            return bus.ask(turns.RECEIVER(named, timeout=10)).value.session_id
    return None


def _instances(cli: Invocation, bus: Client, name: str) -> list[supervisor.WorkerStatus]:
    workers = bus.run(flows.status).workers
    if named := [worker for worker in workers if name in (worker.name, worker.key)]:
        return named
    session_id = _session_id(cli, bus, name)
    if named := [worker for worker in workers if worker.name == session_id]:
        return named
    raise errors.unknown("worker", name, {worker.name for worker in workers})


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
    bus = actor.client()
    for instance in _instances(cli, bus, worker) if worker else ():
        bus.ask(supervisor.STOP_WORKER(supervisor.WorkerKey(instance.key, timeout), timeout=timeout + 15))
    cli.tell("Stopped." if worker or _stop(bus, timeout) else "The supervisor was not running.")


@command("pipeyard status --json", resident=True)
def status_command(cli: Invocation, output: Output) -> None:
    """This never starts a supervisor."""
    output.report(cli.observer().run(flows.status, usage=True), monitoring.status_text)


@command("pipeyard restart github")
def restart_command(
    cli: Invocation,
    actor: Actor,
    worker: Annotated[str, Argument(help="a name from `pipeyard status`", autocompletion=completion.workers)],
    timeout: Timeout = None,
) -> None:
    """Calls in flight get five seconds to finish. Every instance of that name is restarted."""
    bus = actor.client()
    named = _instances(cli, bus, worker)
    # An instance that is at rest may stem from a config that has since been changed.
    for instance in [instance for instance in named if instance.state != "stopped"] or named[-1:]:
        bus.ask(supervisor.RESTART(supervisor.WorkerKey(instance.key), timeout=timeout))
        cli.tell(f"Restarted {instance.name}.")


@command("pipeyard logs github -n 20 --follow")
def logs_command(
    cli: Invocation,
    worker: Annotated[
        str, Argument(help="a worker's name, `supervisor` or `trace`", autocompletion=completion.workers)
    ] = "supervisor",
    lines: Annotated[
        int, Option("-n", "--lines", parser=counting_number, metavar="N", help="how many lines")
    ] = 200,
    follow: Annotated[bool, Option("-f", "--follow", help="go on printing what is added")] = False,
) -> None:
    def has_log(name: str) -> bool:
        return any(os.path.exists(logs.log_path(name) + end) for end in ("", ".1"))

    if not has_log(worker):
        worker = _session_id(cli, cli.observer(), worker) or worker
    if not has_log(worker):
        names = {name.partition(".log")[0] for name in os.listdir(paths.state_dir("logs"))}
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
        str, Option("--caller", metavar="NAME", help="a Pi principal, if the ID is not your own")
    ] = "local",
) -> int:
    """A prompt or a handoff is followed to its answer. Exits with 1 if there is no receipt or the request did not
    succeed, and with 3 if its outcome is unknown."""
    bus, context = actor.connect(cwd=actor.cli.cwd or "/")
    receipt = bus.run(flows.receipt, context, id, caller)
    output.report(receipt, _receipt_text)
    return receipt.exit_code


def _receipt_text(receipt: flows.Receipt) -> str:
    lines, turn, outcome = (
        [f"request  {receipt.id}", f"state    {receipt.state}"],
        receipt.turn,
        receipt.outcome,
    )
    if receipt.created:
        target = f"{turn.session} ({turn.id})" if turn else f"{receipt.target} ({receipt.op})"
        lines += [
            f"sent to  {target}",
            f"sent at  {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(receipt.created))}",
        ]
    if receipt.error:
        lines.append(f"error    {receipt.error.code}: {receipt.error.message}")
    elif turn:
        lines.append(f"answer   {_beginning(turn.answer)}" if turn.state == "done" else turn.reason)
    elif outcome is not None:
        text = outcome if isinstance(outcome, str) else codec.dumps(outcome).decode()
        lines.append(f"outcome  {_beginning(mcp.text_of(codec.as_object(outcome)) or text)}")
    return printable("\n".join(filter(None, lines)))


def _beginning(text: str) -> str:
    return text[:500].rstrip() + ("… (--json has all of it)" if len(text) > 500 else "")

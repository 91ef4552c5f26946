"""Commands about the supervisor and its workers."""

import os
import time
from argparse import Namespace
from contextlib import suppress

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.codec import Json
from ...bus.contracts import flows, mcp, pipe, supervisor
from ...bus.errors import Fault
from ...bus.system import launch, logs, paths
from ...bus.system.text import printable
from .. import monitoring
from . import command as cli
from .command import JSON, TIMEOUT, command, option


@command(
    option("--foreground", action="store_true", help="stay in front, as under systemd or launchd"), TIMEOUT
)
def up_command(args: Namespace, bus: Client) -> None:
    if args.foreground:
        _stop(bus, 30)  # one that some command started gives way to the service
        argv = launch.module_command("supervisor")
        env = launch.daemon_environment()
        os.chdir("/")
        os.execve(argv[0], argv, env)
    if launch.is_outdated():
        _stop(bus, args.timeout or 600)
    running = bus.run(flows.start_supervisor, args.timeout).supervisor
    cli.tell(f"The supervisor is running, as process {running and running.pid}.")


def _stop(bus: Client, grace: float) -> bool:
    """False if it was not running."""
    from ...bus.system.processes import start_time

    if not (running := bus.run(flows.status).supervisor):
        return False
    try:
        bus.ask(supervisor.DOWN(supervisor.Shutdown(grace), timeout=grace + 15))
    except Fault as fault:
        if fault.code not in (errors.NOT_RUNNING, errors.OUTCOME_UNKNOWN):
            raise
    bus.close()
    deadline = time.monotonic() + 10
    while start_time(running.pid) is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    return True


def _instances(bus: Client, name: str) -> list[supervisor.WorkerStatus]:
    workers = bus.run(flows.status).workers
    if named := [worker for worker in workers if name in (worker.name, worker.key)]:
        return named
    raise errors.unknown("worker", name, {worker.name for worker in workers})


@command(
    option("worker", nargs="?", help="stop only this worker, and clear its failures"),
    option("--timeout", type=cli.seconds, default=30, metavar="SECONDS", help="for the work (default: 30)"),
)
def down_command(args: Namespace, bus: Client) -> None:
    for worker in _instances(bus, args.worker) if args.worker else ():
        bus.ask(supervisor.RELEASE(supervisor.WorkerKey(worker.key, args.timeout), timeout=args.timeout + 15))
    cli.tell("Stopped." if args.worker or _stop(bus, args.timeout) else "The supervisor was not running.")


@command(JSON)
def status_command(args: Namespace, bus: Client) -> None:
    """This never starts a supervisor."""
    cli.report(args, bus.run(flows.status, usage=True), monitoring.status_text)


@command(option("worker", help="a name from `pipeyard status`"), TIMEOUT)
def restart_command(args: Namespace, bus: Client) -> None:
    """Calls in flight get five seconds to finish. Every instance of that name is restarted."""
    named = _instances(bus, args.worker)
    # An instance that is at rest may stem from a config that has since been changed.
    for worker in [worker for worker in named if worker.state != "stopped"] or named[-1:]:
        bus.ask(supervisor.RESTART(supervisor.WorkerKey(worker.key), timeout=args.timeout))
        cli.tell(f"Restarted {worker.name}.")


@command(
    option("worker", nargs="?", default="supervisor", help="a worker's name, `supervisor` or `trace`"),
    option(
        "-n",
        "--lines",
        type=cli.counting_number,
        default=200,
        metavar="N",
        help="how many lines (default: 200)",
    ),
    option("-f", "--follow", action="store_true", help="go on printing what is added"),
)
def logs_command(args: Namespace, _: Client) -> None:
    if not any(os.path.exists(logs.log_path(args.worker) + end) for end in ("", ".1")):
        names = {name.partition(".log")[0] for name in os.listdir(paths.state_dir("logs"))}
        if not args.follow:
            raise errors.unknown("log", args.worker, names)
        cli.tell(f"pipeyard: waiting for a log named {args.worker!r}.{errors.suggestion(args.worker, names)}")
    reader = logs.LogReader(args.worker)
    cli.write([printable("".join(reader.read().splitlines(keepends=True)[-args.lines :])).encode()])
    while args.follow:
        time.sleep(0.2)
        cli.write([printable(reader.read()).encode()], end_line=False)


@command(
    option("id"), option("--caller", default="local", help="a Pi principal, if the ID is not your own"), JSON
)
def receipt_command(args: Namespace, bus: Client) -> int:
    """Exits with 1 if there is none or the request failed, and with 3 if its outcome is unknown."""
    answer = bus.ask(supervisor.RECEIPT(supervisor.ReceiptQuery(args.id, args.caller)))
    receipt = answer.json()
    outcome = [frame for frame in answer.frames[1:] if frame]
    receipt["outcome"] = None
    if outcome:
        receipt["outcome"] = outcome[-1].decode(errors="replace")
        with suppress(ValueError):
            if receipt["op"] != pipe.RUN.name:
                receipt["outcome"] = codec.loads(outcome[-1])
    cli.report(args, receipt, _receipt_text)
    return {"failed": 1, "unknown": 3}.get(receipt["state"], 0)


def _receipt_text(receipt: Json) -> str:
    lines = [f"request  {receipt['id']}", f"state    {receipt['state']}"]
    if "created" in receipt:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(receipt["created"]))
        lines += [f"sent to  {receipt['target']} ({receipt['op']})", f"sent at  {when}"]
    if error := receipt.get("error"):
        lines.append(f"error    {error['code']}: {error['message']}")
    elif (outcome := receipt["outcome"]) is not None:
        text = mcp.text_of(codec.as_object(outcome)) or (
            outcome if isinstance(outcome, str) else codec.dumps(outcome).decode()
        )
        lines.append(f"outcome  {text[:500].rstrip()}{'… (--json has all of it)' if len(text) > 500 else ''}")
    return printable("\n".join(lines))

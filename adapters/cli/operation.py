"""Commands about the supervisor and its workers."""

import os
import time
from argparse import Namespace
from contextlib import suppress

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.codec import Json
from ...bus.contracts import mcp
from ...bus.errors import Fault
from ...bus.system import launch, logs, paths
from ...bus.system.text import printable
from .. import monitoring
from . import command as cli
from .command import JSON, TIMEOUT, command, option


def status_of(bus: Client, *, usage: bool = True, timeout: float = 5) -> Json:
    """Never starts a supervisor."""
    try:
        return bus.call(None, "status", {"usage": usage}, start=False, repeat=1, timeout=timeout).json()
    except Fault as fault:
        if fault.code != errors.NOT_RUNNING:
            raise
        return monitoring.DOWN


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
    status = bus.call(None, "status", {"usage": False}, repeat=1, timeout=args.timeout or 60).json()
    cli.tell(f"The supervisor is running, as process {status['supervisor']['pid']}.")


def _stop(bus: Client, grace: float) -> bool:
    """False if it was not running."""
    from ...bus.system.processes import start_time

    if not (supervisor := status_of(bus, usage=False)["supervisor"]):
        return False
    try:
        bus.call(None, "down", {"grace": grace}, start=False, timeout=grace + 15)
    except Fault as fault:
        if fault.code not in (errors.NOT_RUNNING, errors.OUTCOME_UNKNOWN):
            raise
    bus.close()
    deadline = time.monotonic() + 10
    while start_time(supervisor["pid"]) is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    return True


def _instances(bus: Client, name: str) -> list[Json]:
    workers = status_of(bus, usage=False)["workers"]
    if named := [worker for worker in workers if name in (worker["name"], worker["key"])]:
        return named
    raise errors.unknown("worker", name, {worker["name"] for worker in workers})


@command(
    option("worker", nargs="?", help="stop only this worker, and clear its failures"),
    option("--timeout", type=cli.seconds, default=30, metavar="SECONDS", help="for the work (default: 30)"),
)
def down_command(args: Namespace, bus: Client) -> None:
    for worker in _instances(bus, args.worker) if args.worker else ():
        release = {"key": worker["key"], "grace": args.timeout}
        bus.call(None, "release", release, start=False, timeout=args.timeout + 15)
    cli.tell("Stopped." if args.worker or _stop(bus, args.timeout) else "The supervisor was not running.")


@command(JSON)
def status_command(args: Namespace, bus: Client) -> None:
    """This never starts a supervisor."""
    cli.report(args, status_of(bus), monitoring.status_text)


@command(option("worker", help="a name from `pipeyard status`"), TIMEOUT)
def restart_command(args: Namespace, bus: Client) -> None:
    """Calls in flight get five seconds to finish. Every instance of that name is restarted."""
    named = _instances(bus, args.worker)
    # An instance that is at rest may stem from a config that has since been changed.
    for worker in [worker for worker in named if worker["state"] != "stopped"] or named[-1:]:
        bus.call(None, "restart", {"key": worker["key"]}, start=False, timeout=args.timeout or 120)
        cli.tell(f"Restarted {worker['name']}.")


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
    answer = bus.call(None, "receipt", {"id": args.id, "caller": args.caller}, repeat=1)
    receipt = answer.json()
    outcome = [frame for frame in answer.frames[1:] if frame]
    receipt["outcome"] = None
    if outcome:
        receipt["outcome"] = outcome[-1].decode(errors="replace")
        with suppress(ValueError):
            if receipt["op"] != "run":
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

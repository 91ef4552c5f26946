"""`pipeyard service`."""

import os
import sys
from typing import Annotated

from tenacity import RetryError, Retrying, retry_if_not_result, stop_after_delay, wait_fixed
from typer import Option

from ...bus import errors
from ...bus.contracts import procedures
from ...bus.errors import Fault, Refused
from ...bus.system import paths, service
from ...bus.system.launch import agents_are_at_work
from ...bus.wire import OWNER
from ..service import definition, managers
from .command import command
from .derived import Group
from .invocation import Invocation
from .options import Actor, Timeout

_DryRun = Annotated[bool, Option("--dry-run", help="show what would change, and change nothing")]
_TO_THE_MANAGER = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "HOME")


@command("pipeyard service install", "pipeyard service install --dry-run")
def _install(cli: Invocation, actor: Actor, dry_run: _DryRun = False, timeout: Timeout = None) -> None:
    """It runs this install, on this PIPEYARD_HOME, with the limits that are set now. No agent's turn is cut short."""
    actor.require_owner("pipeyard service")
    manager = managers.find(definition.name())
    wanted = definition.wanted(manager)
    if dry_run:
        cli.write([wanted.encode()])
    present = definition.installed(manager)
    if present not in (None, wanted):
        _take_out(cli, manager, dry_run=dry_run)
    if present != wanted and not dry_run:
        os.makedirs(os.path.dirname(manager.path), exist_ok=True)
        paths.write_atomically(manager.path, wanted.encode())
    done = "Would write" if dry_run else "Wrote"
    cli.tell(f"{manager.path} is up to date." if present == wanted else f"{done} {manager.path}.")
    if not dry_run:
        cli.tell(_start(cli, manager, timeout or 60))
    if ending := manager.end_at_logout():
        cli.tell(ending)


def _start(cli: Invocation, manager: managers.Manager, timeout: float) -> str:
    def outcome() -> str | None:
        if _is_serving(cli, manager):
            return "The supervisor is running as a service."
        if agents_are_at_work() and manager.pid():
            return "The service takes over from the running supervisor once no agent is at work."
        return None

    env = {name: os.environ[name] for name in _TO_THE_MANAGER if name in os.environ}
    # First, or a connected client would start a supervisor of its own while the service takes over.
    service.remember(service.Service(sys.executable, manager.start, env))
    try:
        manager.enable()
        tries = Retrying(
            retry=retry_if_not_result(bool), wait=wait_fixed(0.1), stop=stop_after_delay(timeout)
        )
        return str(tries(outcome))
    except RetryError:
        fix = f"See {manager.where_to_look}, then install it again, or run `pipeyard service remove`."
        cause = f"The service has not started or taken over within {timeout:g} s."
        if not manager.pid():
            service.forget()  # so that commands do not wait for it
        raise Fault(errors.START_FAILED, f"{cause} {fix}") from None


@command("pipeyard service remove")
def _remove(cli: Invocation, actor: Actor, dry_run: _DryRun = False) -> None:
    """The next command starts a supervisor, as before. This is refused while the service's agents are at work."""
    actor.require_owner("pipeyard service")
    manager = managers.find(definition.name())
    if not definition.installed(manager):
        if not dry_run:
            service.forget()  # its file may have been deleted by hand
        return cli.tell(f"There is no service at {manager.path}.")
    _take_out(cli, manager, dry_run=dry_run)
    return cli.tell(f"{'Would remove' if dry_run else 'Removed'} {manager.path}.")


def _take_out(cli: Invocation, manager: managers.Manager, *, dry_run: bool) -> None:
    if agents_are_at_work() and _is_serving(cli, manager):
        fix = "Try again when they have finished, or after `pipeyard down`."
        raise Refused(errors.BUSY, f"This would stop the service, whose agents are at work. {fix}")
    if not dry_run:
        service.forget()  # first, or a connected client would start it again
        manager.remove()


def _is_serving(cli: Invocation, manager: managers.Manager) -> bool:
    with cli.new_client(OWNER) as bus:
        running = bus.run(procedures.status_or_down).supervisor
    return running is not None and running.pid == manager.pid()


service_command = Group(
    install=(_install, "Write and start a systemd or launchd service for the supervisor"),
    remove=(_remove, "Stop the service, and delete its file"),
)

"""`pipeyard hook HOST`. It runs after every tool call, and leaves the thinking to a worker."""

import os
import subprocess
from typing import Annotated

from typer import Argument, Option

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.contracts import hooks
from ...bus.contracts.hooks import Hook, HookExit
from ...bus.errors import Fault
from ...bus.system import launch
from .command import command
from .invocation import Invocation, encoded
from .options import Actor, Config, seconds


# To a host, exit code 2 means that its tool is blocked. No mistake of ours may say that.
@command("pipeyard hook claude-code < payload.json", resident=True, usage_status=1)
def hook_command(
    cli: Invocation,
    actor: Actor,
    host: Annotated[str, Argument(help="such as claude-code, cursor or gemini-cli")],
    config: Config = None,
    timeout: Annotated[
        float,
        Option(
            "--timeout", parser=seconds, metavar="SECONDS", help="leave the result as it is after this long"
        ),
    ] = hooks.HOOK.timeout,
) -> int:
    """The host's JSON payload comes on standard input. `pipeyard onboard HOST` makes the host call this."""
    try:
        verdict, output = _answer(cli, actor, host, config, timeout)
    except Fault as fault:
        cli.tell(f"pipeyard: {fault}")
        return 1 if fault.exit_code == 2 else fault.exit_code
    cli.write([output], end_line=False)
    if verdict.stderr:
        cli.send(2, encoded(verdict.stderr))
    return verdict.status


def _answer(
    cli: Invocation, actor: Actor, host: str, config: str | None, timeout: float
) -> tuple[HookExit, bytes]:
    if not cli.has_stdin:
        raise Fault(errors.BAD_MESSAGE, "A hook reads the host's JSON payload from standard input.")
    with cli.open_input() as file:
        payload = file.read()
    cwd = cli.cwd or "/"
    config = os.path.join(cwd, config) if config else None
    try:
        bus, context = actor.connect(config, cwd=cwd)
    except Fault as fault:  # its profile was not found, and the result may be one that must not pass as it is
        return _without_worker(cli, Hook(host), Context(cwd, cli.env, config, served=True), payload, fault)
    context.served = True
    hook = Hook(host)
    try:
        answer = bus.ask(hooks.HOOK(hook, context, payload, timeout=timeout))
    except Fault as fault:
        if fault.code == errors.NOT_FOUND:
            raise
        return _without_worker(cli, hook, context, payload, fault)
    return answer.value, answer.blob


def _without_worker(
    cli: Invocation, hook: Hook, context: Context, payload: bytes, fault: Fault
) -> tuple[HookExit, bytes]:
    """The worker's code in a process of its own, which knows how this host passes or withholds a result."""
    request = codec.dumps([hook, context, fault.code, fault.message])
    argv = launch.module_command("workers.onboarding.hooks")
    done = subprocess.run(
        argv, input=request + b"\n" + payload, capture_output=True, env=cli.env, cwd=context.cwd
    )
    if done.stderr:
        cli.send(2, done.stderr)
    if done.returncode:
        raise Fault(errors.UNAVAILABLE, f"The result is left as it is. {fault}")
    verdict, output = done.stdout.split(b"\n", 1)
    return codec.decode(verdict, HookExit), output

"""Runs the config's `notify` command."""

import asyncio
import os
import subprocess

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.errors import Fault
from ...bus.system import processes
from ...bus.system.lines import Tail
from ...bus.system.text import one_line
from ..runtime.child import Child
from ..runtime.secrets import Redactor
from .loader import Config

_SECONDS = 30


async def run(folder: str, event: object, facts: dict[str, str]) -> None:
    """What a caller wrote reaches the command on stdin and in variables, and never as part of its text. Raises Fault."""
    folder = folder if os.path.isdir(folder) else "/"
    # Nobody typed this, so a project's command needs trust.
    config = Config(Context(folder, dict(os.environ), served=True), tolerant=True)
    if not (commands := [settings.notify for settings in config.settings if settings.notify]):
        return
    env = config.context.env | {f"PIPEYARD_{key}": one_line(text) for key, text in facts.items()}
    folder, env = config.workplace(folder, env)
    argvs = [["/bin/sh", "-c", command] if isinstance(command, str) else command for command in commands]
    told = codec.dumps(event) + b"\n"
    failures = await asyncio.gather(*(_run(argv, folder, env, told) for argv in argvs))
    if any(failures):
        raise Fault(errors.OPERATION_FAILED, " ".join(filter(None, failures)))


async def _run(argv: list[str], folder: str, env: dict[str, str], stdin: bytes) -> str | None:
    """What went wrong, if anything did."""
    try:
        child = Child(argv, folder, env, stdout=subprocess.DEVNULL)
    except (OSError, ValueError) as error:
        return f"The notify command {argv[0]} cannot be run: {error}."
    said = Tail(100_000)
    try:
        async with asyncio.timeout(_SECONDS):  # also for what it has left to do in the background
            status = await child.run(stdin, stderr=said.feed, linger=_SECONDS)
    except TimeoutError:
        return f"The notify command did not finish in {_SECONDS} s."
    masked = one_line(Redactor.of(env, argv).text(str(said)), 300)
    return f"The notify command {processes.describe_exit(status)}. {masked}" if status else None

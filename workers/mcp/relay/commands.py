"""Config values that come from running a command."""

import subprocess
from contextlib import suppress

from ....bus import codec, errors
from ....bus.errors import Fault
from ...config.launch import Launch
from ...runtime.child import Child
from ...runtime.secrets import SHORTEST


async def run_commands(launch: Launch) -> None:
    """Replace each allowed `!command` value by the command's output."""
    for values in (launch.env, launch.headers):
        for key, value in values.items():
            if value in launch.commands:
                values[key] = await _output_of(value[1:], key, launch)
                launch.secrets.extend(word for word in values[key].split()[-1:] if len(word) >= SHORTEST)


async def _output_of(command: str, key: str, launch: Launch) -> str:
    child = Child(["/bin/sh", "-c", command], launch.cwd, launch.env, stdin=subprocess.DEVNULL)
    output = bytearray()
    with suppress(TimeoutError):
        if await child.run(stdout=output.extend, seconds=30) == 0:
            return codec.to_text(bytes(output)).strip()
    raise Fault(errors.START_FAILED, f"The command that gives the value of {key} failed.")

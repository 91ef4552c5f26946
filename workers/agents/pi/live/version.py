"""The oldest Pi that Pipeyard drives."""

import os
import re
from contextlib import suppress

from .....bus import codec, errors
from .....bus.errors import Refused

# Before this, Pi did not tell its extensions whose prompt had started a run.
MINIMUM = "1.2.0"
_PACKAGE = "@earendil-works/pi-coding-agent"


def check(version: str | None) -> None:
    """Raises Fault if this is known to be too old."""
    if version and _numbers(version) < _numbers(MINIMUM):
        problem = f"Pipeyard needs Pi {MINIMUM} or later, and this is Pi {version}."
        raise Refused(errors.RUNTIME_START_FAILED, f"{problem} Run `npm install -g {_PACKAGE}`.")


def of_program(program: str) -> str | None:
    """From the package around it, since asking it takes a second. None for a wrapper script."""
    folder = os.path.realpath(program)
    for _ in range(3):
        folder = os.path.dirname(folder)
        with suppress(OSError, ValueError), open(os.path.join(folder, "package.json"), "rb") as file:
            package = codec.as_object(codec.loads(file.read()))
            if str(package.get("name")).endswith("/pi-coding-agent"):
                return str(package.get("version"))
    return None


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]

"""Answers a hook when no worker can: `python -m pipeyard.workers.onboarding.hooks`, which only `pipeyard hook` runs.

Stdin is a line of JSON with the op's body, its context and the fault, then the payload. Stdout is the reply's two frames.
"""

import asyncio
import sys

from ....bus import codec
from ....bus.context import Context
from ....bus.contracts.hooks import Hook
from ....bus.contracts.pipe import Run
from ....bus.errors import Fault
from .answering import Hooks


async def _main() -> None:
    hook, context, code, message = codec.decode(sys.stdin.buffer.readline(), tuple[Hook, Context, str, str])

    async def fail(_request: Run, _where: Context, _data: bytes) -> tuple[None, None]:
        raise Fault(code, message)

    verdict, output = (await Hooks().answer(hook, context, sys.stdin.buffer.read(), fail)).frames()
    sys.stdout.buffer.write(codec.dumps(verdict) + b"\n" + output)


if __name__ == "__main__":
    try:
        asyncio.run(_main())
    except Fault as fault:
        sys.exit(f"pipeyard: {fault}")

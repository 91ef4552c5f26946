"""`python -m pipeyard.workers.pi_bridge`, which a host starts and talks to. doc/reference/pi-host-protocol.md says how."""

import asyncio
import os
import sys

import msgspec

from ...bus.codec import Json
from ..agents.pi.live.rpc import Rpc
from .bridge import Bridge
from .link import Hello

PROTOCOL = 1


async def _main() -> None:
    bridge: Bridge | None = None

    def on_event(event: Json) -> None:
        nonlocal bridge
        if bridge:
            return bridge.on_event(event)
        try:
            if event.get("protocol") != PROTOCOL:
                raise ValueError(f"the first line must be a hello of protocol {PROTOCOL}")
            bridge = Bridge(msgspec.convert(event, Hello), rpc)
        except Exception as error:
            print(f"pipeyard: {error}", file=sys.stderr, flush=True)
            os._exit(2)
        return None

    rpc = Rpc(0, 1, on_event)
    await rpc.reader.ended.wait()
    if bridge:
        await bridge.close()
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_main())

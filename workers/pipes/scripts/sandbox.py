"""The process in which scripts run, one at a time. It has no bus, no config and none of the caller's variables."""

import asyncio
import os
import resource
import traceback

from ...runtime.pool import Channel
from .protocol import Began, Call, Return, Start, parsed
from .shell import Shell


class _Sandbox:
    def __init__(self) -> None:
        self._calls: dict[int, asyncio.Future[Return]] = {}
        self._running: asyncio.Task[None] | None = None
        self.channel = Channel(0, 1, self._receive)

    def _receive(self, received: object) -> None:
        message = parsed(received)
        if isinstance(message, Start):
            self.channel.send(Began())
            self._running = asyncio.create_task(self._run(message))
        elif isinstance(message, Return) and (waiting := self._calls.get(message.id)) and not waiting.done():
            waiting.set_result(message)

    async def _run(self, start: Start) -> None:
        try:
            self.channel.send(await Shell(start, self._call).run())
        except BaseException:  # a panic in the interpreter is no Exception
            traceback.print_exc(limit=-1)
            os._exit(1)

    async def _call(self, call: Call) -> Return:
        self._calls[call.id] = returned = asyncio.Future[Return]()
        self.channel.send(call)
        try:
            return await returned
        finally:
            del self._calls[call.id]


async def _main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a script can crash it, and a dump would hold its data
    await _Sandbox().channel.ended.wait()
    os._exit(0)  # the interpreter's threads may be busy


if __name__ == "__main__":
    asyncio.run(_main())

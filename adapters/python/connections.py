"""How the Python clients reach the bus, and in whose name."""

import logging
import os
import threading
from typing import TYPE_CHECKING

from msgspec import structs

from ...bus import errors
from ...bus.client import Client, Watcher
from ...bus.context import Context
from ...bus.contracts import profiles
from ...bus.errors import Fault
from ...bus.operation import Bus
from ...bus.origin import acting_for
from ...bus.wire import OWNER, Waiting
from ..actions.requester import Action, P, Requester, T

if TYPE_CHECKING:
    import asyncio

    from ...bus.aclient import AsyncClient

PathLike = str | os.PathLike[str]

log = logging.getLogger("pipeyard")


class _Connections:
    """Whose requests these are and where they run, as fixed when the client was made."""

    def __init__(self, folder: PathLike | None, config: PathLike | None, profile: str | None) -> None:
        self.context = Context.current("", None if config is None else os.path.abspath(config))
        self.context.profile = profile
        if folder is not None:
            self.context.cwd = os.path.realpath(folder)
            if not os.path.isdir(folder):
                raise Fault(errors.NOT_FOUND, f"There is no folder {os.fspath(folder)}.")

    async def _perform(self, bus: Bus, action: Action[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        timeout = kwargs.get("timeout")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= 1e8):
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        context = structs.replace(self.context, client=bus.name)
        caller = await profiles.identify(bus, OWNER, context)  # each time, since a profile may be edited
        with acting_for(caller):
            requester = Requester(bus, caller, context, lambda notice: log.warning("%s", notice))
            return await action(requester, *args, **kwargs)


class _ApprovalNotice(Watcher):
    def needs_approval(self, waiting: Waiting) -> None:
        log.warning("%s is waiting for `pipeyard approve %s`.", waiting.target, waiting.approval)


class BlockingConnections(_Connections):
    """A connection carries one request at a time, so calls that overlap each get their own."""

    def __init__(self, folder: PathLike | None, config: PathLike | None, profile: str | None) -> None:
        super().__init__(folder, config, profile)
        self._lock = threading.Lock()
        self._idle: list[Client] = []
        self._pid = os.getpid()

    def run(self, action: Action[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        client = self._take()
        try:
            return client.run(lambda bus: self._perform(bus, action, *args, **kwargs))
        except BaseException as error:
            if not isinstance(error, Fault):
                client.close()  # its request may still be open
            raise
        finally:
            self._idle.append(client)

    def _take(self) -> Client:
        if self._pid != os.getpid():  # the connections are the parent's
            self._lock, self._idle, self._pid = threading.Lock(), [], os.getpid()
        with self._lock:
            return self._idle.pop() if self._idle else Client(OWNER, _ApprovalNotice())

    def close(self) -> None:
        while self._idle:
            self._take().close()


class AsyncConnection(_Connections):
    """One connection carries all calls. It belongs to the event loop that last used it."""

    _client: "AsyncClient | None" = None
    _loop: "asyncio.AbstractEventLoop | None" = None

    async def run(self, action: Action[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio  # late, since users of the blocking client need not pay for it

        from ...bus.aclient import AsyncClient

        loop = asyncio.get_running_loop()
        if not self._client or self._loop is not loop:
            if self._client and self._loop and self._loop.is_running():
                raise RuntimeError("This AsyncYard is in use on another event loop. Make one for each.")
            self.close()
            self._client, self._loop = AsyncClient(OWNER), loop
        return await self._perform(self._client, action, *args, **kwargs)

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

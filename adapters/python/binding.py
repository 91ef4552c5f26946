"""How an action becomes a method of the blocking client, or of the one for asyncio."""

import inspect
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from msgspec import structs

from ...bus import errors
from ...bus.client import Client, Watcher
from ...bus.context import Context
from ...bus.contracts import profiles
from ...bus.contracts.turns import Agent
from ...bus.errors import Fault
from ...bus.operation import Bus
from ...bus.origin import acting_for
from ...bus.wire import OWNER, Waiting
from ..actions.requester import Action, Requester

if TYPE_CHECKING:
    import asyncio

    from ...bus.aclient import AsyncClient

P = ParamSpec("P")
T = TypeVar("T")
PathLike = str | os.PathLike[str]

_log = logging.getLogger("pipeyard")


class _Connections:
    """Whose requests these are and where they run, as fixed when the client was made."""

    def __init__(self, folder: PathLike | None, config: PathLike | None, profile: str | None) -> None:
        self._context = Context.current("", None if config is None else os.path.abspath(config))
        self._context.profile = profile
        if folder is not None:
            self._context.cwd = os.path.realpath(folder)
            if not os.path.isdir(folder):
                raise Fault(errors.NOT_FOUND, f"There is no folder {os.fspath(folder)}.")

    async def _perform(self, bus: Bus, action: Action[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        timeout = kwargs.get("timeout")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= 1e8):
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        context = structs.replace(self._context, client=bus.name)
        caller = await profiles.identify(bus, OWNER, context)  # each time, since a profile may be edited
        with acting_for(caller):
            asker = Requester(bus, caller, context, lambda notice: _log.warning("%s", notice))
            return await action(asker, *args, **kwargs)


class _ApprovalNotice(Watcher):
    def needs_approval(self, waiting: Waiting) -> None:
        _log.warning("%s is waiting for `pipeyard approve %s`.", waiting.target, waiting.approval)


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


class Part:
    """A group of methods of the blocking client."""

    def __init__(self, connections: BlockingConnections) -> None:
        self._connections = connections


class AsyncPart:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connections = connection


def blocking(action: Action[P, T]) -> Callable[Concatenate[Any, P], T]:
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._connections.run(action, *args, **kwargs)

    _describe(method, action)
    return method


def awaited(action: Action[P, T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._connections.run(action, *args, **kwargs)

    _describe(method, action)
    return method


def blocking_for_session(action: Action[Concatenate[str, P], T]) -> Callable[Concatenate[Any, P], T]:
    """For an action whose first argument is a session's name."""

    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._connections.run(action, self.name, *args, **kwargs)

    _describe(method, action, bound=2)
    return method


def awaited_for_session(
    action: Action[Concatenate[str, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._connections.run(action, self.name, *args, **kwargs)

    _describe(method, action, bound=2)
    return method


def blocking_creating(
    action: Action[P, Agent], session: Callable[[BlockingConnections, str], T]
) -> Callable[Concatenate[Any, P], T]:
    """For an action that makes a session, which the method then gives as an object."""

    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        agent: Agent = self._connections.run(action, *args, **kwargs)
        return session(self._connections, agent.name or agent.id)

    _describe(method, action, returns=session)
    return method


def awaited_creating(
    action: Action[P, Agent], session: Callable[[AsyncConnection, str], T]
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        agent: Agent = await self._connections.run(action, *args, **kwargs)
        return session(self._connections, agent.name or agent.id)

    _describe(method, action, returns=session)
    return method


def _describe(
    method: Callable[..., object], action: Callable[..., object], *, bound: int = 1, returns: object = None
) -> None:
    """For `help`, and for frameworks that make a tool of a function. `bound` arguments are not the caller's."""
    signature = inspect.signature(action)
    signature = signature.replace(return_annotation=returns or signature.return_annotation)
    arguments = list(signature.parameters.values())[bound:]
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = signature.replace(parameters=[own, *arguments])
    method.__name__ = method.__qualname__ = action.__name__
    method.__doc__ = action.__doc__

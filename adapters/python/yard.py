"""`Yard` and `AsyncYard`, with a method for each action. `ops/client_types.py` writes their types to `yard.pyi`."""

from collections.abc import Callable
from inspect import Parameter
from typing import Any, ClassVar, Self

from ..actions.catalog import OFFERS
from ..actions.requester import Offer
from .connections import AsyncConnection, BlockingConnections, PathLike


class _Part:
    def __init__(self, connections: Any) -> None:
        self._connections = connections


class _Session(_Part):
    def __init__(self, connections: Any, name: str) -> None:
        super().__init__(connections)
        self.name = name

    def __repr__(self) -> str:
        return f"<session {self.name}>"


class Session(_Session):
    """One agent session. `name` is what requests find it by."""


class AsyncSession(_Session):
    """A `Session` of an `AsyncYard`."""


class _Agents(_Part):
    def __getitem__(self, name: str) -> _Session:
        """A session that exists already, by its name or ID."""
        kind = AsyncSession if isinstance(self._connections, AsyncConnection) else Session
        return kind(self._connections, name)


class _Yard(_Part):
    _connect: ClassVar[type[BlockingConnections | AsyncConnection]]

    def __init__(
        self, folder: PathLike | None = None, *, config: PathLike | None = None, profile: str | None = None
    ) -> None:
        super().__init__(self._connect(folder, config, profile))

    def close(self) -> None:
        """Disconnect. The supervisor, its servers and its agents go on."""
        self._connections.close()


class Yard(_Yard):
    """Pipeyard from Python. Every method raises Fault if it fails. Threads may share one.

    Work runs in `folder`, by default the working directory, with the environment as it is now. `config` names
    a file instead of the nearest pipes.json, and `profile` one whose limits then apply.
    """

    _connect = BlockingConnections

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncYard(_Yard):
    """`Yard`, for asyncio. It serves one event loop at a time. Cancelling a call cancels its work."""

    _connect = AsyncConnection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def _method(offer: Offer, *, is_async: bool, of_session: bool = False) -> Callable[..., Any]:
    def start(part: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return part._connections.run(offer.action, *([part.name] if of_session else []), *args, **kwargs)

    def result(part: Any, value: Any) -> Any:
        return part[value.name] if offer.name == "agents.create" else value

    def blocking(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return result(self, start(self, args, kwargs))

    async def awaited(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return result(self, await start(self, args, kwargs))

    # For `help`, and for frameworks that make a tool of a function.
    method, arguments = (
        awaited if is_async else blocking,
        list(offer.signature.parameters.values())[of_session:],
    )
    signature = offer.signature.replace(parameters=[Parameter("self", Parameter.POSITIONAL_ONLY), *arguments])
    if offer.name == "agents.create":
        signature = signature.replace(return_annotation=AsyncSession if is_async else Session)
    vars(method)["__signature__"], method.__doc__ = signature, offer.description
    method.__name__ = method.__qualname__ = offer.name.rpartition(".")[2]
    return method


def _add_methods(yard: type[_Yard], session: type[_Session]) -> None:
    """`agents.stop` becomes `yard.agents.stop(name)`, and as it begins with a name, also `session.stop()`."""
    groups: dict[str, type] = {"": yard}
    for offer in OFFERS.values():
        group, _, name = offer.name.rpartition(".")
        if group not in groups:
            groups[group] = kind = type(group.title(), (_Agents if group == "agents" else _Part,), {})
            setattr(yard, group, property(lambda self, kind=kind: kind(self._connections)))
        setattr(groups[group], name, _method(offer, is_async=yard is AsyncYard))
        if offer.is_of_session:
            setattr(session, name, _method(offer, is_async=yard is AsyncYard, of_session=True))


_add_methods(Yard, Session)
_add_methods(AsyncYard, AsyncSession)

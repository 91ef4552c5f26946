"""What every action is given, and how a single operation becomes an action."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar

from msgspec import NODEFAULT, Meta, structs

from ...bus import codec
from ...bus.context import Context
from ...bus.operation import Bus, NoteT, Operation, ReplyT, RequestT
from ...bus.wire import Caller

P = ParamSpec("P")
T = TypeVar("T")

Data = str | bytes  # in JSON, always a string
Timeout = Annotated[float, Meta(gt=0, le=1e8, description="Seconds")] | None
Wait = Annotated[float, Meta(ge=0, le=1e8, description="Seconds")]
Count = Annotated[int, Meta(ge=1, le=10**9)]
RequestId = Annotated[str, Meta(description="Run at most once; the same ID replays the outcome")] | None


@dataclass(frozen=True)
class Requester:
    bus: Bus
    caller: Caller
    context: Context
    say: Callable[[str], None]  # hears warnings, which are no part of a result

    @property
    def is_owner(self) -> bool:
        return self.caller.role == "owner" and not self.caller.profiles


Action = Callable[Concatenate[Requester, P], Coroutine[Any, Any, T]]


def as_bytes(data: Data) -> bytes:
    if not isinstance(data, Data):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(f"The text must be a str or bytes, not {type(data).__name__}.")
    return data if isinstance(data, bytes) else codec.to_bytes(data)


def action_of(
    operation: Operation[RequestT, ReplyT, NoteT], request: Callable[P, RequestT], doc: str
) -> Action[P, ReplyT]:
    """The action whose arguments are the fields of an operation's request."""

    async def action(asker: Requester, *args: P.args, **kwargs: P.kwargs) -> ReplyT:
        return (await asker.bus.ask(operation(request(*args, **kwargs)))).value

    kind: Any = operation.request
    factories = {
        f.name: f.default_factory for f in structs.fields(kind) if f.default_factory is not NODEFAULT
    }
    fields = [
        field.replace(default=factories[name]()) if name in factories else field
        for name, field in inspect.signature(request).parameters.items()
    ]
    first = inspect.Parameter("asker", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(action)["__signature__"] = inspect.Signature([first, *fields], return_annotation=operation.reply)
    action.__doc__ = doc
    return action

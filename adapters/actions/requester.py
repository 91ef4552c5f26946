"""What every action is given, and how one is offered."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from ...bus import codec
from ...bus.context import Context
from ...bus.contracts import procedures
from ...bus.operation import Bus, NoteT, Operation, ReplyT, RequestT
from ...bus.wire import Caller

P = ParamSpec("P")
T = TypeVar("T")

Data = str | bytes  # in JSON, always a string


@dataclass(frozen=True)
class Requester:
    bus: Bus
    caller: Caller
    context: Context
    say: Callable[[str], None]  # hears warnings, which are no part of a result

    @property
    def is_owner(self) -> bool:
        return self.caller.role == "owner" and not self.caller.profiles

    async def ask(
        self,
        op: Operation[RequestT, ReplyT, NoteT],
        request: RequestT,
        request_id: str | None = None,
        timeout: float | None = None,
    ) -> ReplyT:
        return (
            await procedures.perform(
                self.bus, op, request, self.context, request_id=request_id, timeout=timeout
            )
        ).value


Action = Callable[Concatenate[Requester, P], Coroutine[Any, Any, T]]
# Only Python has it; or the JSON API does too, for every caller or for the owner alone.
Reach = Literal["python", "api", "owner's api"]


@dataclass(frozen=True)
class Offer:
    name: str  # such as `agents.send`
    action: Action[..., Any]
    reach: Reach
    description: str
    signature: inspect.Signature  # without the requester
    leading: tuple[str, ...]  # the arguments that JavaScript takes by position
    withheld: tuple[str, ...]  # from the JSON API, as they would let a request choose what runs, or where

    @property
    def is_of_session(self) -> bool:
        return (
            self.name.startswith("agents.") and self.leading[:1] == ("name",) and self.name != "agents.create"
        )


WRITTEN: list[Offer] = []


def offered(
    name: str, reach: Reach = "api", withheld: tuple[str, ...] = ()
) -> Callable[[Action[P, T]], Action[P, T]]:
    def enter(action: Action[P, T]) -> Action[P, T]:
        signature = inspect.signature(action)
        _, *arguments = signature.parameters.values()
        leading = tuple(argument.name for argument in arguments if argument.kind != argument.KEYWORD_ONLY)
        description = " ".join((action.__doc__ or "").split())
        WRITTEN.append(
            Offer(
                name, action, reach, description, signature.replace(parameters=arguments), leading, withheld
            )
        )
        return action

    return enter


def as_bytes(data: Data) -> bytes:
    if not isinstance(data, Data):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise TypeError(f"The text must be a str or bytes, not {type(data).__name__}.")
    return data if isinstance(data, bytes) else codec.to_bytes(data)

"""Every action, by its name."""

from inspect import Parameter, Signature, signature
from pathlib import PurePath
from typing import Any

from ...bus.arguments import RequestId, Timeout, declared
from ...bus.contracts.catalog import OPERATIONS
from ...bus.operation import OWNERS, Operation
from . import agents, oversight, pi, pipes, report, servers, workers  # noqa: F401  # pyright: ignore[reportUnusedImport]
from .requester import WRITTEN, Offer, Requester


def _plain(value: object) -> object:
    return str(value) if isinstance(value, PurePath) else value


def _derived(op: Operation[Any, Any, Any]) -> Offer:
    async def action(requester: Requester, *args: Any, timeout: float | None = None, **kwargs: Any) -> Any:
        request_id = kwargs.pop("request_id", None) if op.takes_id else None
        named = {name: _plain(value) for name, value in kwargs.items()}
        return await requester.ask(op, op.request(*map(_plain, args), **named), request_id, timeout)

    arguments = {argument.name: argument for argument in declared(op.request)}
    parameters = [
        Parameter(name, p.kind, annotation=a.type, default=Parameter.empty if a.required else a.default)
        for name, p in signature(op.request).parameters.items()
        if (a := arguments[name])
    ]
    envelope = {"request_id": RequestId, "timeout": Timeout} if op.takes_id else {"timeout": Timeout}
    parameters += (
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in envelope.items()
    )
    return Offer(
        op.name,
        action,
        "python" if op.offered == "python" else "owner's api" if op.permission == OWNERS else "api",
        op.description,
        Signature(parameters, return_annotation=op.reply),
        leading=tuple(name for name, argument in arguments.items() if argument.required),
        withheld=tuple(name for name, argument in arguments.items() if argument.traits.offered != "anyone"),
    )


_ALL = [*(_derived(op) for op in OPERATIONS.values() if op.offered), *WRITTEN]
OFFERS = {offer.name: offer for offer in sorted(_ALL, key=lambda offer: offer.name)}

"""The arguments of a `distill` node."""

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from ...bus import errors
from ...bus.codec import Json
from ...bus.contracts.pipe import Handoff
from ...bus.errors import Fault
from .fit import DEFAULT_BUDGET, HANDOFF_PROSE_BUDGET, distill


class Options(Struct, forbid_unknown_fields=True):
    budget: int = DEFAULT_BUDGET
    focus: str = ""
    kind: str = "auto"


class Fitting(Options):
    """With what a handoff adds, which no node can set."""

    task: str = ""
    prose_budget: int = 0


def options_from(arguments: Json) -> Options:
    try:
        options = msgspec.convert(arguments, Options, strict=False)
        distill("", ref="", budget=options.budget, focus=options.focus, kind=options.kind)
    except ValueError as error:
        raise Fault(errors.INVALID_CONFIG, f"Bad arguments for distill: {str(error).rstrip('.')}.") from None
    return options


def fitting(arguments: Json, handoff: Handoff | None) -> Fitting:
    """A handoff's own focus and budget come before the node's."""
    if not handoff:
        return Fitting(**asdict(options_from(arguments)))
    arguments = arguments | ({"focus": handoff.focus} if handoff.focus else {})
    arguments |= {} if handoff.budget is None else {"budget": handoff.budget}
    prose_budget = 0 if "budget" in arguments else HANDOFF_PROSE_BUDGET
    return Fitting(**asdict(options_from(arguments)), task=handoff.task, prose_budget=prose_budget)

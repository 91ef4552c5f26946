"""The arguments of a `distill` node."""

import msgspec
from msgspec import Struct

from ...bus import errors
from ...bus.codec import Json
from ...bus.errors import Fault
from . import DEFAULT_BUDGET, distill


class Options(Struct, forbid_unknown_fields=True):
    budget: int = DEFAULT_BUDGET
    focus: str = ""
    kind: str = "auto"


def options_from(arguments: Json) -> Options:
    try:
        options = msgspec.convert(arguments, Options, strict=False)
        distill("", ref="", budget=options.budget, focus=options.focus, kind=options.kind)
    except ValueError as error:
        raise Fault(errors.INVALID_CONFIG, f"Bad arguments for distill: {str(error).rstrip('.')}.") from None
    return options

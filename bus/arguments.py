"""What a declaration says of each argument. Surfaces, digests and the history all read it from here."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from msgspec import NODEFAULT, Meta, Struct, structs

from .codec import Json

# The `subject` names the session or FIFO. Of an `input`, which a pipe may be there to redact, the history keeps
# only the size. What is `incidental` says how a request travels, so a replay may differ in it.
Role = Literal["plain", "subject", "sender", "receiver", "input", "incidental"]
# The JSON API takes no argument that names a `place`, and only Python and the shell one that is the `owner`'s.
Offered = Literal["anyone", "place", "owner"]

Count = Annotated[int, Meta(ge=1, le=10**9)]
Seconds = Annotated[float, Meta(ge=0, le=1e8, description="Seconds")]
Timeout = Annotated[float, Meta(gt=0, le=1e8, description="Seconds")] | None
Duration = str | float | None  # such as 90m or `none`, or else seconds
RequestId = Annotated[str, Meta(description="Run at most once; the same ID replays the outcome")] | None


class Traits(NamedTuple):
    help: str = ""
    role: Role = "plain"
    offered: Offered = "anyone"
    flag: str = ""  # at the shell, where that is not its name. `NAME`, without dashes, is positional
    metavar: str = ""
    tool_name: str = ""  # in an MCP tool, where that is not its name
    completes: str = ""  # the function of `adapters/cli/completion.py` that offers values


def arg(
    help: str = "",
    role: Role = "plain",
    *,
    offered: Offered = "anyone",
    flag: str = "",
    metavar: str = "",
    tool_name: str = "",
    completes: str = "",
) -> Meta:
    """For a field's annotation, as in `name: Annotated[str, arg("the session", "subject")]`."""
    return Meta(extra={"traits": Traits(help, role, offered, flag, metavar, tool_name, completes)})


INPUT, INCIDENTAL, SUBJECT = arg(role="input"), arg(role="incidental"), arg(role="subject")
SENDER, RECEIVER = arg(role="sender"), arg(role="receiver")


class Argument(NamedTuple):
    name: str
    key: str  # in JSON
    type: Any
    default: Any  # NODEFAULT if it must be given
    traits: Traits

    @property
    def required(self) -> bool:
        return self.default is NODEFAULT


@cache
def declared(kind: type) -> list[Argument]:
    """The arguments of a type of request. One that is no struct has none."""
    return list(map(_argument, structs.fields(kind))) if issubclass(kind, Struct) else []


def _argument(field: structs.FieldInfo) -> Argument:
    kind, traits = field.type, Traits()
    if get_origin(kind) is Annotated:
        kind, *notes = get_args(kind)
        for note in notes:
            if note.extra:
                traits = note.extra["traits"]
            else:
                kind = Annotated[kind, note]
    factory: Callable[[], object] | Any = field.default_factory
    default = field.default if factory is NODEFAULT else factory()
    return Argument(field.name, field.encode_name, kind, default, traits)


def chosen(request: object) -> Json:
    """What a request asks for. Defaults are left out, so that a new argument changes no stored digest."""
    given = ((a, getattr(request, a.name)) for a in declared(type(request)) if a.traits.role != "incidental")
    return {argument.name: value for argument, value in given if value != argument.default}


def subject_of(request: object) -> str:
    return next(getattr(request, a.name) for a in declared(type(request)) if a.traits.role == "subject")

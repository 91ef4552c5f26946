"""How a caller comes by its profiles: by name, from its environment, or by an HTTP token."""

import hashlib
from functools import lru_cache
from typing import Annotated

from msgspec import Struct, field, structs

from ..arguments import INPUT, arg
from ..context import LIMITS_VARIABLE, Context, Stamp
from ..operation import OWNERS, Bus, Empty, Operation
from ..origin import acting_for
from ..system import launch
from ..system.text import one_line
from ..wire import Caller
from .directory import SERVICE

AS_VARIABLE = "PIPEYARD_AS"
DEFAULT_PROFILE = "default"
TOKEN_PREFIX = "pipeyard_"


class Identify(Struct, omit_defaults=True):
    """Add profiles to the request's own caller. The context names them, in `profile` and in its environment."""

    token: str | None = None  # the SHA-256 of an HTTP token, in hex
    or_default: bool = False  # an MCP client, which gets the profile `default` if it has no other


class Identity(Struct):
    """It holds until one of the stamps changes."""

    caller: Caller
    stamps: dict[str, Stamp] = field(default_factory=dict[str, Stamp])


class Token(Struct):
    name: str
    profile: str
    created_at: float


class NewToken(Struct):
    """The secret stays with whoever made it."""

    name: str
    profile: str
    digest: Annotated[str, INPUT]


class Revoke(Struct):
    """End a token. Running servers refuse it from its next request on."""

    name: Annotated[str, arg("from `pipeyard tokens list`")]


IDENTIFY = Operation(SERVICE, "identify", Identify, Identity, repeat=1)
CREATE_TOKEN = Operation(
    SERVICE, "tokens.create", NewToken, Token, changes="command", repeat=1, permission=OWNERS
)
TOKENS = Operation(
    SERVICE,
    "tokens.list",
    Empty,
    list[Token],
    help="List the tokens that stand for profiles.",
    repeat=1,
    permission=OWNERS,
    offered="python",
    command="tokens list",
)
REVOKE_TOKEN = Operation(
    SERVICE,
    "tokens.revoke",
    Revoke,
    Token,
    changes="command",
    within=None,
    permission=OWNERS,
    offered="python",
    command="tokens revoke",
)


def token_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def in_session(caller: Caller, context: Context) -> Caller:
    """A process that an agent session started says so, and then cannot answer approvals."""
    session = context.env.get(launch.SESSION)
    return structs.replace(caller, session=one_line(session, 256)) if session else caller


def known_as(caller: Caller, name: object) -> Caller:
    """An MCP client with no profile and no session goes by the name that it gives. That earns it no right."""
    if caller.profiles or caller.session or not (name and isinstance(name, str)):
        return caller
    return _renamed(caller, name[:1000])


@lru_cache(maxsize=256)  # it is asked at every call
def _renamed(caller: Caller, name: str) -> Caller:
    return structs.replace(caller, name=one_line(name, 100))


def names_a_profile(context: Context) -> bool:
    return context.profile is not None or bool(
        context.env.get(AS_VARIABLE) or context.env.get(LIMITS_VARIABLE)
    )


async def identify(bus: Bus, caller: Caller, context: Context) -> Caller:
    """`caller`, with every limit that applies to it. Nothing is sent for one that names no profile."""
    caller = in_session(caller, context)
    if not names_a_profile(context):
        return caller
    with acting_for(caller):
        return (await bus.ask(IDENTIFY(Identify(), context))).value.caller

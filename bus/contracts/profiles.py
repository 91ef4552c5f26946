"""How a caller comes by its profiles: by name, from its environment, or by an HTTP token."""

from msgspec import Struct, field, structs

from ..context import LIMITS_VARIABLE, Context, Stamp, stamp
from ..operation import OWNERS, Bus, Operation
from ..origin import acting_for
from ..wire import Caller
from .directory import SERVICE

AS_VARIABLE = "PIPEYARD_AS"
SESSION_VARIABLE = "PIPEYARD_SESSION"
DEFAULT_PROFILE = "default"


class Identify(Struct, omit_defaults=True):
    """Add profiles to the request's own caller. Those that the context's environment names always apply."""

    context: Context
    profile: str | None = None  # as given with --as
    token: str | None = None  # the SHA-256 of an HTTP token, in hex
    or_default: bool = False  # an MCP client, which gets the profile `default` if it has no other


class Identity(Struct):
    caller: Caller
    stamps: dict[str, Stamp] = field(default_factory=dict[str, Stamp])

    @property
    def is_current(self) -> bool:
        return all(stamp(path) == known for path, known in self.stamps.items())


class Token(Struct):
    name: str
    profile: str
    created_at: float


class NewToken(Struct):
    """The secret stays with whoever made it."""

    context: Context
    name: str
    profile: str
    digest: str


class TokenName(Struct):
    name: str = ""


IDENTIFY = Operation(SERVICE, "identify", Identify, Identity, repeat=1)
CREATE_TOKEN = Operation(SERVICE, "create_token", NewToken, Token, repeat=1, permission=OWNERS)
TOKENS = Operation(SERVICE, "tokens", TokenName, list[Token], repeat=1, permission=OWNERS)
REVOKE_TOKEN = Operation(SERVICE, "revoke_token", TokenName, Token, permission=OWNERS)


async def identify(bus: Bus, caller: Caller, wish: Identify, timeout: float | None = None) -> Identity:
    """`caller`, with every limit that applies to it. Nothing is sent for one that names no profile."""
    env = wish.context.env
    caller = structs.replace(caller, session=env.get(SESSION_VARIABLE, "")[:256] or caller.session)
    is_named = wish.profile is not None or wish.token or env.get(AS_VARIABLE) or env.get(LIMITS_VARIABLE)
    if not (is_named or wish.or_default):
        return Identity(caller)
    with acting_for(caller):
        return (await bus.ask(IDENTIFY(wish, timeout=timeout))).value

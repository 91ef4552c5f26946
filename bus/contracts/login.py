"""The login worker, of which each login has its own."""

from ..operation import OWNERS, PER_INSTANCE, Operation
from ..wire import Route
from .directory import Lookup


def route_for(client: str) -> Route:
    return Route(f"login:{client}", "login", "login", client=client)


# A note carries the address to open. The reply is the server's route.
LOGIN = Operation(
    PER_INSTANCE, "login", Lookup, Route, str, changes="command", timeout=330, permission=OWNERS
)
LOGOUT = Operation(
    PER_INSTANCE, "logout", Lookup, Route, str, changes="command", timeout=330, permission=OWNERS
)

"""Which view a client gets."""

from collections.abc import Callable

import msgspec

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from .view import Say, View, once, say

# Makes the view of one client, from the server's name in the URL, if any, and a name for the client.
MakeView = Callable[[str | None, str], View]


def views(bus: AsyncClient, context: Context, only: str | None, say: Say = say) -> MakeView:
    """`say` takes notices for the user. All views on one bus client share their lookups and watches."""
    say = once(say)

    def make(server: str | None, session: str) -> View:
        own = msgspec.structs.replace(context, session=session)
        if only and server not in (None, only):
            raise errors.unknown("server", str(server), [only])
        if name := server or only:
            from .single import ServerView

            return ServerView(bus, own, name, say)
        from .combined import CombinedView

        return CombinedView(bus, own, say)

    return make

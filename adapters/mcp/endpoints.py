"""Which view a client gets."""

import os
from collections.abc import Callable

import msgspec

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import mcp
from ...bus.errors import Fault
from ...bus.system import paths
from .view import Say, View, once, say

# Makes the view of one client, from the server's name in the URL, if any, and a name for the client.
MakeView = Callable[[str | None, str], View]


def served_context(bus: AsyncClient, config: str | None, owner: str | None = None) -> Context:
    if os.environ.get(mcp.UPSTREAM_VARIABLE) == paths.state_id():
        message = "This Pipeyard was started as one of its own servers, which would be a loop."
        raise Fault(
            errors.INVALID_CONFIG, f"{message} Remove that entry, or give it a PIPEYARD_HOME of its own."
        )
    context = Context.current(bus.name, config, served=True)
    context.model, context.owner = True, owner and context.path(owner)
    if context.named_config and not os.path.exists(context.named_config):
        raise Fault(errors.INVALID_CONFIG, f"There is no config file {context.named_config}.")
    if context.owner and not os.path.exists(context.owner):
        raise Fault(errors.INVALID_CONFIG, f"There is no owner file {context.owner}.")
    return context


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

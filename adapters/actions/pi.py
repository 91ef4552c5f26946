"""What only Pi sessions can do. Creating, prompting, stopping and deleting them is in `agents`."""

from typing import Literal, TypeVar

from ...bus.codec import Json
from ...bus.contracts import flows, sessions
from ...bus.contracts.sessions import SessionsQuery, Target
from .requester import Count, Requester, RequestId, Timeout

OutcomeT = TypeVar("OutcomeT", bound=sessions.Outcome)


def _succeeded(outcome: OutcomeT) -> OutcomeT:
    if failure := outcome.failure():
        raise failure
    return outcome


async def listing(
    asker: Requester, query: str = "", *, offset: int = 0, limit: int = 30
) -> sessions.SessionPage:
    """Pi's sessions, named or not, newest first. `query` is part of a title, folder or ID."""
    return (await asker.bus.ask(sessions.LIST(SessionsQuery(asker.context, query, offset, limit)))).value


async def read(
    asker: Requester,
    id: str,
    *,
    view: Literal["context", "tail", "overview", "summary", "raw"] = "context",
    query: str | None = None,
    limit: Count | None = None,
) -> list[Json]:
    """A session's own entries, oldest first. This never starts Pi."""
    wanted: Json = {"session_id": id, "view": view, "query": query, "limit": min(limit or 50, 50)}
    return await flows.read_session(asker.bus, asker.context, wanted | {"max_chars": 32768}, limit, asker.say)


async def bash(
    asker: Requester, id: str, command: str, *, request_id: RequestId = None, timeout: Timeout = None
) -> sessions.ShellRun:
    """Run a shell command in a session, which records it. Its `exit_code` is yours to look at."""
    order = sessions.BASH(sessions.ShellCommand(asker.context, id, command, request_id), timeout=timeout)
    return _succeeded((await asker.bus.ask(order)).value)


async def trash(asker: Requester) -> list[sessions.TrashRow]:
    """The sessions that were deleted, and can be restored."""
    return (await asker.bus.ask(sessions.TRASH(SessionsQuery(asker.context)))).value.sessions


async def restore(asker: Requester, id: str, *, request_id: RequestId = None) -> sessions.Filed:
    """Bring a session back from the trash, by its ID or its restore token."""
    return _succeeded((await asker.bus.ask(sessions.RESTORE(Target(asker.context, id, request_id)))).value)


async def release(asker: Requester, id: str) -> sessions.Resumable:
    """Let go of a session, and bar resuming it."""
    return (await asker.bus.ask(sessions.RELEASE(Target(asker.context, id)))).value


async def reset(asker: Requester, id: str) -> sessions.Resumable:
    """Allow a released session to be resumed."""
    return (await asker.bus.ask(sessions.RESET(Target(asker.context, id)))).value

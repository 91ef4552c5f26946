"""What only Pi sessions can do. Creating, prompting, stopping and deleting them is in `agents`."""

from typing import Literal

from ...bus.arguments import Count, RequestId, Timeout
from ...bus.codec import Json
from ...bus.contracts import pi_api, procedures
from .pi_receipts import PiChanges, succeeded
from .requester import Requester, offered


@offered("pi.read", "python")
async def read(
    requester: Requester,
    id: str,
    *,
    view: Literal["context", "tail", "overview", "summary", "raw"] = "context",
    query: str | None = None,
    limit: Count | None = None,
) -> list[Json]:
    """A session's own entries, oldest first. This never starts Pi."""
    wanted: Json = {"session_id": id, "view": view, "query": query, "limit": min(limit or 50, 50)}
    return await procedures.read_session(
        requester.bus, requester.context, wanted | {"max_chars": 32768}, limit, requester.say
    )


@offered("pi.bash", "python")
async def bash(
    requester: Requester, id: str, command: str, *, request_id: RequestId = None, timeout: Timeout = None
) -> pi_api.ShellRun:
    """Run a shell command in a session, which records it. Its `exit_code` is yours to look at."""
    changes = PiChanges(requester.bus, requester.context, request_id, timeout)
    return succeeded(await changes.make(pi_api.BASH, pi_api.ShellCommand(id, command)))


@offered("pi.restore", "python")
async def restore(requester: Requester, id: str, *, request_id: RequestId = None) -> pi_api.Filed:
    """Bring a session back from the trash, by its ID or its restore token."""
    return succeeded(
        await PiChanges(requester.bus, requester.context, request_id).make(pi_api.RESTORE, pi_api.Restore(id))
    )

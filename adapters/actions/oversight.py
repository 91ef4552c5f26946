"""The owner's view and word: approvals, originals and tokens."""

import secrets

from ...bus import codec, errors
from ...bus.contracts import approvals, pipe, profiles
from ...bus.errors import Fault
from .requester import Requester, offered


@offered("approvals.list", "owner's api")
async def waiting(requester: Requester, id: str = "") -> list[approvals.Approval]:
    """What waits for approval. Long arguments are whole only when one is asked for by its ID."""
    try:
        return await requester.ask(approvals.LIST, approvals.ApprovalsQuery(id))
    except Fault as fault:
        if fault.code != errors.NOT_RUNNING or id:
            raise
        return []


@offered("approvals.approve", "owner's api")
async def approve(
    requester: Requester, id: str, always: bool = False, answer: str | None = None
) -> approvals.Answered:
    """Approve what waits. `answer` is for a dialog that wants one."""
    return await requester.ask(approvals.APPROVE, approvals.Approve(id, always, answer))


@offered("approvals.deny", "owner's api")
async def deny(requester: Requester, id: str, reason: str = "") -> approvals.Answered:
    """Deny what waits, or end a standing approval."""
    return await requester.ask(approvals.DENY, approvals.Deny(id, reason))


@offered("peek", "owner's api")
async def peek(requester: Requester, ref: str) -> str:
    """The original of distilled text, for a person to read. Unlike `expand`, it leaves the savings as they are."""
    return codec.to_text((await requester.bus.ask(pipe.EXPAND(pipe.Expand(ref, counts=False)))).blob)


@offered("tokens.create", "python")
async def create_token(requester: Requester, name: str, profile: str | None = None) -> str:
    """A new bearer token, whose profile is by default the one of its name. Only its hash is stored."""
    secret = f"{profiles.TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
    digest = profiles.token_digest(secret)
    await requester.ask(profiles.CREATE_TOKEN, profiles.NewToken(name, profile or name, digest))
    return secret

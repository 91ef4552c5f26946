"""The owner's view and word: approvals, tokens and the history. Times are seconds since 1970."""

import hashlib
import secrets

from ...bus import codec, errors
from ...bus.contracts import approvals, journal, pipe, profiles
from ...bus.contracts.approvals import Approval, ApprovalsQuery
from ...bus.errors import Fault
from .requester import Requester, action_of


async def waiting(asker: Requester, id: str = "") -> list[Approval]:
    """What waits for approval. Long arguments are whole only when one is asked for by its ID."""
    try:
        return (await asker.bus.ask(approvals.LIST(ApprovalsQuery(id)))).value
    except Fault as fault:
        if fault.code != errors.NOT_RUNNING or id:
            raise
        return []


async def standing(asker: Requester) -> list[approvals.Standing]:
    """What has been approved for always."""
    return (await asker.bus.ask(approvals.STANDING(ApprovalsQuery()))).value


approve = action_of(
    approvals.APPROVE, approvals.Approve, "Approve what waits. `answer` is for a dialog that wants one."
)
deny = action_of(approvals.DENY, approvals.Deny, "Deny what waits, or end a standing approval.")

history = action_of(journal.QUERY, journal.Query, "The latest records. Pass `older` as `before` for more.")
follow = action_of(journal.FOLLOW, journal.Follow, "The records after a cursor. Pass `newer` as `after`.")
tree = action_of(journal.TREE, journal.TreeQuery, "One record, with its causes and all that it caused.")
usage = action_of(journal.USAGE, journal.UsageQuery, "The tokens and costs that agents have reported.")
savings = action_of(journal.SAVINGS, journal.SavingsQuery, "The pipes' balance sheet over time.")


async def peek(asker: Requester, ref: str) -> str:
    """The original of distilled text, for a person to read. Unlike `expand`, it leaves the savings as they are."""
    return codec.to_text((await asker.bus.ask(pipe.EXPAND(pipe.Expand(ref, counts=False)))).blob)


async def tokens(asker: Requester) -> list[profiles.Token]:
    """The bearer tokens that stand for profiles."""
    return (await asker.bus.ask(profiles.TOKENS(profiles.TokenName()))).value


async def create_token(asker: Requester, name: str, profile: str | None = None) -> str:
    """A new bearer token, whose profile is by default the one of its name. Only its hash is stored."""
    secret = f"{profiles.TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
    digest = hashlib.sha256(secret.encode()).hexdigest()
    await asker.bus.ask(
        profiles.CREATE_TOKEN(profiles.NewToken(asker.context, name, profile or name, digest))
    )
    return secret


async def revoke_token(asker: Requester, name: str) -> profiles.Token:
    """End a token. Running servers refuse it from its next request on."""
    return (await asker.bus.ask(profiles.REVOKE_TOKEN(profiles.TokenName(name)))).value

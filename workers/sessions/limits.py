"""Profiles and sessions: who may use a session, what binds a new one, and its budget of tokens."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tenacity import AsyncRetrying, retry_if_exception, wait_fixed

from ...bus import errors, origin, rules
from ...bus.aclient import AsyncClient
from ...bus.context import LIMITS_VARIABLE, Context, limits_of
from ...bus.contracts import approvals
from ...bus.contracts.approvals import Question
from ...bus.contracts.profiles import AS_VARIABLE
from ...bus.contracts.turns import Turn
from ...bus.errors import Fault
from ...bus.system.limits import limit
from ...bus.wire import Caller
from ..lib.config import profiles
from ..lib.config.loader import Config
from .access import Access
from .store import SessionRecord, SessionStore

_SIGN_OF_LIFE_SECONDS = 60


class Gate:
    """Only here is a name, an ID or the beginning of one known for what it is, so admission is asked from here."""

    def __init__(self, bus: AsyncClient, store: SessionStore) -> None:
        self._bus, self._store = bus, store

    def _target(self, session: str) -> str:
        known = self._store.sessions.get(session)
        return rules.named_target("agent", known.title if known else session)

    def hides(self, session: str) -> bool:
        return rules.is_denied(self._target(session))

    async def require_visible(self, access: Access, session: str) -> None:
        """Raises Fault if the caller is denied the session. Nobody is asked about looking at one."""
        if self.hides(session):
            await approvals.admit(self._bus, self._target(session), None, access.remaining)

    async def admit(self, access: Access, session: str, action: str, **details: object) -> None:
        """For what changes a session. Raises Fault."""
        shown = {"action": action} | {key: value for key, value in details.items() if value}
        await approvals.admit(self._bus, self._target(session), shown, access.remaining)


def for_new_session(context: Context) -> Caller | None:
    """Its creator's profiles, and the one that the context names. Raises Fault if that is no profile."""
    job = origin.CURRENT.get()
    bound = Caller().narrowed(job.caller.name, job.caller.profiles) if job else Caller()
    if context.profile is not None and all(profile.name != context.profile for profile in bound.profiles):
        bound = bound.narrowed(
            context.profile, profiles.find(Config(context, tolerant=True), context.profile)
        )
    return bound if bound.profiles else None


def environment(session: SessionRecord, env: dict[str, str]) -> dict[str, str]:
    """The environment of whoever starts the agent, with the session's own limits in place of theirs."""
    own = {name: value for name, value in env.items() if name not in (AS_VARIABLE, LIMITS_VARIABLE)}
    if not session.limits:
        return own
    names = dict.fromkeys(profile.name for profile in session.limits.profiles)
    return own | limits_of(session.limits) | {AS_VARIABLE: ",".join(names)}


async def watch_approvals(bus: AsyncClient, session: SessionRecord, held: Callable[[str], None]) -> None:
    """Until cancelled, `held` hears which target of the session's an `ask` rule holds back, or that none is."""
    with suppress(Fault):  # it is only for showing
        await bus.ask(approvals.WATCH_SESSION(approvals.InSession(session.id)), lambda note: held(note.value))


def tokens_in(turn: Turn) -> int:
    return (turn.usage.input_tokens or 0) + (turn.usage.output_tokens or 0) if turn.usage else 0


def tokens_used(store: SessionStore, session: SessionRecord) -> int | None:
    """None for a session without a budget, whose turns are not worth reading for this."""
    if session.token_budget is None:
        return None
    return sum(tokens_in(record.turn) for record in store.latest_turns(session.id, 1 << 31))


def overspending(store: SessionStore, session: SessionRecord) -> str | None:
    used = tokens_used(store, session)
    if used is None or used < (session.token_budget or 0):
        return None
    return f"{session.title} has used {used:,} tokens, and its budget is {session.token_budget:,}."


async def ask_to_overspend(
    bus: AsyncClient, session: SessionRecord, turn: Turn, reason: str, still_here: Callable[[], None]
) -> bool:
    """Whether the owner approved for always. Raises DENIED; other trouble is no answer, so it is asked again."""
    question = Question(
        target=rules.named_target("agent", session.title),
        arguments={"action": "send", "turn": turn.id, "text": turn.text},
        kind="budget",
        reason=reason,
        folder=session.scope or session.folder,
    )
    unanswered = retry_if_exception(lambda error: isinstance(error, Fault) and error.code != errors.DENIED)

    async def ask() -> approvals.Consent:
        retrying = AsyncRetrying(retry=unanswered, wait=wait_fixed(2))
        return await retrying(approvals.ask_owner, bus, question, limit("KEEP_SECONDS"))

    asking = asyncio.create_task(ask())
    try:
        # The question ends with this worker, which must not count as busy either, or no upgrade could begin.
        while not (await asyncio.wait([asking], timeout=_SIGN_OF_LIFE_SECONDS))[0]:
            still_here()
        return asking.result().always
    finally:
        asking.cancel()

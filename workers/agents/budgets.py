"""Budgets of tokens. A session's also covers the sessions that it has created, and theirs."""

from .store import SessionRecord, SessionStore, TurnRecord


class Budgets:
    def __init__(self, store: SessionStore) -> None:
        self._store = store
        self.running: dict[str, int] = {}  # by session: what its agent has reported, and is not yet stored

    def covering(self, session_id: str) -> list[SessionRecord]:
        """The sessions whose budgets this one spends."""
        sessions = self._store.sessions
        ids = (session_id, *sessions[session_id].creators) if session_id in sessions else ()
        return [sessions[id] for id in ids if id in sessions and sessions[id].token_budget]

    def used(self, holder: SessionRecord) -> int:
        return holder.tokens_used + sum(
            tokens for id, tokens in self.running.items() if any(s.id == holder.id for s in self.covering(id))
        )

    def spent(self, record: TurnRecord) -> tuple[SessionRecord, str] | None:
        """The session whose budget allows this turn no more, and a sentence that says so.

        A turn that the owner has let go past a spent budget may use as much again.
        """
        is_approved = "budget" in record.life.cleared
        own = record.tokens + self.running.get(record.session_id, 0)
        for holder in self.covering(record.session_id):
            budget, used = holder.token_budget or 0, self.used(holder)
            if (own if is_approved else used) >= budget:
                return holder, f"{holder.title} has used {used:,} tokens, and its budget is {budget:,}."
        return None

"""What a wait must know beside the turn that it ends with."""

from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager

from msgspec import structs

from ...bus import errors
from ...bus.contracts.turns import Turn
from ...bus.errors import Refused
from ...bus.system.text import one_line
from .store import SessionRecord, SessionStore

_MOST_LOOKED_BACK = 100


class Waits:
    """Which sessions wait for which. A ring of them would stand still all night, so its last wait is refused."""

    def __init__(self) -> None:
        self._waits: list[tuple[str, Callable[[], Iterable[SessionRecord]]]] = []

    @contextmanager
    def of(
        self, own: SessionRecord | None, awaited: Callable[[], Iterable[SessionRecord]]
    ) -> Generator[None]:
        """`awaited` gives the sessions that must still end a turn before this wait can end. Raises Fault."""
        if not own:
            yield
            return
        for session in awaited():
            if own.id in self._holding_up(session.id):
                whom = "itself" if session.id == own.id else f"{session.title}, which is waiting for it"
                message = (
                    f"A session cannot wait for {whom}, as it would never end. Anything it sent stays queued."
                )
                raise Refused(errors.INVALID_ARGUMENT, message)
        wait = (own.id, awaited)
        self._waits.append(wait)
        try:
            yield
        finally:
            self._waits.remove(wait)

    def _holding_up(self, session_id: str) -> set[str]:
        """The session, those that it waits for, and so on."""
        found, unseen = set[str](), {session_id}
        while unseen:
            found |= unseen
            unseen = {s.id for waiter, awaited in self._waits if waiter in unseen for s in awaited()} - found
        return found


def with_earlier_failures(store: SessionStore, last: Turn) -> Turn:
    """The turn, with a notice for each that went wrong since the inbox was last empty. A good answer hides them."""
    notices, later = list[str](), last
    for _ in range(_MOST_LOOKED_BACK):
        earlier = store.turn_before(later)
        if not earlier or not earlier.ended_at or earlier.ended_at <= later.queued_at:
            break
        if earlier.state not in ("done", "stopped") and (failure := earlier.failure()):
            notices.insert(0, f'Before this, on "{one_line(earlier.text[:200], 60)}": {failure.message}')
        later = earlier
    return structs.replace(last, notices=[*notices, *last.notices])

"""Writes to the store from a thread, in order, so that a slow disk holds up only those who wait for it."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from ..bus.errors import Fault
from ..bus.wire import Error, Frames, Memo, Route, Ticket
from .core.state import Holder, Receipt
from .store import Store

Written = asyncio.Future[Fault | None]  # ends when the write has, with its failure if it failed

_STALLED_SECONDS = 10


@dataclass(slots=True)
class _Unwritten:
    """A receipt as it will be once its last write has ended."""

    found: Receipt | None
    written: Written


class Recorder:
    def __init__(self, store: Store, complain: Callable[[Fault], None]) -> None:
        self._store, self._complain = store, complain
        self._thread = ThreadPoolExecutor(1, "store")
        self._receipts: dict[tuple[str, str], _Unwritten] = {}
        self._places: dict[str, Written] = {}
        self._pending: dict[Written, float] = {}  # each with its start, oldest first
        self.epoch = store.epoch

    def _track(self, write: Written) -> Written:
        def ended(_: Written) -> None:
            del self._pending[write]
            if fault := write.result():
                self._complain(fault)

        self._pending[write] = time.monotonic()
        write.add_done_callback(ended)
        return write

    def _submit(self, write: Callable[..., object], *arguments: object) -> Written:
        return asyncio.get_running_loop().run_in_executor(self._thread, _attempt, write, *arguments)

    def _expect(self, ticket: Ticket, found: Receipt | None, write: Written) -> Written:
        key, unwritten = (ticket.caller, ticket.id), _Unwritten(found, self._track(write))
        self._receipts[key] = unwritten
        write.add_done_callback(lambda _: _drop(self._receipts, key, unwritten))
        return write

    def pending(self, subject: Ticket | str) -> Written | None:
        """The last write that is under way for a receipt, or for the place with this key."""
        if isinstance(subject, str):
            return self._places.get(subject)
        unwritten = self._receipts.get((subject.caller, subject.id))
        return unwritten and unwritten.written

    def stall(self) -> str | None:
        waited = time.monotonic() - next(iter(self._pending.values()), time.monotonic())
        if waited < _STALLED_SECONDS:
            return None
        return f"A write to {self._store.path} has been waiting for {waited:.0f} s, and no worker can start."

    def find(self, caller: str, id: str) -> Receipt | None:
        unwritten = self._receipts.get((caller, id))
        return unwritten.found if unwritten else self._store.find(caller, id)

    def record(self, ticket: Ticket, receipt: Receipt, timeout: float) -> Written:
        return self._expect(ticket, receipt, self._submit(self._store.record, ticket, receipt, timeout))

    def settle(self, ticket: Ticket, frames: Frames, error: Error | None, memo: Memo | None) -> None:
        if not (found := self.find(ticket.caller, ticket.id)):
            return

        async def settle_large() -> Fault | None:
            # Other receipts do not queue behind the files.
            fault = await asyncio.to_thread(_attempt, self._store.outcomes.save_frames, ticket, frames)
            return fault or await self._submit(self._store.settle, ticket, frames, error, memo)

        if self._store.outcomes.names(ticket, frames):
            write = asyncio.create_task(settle_large())
        else:
            write = self._submit(self._store.settle, ticket, frames, error, memo)
        self._expect(ticket, replace(found, frames=frames, error=error, memo=memo), write)

    def withdraw(self, ticket: Ticket) -> None:
        if found := self.find(ticket.caller, ticket.id):
            after = replace(found, dispatches=found.dispatches - 1) if found.dispatches > 1 else None
            self._expect(ticket, after, self._submit(self._store.withdraw, ticket))

    def place(self, route: Route, generation: int, owner: Holder | None) -> Written:
        self._places[route.key] = write = self._track(
            self._submit(self._store.place, route, generation, owner)
        )
        write.add_done_callback(lambda _: _drop(self._places, route.key, write))
        return write

    def prune(self, in_use: set[str]) -> None:
        self._track(self._submit(self._store.prune, in_use))

    async def close(self) -> None:
        while self._pending:
            await asyncio.wait(self._pending)
        self._thread.shutdown()


def _attempt(write: Callable[..., object], *arguments: object) -> Fault | None:
    try:
        write(*arguments)
    except Fault as fault:
        return fault
    return None


def _drop(table: dict[Any, Any], key: Hashable, value: object) -> None:
    """Unless a later write has taken its place."""
    if table.get(key) is value:
        del table[key]

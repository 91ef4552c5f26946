"""What the supervisor, and whatever would replace it, is told of work that no request waits for."""

import os
from contextlib import suppress

from ...bus import errors
from ...bus.contracts import supervisor
from ...bus.errors import Fault, Refused
from ...bus.operation import Empty
from ...bus.system import launch, unfinished
from ...bus.wire import JobTally, Route
from .worker import Worker

# Why work that an earlier supervisor has left does not go on.
NOT_RESUMED = "Pipeyard was restarted, and nobody has asked for work since. `pipeyard up` lets it go on."


class Presence:
    def __init__(self, worker: Worker, service: Route, lock_name: str) -> None:
        self._worker, self._service, self._lock_name = worker, service, lock_name
        self._lock: int | None = None
        self._reported: object = None

    def tell(
        self, *, busy: bool, will_go_on: bool, stuck: tuple[str, ...] = (), jobs: JobTally | None = None
    ) -> None:
        """`down` waits only for what is busy. An upgrade would lose the keys of a turn that waits, so it waits too."""
        if (busy, stuck, jobs) != self._reported:
            self._reported = (busy, stuck, jobs)
            self._worker.report(busy=busy, stuck=stuck, jobs=jobs)
        if (busy or will_go_on) and self._lock is None:
            with suppress(Fault):  # then an upgrade waits for the turn, as for any other work
                self._lock = launch.take_lock(self._lock_name)
        elif not (busy or will_go_on) and self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def has_work(self) -> None:
        """Raises Refused."""
        try:
            unfinished.mark(self._service)
        except OSError as error:
            raise Refused(errors.STORE_FAILED, f"Cannot write {error.filename}: {error.strerror}.") from None

    def has_no_work(self) -> None:
        unfinished.unmark(self._service)

    def resumed(self) -> None:
        """So that a later generation of this worker goes on too."""
        self._worker.spawn(self._worker.bus.ask(supervisor.RESUME(Empty())))

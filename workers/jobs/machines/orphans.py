"""Stops the agents of a job that Temporal no longer has: it was deleted while this machine was away, or forgotten."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from temporalio.client import WorkflowExecutionStatus

from ....bus import codec, errors
from ....bus.contracts import job_sessions
from ....bus.contracts.job_sessions import Session
from ....bus.system import paths
from .engine import JOB_ID
from .post import Post

_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class _Turn(Struct):
    job_name: str
    session: Session


class OpenTurns:
    """Those that this machine has begun and not seen end. They go on without `join`, so this is on disk."""

    def __init__(self, post: Post, file: Path, say: Callable[[str], None]) -> None:
        self._post, self._file, self._say = post, file, say
        self._turns: dict[str, _Turn] = {}  # by slot
        with suppress(OSError, ValueError):
            self._turns = codec.decode(file.read_bytes(), dict[str, _Turn])

    def began(self, slot: str, job_name: str, session: Session) -> None:
        self._turns[slot] = _Turn(job_name, session)
        self._save()

    def ended(self, slot: str) -> None:
        if self._turns.pop(slot, None):
            self._save()

    async def stop_orphans(self) -> set[str]:
        """Gives the IDs of their jobs. Their work is left, since Temporal may yet be restored. Raises Fault."""
        jobs = {(turn.session.job, turn.job_name) for turn in self._turns.values()}
        gone = {id for id, name in jobs if not await self._exists(id, name)}
        for slot, turn in [(slot, turn) for slot, turn in self._turns.items() if turn.session.job in gone]:
            await self._post.worker.bus.ask(job_sessions.PARK(turn.session, self._post.context))
            self.ended(slot)
            fix = f"`pipeyard agent delete {turn.session.name}` removes its session."
            self._say(f"Temporal no longer has the job {turn.job_name}, so its agent here was stopped. {fix}")
        return gone

    async def _exists(self, id: str, name: str) -> bool:
        engine = self._post.engine
        with errors.unless(errors.NOT_FOUND):
            run = await engine.answer(engine.workflow(name).describe())
            return run.status in _OPEN and await run.memo_value(JOB_ID, "") == id
        return False

    def _save(self) -> None:
        with suppress(OSError):  # then only max_time bounds them after a restart
            paths.write_atomically(str(self._file), codec.dumps(self._turns), durable=False)

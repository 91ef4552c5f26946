"""Holds one session of an agent that speaks the Agent Client Protocol. For Pi, see `pi/worker.py`."""

import asyncio
import time
from contextlib import suppress

from ....bus import codec, errors
from ....bus.contracts import driver
from ....bus.contracts.approvals import Consent, Question
from ....bus.contracts.pi_api import Stopped
from ....bus.contracts.transcript import Ended, Notice, TurnResult
from ....bus.errors import Fault, Refused
from ....bus.operation import Empty
from ....bus.system import paths, processes
from ....bus.wire import Route
from ...runtime.worker import Job
from ..kinds import AcpLaunch, conversation_file
from ..session_worker import SessionWorker
from ..transcripts import bounded
from .conversation import AcpDriver
from .interface import Observer
from .own_records import prompted_at


class AcpWorker(SessionWorker, Observer):
    is_ours = True

    def __init__(self, route: Route) -> None:
        launch = codec.decode(route.config, AcpLaunch)
        super().__init__(route, launch.cwd, launch.name)
        self._conversation_file = conversation_file(route.name)
        with suppress(FileNotFoundError), open(self._conversation_file, "rb") as file:
            launch.conversation, launch.cost_so_far = codec.decode(
                file.read(), tuple[str | None, float | None]
            )
        self._stored = (launch.conversation, launch.cost_so_far)
        self._driver = AcpDriver(launch, self, self.log.write)
        self._launch = launch
        # The agent has every prompt up to then. The clock may have been set back since the last one.
        self._knows_until = max(time.time(), self._prompted_at())
        self._running: asyncio.Task[None] | None = None
        self._lacked_login = self._is_leaving = False
        self._questions: list[str] = []
        self._approval_seconds, self._confinement = launch.approval_seconds, launch.confinement

    async def start(self) -> None:
        self.confine(self._confinement)
        await self._driver.open()
        self.child_pid = self._driver.pid
        await super().start()

    async def stop(self) -> None:
        await self._driver.close()

    async def check(self) -> None:
        # The protocol has no ping. A command of the agent's may be stopped on purpose, as under a debugger.
        await processes.until_not_stopped(self.child_pid)

    @property
    def occupied(self) -> bool:
        return self._running is not None or self._driver.background.holds_prompts

    @property
    def in_background(self) -> str:
        return self._driver.background.doing

    @property
    def question(self) -> str:
        return self._questions[0] if self._questions else ""

    async def take_prompt(self, prompt: driver.Prompt, job: Job) -> driver.Admitted:
        if self._lacked_login:  # an agent reads its credentials when it starts
            self.leave_after_replies()
        if self.fault or self._lacked_login or self._is_leaving:  # the next generation gets this job
            job.began = False
            await asyncio.Future[None]()
        if not self.occupied and self._prompted_at() > self._knows_until:
            self._is_leaving = True
            self.leave_after_replies()
            raise Refused(errors.RUNTIME_SESSION_CHANGED, "Its conversation has changed outside Pipeyard.")
        remembers = self._driver.conversation is not None and (
            self._launch.kind.keeps_failed_prompts or not prompt.had_failed
        )
        prompt.text = prompt.text_for(remembers=remembers)
        mark, after = driver.Mark(self.transcript.size, ""), self.last_settlement
        if self.occupied:
            mark.joined = self.turn
            if prompt.mode != "steer" or not await self._driver.steer(prompt.text):
                return driver.Admitted(status="skipped", reason="busy", message="The session is busy.")
            self.prompted(prompt, begins_turn=False)
        else:
            self.prompted(prompt, begins_turn=True)
            self._running = self.spawn(self._run_turn(prompt))
            await asyncio.sleep(0)  # in which the driver writes the prompt, and so has a conversation
            self._store_conversation()
            self.changed()
        return driver.Admitted(
            status="accepted",
            disposition="queued" if mark.joined else "started",
            after_settlement=after,
            mark=mark,
            permission_mode=self._driver.mode,
            model=self._driver.model,
        )

    def _prompted_at(self) -> float:
        return prompted_at(self._launch.kind.record, self._driver.conversation, self._launch.env) or 0

    async def _run_turn(self, prompt: driver.Prompt) -> None:
        try:
            ended = Ended(bounded(await self._driver.run_turn(prompt.text, is_command=prompt.is_command)))
        except Fault as fault:
            ended = Ended(TurnResult("interrupted", reason=fault.message), unread=fault.untouched)
        self._store_conversation()
        self.write(prompt.turn, ended)
        self._knows_until = max(time.time(), self._knows_until)
        self._running, self._lacked_login = None, ended.result.cause == "login"
        self.settled(aborted=ended.result.ending == "stopped")
        self.changed()

    def _store_conversation(self) -> None:
        if (known := (self._driver.conversation, self._driver.cost_so_far)) == self._stored:
            return
        try:
            # A new cost alone is not worth waiting for the disk.
            paths.write_atomically(
                self._conversation_file, codec.dumps(known), durable=known[0] != self._stored[0]
            )
            self._stored = known
        except OSError as error:
            self.record(
                Notice(f"This conversation cannot be resumed, as its name could not be stored: {error}.")
            )

    async def stop_work(self, _request: Empty, job: Job) -> Stopped:
        if running := self._running:
            await self._driver.stop_turn()
            await asyncio.wait([running])
        background = self._driver.background
        ended = [] if self._running else background.tasks if running else background.in_hand
        # Only some agents can be asked to end such work. The conversation resumes with the next prompt.
        if ended:
            self._is_leaving = True
            await self._driver.close()
            self.leave_after_replies()
        return Stopped(
            status="accepted", acknowledgement="idle", generation=self.generation, background=ended
        )

    async def describe(self, _request: None, _job: Job) -> driver.Live:
        return driver.Live(self.generation, None, {"idle": not self.occupied})

    # What the driver tells us

    async def permit(self, title: str, question: Question) -> Consent:
        self._questions.append(title)
        self.changed()
        try:
            return await self.ask_owner(question, self._approval_seconds)
        finally:
            self._questions.remove(title)
            self.changed()

    def lost(self, cause: str) -> None:
        self.give_up(Fault(errors.RUNTIME_DISCONNECTED, cause))

"""A running Pi as a worker. Whether we started it or a person did, it is driven through Pi's RPC."""

import asyncio
import os
from contextlib import suppress

from .....bus import errors
from .....bus.codec import Json, as_list, as_object
from .....bus.contracts import driver
from .....bus.contracts.driver import Admitted, Live, Mark, Prompt, Shell
from .....bus.contracts.pi_api import Coverage, ShellRun, Stopped
from .....bus.contracts.transcript import Usage
from .....bus.errors import Fault, Refused
from .....bus.operation import Empty
from .....bus.wire import Route
from ....runtime.worker import Job
from ... import habits
from ...session_worker import SessionWorker
from ..files.records import timestamp
from .events import activity_of, spending_in, usage_in
from .file_check import FileCheck
from .holders import digest
from .rpc import PiRejected, Rpc

_BEHAVIOURS = {"steer": "steer", "queue": "followUp"}
_ADMISSION_SECONDS = 3  # for which `stop` waits on an unacknowledged prompt
_ABORT_SECONDS = 10
_SKIPPED = Admitted(status="skipped", reason="busy", message="The session is busy, so nothing was sent.")


class LiveSession(SessionWorker):
    source: str
    rpc: Rpc
    file_check: FileCheck

    def __init__(self, route: Route, folder: str, name: str = "") -> None:
        super().__init__(route, folder, name)
        self.bind(driver.BASH, self._bash)
        self.dialogs: dict[str, Json] = {}
        self.stopping = False
        self._admission = asyncio.Lock()  # held until Pi acknowledges, even if the caller has gone
        self._abort_on_admission = False
        self._running = self._compacting = self._shell = False
        self._queues: Json = {}
        self._tool_titles: dict[str, str] = {}
        self._spending: list[Json] = []  # of this run

    # For subclasses to override

    def admit(self, job: Job, profile: str) -> None:
        """Raises Fault if this holder will not take a prompt or a command now."""

    def cancel_dialogs(self) -> None:
        pass

    def diverged(self, fault: Fault) -> Fault:
        """Pi and the file no longer agree. Act on it, and say what callers are told."""
        return fault

    # What Pi is doing

    @property
    def busy(self) -> bool:
        return self._running or self._compacting or self._shell or bool(self.dialogs)

    @property
    def occupied(self) -> bool:
        return self.busy or self._admission.locked()

    @property
    def question(self) -> str:
        return next((str(dialog["title"]) for dialog in self.dialogs.values()), "")

    def on_event(self, event: Json) -> None:
        match event.get("type"):
            case "agent_start":
                self._running = True
            case "agent_settled":
                self._running, self._spending = False, []
                self.settled(aborted=bool(event.get("aborted")))
                self.spawn(self.audit())
            case "turn_end":
                self._count(event)
                self.spawn(self.audit())
            case "compaction_start" | "compaction_end" as kind:
                self._compacting = kind == "compaction_start"
                self._count(event)
            case "queue_update":
                self._queues = event
            case _:
                if activity := activity_of(event, self._tool_titles):
                    self.record(activity)
                return
        self.changed()

    def _count(self, event: Json) -> None:
        if self._running and usage_in(more := spending_in(event)):
            self._spending += more
            self.spent(usage_in(self._spending) or Usage())

    async def pi_state(self) -> Json:
        answer = asyncio.Future[Json]()

        def observed(response: Json) -> None:
            state = as_object(response.get("data"))
            self._running, self._compacting = bool(state.get("isStreaming")), bool(state.get("isCompacting"))
            self.changed()
            if not answer.done():
                answer.set_result(state)

        self.rpc.begin("get_state", observed)
        return await answer

    async def check(self) -> None:
        await self.pi_state()

    async def verify(self, *, leaf: bool = False) -> tuple[Json, str | None]:
        """Pi's state and, if asked for, its leaf. Raises Fault unless Pi and the file agree."""
        state = await self.pi_state()
        try:
            if os.path.realpath(str(state.get("sessionFile"))) != self.file_check.path:
                raise Refused(errors.RUNTIME_SESSION_CHANGED, "An extension moved Pi to another session.")
            return state, await self.file_check.check(self.rpc, ask=leaf)
        except Fault as fault:
            raise self.diverged(fault) from None

    async def audit(self) -> None:
        with suppress(Fault):
            await self.verify()

    async def describe(self, _request: None, _job: Job) -> Live:
        state, leaf = await self.verify(leaf=True)
        count = state.get("pendingMessageCount")
        activity = {
            "source": self.source,
            "observed_at": timestamp(),
            "idle": not self.occupied,
            "streaming": self._running,
            "compacting": self._compacting,
            "pending_messages": state.get("hasPendingMessages") if count is None else count > 0,
            "pending_message_count": count,
            "settlement": {"generation": self.generation, **self.settlement},
            "bash_running": self._shell,
            "dialogs": list(self.dialogs.values()),
        }
        return Live(self.generation, leaf, activity)

    # Acting

    async def _take_admission(self, patience: float) -> bool:
        try:
            async with asyncio.timeout(patience):
                return await self._admission.acquire()
        except TimeoutError:
            return False

    def _release_admission(self) -> None:
        self._abort_on_admission = False  # it was meant for this turn's prompt, even if that was never sent
        self._admission.release()
        self.changed()

    async def take_prompt(self, prompt: Prompt, job: Job) -> Admitted:
        job.began = False
        prompt.text = prompt.text if prompt.is_command else habits.PI.as_text(prompt.text)
        if not await self._take_admission(prompt.patience):
            message = (
                "Pi has not yet acknowledged an earlier prompt. See the status view, or stop the session."
            )
            raise Refused(errors.PROMPT_ADMISSION_PENDING, message)
        outcome = asyncio.Future[Admitted]()

        def acknowledged(response: Json) -> None:
            result = self._admitted(prompt, response, offset)
            self._release_admission()
            if not outcome.done():
                outcome.set_result(result)

        try:
            await self.verify()
            self.admit(job, prompt.profile)
            if prompt.mode == "idle_only" and self.busy:
                return _SKIPPED
            offset, job.began = self.file_check.size, True
            behaviour = _BEHAVIOURS.get(prompt.mode)
            self.rpc.begin("prompt", acknowledged, message=prompt.text, streamingBehavior=behaviour)
        finally:
            if not job.began:
                self._release_admission()
        self.changed()
        return await outcome

    def _admitted(self, prompt: Prompt, response: Json, offset: int) -> Admitted:
        if not response.get("success"):
            message = PiRejected(response).message
            if self._running and prompt.mode == "idle_only":  # a person's prompt came just before
                return _SKIPPED
            if self._running and prompt.mode == "native":
                message = "Pi is busy. Send with the mode steer or queue, or wait until it has settled."
            return Admitted(status="rejected", reason=errors.PI_REJECTED, message=message)
        disposition = as_object(response.get("data")).get("disposition")
        mark = Mark(offset, digest(prompt.text), first=True)
        if disposition == "started":
            self._running = True
            if self._abort_on_admission:
                self.rpc.tell("abort")
        elif disposition == "queued":
            # Pi's queue has the text as it will be written, with templates expanded.
            queue = as_list(self._queues.get("steering" if prompt.mode == "steer" else "followUp"))
            text = str(queue[-1]) if queue else prompt.text
            mark = Mark(offset, digest(text), queue[:-1].count(text))
        elif disposition == "handled":
            self.spawn(self.audit())
        else:
            message = "Pi gave no sign of taking or refusing the text. Read the session before you repeat it."
            return Admitted(status="unknown", reason=errors.PI_ACCEPTANCE_UNOBSERVABLE, message=message)
        self.prompted(prompt, begins_turn=disposition == "started")
        return Admitted(
            status="accepted",
            disposition=disposition,
            after_settlement=self.last_settlement,
            mark=mark,
        )

    async def stop_work(self, _request: Empty, job: Job) -> Stopped:
        if self.fault:  # Pi is gone, and the worker about to leave
            job.began = False
            await asyncio.Future[None]()
        if self.stopping:
            raise Refused(errors.STOP_IN_PROGRESS, "The session is already being stopped.")
        self.stopping, admitted = True, False
        try:
            self.cancel_dialogs()
            # An abort right behind an unacknowledged prompt would stop nothing.
            admitted = await self._take_admission(_ADMISSION_SECONDS)
            self._abort_on_admission = not admitted
            return await self._abort(admitted)
        except PiRejected as refusal:
            raise Refused(errors.STOP_UNSUPPORTED, refusal.message) from None
        finally:
            self.stopping = False
            if admitted:
                self._release_admission()

    async def _abort(self, admitted: bool) -> Stopped:
        queue, shell, idle = await self.rpc.ask("clear_queue"), True, False
        try:
            await self.rpc.ask("abort_bash")
        except PiRejected:
            shell = False
        with suppress(TimeoutError, PiRejected):  # the withdrawn text must reach the caller in any case
            async with asyncio.timeout(_ABORT_SECONDS):
                await self.rpc.ask("abort")
                idle = admitted
        texts = [*as_list(queue.get("steering")), *as_list(queue.get("followUp"))]
        return Stopped(
            status="accepted",
            acknowledgement="idle" if idle else "requested",
            coverage=Coverage(run=True, queue=queue.get("complete", True), bash=shell),
            generation=self.generation,
            includes_editor_draft=False,
            withdrawn_text="\n\n".join(map(str, texts)),
        )

    async def _bash(self, shell: Shell, job: Job) -> ShellRun:
        job.began = False
        await self.verify()
        self.admit(job, shell.profile)
        if self._shell:  # Pi can cancel shell commands only all at once
            message = "A shell command is still running in this session. Wait for it, or stop the session."
            raise Refused(errors.BASH_IN_PROGRESS, message)
        self._shell = job.began = True
        try:
            self.changed()
            result = await self.rpc.ask("bash", command=shell.command)
        except PiRejected as refusal:
            return ShellRun(status="rejected", reason=refusal.code, message=refusal.message)
        except asyncio.CancelledError:
            self.rpc.tell("abort_bash")
            raise
        finally:
            self._shell = False
            self.changed()
        return ShellRun(
            status="accepted",
            completion="native_bash_result",
            generation=self.generation,
            output=result.get("output", ""),
            exit_code=result.get("exitCode"),
            cancelled=result.get("cancelled"),
            truncated=result.get("truncated"),
            full_output_path=result.get("fullOutputPath"),
        )

"""The one interface behind which every driver stands: the operations of `contracts/driver.py`."""

import asyncio
from abc import ABC, abstractmethod

from msgspec import structs

from ...bus import errors, origin
from ...bus.codec import Json
from ...bus.contracts import approvals, driver
from ...bus.contracts.confinement import Confinement
from ...bus.contracts.pi_api import Stopped
from ...bus.contracts.pi_tools import Settlement
from ...bus.contracts.transcript import Activity, Ended, Event, Notice, Prompted, ToolUse, Usage, UsedSoFar
from ...bus.errors import Fault
from ...bus.operation import Empty
from ...bus.rules import named_target
from ...bus.system.tasks import News
from ...bus.system.text import one_line
from ...bus.wire import About, Caller, Route
from ..runtime.worker import Job, Worker
from .pi.files.records import timestamp
from .sandbox.keeper import Keeper
from .sandbox.listener import SessionSocket
from .transcripts import Transcript

_PROMPT_PREVIEW = 2000
_KEEPING_SECONDS = 0.5
_NOBODY_TO_ASK = (errors.NOT_RUNNING, errors.CLOSING, errors.UNAVAILABLE)


class SessionWorker(Worker, ABC):
    """Holds one live session. The inbox gives it a prompt, waits for it to settle, and reads the result."""

    is_ours = False  # nobody else prompts it, so all that it does follows from our last turn

    def __init__(self, route: Route, folder: str, name: str = "") -> None:
        super().__init__(route)
        self.bind(driver.SEND, self.take_prompt)
        self.bind(driver.STOP, self.stop_work)
        self.bind(driver.STATE, self.describe)
        self.bind(driver.SETTLE, self._settle)
        self.bind(driver.SILENCE, self._silence)
        self.bind(driver.UNWRITTEN, self._tell_unwritten)
        self.generation = 0
        self._socket: SessionSocket | None = None
        self.fault: Fault | None = None  # why this generation is ending
        self.transcript = Transcript(route.name)
        self.turn = ""  # the one that is running, if it came through Pipeyard
        self.settlement: Json = {"sequence": 0, "observed_at": None, "aborted": None}
        self._name, self._folder = name, folder
        self._task = self._tool = self._last_turn = ""
        self._turns_of_tools: dict[str, str] = {}  # of those that are running, which may outlast their turn
        self._usage: Usage | None = None
        self._tools: set[str] = set()  # of this turn, that are running
        self._heard_at, self._used_tool_last, self._was_asking = self.clock.now(), False, False
        self._cause = ""  # the request that brought the running turn
        self._reported: tuple[bool, About] | None = None
        self._news = News()
        self._keeper: Keeper | None = None
        self._set_aside: list[str] = []  # notices for the next turn
        # By turn: the mark of a gap, and perhaps the end.
        self._unwritten: dict[str, list[Notice | Ended]] = {}

    @abstractmethod
    async def take_prompt(self, prompt: driver.Prompt, job: Job) -> driver.Admitted:
        """Return once the agent has it. Leave `job.began` false for as long as it certainly has not."""

    @abstractmethod
    async def stop_work(self, _request: Empty, job: Job) -> Stopped: ...

    @abstractmethod
    async def describe(self, _request: None, _job: Job) -> driver.Live: ...

    @property
    @abstractmethod
    def occupied(self) -> bool:
        """Whether a prompt would have to wait."""

    @property
    @abstractmethod
    def question(self) -> str:
        """What a person is being asked, if anything."""

    @property
    def in_background(self) -> str:
        """What keeps the agent from being idle, though it could take a prompt."""
        return ""

    async def serve(self, generation: int) -> None:
        self.generation = generation
        await super().serve(generation)

    async def start(self) -> None:
        """A subclass calls this last. Reports from before the hello were not heard."""
        self._reported = None
        asyncio.get_running_loop().call_soon(self.changed)

    def confine(self, confinement: Confinement | None) -> None:
        """A subclass calls this before it starts an agent. Raises Refused."""
        if confinement:
            self._keeper = keeper = Keeper(confinement)
            self._socket = confinement.listener and SessionSocket(confinement.listener, self.log.say)
            self.every(_KEEPING_SECONDS, lambda: self._look_after(keeper))

    def _look_after(self, keeper: Keeper) -> None:
        keeper.share_logins()
        if not self.occupied:
            self.tidy()
        if path := keeper.unprotected():
            cause = f"{path} was replaced from outside, so the agent was ended before it could use that."
            self.give_up(Fault(errors.RUNTIME_DISCONNECTED, cause)) if self.occupied else self.leave()

    def tidy(self) -> None:
        """As a turn ends, and between turns."""
        self._set_aside += self._keeper.sweep() if self._keeper else []
        while self.turn and self._set_aside:
            self.write(self.turn, Notice(self._set_aside.pop(0)))

    async def close(self) -> None:
        await super().close()
        if self._socket:
            self._socket.close()
        if keeper := self._keeper:
            self._keeper = None
            for notice in (*self._set_aside, *await asyncio.to_thread(keeper.end)):
                self.log.say(notice)

    @property
    def last_settlement(self) -> Settlement:
        return Settlement(self.generation, self.settlement["sequence"])

    def changed(self) -> None:
        if self._was_asking != bool(self.question):
            self._heard_at, self._was_asking = self.clock.now(), bool(self.question)
        doing = self.question and f"asking: {self.question}"
        doing = doing or (self._tool or self._task or "working" if self.occupied else self.in_background)
        is_busy, doing = self.occupied or bool(self.in_background), doing or "idle"
        report = (is_busy, About(self._name, one_line(self._folder), one_line(doing, 120)))
        if report != self._reported:
            self._reported = report
            self.report(busy=report[0], about=report[1])
        self._news.tell()

    def prompted(self, prompt: driver.Prompt, *, begins_turn: bool) -> None:
        self._name, self._last_turn = prompt.name or self._name, prompt.turn if self.is_ours else ""
        if begins_turn:
            self.turn, self._task, self._tool = prompt.turn, prompt.text[:200], ""
            self._heard_at, self._usage, self._tools = self.clock.now(), None, set()
            self._cause = job.cause if (job := origin.CURRENT.get()) else ""
        self.write(prompt.turn, Prompted(prompt.sender, prompt.text[:_PROMPT_PREVIEW]))

    async def ask_owner(self, question: approvals.Question, seconds: float) -> approvals.Consent:
        """In the session's own name, whoever sent the turn. Raises Fault unless it is approved."""
        title = self._name or self.route.name
        question.target, question.folder = named_target("agent", title), self._folder
        deadline = self.clock.now() + seconds
        try:
            with origin.acting_for(Caller("model", title, session=self.route.name), self._cause):
                return await approvals.ask_owner(self.bus, question, seconds)
        except Fault as fault:
            if fault.code in _NOBODY_TO_ASK:
                # This worker ends with its supervisor. Told no first, the agent could end the turn as done.
                await asyncio.sleep(deadline - self.clock.now())
            raise

    def record(self, activity: Activity) -> None:
        turn = self.turn or self._last_turn
        if isinstance(activity, ToolUse) and activity.status == "running":
            self._turns_of_tools[activity.id] = turn
        elif isinstance(activity, ToolUse):
            turn = self._turns_of_tools.pop(activity.id, turn)
        self.write(turn, activity)
        if isinstance(activity, Notice):  # an agent that only retries is not at work
            if activity.passing:
                self._tool = activity.text
                self.changed()
            return
        self._heard_at, self._used_tool_last = self.clock.now(), isinstance(activity, ToolUse)
        if isinstance(activity, ToolUse):
            is_running = activity.status == "running"
            self._tool = activity.title if is_running else ""
            self._tools = self._tools | {activity.id} if is_running else self._tools - {activity.id}
            self.changed()
        elif self._tool and not self._tools:
            self._tool = ""
            self.changed()

    def spent(self, usage: Usage) -> None:
        """What the running turn has used so far."""
        self._usage = usage
        self.write(self.turn, UsedSoFar(usage))
        self.changed()

    async def _silence(self, _request: None, _job: Job) -> float:
        return 0 if self._tools or self.question else self.clock.now() - self._heard_at

    def write(self, turn: str, event: Event) -> None:
        if not turn:  # what a person types into their own Pi is not ours to record
            return
        if isinstance(event, Ended) and event.result.ending != "done":
            event = structs.replace(event, provisional=True)
        try:
            for gap in self._unwritten.get(turn, ())[:1]:
                self.transcript.append(turn, gap)
                del self._unwritten[turn]
            self.transcript.append(turn, event)
        except OSError as error:
            gap = Notice(
                f"Some of what the agent said and did is missing here. Its transcript failed: {error}."
            )
            self._unwritten = {turn: [gap, event] if isinstance(event, Ended) else [gap]}

    async def _tell_unwritten(self, turn: str, _job: Job) -> list[Notice | Ended]:
        return self._unwritten.get(turn, [])

    def settled(self, *, aborted: bool) -> None:
        self.tidy()
        sequence = self.settlement["sequence"] + 1
        self.settlement = {"sequence": sequence, "observed_at": timestamp(), "aborted": aborted}
        self.turn = self._task = self._tool = ""
        self._usage = None

    def give_up(self, fault: Fault) -> Fault:
        if not self.fault:
            self.fault = fault
            self.changed()
            self.leave_after_replies(fault)
        return self.fault

    async def _settle(self, wanted: driver.Settle, job: Job) -> str:
        told = driver.Progress()
        while True:
            if wanted.generation is not None:
                if str(wanted.generation) != str(self.generation):
                    return "generation_changed"
                if self.settlement["sequence"] > wanted.sequence:
                    return "settled"
            if self.fault:
                raise self.fault
            if wanted.generation is None and not self.occupied:
                return "settled"
            progress = driver.Progress(self.question, self._usage, self._used_tool_last and bool(self._usage))
            if progress != told:
                job.note(told := progress)
            await self._news.wait()

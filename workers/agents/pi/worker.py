"""Runs `pi --mode rpc` on one session."""

import asyncio
import os
from contextlib import suppress

from ....bus import codec, errors
from ....bus.codec import Json
from ....bus.contracts import driver
from ....bus.contracts.approvals import reason_in
from ....bus.contracts.driver import Launch
from ....bus.contracts.transcript import WENT_ON, Notice
from ....bus.errors import Fault, Refused
from ....bus.operation import Empty
from ....bus.system import processes
from ....bus.system.clock import Clock
from ....bus.system.lines import PipeReader
from ....bus.system.tasks import within
from ....bus.system.text import one_line
from ....bus.wire import Route
from ...runtime.child import Child
from ...runtime.secrets import MaskedTail, Redactor
from ...runtime.worker import Job
from ..denials import explanation
from . import dialogs
from .files.records import timestamp
from .live.file_check import FileCheck
from .live.rpc import Rpc
from .live.session import LiveSession
from .tool_events import OwnTools

_EARLY_DIALOG_SECONDS = 10
_AUDIT_SECONDS = 0.5


class PiWorker(LiveSession):
    source, is_ours = "rpc", True

    def __init__(self, route: Route) -> None:
        self._launch = launch = codec.decode(route.config, Launch)
        super().__init__(route, launch.cwd, launch.name)
        self.bind(driver.HOLD_PROMPTS, self._hold_prompts)
        self.bind(driver.VACATE, self._vacate)
        self._own_tools = OwnTools(route.name, launch)
        self._child: Child | None = None
        self._redactor = Redactor.of(launch.env, launch.argv)
        self._tail = MaskedTail(self._redactor, self.log.write)
        self._handoffs = 0
        self._answering: dict[str, asyncio.Task[None]] = {}  # by dialog
        self._is_ready = False

    async def start(self) -> None:
        launch = self._launch
        try:
            os.stat(launch.path)  # or Pi would begin a new session under that name
            self.file_check = FileCheck(launch.path)
            self.confine(launch.confinement)
            argv = [*launch.argv, *self._own_tools.arguments()]
            policy = launch.confinement and launch.confinement.policy
            self._child = child = Child(argv, launch.cwd, launch.env, policy=policy)
        except (OSError, ValueError) as error:
            raise Fault(errors.START_FAILED, f"Cannot start Pi on this session: {error}.") from None
        self.child_pid = child.pid
        self.rpc = Rpc(child.stdout, child.stdin, self.on_event)
        self._stderr = PipeReader(child.stderr, self._tail.feed)
        ended, probe = self.spawn(self._await_end(child)), self.spawn(self.pi_state())
        clock = Clock()
        deadline = clock.now() + self.route.boot - 3  # before the supervisor's, which has no stderr to show
        while not (await asyncio.wait([ended, probe], timeout=0.5, return_when=asyncio.FIRST_COMPLETED))[0]:
            if self.dialogs:
                deadline = min(deadline, clock.now() + _EARLY_DIALOG_SECONDS)
            if clock.now() > deadline:
                raise Fault(errors.START_FAILED, self._explained("Pi did not get ready."))
        if self.fault:
            raise self.fault
        await self.verify()
        self._is_ready = True
        self.spawn(self._watch_file())
        await super().start()

    async def stop(self) -> None:
        if child := self._child:
            self.rpc.writer.close()
            await child.stop(0.8)
            self.rpc.close()
            self._stderr.close()
            self._tail.flush()
            child.close()

    def _explained(self, what: str) -> str:
        for dialog in list(self.dialogs.values())[:1]:
            what += f" An extension had asked {dialog['title']!r}; at start-up nobody can answer that."
        return f"{what} The end of its stderr:\n{self._tail}" if str(self._tail) else what

    async def _await_end(self, child: Child) -> None:
        status = await asyncio.shield(child.exit)
        await asyncio.gather(self.rpc.reader.finish(0.1), self._stderr.finish(0.1))
        self.give_up(
            Fault(errors.RUNTIME_DISCONNECTED, self._explained(f"Pi {processes.describe_exit(status)}."))
        )

    def diverged(self, fault: Fault) -> Fault:
        assert self._child
        self._child.kill()  # given time to shut down, its extensions might write
        advice = (
            "Pipeyard released the session rather than fork its history. "
            "Close any other Pi that has it open; the next send resumes from the file's last entry."
        )
        return self.give_up(Refused(fault.code, f"{fault.message} {advice}"))

    async def _watch_file(self) -> None:
        """An idle Pi writes nothing, so there the next request can find out, and be told."""
        while True:
            await asyncio.sleep(_AUDIT_SECONDS)
            if self.busy:
                await self.audit()

    def admit(self, job: Job, profile: str) -> None:
        if self._handoffs:
            message = "A person's Pi is taking this session over. Send again once it has."
            raise Refused(errors.HANDOFF_PENDING, message)
        # An owner that sets no limits may join a run that is under another's.
        if profile != self._launch.profile and (profile or not self.busy):
            message = (
                "Pi is running this session with another owner's piRuntime or piArgs. Try when it is idle."
            )
            raise Refused(errors.RUNTIME_PROFILE_DIFFERS, message)

    async def _hold_prompts(self, _request: None, _job: Job) -> None:
        self._handoffs += 1
        try:
            await asyncio.Future[None]()
        finally:
            self._handoffs -= 1

    async def _vacate(self, _: None, job: Job) -> None:
        """End the run, so that the file records that, and then the worker."""
        with suppress(Fault):
            await within(3, self.stop_work(Empty(), job))
        self.leave_after_replies()

    def on_event(self, event: Json) -> None:
        if event.get("type") == "extension_error":
            failure = f"the extension {event.get('extensionPath')} failed: {event.get('error')}"
            self.log.say(self._redactor.text(failure))
        elif event.get("type") == "extension_ui_request" and event.get("method") in dialogs.METHODS:
            id, seconds = str(event.get("id")), self._launch.dialog_seconds
            self.dialogs[id] = {
                "kind": event["method"],
                "title": str(event.get("title"))[:500],
                "since": timestamp(),
            }
            if isinstance(own := event.get("timeout"), int | float) and own > 0:
                seconds = min(seconds, own / 1000)
            self._answering[id] = self.spawn(self._answer_dialog(id, event, seconds))
            self.changed()
        else:
            if event.get("type") == "agent_start" and not (self.turn or self.occupied):
                self.record(WENT_ON)
            if event.get("type") == "agent_settled":
                self._own_tools.ran()
                if event.get("aborted"):
                    self.cancel_dialogs()  # Pi does not say when an abort has closed one
            super().on_event(event)

    async def _answer_dialog(self, id: str, dialog: Json, seconds: float) -> None:
        yes, permissions = dialogs.plain_yes(dialog), self._launch.permissions
        response = yes if permissions == "allow" and not self.stopping else None
        if not self._is_ready:  # Pi reads no answer before it has started
            await asyncio.sleep(seconds)
        elif not (response or self.stopping or permissions == "refuse"):
            try:
                answer = (await self.ask_owner(dialogs.question_of(dialog), seconds)).answer
                response = yes if answer is None else {"value": answer}
            except Fault as fault:
                # A dialog's answer has no place for a reason. Pi reads this before its next request to the model.
                if (reason := reason_in(fault)) and self.busy:
                    self.rpc.tell("steer", message=explanation(str(dialog.get("title")), reason))
                self.record(
                    Notice(
                        f"The dialog {one_line(dialog.get('title'), 200)!r} was cancelled. {fault.message}"
                    )
                )
        del self._answering[id]
        self._close_dialog(id, response)

    def _close_dialog(self, id: str, response: Json | None) -> None:
        """Without a response, it is cancelled."""
        if answering := self._answering.pop(id, None):
            answering.cancel()
        if dialog := self.dialogs.pop(id, None):
            self.rpc.tell("extension_ui_response", id=id, **(response or {"cancelled": True}))
            self.log.say(f"{'answered' if response else 'cancelled'} an extension's {dialog['kind']} dialog")
            self.changed()

    def cancel_dialogs(self) -> None:
        for id in list(self.dialogs):
            self._close_dialog(id, None)

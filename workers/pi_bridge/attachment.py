"""Holds the place of the session that a person's Pi has open, and is its worker."""

import asyncio
import os
from contextlib import suppress

from ...bus import errors
from ...bus.codec import Json
from ...bus.contracts import driver
from ...bus.contracts.pi_api import ShellRun
from ...bus.errors import Fault, Refused
from ...bus.system.tasks import within
from ..agents.pi.files import unsaved
from ..agents.pi.files.catalog import session_id
from ..agents.pi.files.records import timestamp
from ..agents.pi.live import holders, version
from ..agents.pi.live.file_check import FileCheck
from ..agents.pi.live.rpc import Rpc
from ..agents.pi.live.session import LiveSession
from ..runtime.worker import Job
from .link import Hello, Screen

_RETRY_SECONDS = 0.5
_REOPEN_SECONDS = 2
_CLAIM_SECONDS = 5  # for which a typed prompt waits on the claim


class Attachment(LiveSession):
    source = "host"

    def __init__(self, hello: Hello, path: str, rpc: Rpc, screen: Screen) -> None:
        self.id = session_id(path, hello.id)
        super().__init__(driver.route_to(self.id), hello.cwd)
        self.path, self.rpc, self._hello, self._screen = path, rpc, hello, screen
        self.bind(driver.BASH, self._no_bash)
        self._status = "attaching"
        self._decided = asyncio.Event()
        self._reopening: bool | None = False  # None once Pi has declined

    def _enter(self, status: str) -> None:
        self._status = status
        self._decided.clear() if status == "attaching" else self._decided.set()
        self._screen.status("pipeyard", f"pipeyard {status}")

    async def keep(self) -> None:
        """Claim the session, and again whenever the claim is lost. Runs until cancelled."""
        # It bars starting a Pi, not this one, which was opened in spite of it.
        old_bar = holders.bar_stamp(self.id)
        unsaved.announce(self.path, self._hello.id, self._hello.cwd, self._hello.pid)
        while True:
            if holders.bar_stamp(self.id) not in (None, old_bar):
                self._enter("released")
            else:
                await self._hold()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _hold(self) -> None:
        claim = asyncio.create_task(holders.claim(self.bus, self.id, self._hello.pid))
        try:
            if not (await asyncio.wait([claim], timeout=_RETRY_SECONDS))[0]:
                self._enter("attaching")
            generation = await claim
            self.file_check = FileCheck(self.path)
            await self.audit()
            if self._reopening:  # the next bridge will take the calls that are waiting
                await asyncio.sleep(_REOPEN_SECONDS)
            self._enter("attached")
            self.spawn(self._drop_forgotten_claims())
            await self.serve(generation)
            await self.close()
        except Fault as fault:
            self._enter("in use elsewhere" if fault.code == errors.OWNER_STILL_ALIVE else "offline")
        except OSError as error:
            self._screen.warn_once(f"Pipeyard cannot read the session file: {error.strerror}.")
            self._enter("offline")
        finally:
            claim.cancel()

    async def _drop_forgotten_claims(self) -> None:
        """Of sessions that this Pi left while there was no supervisor to tell."""
        with suppress(Fault):
            for id, holder in (await holders.by_session(self.bus)).items():
                if id != self.id and (holder.pid, holder.state) == (self._hello.pid, "unreachable"):
                    await holders.give_back(self.bus, id, self._hello.pid)

    async def end(self, event: Json) -> None:
        """If Pi opens this file again, the place stays its own, so that nothing slips in between."""
        target = event.get("target")
        if event.get("reason") != "reload" and not (target and os.path.realpath(target) == self.path):
            unsaved.withdraw(self.id)
            await holders.give_back(self.bus, self.id, self._hello.pid)

    async def refusal(self) -> str | None:
        """Why a prompt that is typed now would fork the session's history."""
        await within(_CLAIM_SECONDS, self._decided.wait())
        if self._status == "attached":
            try:
                await self.verify()
            except Fault as fault:
                return None if self.busy or self._reopening is None else fault.message
        if self._status == "in use elsewhere":
            return f"Another Pi has this session open. Close it, /clone here, or run `pipeyard pi release {self.id}`."
        if self._status == "attaching":
            with suppress(Fault, TimeoutError):
                async with asyncio.timeout(1):
                    held = await holders.by_session(self.bus)
                if self.id in held:
                    return f"Pipeyard's Pi is still at work in this session. Wait, or run `pipeyard pi stop {self.id}`."
        return None

    def admit(self, job: Job, profile: str) -> None:
        version.check(self._hello.version)

    def diverged(self, fault: Fault) -> Fault:
        if self.busy:
            self._screen.warn_once(f"{fault.message} Pi will open it again when it is idle.")
        elif self._reopening is False and self._hello.mode in ("tui", "rpc"):
            self._reopening = True
            self.rpc.begin("reopen", self._asked_to_reopen, session=self.id)
        advice = "The attached Pi opens it again once it is idle; repeat the prompt then."
        return Refused(fault.code, f"{fault.message} {advice}")

    def _asked_to_reopen(self, response: Json) -> None:
        if not response.get("success"):
            self._reopening = None
            self._screen.warn_once(
                "Another program keeps writing to this session, so its history may branch."
            )

    def on_event(self, event: Json) -> None:
        if event.get("type") == "ui_prompt_start":
            self.dialogs[""] = {"kind": event.get("kind"), "title": event.get("title"), "since": timestamp()}
        elif event.get("type") == "ui_prompt_end":
            self.dialogs.clear()
        elif self._status == "attached":
            super().on_event(event)
        self.changed()

    async def _no_bash(self, _shell: driver.Shell, _job: Job) -> ShellRun:
        message = "A person's Pi has this session, and it takes no shell commands from outside."
        raise Refused(errors.BASH_UNSUPPORTED, message)

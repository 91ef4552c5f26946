"""A hook's `ask`: it is put to the person at this Pi and to the list of approvals, and the first answer counts."""

import asyncio
import os

from ...bus import codec, errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.contracts import approvals
from ...bus.contracts.approvals import Question
from ...bus.errors import Fault
from ..agents.pi.files.catalog import session_id
from .link import Hello, Screen

_AT_A_SCREEN_SECONDS = 24 * 3600
_UNATTENDED_SECONDS = 300


class Consulting:
    def __init__(self, bus: AsyncClient, hello: Hello, screen: Screen, managed: bool) -> None:
        self._bus, self._hello, self._screen, self._managed = bus, hello, screen, managed
        self._turn = asyncio.Lock()  # a screen shows one question at a time

    async def allows(self, tool: str, given: Json, reason: str, folder: str) -> bool:
        title = f"Allow this {tool} call? {reason}"
        if self._managed:  # the worker of our own Pi puts every dialog on the list
            return await self._chosen(f"{title}\n{codec.dumps(given).decode()}")
        file, id = self._hello.file, self._hello.id
        question = Question(
            target=f"agent:{session_id(os.path.realpath(file), id) if file else id}",
            arguments={"tool": tool, "input": given},
            kind="hook",
            reason=reason,
            folder=folder,
        )
        if self._hello.mode not in ("tui", "rpc"):
            return await self._listed(question, _UNATTENDED_SECONDS) is True
        async with self._turn, asyncio.TaskGroup() as tasks:
            chosen = tasks.create_task(self._chosen(title))
            listed = tasks.create_task(self._listed(question, _AT_A_SCREEN_SECONDS))
            try:
                await asyncio.wait([chosen, listed], return_when=asyncio.FIRST_COMPLETED)
                if chosen.done() or listed.result() is None:
                    return await chosen
                self._screen.dismiss()
                return listed.result() is True
            finally:
                chosen.cancel()
                listed.cancel()

    async def _chosen(self, title: str) -> bool:
        try:
            return await self._screen.choose(title, ["No", "Yes"]) == 1
        except Fault:
            return False

    async def _listed(self, question: Question, timeout: float) -> bool | None:
        """None if there is no list to put it on. Guards work without a supervisor, and start none."""
        try:
            await self._bus.ask(approvals.ADMIT(question, timeout=timeout, start=False))
        except Fault as fault:
            return False if fault.code == errors.DENIED else None
        return True

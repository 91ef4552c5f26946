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

    async def objection(self, tool: str, given: Json, reason: str, folder: str) -> str | None:
        """None if the call may run. Otherwise the owner's reason, which may be empty."""
        title = f"Allow this {tool} call? {reason}"
        if self._managed:  # the worker of our own Pi puts every dialog on the list
            return await self._chosen(f"{title}\n{codec.to_json(given)}")
        file, id = self._hello.file, self._hello.id
        question = Question(
            target=f"agent:{session_id(os.path.realpath(file), id) if file else id}",
            arguments={"tool": tool, "input": given},
            kind="hook",
            reason=reason,
            folder=folder,
        )
        if self._hello.mode not in ("tui", "rpc"):
            try:
                return await self._listed(question, _UNATTENDED_SECONDS)
            except Fault:
                return ""
        async with self._turn, asyncio.TaskGroup() as tasks:
            chosen = tasks.create_task(self._chosen(title))
            listed = tasks.create_task(self._listed_if_possible(question))
            try:
                await asyncio.wait([chosen, listed], return_when=asyncio.FIRST_COMPLETED)
                if chosen.done():
                    return await chosen
                self._screen.dismiss()
                return listed.result()
            finally:
                chosen.cancel()
                listed.cancel()

    async def _chosen(self, title: str) -> str | None:
        try:
            return None if await self._screen.choose(title, ["No", "Yes"]) == 1 else ""
        except Fault:
            return ""

    async def _listed(self, question: Question, timeout: float) -> str | None:
        """Raises Fault if there is no list to put it on. Guards work without a supervisor, and start none."""
        try:
            await self._bus.ask(approvals.ADMIT(question, timeout=timeout, start=False))
        except Fault as fault:
            if fault.code != errors.DENIED:
                raise
            return approvals.reason_in(fault)
        return None

    async def _listed_if_possible(self, question: Question) -> str | None:
        """Without a list this never returns, and the screen decides."""
        try:
            return await self._listed(question, _AT_A_SCREEN_SECONDS)
        except Fault:
            return await asyncio.Future[None]()

"""Puts an agent's requests for permission to the observer, and answers each exactly once."""

import asyncio
from collections.abc import Callable

from ....bus.codec import Json, as_list, as_object
from ....bus.contracts.transcript import Notice
from ....bus.errors import Fault
from ..kinds import StdioServer
from .interface import Observer, Permission, PermissionRequest
from .tools import Tool
from .turn import Turn

# The kinds of option that carry out a decision, best first. Their IDs differ between agents.
_OPTION_KINDS: dict[Permission, tuple[str, ...]] = {
    "allow": ("allow_once",),
    "always": ("allow_always", "allow_once"),
    "refuse": ("reject_once",),
}
_CANCELLED = {"outcome": "cancelled"}


class Permissions:
    def __init__(self, observer: Observer, servers: list[StdioServer]) -> None:
        self._observer = observer
        self._allowed = {f"mcp__{server.name}__{tool}" for server in servers for tool in server.allowed_tools}
        self._open: dict[str, asyncio.Task[Json]] = {}

    def ask(self, id: object, params: Json, turn: Turn, reply: Callable[[Json], None]) -> None:
        def finish(task: asyncio.Task[Json]) -> None:
            self._open.pop(repr(id), None)
            outcome = _CANCELLED
            try:
                outcome = _CANCELLED if task.cancelled() else task.result()
            finally:
                reply({"outcome": outcome})  # Gemini cannot end its turn before this

        tool = turn.asked_about(as_object(params.get("toolCall")))
        options = [as_object(option) for option in as_list(params.get("options"))]
        self._open[repr(id)] = task = asyncio.create_task(self._decide(tool, options, turn))
        task.add_done_callback(finish)
        if turn.stopping:
            task.cancel()

    def withdraw(self, id: object) -> None:
        if task := self._open.get(repr(id)):
            task.cancel()

    def withdraw_all(self) -> None:
        for task in self._open.values():
            task.cancel()

    async def _decide(self, tool: Tool, options: list[Json], turn: Turn) -> Json:
        decision: Permission = "allow"
        if tool.name not in self._allowed:
            try:
                decision = await self._observer.permit(PermissionRequest(tool.title, tool.name, tool.input))
            except Fault as fault:
                self._observer.record(Notice(f"Permission could not be asked for. {fault.message}"))
                decision = "refuse"
        chosen = _option_for(decision, options)
        if chosen is None or decision == "refuse":
            turn.refused(tool)
        else:
            tool.held = False
        return _CANCELLED if chosen is None else {"outcome": "selected", "optionId": chosen.get("optionId")}


def _option_for(decision: Permission, options: list[Json]) -> Json | None:
    for kind in _OPTION_KINDS[decision]:
        if fitting := [option for option in options if option.get("kind") == kind]:
            # Gemini's first choice allows every tool of a server, and its second only this one.
            return min(fitting, key=lambda option: option.get("optionId") == "proceed_always_server")
    return None

"""Decides an agent's requests for permission, or has the owner decide, and answers each exactly once."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from ....bus.codec import Json, as_list, as_object
from ....bus.contracts.approvals import reason_in
from ....bus.contracts.transcript import Notice, TurnResult
from ....bus.errors import Fault, Refused
from ....bus.system.tasks import within
from ..denials import explanation
from ..kinds import AcpLaunch
from .interface import Observer
from .proposals import answers_to, question_of
from .tools import Tool
from .turn import Turn

_CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}
_LATE_INPUT_SECONDS = 2


class Permissions:
    def __init__(self, observer: Observer, launch: AcpLaunch, cancel_prompt: Callable[[], None]) -> None:
        self._observer, self._launch, self._cancel_prompt = observer, launch, cancel_prompt
        self._allowed = {f"mcp__{s.name}__{tool}" for s in launch.servers for tool in s.allowed_tools}
        self._open: dict[str, asyncio.Task[Json]] = {}
        self._untold: list[str] = []  # the owner's reasons for denials

    def ask(self, id: object, params: Json, turn: Turn, reply: Callable[[Json], None]) -> None:
        def finish(task: asyncio.Task[Json]) -> None:
            self._open.pop(repr(id), None)
            response = _CANCELLED
            try:
                response = _CANCELLED if task.cancelled() else task.result()
            finally:
                reply(response)  # Gemini cannot end its turn before this
            if self._untold:  # or it would look for a way round, without knowing why it was denied
                self._cancel_prompt()
                self._withdraw_open()

        tool = turn.asked_about(as_object(params.get("toolCall")))
        options = [as_object(option) for option in as_list(params.get("options"))]
        asked = replace(tool, fields=dict(tool.fields))  # later updates do not change what was asked
        self._open[repr(id)] = task = asyncio.create_task(self._decide(tool, asked, options, turn))
        task.add_done_callback(finish)
        if turn.stopping or self._untold:
            task.cancel()

    def withdraw(self, id: object) -> None:
        if task := self._open.get(repr(id)):
            task.cancel()

    def withdraw_all(self) -> None:
        """For a turn that is over, or is to stop."""
        self._untold.clear()
        self._withdraw_open()

    def _withdraw_open(self) -> None:
        for task in self._open.values():
            task.cancel()

    async def explaining(self, prompt: Callable[[str], Awaitable[TurnResult]], text: str) -> TurnResult:
        """Run a turn. The protocol's refusal has no place for a reason, so that follows as a prompt within it."""
        earlier, self._untold = self._untold, []  # of what it asked in the background, between turns
        result = await prompt("\n\n".join([text, *earlier]))
        while self._untold and result.ending not in ("stopped", "interrupted"):
            text, self._untold = "\n\n".join(self._untold), []
            try:
                later = await prompt(text)
            except Refused as refusal:  # the turn's own prompt did arrive, and must not be sent again
                later = TurnResult("interrupted", result.answer, refusal.message)
            later.usage = later.usage.plus(result.usage) if later.usage else result.usage
            result = later
        return result

    async def _decide(self, tool: Tool, asked: Tool, options: list[Json], turn: Turn) -> Json:
        if self._launch.kind.asks_before_input and self._launch.permissions == "ask":
            await within(_LATE_INPUT_SECONDS, tool.reported_running.wait())
        asked.fields["rawInput"] = tool.running_input | asked.input
        chosen = await self._choose(asked, self._ways_to_allow(asked, options))
        if chosen:
            tool.held = False
        else:
            turn.refused(tool)
            chosen = next((option for option in options if option.get("kind") == "reject_once"), None)
        if not chosen:
            return _CANCELLED
        answers = {"answers": chosen["answers"]} if "answers" in chosen else {}
        return {"outcome": {"outcome": "selected", "optionId": chosen.get("optionId")}, **answers}

    def _ways_to_allow(self, tool: Tool, options: list[Json]) -> dict[str, Json]:
        """By name. An agent's own "always" could not be listed or ended, so it is left out where it is only that."""
        withheld = self._launch.kind.withheld_options
        options = [option for option in options if not str(option.get("optionId")).startswith(withheld)]
        once = [option for option in options if option.get("kind") == "allow_once"]
        lasting = [option for option in options if option.get("kind") == "allow_always"]
        if once and (answers := answers_to(tool)):
            return {name: once[0] | {"answers": given} for name, given in answers.items()}
        ways: dict[str, Json] = {}
        for option in once if once and tool.name != "switch_mode" else once + lasting:
            name = str(option.get("name") or option.get("optionId"))
            ways[f"{name} ({option.get('optionId')})" if name in ways else name] = option
        return ways

    async def _choose(self, tool: Tool, ways: dict[str, Json]) -> Json | None:
        """None for a refusal. Only a request's one plain yes is ever chosen without being named."""
        once = [name for name, option in ways.items() if option.get("kind") == "allow_once"]
        default, permissions = once[0] if len(once) == 1 else "", self._launch.permissions
        if default and (permissions == "allow" or tool.name in self._allowed):
            return ways[default]
        why = "The session is set to refuse." if ways else "It offered no way to allow it."
        if ways and permissions != "refuse":
            question = await asyncio.to_thread(question_of, tool, list(ways), default)
            try:
                return ways[(await self._observer.permit(tool.title, question)).answer or default]
            except Fault as fault:
                why = fault.message
                if reason := reason_in(fault):
                    self._untold.append(explanation(question.command or tool.title, reason))
        refusal = f"The agent asked for permission, and was refused: {tool.title.rstrip('.')}. {why}"
        self._observer.record(Notice(refusal))
        return None

"""Turns and sessions, as the `agent` commands print them."""

import time
from collections.abc import Sequence

from ...bus.contracts.agents import Agent, Turn, describe
from ...bus.contracts.transcript import Ended, Entry, Prompted, Text, UsedSoFar
from ...bus.system.text import one_line, printable, table
from ..monitoring import duration
from .options import Output


def conclude(output: Output, turn: Turn, told: Sequence[str] = ()) -> int:
    """Print the answer, or as much as there is, and say why if that is not all. Returns the exit code."""
    output.quote(turn.answer)
    for notice in turn.notices:
        if notice not in told:
            output.cli.tell(f"pipeyard: warning: {notice}")
    if failure := turn.failure():
        output.cli.tell(f"pipeyard: {failure}")
    return failure.exit_code if failure else 0


def agent_table(agents: list[Agent]) -> str:
    def cells(agent: Agent) -> tuple[object, ...]:
        state = "held" if agent.held and agent.held == agent.queued and agent.hold else agent.state
        state += f", {agent.queued} queued" if agent.queued and agent.state != "queued" else ""
        state += f", {agent.held} held" if agent.held and not state.startswith("held") else ""
        active = agent.last_activity and f"{duration(max(0, time.time() - agent.last_activity))} ago"
        mode = agent.mode or (None if agent.kind == "pi" else "as configured")
        doing = one_line(agent.doing, 240 if agent.hold else 60) if agent.doing else None
        how = (agent.model, mode, agent.sandbox)
        return agent.name, agent.kind, state, agent.last_turn, active, *how, agent.folder, doing

    return table(
        ("NAME", "KIND", "STATE", "LAST TURN", "ACTIVE", "MODEL", "MODE", "SANDBOX", "FOLDER", "DOING"),
        map(cells, agents),
    )


class Stream:
    """Entries as they come. With several sessions, text goes out in whole lines, each under its session's name."""

    def __init__(self, *, labelled: bool) -> None:
        self._labelled = labelled
        self._unfinished: dict[str, list[str]] = {}  # the pieces of each session's line so far
        self._spoken: set[str] = set()  # the turns whose text has been shown

    def text_of(self, name: str, entry: Entry) -> str:
        event = entry.event
        if isinstance(event, Text):
            self._spoken.add(entry.turn)
            return "" if event.thought else self._lines(name, event.text)
        clock = time.strftime("%H:%M:%S", time.localtime(entry.time))
        if isinstance(event, Prompted):
            line = f"[{clock} from {event.sender}] {one_line(event.text, 200)}"
        elif isinstance(event, Ended):
            result = event.result
            unseen = "" if entry.turn in self._spoken or not result.answer else f"{result.answer}\n"
            self._spoken.discard(entry.turn)
            line = f"{unseen}[{clock} {result.ending}] {result.reason}".rstrip()
        elif isinstance(event, UsedSoFar):
            return ""
        else:
            line = describe(event)
        return self._lines(name, ("\n" if name in self._unfinished else "") + f"{line}\n")

    def _lines(self, name: str, text: str) -> str:
        *whole, rest = text.split("\n")
        if whole:
            whole[0] = "".join(self._unfinished.pop(name, ())) + whole[0]
        if rest:
            self._unfinished.setdefault(name, []).append(rest)
        return printable("".join(f"{name}: {line}\n" for line in whole) if self._labelled else text)

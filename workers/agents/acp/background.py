"""What an agent has in hand apart from our prompts: commands in the background, and turns of its own."""

import asyncio
import re
import time
from collections.abc import Callable

from ....bus.codec import Json, as_list, as_object
from ....bus.contracts.transcript import ToolUse
from ....bus.system import processes
from ....bus.system.ownership import Process
from ..habits import Habits

# Claude and Qwen tell of these only if they are asked to, when the session or the connection begins.
CLAUDE_MESSAGES = [
    {"type": "system", "subtype": "background_tasks_changed"},
    {"type": "system", "subtype": "session_state_changed"},
]
QWEN_REPORTS = {"qwen.daemon.activeWorkHeartbeat": {"v": 1, "intervalMs": 60_000}}

OWN_TURN_SECONDS = 600.0  # for which a turn of its own keeps the next prompt waiting
SPARED_SECONDS = 12 * 3600.0  # after our last turn, its background work no longer keeps an agent running
_LOOK_SECONDS = 1.0


class Background:
    def __init__(self, habits: Habits, changed: Callable[[], None]) -> None:
        self._habits, self._changed = habits, changed
        self._listed: list[str] = []  # by the agent
        self._calls: dict[str, str] = {}  # the titles of commands whose calls are open, by ID
        self._processes: dict[Process, str] = {}
        self._turn_ended_at = time.monotonic()
        self._working_since: float | None = None
        self._next_look: asyncio.TimerHandle | None = None

    @property
    def tasks(self) -> list[str]:
        """A title for each."""
        return [*self._calls.values(), *self._processes.values()] or self._listed

    @property
    def in_hand(self) -> list[str]:
        """For an agent that has no prompt of ours."""
        return self.tasks or ["a turn of its own"] * self.is_working

    @property
    def is_working(self) -> bool:
        """Its model is at work, whether or not we prompted it."""
        return self._working_since is not None

    @property
    def holds_prompts(self) -> bool:
        """A prompt would now end the agent's own turn, or be mixed into it."""
        since = self._working_since
        return since is not None and time.monotonic() - max(since, self._turn_ended_at) < OWN_TURN_SECONDS

    @property
    def doing(self) -> str:
        """Empty if nothing is in hand that should keep the agent running."""
        if time.monotonic() - self._turn_ended_at > SPARED_SECONDS:
            return ""
        return f"in the background: {'; '.join(self.in_hand)}" if self.in_hand else ""

    def read(self, method: str, params: Json) -> None:
        """An agent's private message."""
        claude = as_object(params.get("message"))
        if claude.get("subtype") == "background_tasks_changed":
            tasks = map(as_object, as_list(claude.get("tasks")))
            self._listed = [str(task.get("description")) for task in tasks if not task.get("ambient")]
        elif claude.get("subtype") == "session_state_changed":
            self._works(claude.get("state") != "idle")
        elif method == "qwen/notify/channel/active-work":
            sessions = map(as_object, as_list(params.get("sessions")))
            self._listed = ["a task" for session in sessions if session.get("hasRunningBackgroundTasks")]
        elif method in ("_qwencode/start_turn", "_qwencode/end_turn"):
            self._works(method == "_qwencode/start_turn")
        else:
            return
        self._look()

    def _works(self, is_working: bool) -> None:
        self._working_since = (self._working_since or time.monotonic()) if is_working else None

    def saw(self, tool: ToolUse, agent_pid: int) -> None:
        if tool.status != "running" and self._calls.pop(tool.id, None):
            self._look()
        pattern = self._habits.background_pid
        # Any command could print those words, so they count only for one of the agent's own processes.
        pid = int(found[1]) if pattern and (found := re.match(pattern, tool.output)) else 0
        if pid and pid in processes.family(agent_pid)[1:] and (process := processes.read(pid)):
            self._processes[process] = tool.title
            self._look()

    def turn_ended(self, open_commands: dict[str, str]) -> None:
        self._turn_ended_at = time.monotonic()
        self._calls = open_commands if self._habits.leaves_calls_open else {}
        self._look()

    def forget(self) -> None:
        """All of it has been ended."""
        self._listed, self._calls, self._processes, self._working_since = [], {}, {}, None
        self._look()

    def _look(self) -> None:
        """Nobody tells us when a process ends, or the time is up."""
        if self._next_look:
            self._next_look.cancel()
        self._processes = {p: title for p, title in self._processes.items() if processes.lives(p)}
        if self.doing:
            self._next_look = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)
        self._changed()

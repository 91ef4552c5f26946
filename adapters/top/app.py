"""`pipeyard top`: the workers, live."""

import time
from collections import deque
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Log, Static

from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import checkup
from ...bus.contracts.supervisor import WorkerStatus
from ...bus.errors import Fault
from ...bus.system import logs
from ...bus.system.text import one_line, printable
from ...bus.wire import Caller
from .. import monitoring
from ..actions.requester import Requester
from ..actions.workers import logs_denied
from ..actions.workers import restart as restart_worker
from .approvals import ApprovalsScreen

_COLUMNS = {"STATE": 12, "GEN": 3, "MEM": 7, "CPU": 4, "CALLS/S": 7, "P50": 6, "P95": 6, "ERR": 4}
_STATE_COLOURS = {"ready": "green", "stopped": "dim", "starting": "yellow", "stopping": "yellow"}
_HEALTH_COLOURS = ("green", "yellow", "red")
_RATE_SAMPLES = 5


def _latency(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:.{int(milliseconds < 1e5)}f}s"
    return f"{milliseconds:.{int(milliseconds < 10)}f}ms"


class LogScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,l", "app.pop_screen", "Back"),
        ("q", "app.quit", "Quit"),
    ]

    def __init__(self, worker: str) -> None:
        super().__init__()
        self._worker, self._reader = worker, logs.LogReader(worker)

    def compose(self) -> ComposeResult:
        yield Static(Text(f"Log of {one_line(self._worker)}", "bold"))
        yield Log(max_lines=2000)
        yield Footer()

    def on_mount(self) -> None:
        self._follow()
        self.set_interval(0.5, self._follow)

    def _follow(self) -> None:
        if added := self._reader.read():
            self.query_one(Log).write(printable(added[-200_000:]))


class Confirm(Screen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)", "Yes"),
        ("n,escape", "dismiss(False)", "No"),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        yield Static(Text(f"{one_line(self._question)} (y/n)", "bold"))
        yield Footer()


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        ("r", "restart", "Restart"),
        ("l", "log", "Log"),
        ("a", "approvals", "Approvals"),
        ("q", "quit", "Quit"),
    ]
    CSS = """
    #head { height: 2; text-wrap: nowrap; text-overflow: ellipsis; }
    DataTable { height: 1fr; margin-top: 1; }
    #sessions { height: auto; max-height: 9; text-wrap: nowrap; text-overflow: ellipsis; }
    #errors { height: auto; max-height: 6; text-wrap: nowrap; text-overflow: ellipsis; }
    """

    def __init__(self, interval: float, caller: Caller, context: Context) -> None:
        super().__init__()
        self._interval, self._caller, self._surroundings = interval, caller, context
        self._bus = AsyncClient(caller)
        self._head, self._errors = Static(id="head"), Static(id="errors")
        self._sessions = Static(id="sessions")
        self._table = DataTable[Text](cursor_type="row", cell_padding=0)
        self._shown: list[WorkerStatus] = []
        self._samples: deque[tuple[float, dict[str, WorkerStatus]]] = deque(maxlen=_RATE_SAMPLES)

    def compose(self) -> ComposeResult:
        yield from (self._head, self._table, self._sessions, self._errors, Footer())

    async def on_mount(self) -> None:
        await self._update()
        self.set_interval(self._interval, self._update)

    def on_unmount(self) -> None:
        self._bus.close()

    async def _update(self) -> None:
        status = await checkup.health_status(self._bus, self._surroundings, usage=True, timeout=2)
        code, verdict = monitoring.health(status)
        waiting = status.supervisor and status.supervisor.waiting_approvals
        self._head.update(
            Text.assemble(
                (f"{waiting} waiting for approval (a). " if waiting else "", "bold yellow"),
                (verdict, f"bold {_HEALTH_COLOURS[code]}"),
                "\n",
                monitoring.headline(status),
            )
        )
        self._samples.append((time.monotonic(), {worker.key: worker for worker in status.workers}))
        self._fill(sorted(status.workers, key=lambda worker: (worker.name, worker.key)))
        self._sessions.update(Text(monitoring.sessions_text(status.workers)))
        lines = [
            f"{time.strftime('%H:%M:%S', time.localtime(event.time))} {event.name}: {event.reason}"
            for event in status.recent_errors[-5:]
        ]
        self._errors.update(
            Text.assemble(("Recent errors\n", "bold"), "\n".join(map(one_line, lines)) or "none")
        )

    def _fill(self, workers: list[WorkerStatus]) -> None:
        chosen, table, scrolled = self._chosen(), self._table, self._table.scroll_y
        width = max(8, min(40, self.size.width - sum(size + 1 for size in _COLUMNS.values()) - 3))
        table.clear(columns=True)
        table.add_column("WORKER", width=width + 1)
        for name, size in _COLUMNS.items():
            table.add_column(name.ljust(size) if name == "STATE" else name.rjust(size), width=size + 1)
        for worker in workers:
            state = Text(worker.state, _STATE_COLOURS.get(worker.state, "bold red"))
            figures = (
                worker.generation,
                monitoring.megabytes(worker.rss_bytes) or "-",
                f"{self._rate(worker, 'cpu_s') * 100:.0f}%",
                f"{self._rate(worker, 'calls'):.1f}",
                _latency(worker.p50_ms),
                _latency(worker.p95_ms),
                worker.errors,
            )
            cells = (
                Text(str(figure).rjust(size))
                for figure, size in zip(figures, [*_COLUMNS.values()][1:], strict=True)
            )
            table.add_row(Text(one_line(worker.title, width)), state, *cells)
        self._shown = workers
        table.scroll_y = scrolled
        keys = [worker.key for worker in workers]
        table.move_cursor(row=keys.index(chosen.key) if chosen and chosen.key in keys else 0)

    def _rate(self, worker: WorkerStatus, counter: str) -> float:
        """Per second, over the last few updates of this generation."""
        for when, workers in self._samples:
            earlier = workers.get(worker.key)
            if earlier and earlier.pid == worker.pid and earlier is not worker:
                return max(0, getattr(worker, counter) - getattr(earlier, counter)) / (
                    self._samples[-1][0] - when
                )
        return 0

    def _chosen(self) -> WorkerStatus | None:
        return self._shown[self._table.cursor_row] if self._table.cursor_row < len(self._shown) else None

    def action_approvals(self) -> None:
        self.push_screen(ApprovalsScreen(self._bus))

    def action_log(self) -> None:
        if self._caller.profiles:
            self.notify(logs_denied().message, severity="error", markup=False)
        elif worker := self._chosen():
            self.push_screen(LogScreen(worker.name))

    def on_data_table_row_selected(self) -> None:
        self.action_log()

    def action_restart(self) -> None:
        async def restart(worker: WorkerStatus) -> None:
            try:
                say = partial(self.notify, markup=False, timeout=2)
                requester = Requester(self._bus, self._caller, self._surroundings, say)
                for name in await restart_worker(requester, worker.key):
                    say(one_line(f"Restarted {name}."))
            except Fault as fault:
                self.notify(one_line(fault, 300), severity="error", markup=False)

        if len(self.screen_stack) > 1 or not (worker := self._chosen()):
            return

        def answered(yes: bool | None) -> None:
            if yes:
                self.run_worker(restart(worker))

        if worker.session and worker.busy:
            question = f"{worker.title} is at work ({worker.session.doing}). Restart it, and interrupt that?"
            self.push_screen(Confirm(question), answered)
        else:
            answered(True)

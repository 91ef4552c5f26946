"""The screen of `top` on which the owner answers what waits for approval."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Static

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.contracts import approvals
from ...bus.contracts.approvals import Answered, Approval, ApprovalsQuery, Approve, Deny
from ...bus.errors import Fault
from ...bus.operation import Order
from ...bus.system.text import one_line


class ApprovalsScreen(Screen[None]):
    """Shows one at a time, whole. Only a key changes which, so no key answers what its reader has not seen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "approve(False)", "Approve"),
        ("Y", "approve(True)", "Always"),
        *(
            Binding(str(number), f"choose({number})", "Choose", show=number == 1, key_display="1-9")
            for number in range(1, 10)
        ),
        ("n", "deny", "Deny"),
        ("space", "next", "Next"),
        ("escape,a", "app.pop_screen", "Back"),
        ("q", "app.quit", "Quit"),
    ]

    def __init__(self, bus: AsyncClient) -> None:
        super().__init__()
        self._bus = bus
        self._head, self._body = Static(), Static()
        self._shown: Approval | None = None
        self._ids: list[str] = []

    def compose(self) -> ComposeResult:
        yield from (self._head, VerticalScroll(self._body), Footer())

    async def on_mount(self) -> None:
        await self.action_next()
        self.set_interval(1, self._count)

    async def _count(self) -> None:
        try:
            self._ids = [approval.id for approval in await self._fetch("")]
            head = f"{len(self._ids)} waiting for approval."
        except Fault as fault:
            self._ids, head = [], one_line(fault.message)
        if self._shown and self._shown.id not in self._ids:
            head += " This one no longer is."
        if self._ids and not (self._shown and self._shown.id in self._ids):
            head += " Space shows the next."
        self._head.update(Text(head, "bold"))

    async def _fetch(self, id: str) -> list[Approval]:
        try:
            return (await self._bus.ask(approvals.LIST(ApprovalsQuery(id), timeout=5))).value
        except Fault as fault:
            if fault.code in (errors.NOT_RUNNING, errors.NOT_FOUND):
                return []
            raise

    async def action_next(self) -> None:
        await self._count()
        ids, shown = self._ids, self._shown
        position = ids.index(shown.id) + 1 if shown and shown.id in ids else 0
        try:
            found = await self._fetch(ids[position % len(ids)]) if ids else []
        except Fault:
            found = []  # the heading says why
        self._shown = found[0] if found else None
        self._body.update(Text(self._shown.text() if self._shown else ""))
        await self._count()

    async def action_approve(self, always: bool) -> None:
        if self._shown:
            await self._answer(approvals.APPROVE(Approve(self._shown.id, always)), "Approved")

    async def action_choose(self, number: int) -> None:
        if self._shown and number <= len(self._shown.choices):
            chosen = Approve(self._shown.id, answer=self._shown.choices[number - 1])
            await self._answer(approvals.APPROVE(chosen), "Approved")

    async def action_deny(self) -> None:
        if self._shown:
            await self._answer(approvals.DENY(Deny(self._shown.id)), "Denied")

    async def _answer(self, order: Order[Answered, None], verb: str) -> None:
        try:
            done = (await self._bus.ask(order)).value
        except Fault as fault:
            self.notify(one_line(fault.message, 300), severity="error", markup=False)
            return
        self.notify(one_line(f"{verb} {done.target}. {done.effect}", 200), markup=False, timeout=2)
        # Not on to the next: a key that bounces must not answer two.
        self._shown = None
        self._body.update("")
        await self._count()

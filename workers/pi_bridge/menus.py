"""The two menus: `/mcp-status`, and a session's access."""

import os
from collections.abc import Callable

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.context import Context
from ...bus.contracts import directory, pi_api
from ...bus.contracts.directory import Toggle
from ...bus.errors import Fault
from ...bus.system.text import one_line
from ..agents.pi.files.catalog import is_discoverable
from ..config.grants import SESSION_PERMISSIONS
from ..config.owner_file import OwnerFile
from . import access
from .link import Screen
from .toolbox import Toolbox


class Menus:
    def __init__(
        self,
        bus: AsyncClient,
        context: Context,
        screen: Screen,
        toolbox: Toolbox,
        refresh: Callable[[], object],
    ) -> None:
        self._bus, self._context, self._screen = bus, context, screen
        self._toolbox, self._refresh = toolbox, refresh

    async def servers(self) -> None:
        box = self._toolbox
        while True:
            await box.observe()
            self._refresh()
            names = list(box.servers)
            rows = [f"{name}: {box.state_of(box.servers[name])}" for name in names]
            if (
                chosen := await self._screen.choose("Pipeyard's MCP servers (/mcp has Pi's own)", rows)
            ) is None:
                return
            while await self._server(names[chosen]):
                self._refresh()

    async def _server(self, name: str) -> bool:
        """False when the user goes back."""
        box = self._toolbox
        if not (server := box.servers.get(name)):
            return False
        catalog, state = box.catalogs.get(name), box.state_of(server)
        tools = [str(tool.get("name")) for tool in catalog.tools] if catalog else []
        hidden = [server.exposure_of(tool) == "hidden" for tool in tools]
        rows = ["Disable", "Reconnect"] if server.enabled else ["Enable"]
        rows += (f"[{' ' if off else 'x'}] {tool}" for tool, off in zip(tools, hidden, strict=True))
        why = f". {one_line(box.problem_of(server), 400)}" if state == "failed" else ""
        chosen = await self._screen.choose(f"{name}: {state}{why}", rows)
        if chosen == 1:
            box.connect(server, restart=True)
        elif chosen is not None:
            tool, off = (tools[chosen - 2], hidden[chosen - 2]) if chosen else (None, not server.enabled)
            toggle = Toggle("enable" if off else "disable", name, tool)
            await self._bus.ask(directory.TOGGLE(toggle, self._context))
        return chosen not in (None, 1)

    async def access(self, session_id: str, session_file: str) -> None:
        path = pi_api.named_owner_file(self._context) or pi_api.default_owner_file()
        if not os.path.exists(path):
            message = f"There is no owner file at {path}. Write one, or set {pi_api.OWNER_VARIABLE}."
            raise Fault(errors.INVALID_CONFIG, message)

        def standing() -> str:
            owner = OwnerFile(path).current()
            if not any(is_discoverable(root, session_file) for root in owner.settings.session_roots):
                return f"{owner.settings.principal} cannot see it, as it is outside sessionRoots"
            allowed = owner.grants.allowed(session_id, self._context.cwd)
            names = ", ".join(name for name in SESSION_PERMISSIONS if name in allowed)
            return f"{owner.settings.principal} has: {names or 'no access'}"

        chosen = await self._screen.choose(f"Session {session_id}. {standing()}", list(access.CHOICES))
        if chosen is not None:
            access.set_rule(path, session_id, list(access.CHOICES.values())[chosen])
            self._screen.say(f"Saved. {standing()}.")

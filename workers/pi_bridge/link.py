"""The program at the other end of our standard input and output."""

from msgspec import Struct

from ...bus.system.text import printable
from ..agents.pi.live.rpc import Rpc


class Hello(Struct, rename="camel"):
    protocol: int
    pid: int
    cwd: str
    id: str
    version: str | None = None  # Pi's
    file: str | None = None  # None if the session is not saved
    mode: str = "rpc"
    reason: str = "startup"
    trusted: bool = False  # by Pi, which then reads the project's .pi/mcp.json
    own_mcp: bool = False
    own_servers: tuple[str, ...] = ()


class Screen:
    """What a person sees. Much of the text is a server's or a script's, so none of it may steer the terminal."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._shown: dict[str, str] = {}
        self._warned: set[str] = set()

    def status(self, key: str, text: str) -> None:
        if self._shown.get(key) != text:
            self._shown[key] = text
            self._rpc.tell("status", key=key, text=printable(text))

    def say(self, text: str, level: str = "info") -> None:
        self._rpc.tell("notify", text=printable(text), level=level)

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.say(text, "warning")

    async def choose(self, title: str, options: list[str]) -> int | None:
        shown = list(map(printable, options))
        choice = (await self._rpc.ask("select", title=printable(title), options=shown)).get("choice")
        return shown.index(choice) if choice in shown else None

    def dismiss(self) -> None:
        """Close the latest choice, which has been made elsewhere."""
        self._rpc.tell("dismiss")

    def write(self, data: str) -> None:
        self._rpc.tell("terminal", data=data)

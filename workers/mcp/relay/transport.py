"""What carries JSON-RPC to a server and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from ....bus import codec, errors
from ....bus.contracts import mcp
from ....bus.errors import Fault, Refused
from ...config.launch import Launch
from ...runtime.jsonrpc import JsonRpcPeer


@dataclass(slots=True)
class Outgoing:
    data: bytes
    method: str | None = None  # None for an answer to the server
    id: int | None = None  # set for a request


class Unsent(Refused):
    """The server is gone, and never saw the message."""


class BadStatus(Fault):
    """An HTTP status with no JSON-RPC answer."""

    status = 0

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.untouched = code != errors.OUTCOME_UNKNOWN


class SessionExpired(Refused):
    """The server has forgotten the session, so it did not run the request."""


class Transport(ABC):
    pid = 0
    remote = True
    answers_everything = False  # even a request that the server does not know gets some response

    def __init__(
        self, name: str, launch: Launch, listener: JsonRpcPeer, log: Callable[[bytes], None]
    ) -> None:
        self.name, self.launch, self.listener, self.log = name, launch, listener, log
        self.version = ""  # the protocol revision in use, once it is known
        self.schema_of: Callable[[str], object] = lambda _: None
        self.on_session_expired: Callable[[], None] = lambda: None  # each request finds out for itself, too

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def send(self, message: Outgoing) -> None:
        """Returns once the message is delivered; on HTTP, once a request is answered. Raises Fault."""

    @abstractmethod
    async def close(self) -> None: ...

    async def initialized(self) -> None:  # noqa: B027 (most transports have nothing to do)
        """The handshake of the older protocol is complete."""

    def has_read_all(self) -> bool:
        """Whether the server has taken in everything that was sent."""
        return True

    def is_suspect(self) -> bool:
        """Whether the server has been silent for so long that it is worth a ping."""
        return True

    def doubt_lists(self) -> None:
        """Nobody was listening for a while, so act as if the server had announced every change."""
        for kind in sorted({kind for _, kind in mcp.LISTS.values()}):
            self.listener.receive(codec.dumps(mcp.notification(f"notifications/{kind}/list_changed")))

    def last_words(self) -> str:
        return ""

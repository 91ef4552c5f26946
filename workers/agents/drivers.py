"""What the sessions worker needs of each way to drive an agent. It needs that whether or not the agent is running."""

import os
import shutil
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...bus import codec, errors
from ...bus.context import LIMITS_VARIABLE, Context, limits_of
from ...bus.contracts.agents import Terminal, Turn
from ...bus.contracts.profiles import AS_VARIABLE
from ...bus.contracts.transcript import Ended
from ...bus.errors import Refused
from ...bus.system import launch
from ...bus.wire import Route
from ..config.owner_file import Principal
from ..config.servers import milliseconds
from ..runtime import environment
from .request import Request
from .store import SessionRecord, TurnRecord


@dataclass
class Report:
    """How a turn ended."""

    ended: Ended
    code: str | None = None
    entry_id: str | None = None  # these two are the agent's own, of the answer
    stop_reason: str | None = None


class Driver(ABC):
    @abstractmethod
    def require_usable(self, owner: Principal, context: Context, session: SessionRecord) -> None:
        """Raises Fault if a session like this one cannot be made."""

    @abstractmethod
    async def begin(self, request: Request, session: SessionRecord) -> None:
        """Give a new session its ID, and whatever else it needs before its first turn."""

    @abstractmethod
    async def route(self, context: Context, session: SessionRecord) -> Route:
        """The route that starts its agent for this caller. Raises Fault if none may or can be started."""

    @abstractmethod
    def conversation(self, session: SessionRecord) -> str | None:
        """The agent's own ID for the session, once it has one."""

    @abstractmethod
    def terminal(self, context: Context, session: SessionRecord) -> Terminal:
        """The command that opens its conversation for a person. Raises Fault."""

    async def profile(self, context: Context) -> str:
        """What a running agent must have been started with, to serve this caller. Raises Fault."""
        return ""

    @abstractmethod
    async def ending(self, session: SessionRecord, record: TurnRecord, *, seen: bool) -> Report | None:
        """None if no end is on record. `seen` says that the agent which took the prompt went on to rest."""

    async def later_answer(
        self, request: Request, session: SessionRecord, last: TurnRecord | None, env: dict[str, str]
    ) -> Turn | None:
        """The end of an exchange that came after our last turn, and not through Pipeyard.

        `env` is the session's. Raises Refused if there may be one that cannot be read.
        """
        return None

    async def added_to(self, request: Request, record: TurnRecord) -> str:
        """What the agent has said since this turn ended, as "the tests failed" may follow "they are running"."""
        return ""

    async def require_ours(self, session: SessionRecord) -> None:
        """Raises Refused if a person holds the session."""
        return

    async def move(self, session: SessionRecord, folder: str) -> None:
        """Let its conversation go on in another folder. Raises Fault."""
        return

    @abstractmethod
    async def remove(self, request: Request, session: SessionRecord) -> str | None:
        """End its agent, and put its conversation away. Gives the token that restores it, if one does."""


def outdated(session: SessionRecord) -> Refused:
    problem = (
        f"{session.title} has been used outside Pipeyard since its last answer, which may no longer hold."
    )
    fix = f"Ask it for one with `pipeyard agent send {session.title}`."
    return Refused(errors.RUNTIME_SESSION_CHANGED, f"There is no answer to hand on. {problem} {fix}")


def require_folder(session: SessionRecord) -> None:
    if not (os.path.isabs(session.folder) and os.path.isdir(session.folder)):
        message = "The folder that this session works in does not exist. Bring it back, or create a session."
        raise Refused(errors.EXECUTION_CWD_UNAVAILABLE, message)
    require_nameable(session.folder)


def require_nameable(folder: str) -> None:
    """Agents are told their folder in JSON."""
    if not codec.well_formed(folder)[1]:
        raise Refused(
            errors.INVALID_ARGUMENT,
            f"The name of the folder {folder} is not UTF-8, which agents need. Rename it.",
        )


def approval_seconds(context: Context) -> float:
    return milliseconds(context.env, "PIPEYARD_APPROVAL_MS", 3600)


def environment_of(session: SessionRecord, env: dict[str, str]) -> dict[str, str]:
    """That of whoever starts the agent, with the session's own name and limits, and `pipeyard` on its PATH."""
    path = env.get("PATH", os.defpath)
    if not shutil.which("pipeyard", path=path):
        path += os.pathsep + os.path.dirname(sys.executable)
    own = environment.portable(env)
    own = {name: value for name, value in own.items() if name not in (AS_VARIABLE, LIMITS_VARIABLE)}
    if session.limits:
        names = dict.fromkeys(profile.name for profile in session.limits.profiles)
        own |= limits_of(session.limits) | {AS_VARIABLE: ",".join(names)}
    return own | {launch.SESSION: session.id, "PATH": path, "PWD": session.folder}

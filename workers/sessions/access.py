"""One caller's request: whose grants apply, and how long it may take."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts import sessions
from ...bus.errors import Fault, Refused
from ...bus.operation import LOCAL_IDS
from ..lib.grants import Permission
from ..lib.owner_file import OwnerFile, Principal, Settings, machine_owner
from ..lib.pi_files.catalog import Session
from .library import Library
from .store import SessionRecord

T = TypeVar("T")

_MAX_FRONT_ENDS = 1024
_RECHECK_SECONDS = 0.25
_REPLY_SECONDS = 0.2  # kept back, so that a wait that runs out can still say so


class Archive:
    """The library and the owner files, on the one thread that may touch them."""

    def __init__(self) -> None:
        self.library = Library()
        self.thread = ThreadPoolExecutor(1)
        self._files: dict[tuple[str, str], OwnerFile] = {}

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.thread, work)

    async def settings_for(self, context: Context, session: SessionRecord) -> Settings:
        """What limits the session's agent if it is started for this caller. It needs no environment."""
        if not (context.served and session.path):  # an owner file has settings for Pi alone
            return Settings(LOCAL_IDS, ())
        return await self.run(lambda: self.owner(context).settings)

    def owner(self, context: Context) -> Principal:
        if not context.served:
            return _with_served_roots(machine_owner(context.env, context.cwd), context)
        path = sessions.named_owner_file(context) or sessions.default_owner_file()
        key = (context.client, path)
        if key not in self._files:
            if not os.path.exists(path):
                message = f"Agents reach sessions only through an owner file, and there is none at {path}."
                raise Refused(errors.INVALID_OWNER_CONFIG, f"{message} `pipeyard agent grant` writes one.")
            self._files[key] = OwnerFile(path)
            if len(self._files) > _MAX_FRONT_ENDS:
                del self._files[next(iter(self._files))]
        self._files[key] = file = self._files.pop(key)
        return file.current()


def _with_served_roots(owner: Principal, context: Context) -> Principal:
    """The machine's owner also reaches what the owner file serves, to restore, release or join it."""
    path = sessions.named_owner_file(context) or sessions.default_owner_file()
    roots = list(owner.settings.session_roots)
    with suppress(Fault):
        for root in OwnerFile(path).settings.session_roots if os.path.exists(path) else ():
            if all(os.path.commonpath((root, known)) not in (root, known) for known in roots):
                roots.append(root)
    return Principal(replace(owner.settings, session_roots=tuple(roots)), owner.grants)


class Access:
    def __init__(self, archive: Archive, context: Context, deadline: float) -> None:
        self._archive, self.context, self._deadline = archive, context, deadline

    @property
    def remaining(self) -> float:
        return max(0.0, self._deadline - _REPLY_SECONDS - time.monotonic())

    async def use(self, work: Callable[[Library, Principal], T]) -> T:
        """Do blocking work under the grants as they are now."""
        archive = self._archive
        return await archive.run(lambda: work(archive.library, archive.owner(self.context)))

    async def find(self, session_id: str, permission: Permission) -> tuple[Principal, Session]:
        return await self.use(lambda library, owner: (owner, library.find(owner, session_id, permission)))

    async def require(self, session: Session, permission: Permission) -> None:
        await self.use(lambda _, owner: owner.grants.require(session.id, session.cwd, permission))

    async def wait(
        self, task: asyncio.Future[T], seconds: float, check: Callable[[], Awaitable[object]]
    ) -> bool:
        """Whether the task ended in time. `check` raises once the caller has lost the right to wait."""
        until = time.monotonic() + min(seconds, self.remaining)
        while not task.done() and (left := until - time.monotonic()) > 0:
            if not (await asyncio.wait([task], timeout=min(left, _RECHECK_SECONDS)))[0]:
                await check()
        return task.done()

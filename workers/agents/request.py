"""One caller's request to the sessions worker: whose grants apply, and how long it may take."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts import agents, pi_api
from ...bus.errors import Fault, Refused
from ...bus.operation import LOCAL_IDS
from ..config.owner_file import OwnerFile, Principal, Settings, machine_owner
from ..runtime.worker import Job
from .sandbox.rights import SandboxGrants
from .store import SessionStore

T = TypeVar("T")

_MOST_CLIENTS = 1024


class Owners:
    """The owner files, and the one thread that may touch them and Pi's session files."""

    def __init__(self, store: SessionStore) -> None:
        self._store, self._thread = store, ThreadPoolExecutor(1)
        self._files: dict[tuple[str, str], OwnerFile] = {}

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def settings_for(self, context: Context) -> Settings:
        """What limits a Pi that is started for this caller. It needs no environment."""
        return (
            await self.run(lambda: self.of(context).settings) if context.served else Settings(LOCAL_IDS, ())
        )

    def of(self, context: Context) -> Principal:
        """As the file is now. Call it on the thread."""
        if context.confined:
            grants = SandboxGrants(self._store.sessions.get(context.confined), self._store.sessions)
            return Principal(
                machine_owner(context.env or {"HOME": context.home}, context.cwd).settings, grants
            )
        path = pi_api.named_owner_file(context) or pi_api.default_owner_file()
        if not context.served:
            return _with_served_roots(machine_owner(context.env, context.cwd), path)
        key = (context.client, path)
        if key not in self._files:
            if not os.path.exists(path):
                message = f"Agents reach sessions only through an owner file, and there is none at {path}."
                raise Refused(errors.INVALID_OWNER_CONFIG, f"{message} `pipeyard agent grant` writes one.")
            self._files[key] = OwnerFile(path)
            if len(self._files) > _MOST_CLIENTS:
                del self._files[next(iter(self._files))]
        self._files[key] = file = self._files.pop(key)
        owner, sessions = file.current(), self._store.sessions
        owner.grants.has_made = lambda id: (
            getattr(sessions.get(id), "creator", None) == owner.settings.principal
        )
        return owner


def _with_served_roots(owner: Principal, path: str) -> Principal:
    """The machine's owner also reaches what the owner file serves, to restore, release or join it."""
    roots = list(owner.settings.session_roots)
    with suppress(Fault):
        for root in OwnerFile(path).settings.session_roots if os.path.exists(path) else ():
            if all(os.path.commonpath((root, known)) not in (root, known) for known in roots):
                roots.append(root)
    return Principal(replace(owner.settings, session_roots=tuple(roots)), owner.grants)


class Request:
    def __init__(self, owners: Owners, job: Job) -> None:
        self._owners, self.job, self.context = owners, job, job.context

    @property
    def remaining(self) -> float:
        return max(0.0, self.job.remaining - agents.REPLY_SECONDS)

    async def as_owner(self, work: Callable[[Principal], T]) -> T:
        """Do blocking work under the grants as they are now. It may change things only in one last step."""
        with errors.before_any_effect():
            return await self._owners.run(lambda: work(self._owners.of(self.context)))

    async def owner(self) -> Principal:
        return await self.as_owner(lambda owner: owner)

"""The one place that runs git. A command ends with the task that awaits it."""

import asyncio
import fcntl
import os
import signal
import subprocess
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...bus import errors
from ...bus.errors import Fault
from ...bus.system.limits import exceeded, limit
from ...bus.system.lines import PipeReader, Tail
from . import environment
from .child import Child, find_program
from .secrets import Redactor

_CLEAN_UP_SECONDS = 2  # in which a git that is told to end removes its lock files and what is half made
_LOCK_POLL_SECONDS = 0.05
_FILES_AT_ONCE = 2000  # on one command line

NO_HOOKS = {"core.hooksPath": os.devnull, "core.fsmonitor": ""}
UNSPLIT_INDEX = {"core.splitIndex": "false"}  # it is then one file, which can be copied
# Brings the commits that are named, and does nothing else.
FETCH_ONLY = ("fetch", "-q", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--no-write-fetch-head")


def anonymous(roles: Iterable[str] = ("AUTHOR", "COMMITTER")) -> dict[str, str]:
    """The variables that give a commit Pipeyard's own name."""
    parts = {"NAME": "Pipeyard", "EMAIL": "pipeyard@localhost"}
    return {f"GIT_{role}_{part}": value for role in roles for part, value in parts.items()}


class Result(NamedTuple):
    status: int
    output: str
    complaint: str  # the end of its stderr


@dataclass(frozen=True)
class Git:
    """Git in one folder, with a caller's environment. Its methods raise Fault."""

    folder: str
    env: Mapping[str, str]
    variables: Mapping[str, str] = field(default_factory=dict[str, str])  # ours, which win
    settings: Mapping[str, str] = field(default_factory=dict[str, str])  # these win over every config file

    def at(self, folder: str) -> "Git":
        return replace(self, folder=os.path.join(self.folder, folder))

    def with_variables(self, **variables: str) -> "Git":
        return replace(self, variables={**self.variables, **variables})

    def with_settings(self, settings: Mapping[str, str]) -> "Git":
        return replace(self, settings={**self.settings, **settings})

    async def run(self, *arguments: str) -> str:
        """The output of a command that must succeed."""
        result = await self.attempt(*arguments)
        if result.status:
            raise Fault(
                errors.GIT_FAILED, f"`git {arguments[0]}` failed in {self.folder}: {result.complaint}"
            )
        return result.output

    async def ask(self, *arguments: str) -> str | None:
        """One line of output, or None if git says no. To be killed is no answer."""
        result = await self.attempt(*arguments)
        if result.status < 0:
            raise Fault(errors.GIT_FAILED, f"`git {arguments[0]}` was killed in {self.folder}.")
        return None if result.status else result.output.removesuffix("\n")

    async def names(self, command: str, *arguments: str) -> list[str]:
        """What a command lists, whatever characters the items hold."""
        return (await self.run(command, "-z", *arguments)).split("\0")[:-1]

    async def on_files(self, command: tuple[str, ...], names: list[str]) -> None:
        for start in range(0, len(names), _FILES_AT_ONCE):
            await self.run(*command, "--", *names[start : start + _FILES_AT_ONCE])

    async def commit_of(self, revision: str) -> str | None:
        return await self.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    async def is_branch_name(self, name: str) -> bool:
        """Whether a branch can be called so. Git would take `@` and `@{-1}` for other branches."""
        if "\0" in name or name == "@":
            return False
        return await self.ask("check-ref-format", "--branch", name) == name

    async def empty_tree(self) -> str:
        return (await self.run("hash-object", "-t", "tree", os.devnull)).strip()

    async def path(self, *option: str) -> str:
        """What `git rev-parse` says for an option such as `--git-common-dir`."""
        named = (await self.run("rev-parse", *option)).removesuffix("\n")
        return os.path.realpath(os.path.join(self.folder, named))

    async def submodules(self, *paths: str) -> dict[str, str]:
        """The commit of each in the index, by its path."""
        entries = await self.names("ls-files", "--stage", "--", *paths)
        return {
            entry.partition("\t")[2]: entry.split()[1] for entry in entries if entry.startswith("160000 ")
        }

    @asynccontextmanager
    async def locked(self) -> AsyncGenerator[str]:
        """Keeps every other task and process of ours out of this repository. Gives its git folder."""
        common = await self.path("--git-common-dir")
        lock = os.open(common, os.O_RDONLY)  # a lock on the folder itself leaves no file, even after a crash
        try:
            while not _try_lock(lock):
                await asyncio.sleep(_LOCK_POLL_SECONDS)
            yield common
        finally:
            os.close(lock)

    async def attempt(self, *arguments: str, linger: float = 0) -> Result:
        """Git may fail. A job that one of its hooks leaves running is ended after `linger` seconds."""
        child, output, complaint = self._start(arguments), bytearray(), Tail()

        def collect(chunk: bytes) -> None:
            output.extend(chunk)
            if len(output) > limit("MAX_MESSAGE_BYTES"):
                stdout.close()
                child.kill()

        def close() -> None:
            stdout.close()
            stderr.close()
            child.close()

        stdout, stderr = PipeReader(child.stdout, collect), PipeReader(child.stderr, complaint.feed)
        try:
            status = await asyncio.shield(child.exit)
            await asyncio.gather(stdout.finish(1), stderr.finish())
        except BaseException:
            try:
                child.signal(signal.SIGTERM)
                await child.stop(_CLEAN_UP_SECONDS)
            finally:
                close()
            raise
        if linger:
            stderr = PipeReader(child.stderr, complaint.feed)  # or a job that writes much would block
            asyncio.get_running_loop().call_later(linger, close)
        else:
            close()
        if len(output) > limit("MAX_MESSAGE_BYTES"):
            raise exceeded("MAX_MESSAGE_BYTES", f"The output of `git {arguments[0]}`")
        return Result(status, os.fsdecode(bytes(output)), Redactor.of(self.env).text(str(complaint)).strip())

    def _start(self, arguments: tuple[str, ...]) -> Child:
        if not (program := find_program("git", "/", self.env)):
            raise Fault(errors.GIT_FAILED, "This needs git, which is not on PATH. Install it.")
        # Nobody is there to type a password, and a look must not take the lock that the user's own git needs.
        env = environment.portable(self.env) | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        try:
            # Unlike `-c`, these carry a name that holds an equals sign.
            for number, (name, value) in enumerate(
                self.settings.items(), int(env.get("GIT_CONFIG_COUNT") or 0)
            ):
                env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
                env["GIT_CONFIG_COUNT"] = str(number + 1)
            return Child(
                [program, *arguments], self.folder, {**env, **self.variables}, stdin=subprocess.DEVNULL
            )
        except (OSError, ValueError) as error:
            raise Fault(errors.GIT_FAILED, f"Cannot run git in {self.folder}: {error}.") from None


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False

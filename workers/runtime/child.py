"""A program that a worker runs, in a process group that cannot outlive the worker."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress

from ...bus.contracts.confinement import Policy
from ...bus.system import descendants, launch, ownership, processes
from ...bus.system.alarms import time_limit
from ...bus.system.lines import PipeReader, PipeWriter
from .sandbox import commands

_SWEEP_GRACE = 0.2


class Child:
    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        *,
        stdin: int = subprocess.PIPE,
        stdout: int = subprocess.PIPE,
        policy: Policy | None = None,
    ) -> None:
        """Raises OSError, or ValueError for a NUL in an argument; or Refused, if it cannot be confined."""
        if policy:
            argv = commands.confined(argv, cwd, env, policy)
        quiet = subprocess.DEVNULL
        self._guard = processes.start(
            descendants.GUARD,
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            env={"PATH": os.defpath},
            process_group=0,
        )
        self._tag = ownership.program_tag(os.environ.get(launch.TAG, ""), self._guard.pid)
        try:
            self._process = processes.start(
                argv,
                cwd=cwd,
                env={name: env[name] for name in env if name != launch.UMASK} | {launch.TAG: self._tag},
                umask=launch.umask_of(env),
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                bufsize=0,
                process_group=self._guard.pid,
            )
        except BaseException:
            self._end_group()
            raise
        self.pid = self._process.pid
        self.exit = processes.exit_of(self._process)
        pipes = (self._process.stdin, self._process.stdout, self._process.stderr)
        self.stdin, self.stdout, self.stderr = (pipe.fileno() if pipe else -1 for pipe in pipes)

    async def run(
        self,
        given: bytes = b"",
        *,
        stdout: Callable[[bytes], None] = lambda _: None,
        stderr: Callable[[bytes], None] = lambda _: None,
        seconds: float | None = None,
        linger: float = 0.2,
    ) -> int:
        """Give it its input, pass on its output, and return its status. Raises TimeoutError, and always closes it.

        What it leaves in the background may go on writing for `linger` seconds.
        """
        readers = [
            PipeReader(fd, feed) for fd, feed in ((self.stdout, stdout), (self.stderr, stderr)) if fd >= 0
        ]
        try:
            async with time_limit(seconds):
                if self.stdin >= 0:
                    with closing(PipeWriter(self.stdin)) as writer:
                        writer.write(given)
                        await writer.drained.wait()
                    self.close_stdin()
                status = await asyncio.shield(self.exit)
            await asyncio.gather(*(reader.finish(linger) for reader in readers))
        finally:
            for end in (*readers, self):
                end.close()
        return status

    def close_stdin(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()

    def signal(self, sig: int) -> None:
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses for a group of zombies
                os.killpg(self._guard.pid, sig)

    def _end_group(self) -> None:
        self.signal(signal.SIGKILL)
        with self._guard:  # closes its pipe, and reaps it
            pass

    def kill(self) -> None:
        """End the whole group now."""
        self._end_group()
        self._process.kill()  # it may have moved to a group of its own

    async def stop(self, patience: float = 0.5, *, close_stdin: Callable[[], None] | None = None) -> None:
        """End it as gently as it allows: by end of input, then SIGTERM, then SIGKILL. Then its descendants.

        Whoever gave it a stdin of their own leaves that open, and passes `close_stdin`.
        """
        lineage = await asyncio.to_thread(self._lineage)  # while it is still their parent
        (close_stdin or self.close_stdin)()
        for sig in (signal.SIGCONT, signal.SIGTERM):
            self.signal(sig)
            await asyncio.wait([self.exit], timeout=patience)
        self.kill()
        await asyncio.to_thread(lineage.end, self._tag, _SWEEP_GRACE)

    async def sweep(self) -> None:
        """End it and its descendants, also those that left the group. Call this before `kill` or `close`."""
        await asyncio.to_thread(lambda: self._lineage().end(self._tag, _SWEEP_GRACE))

    def _lineage(self) -> descendants.Lineage:
        lineage = descendants.own_lineage()
        for process in (self._guard, self._process):
            if process.returncode is None:  # or its pid may be another's by now
                lineage.add_program(process.pid, self._tag)
        lineage.look()
        return lineage

    def close(self) -> None:
        """Kill what is left, and close the pipes. Close their readers and writers first."""
        self.kill()
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()


def search_path(env: Mapping[str, str]) -> list[str]:
    """The caller's PATH, then the places where Python tools get installed."""
    home = env.get("HOME", "/")
    extra = [os.path.dirname(sys.executable), os.path.join(home, ".local/bin"), env.get("PIPX_BIN_DIR", "")]
    if pipx := env.get("PIPX_HOME"):
        extra.append(os.path.join(pipx, "bin"))
    return list(dict.fromkeys(filter(None, [*env.get("PATH", os.defpath).split(os.pathsep), *extra])))


def find_program(command: str, cwd: str, env: Mapping[str, str]) -> str | None:
    if "\0" in command:
        return None
    if os.sep in command:
        path = os.path.normpath(os.path.join(cwd, command))
        return path if os.path.isfile(path) else None
    return shutil.which(
        command, path=os.pathsep.join(os.path.join(cwd, folder) for folder in search_path(env))
    )


def not_found(command: str, cwd: str, env: Mapping[str, str]) -> str:
    if os.sep in command and " " not in command:
        return f"There is no program {command!r} from {cwd}."
    hint = " Put its arguments in `args`." if " " in command.strip() else ""
    return f"The command {command!r} was not found.{hint} Searched: {os.pathsep.join(search_path(env))}"

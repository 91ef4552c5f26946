"""Runs a plan's commands: confined if the task is, within their time, and with nothing left running."""

import asyncio
import os
import signal
import subprocess
from typing import NamedTuple

from msgspec import structs

from ....bus.context import Context
from ....bus.contracts.confinement import Policy
from ....bus.system import paths, processes, repositories
from ....bus.system.lines import PipeReader
from ....bus.system.text import one_line
from ...agents.sandbox import confinement
from ...agents.sandbox.repository import Repository
from ...config import policies
from ...config.loader import Config
from ...runtime.child import Child
from ...runtime.environment import portable
from ...runtime.sandbox import guarded
from ...runtime.secrets import Redactor
from ..rules.plan import Commands
from .site import Stage

_KEPT_BYTES = 4 << 20  # of the output's beginning, and as many of its end
_RUNS = 3  # of a command that something outside kills, which says nothing of the work
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
_SHELLS_SIGNAL_BASE = 128


class Ran(NamedTuple):
    problem: str  # a sentence, or nothing if all went well
    output: str
    seconds: float
    was_killed: bool = False


class Place(NamedTuple):
    folder: str
    env: dict[str, str]
    policy: Policy | None = None


def place(stage: Stage, folder: str, task: str = "", private: str = "") -> Place:
    """`private` is the folder of the sandbox's caches, and of its repository if it has one."""
    site, given = stage.site, portable(stage.context.env)
    ours = {"PWD": folder, "PIPEYARD_JOB": site.name, "PIPEYARD_TASK": task, "PIPEYARD_INTO": site.into}
    if not private:
        return Place(folder, given | ours)
    wished = policies.wishes(Config(Context(site.project, given, site.context.named_config)), folder)
    env = confinement.passed_in(given, wished) | ours
    policy, env = policies.basic("workspace", folder, paths.private(private), env, [], wished)
    if os.path.isdir(f"{folder}/.git"):  # a clean checkout
        borrowed = (f"{site.common}/objects", *repositories.alternates_of(site.common))
        policy = structs.replace(policy, read=(*policy.read, *borrowed))
    policy, env = Repository(private).added_to(policy, env)
    return Place(folder, env, policy)


async def judge(stage: Stage, where: Place, commands: Commands, seconds: float | None) -> Ran:
    """The set-up, and then the check."""
    ran, used = Ran("", "", 0), 0.0
    for what, command in (("The set-up", commands.setup), ("The check", commands.check)):
        for _ in range(_RUNS if command and not ran.problem else 0):
            ran = await run(stage, where, what, command, seconds and seconds - used)
            if not ran.was_killed:
                used += ran.seconds
                break
    return ran._replace(seconds=used)


async def run(stage: Stage, where: Place, what: str, command: str, seconds: float | None) -> Ran:
    """Of several lines, each must succeed. Raises OSError."""
    script = await _line_by_line(command) if "\n" in command else command
    head, tail, began = bytearray(), bytearray(), stage.now()

    def collect(chunk: bytes) -> None:
        (head if len(head) < _KEPT_BYTES else tail).extend(chunk)
        del tail[:-_KEPT_BYTES]

    watch = guarded.watch(where.policy or Policy())
    argv = ["/bin/sh", "-c", f"exec 2>&1; {script}"]
    child = Child(argv, where.folder, where.env, stdin=subprocess.DEVNULL, policy=where.policy)
    readers = [PipeReader(child.stdout, collect), PipeReader(child.stderr, collect)]
    try:
        while not child.exit.done() and (seconds is None or stage.now() - began < seconds):
            # In short steps, as the clock leaves out the time that the machine sleeps.
            await asyncio.wait([child.exit], timeout=1)
        status = child.exit.result() if child.exit.done() else None
    finally:
        try:
            await child.sweep()
            await asyncio.gather(*(reader.finish() for reader in readers))
        finally:
            for end in (*readers, child):
                end.close()
            await asyncio.to_thread(watch.end)
    gap = b"\n[...]\n" * (len(tail) == _KEPT_BYTES)
    output = await asyncio.to_thread(
        Redactor.of(stage.context.env).text, (head + gap + tail).decode(errors="replace")
    )
    ending = "had not ended within max_time" if status is None else processes.describe_exit(status)
    was_killed = any(status in (-kill, _SHELLS_SIGNAL_BASE + kill) for kill in _KILLS)
    problem = "" if status == 0 else f"{what} `{one_line(command, 200)}` {ending}."
    return Ran(problem, output, stage.now() - began, was_killed)


async def _line_by_line(script: str) -> str:
    """It ends at the first command that fails. `set -e` alone would go on after `a && b` and `! a`."""
    whole, command = "set -e; ", ""
    for line in script.split("\n"):
        command += f"{line}\n"
        # A stray bracket is an error, unless a here-document is still open.
        if not line.endswith("\\") and await _parses(command) and not await _parses(f"{command})"):
            whole, command = f"{whole}{command}(exit $?) || exit\n", ""
    return whole + command


async def _parses(script: str) -> bool:
    process = processes.start(["/bin/sh", "-nc", "--", script], stderr=subprocess.DEVNULL)
    if (status := await processes.exit_of(process)) < 0:
        raise InterruptedError(f"The shell {processes.describe_exit(status)}")
    return not status

"""`pipeyard demo`: real commands against a supervisor of its own, in a folder that is then removed."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ...bus import errors
from ...bus.codec import Json
from ...bus.errors import Fault
from .command import command
from .invocation import Invocation, encoded

_SERVER = [sys.executable, "-I", os.path.join(os.path.dirname(__file__), "demo_server.py")]
_NODES = [{"cmd": "grep", "args": ["ERROR"]}, {"type": "mcp", "server": "counter", "tool": "tally"}]
_CONFIG = {
    "servers": {"counter": {"command": _SERVER}},
    "pipes": [{"name": "errors", "nodes": _NODES}],
    "mappings": [{"trigger": "tool:builder", "pipe": "errors"}],
}
_FAILURES = {700: "ERROR disk quota exceeded", 1900: "ERROR connection refused"}
_LOG = "".join(f"{_FAILURES.get(n % 2000, f'INFO compiled module {n}')}\n" for n in range(5000))
_LONG_JOB = "Take your time. [[hang]]"  # the stand-in works on this until it is stopped
_INTERRUPTED = 3  # the exit code of a wait, if one of its turns was
_PATIENCE_SECONDS = 60


class _Demo:
    def __init__(self, cli: Invocation, folder: Path) -> None:
        self._cli, self._folder = cli, folder
        self._env = {k: v for k, v in cli.env.items() if k not in ("PIPE_CONFIG_PATH", "PI_MCP_CONFIG")}
        self._env |= {
            "PIPEYARD_HOME": str(folder / "home"),
            "HOME": str(folder),
            "STAND_IN_FOLDER": str(folder),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        (folder / "pipes.json").write_text(json.dumps(_CONFIG))
        (folder / "build.log").write_text(_LOG)

    def pipeyard(self, line: str, text: str = "", *, show: bool = True, code: int = 0) -> str:
        argv = [sys.executable, "-m", "pipeyard", *shlex.split(line)]
        done = subprocess.run(
            argv, input=text, capture_output=True, text=True, cwd=self._folder, env=self._env
        )
        if show:
            self._say(f"   $ pipeyard {line}{' < build.log' if text else ''}")
            self._say("".join(f"   {row}\n" for row in (done.stderr + done.stdout).splitlines()))
        _expect(done.returncode == code, f"`pipeyard {line}` exited with {done.returncode}: {done.stderr}")
        return done.stdout

    def _say(self, text: str) -> None:
        self._cli.write([encoded(f"{text}\n")])

    def _server(self) -> Json:
        workers = json.loads(self.pipeyard("status --json", show=False))["workers"]
        return next(worker for worker in workers if worker["name"] == "counter")

    def _runs(self) -> int:
        return len((self._folder / "runs").read_text().split())

    def _prompts(self, containing: str) -> int:
        """How many prompts with this text have reached an agent, by the agents' own record."""
        return (self._folder / "prompts.jsonl").read_text().count(containing)

    def play(self) -> None:
        self._kill_a_server()
        self._kill_the_supervisor()
        self._say(
            f"The reviewer got its handoff once, and for three requests the tool ran {self._runs()} times."
        )

    def _kill_a_server(self) -> None:
        handoff = "handoff --from builder"
        self._say(f"1. A log of {len(_LOG):,} characters is shortened through grep and an MCP server.\n")
        first = self.pipeyard(f"{handoff} --request-id build-1", _LOG)

        before, killed = self._server(), time.monotonic()
        os.kill(before["child_pid"], signal.SIGKILL)
        self._say(f"2. The server, process {before['child_pid']}, is killed with SIGKILL.")
        while (after := self._server())["state"] != "ready" or after["generation"] == before["generation"]:
            _expect(time.monotonic() - killed < _PATIENCE_SECONDS, "The server did not come back.")
        self._say(
            f"   After {time.monotonic() - killed:.1f} s it is back, as process {after['child_pid']}.\n"
        )
        self.pipeyard("status")
        _expect(self.pipeyard(handoff, _LOG) == first, "The new server gave another answer.")

        runs = self._runs()
        self._say("3. The first request is sent again, as after a lost reply. Its receipt answers it.\n")
        _expect(self.pipeyard(f"{handoff} --request-id build-1", _LOG) == first, "The replay differs.")
        self.pipeyard("receipt build-1")
        _expect(self._runs() == runs, "The replayed request ran again.")

    def _kill_the_supervisor(self) -> None:
        self._say("4. Two agents start. They are stand-ins, which need no model and repeat what they get.")
        self._say("   The tester's answer is that log. It is handed to the reviewer, who is busy.\n")
        for name in ("tester", "reviewer"):
            self.pipeyard(f"agent create {name} --kind stand-in", show=False)
        self.pipeyard(f"agent send reviewer '{_LONG_JOB}'", show=False)
        self.pipeyard("agent send tester '[[run: cat build.log]]' --wait", show=False)
        _wait_until(lambda: self._prompts(_LONG_JOB) == 1, "The reviewer did not start its job.")
        handoff = "handoff --from tester --to reviewer --deliver --budget 500 --request-id review-1"
        ref = json.loads(self.pipeyard(handoff))["ref"]
        heading = f"ref {ref}"
        _expect(self._prompts(heading) == 0, "The handoff did not wait for its turn.")

        supervisor = json.loads(self.pipeyard("status --json", show=False))["supervisor"]["pid"]
        os.kill(supervisor, signal.SIGKILL)
        self._say(
            f"5. The supervisor, process {supervisor}, is killed with SIGKILL, and its agents end with it."
        )
        self._say("   The next command starts another, and the handoff arrives.\n")
        answer = self.pipeyard("agent wait reviewer", code=_INTERRUPTED)
        _expect(all(line in answer for line in _FAILURES.values()), "The reviewer did not get the errors.")
        original = self.pipeyard(f"expand {ref}", show=False)
        _expect(original.strip() == _LOG.strip(), "The reference does not lead to the whole log.")

        self._say(
            "6. The job that was cut off is reported, not repeated. Nor is the handoff, if it is sent again.\n"
        )
        self.pipeyard(handoff, show=False)
        self.pipeyard("agent wait reviewer", show=False, code=_INTERRUPTED)
        turns = self.pipeyard("history --kind turn --target agent:reviewer")
        _expect("interrupted" in turns, "The history does not show the interrupted turn.")
        _expect(self._prompts(_LONG_JOB) == 1, "The interrupted job was sent again.")
        _expect(self._prompts(heading) == 1, "The handoff did not arrive exactly once.")


def _wait_until(condition: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        _expect(time.monotonic() < deadline, otherwise)
        time.sleep(0.05)


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Fault(errors.INTERNAL, otherwise)


@command("pipeyard demo")
def demo_command(cli: Invocation) -> None:
    """It uses a supervisor of its own, and leaves yours alone."""
    with tempfile.TemporaryDirectory(prefix="pipeyard-demo-") as folder:
        demo = _Demo(cli, Path(folder))
        try:
            demo.play()
        finally:
            demo.pipeyard("down", show=False)

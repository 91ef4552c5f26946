"""`pipeyard demo`: real commands against a supervisor of its own, in a folder that is then removed."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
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


class _Demo:
    def __init__(self, cli: Invocation, folder: Path) -> None:
        self._cli, self._folder = cli, folder
        self._env = {k: v for k, v in cli.env.items() if k not in ("PIPE_CONFIG_PATH", "PI_MCP_CONFIG")}
        self._env |= {
            "PIPEYARD_HOME": str(folder / "home"),
            "HOME": str(folder),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        (folder / "pipes.json").write_text(json.dumps(_CONFIG))

    def pipeyard(self, line: str, text: str = "", *, show: bool = True) -> str:
        argv = [sys.executable, "-m", "pipeyard", *shlex.split(line)]
        done = subprocess.run(
            argv, input=text, capture_output=True, text=True, cwd=self._folder, env=self._env
        )
        if show:
            self._say(f"   $ pipeyard {line}{' < build.log' if text else ''}")
            self._say("".join(f"   {row}\n" for row in (done.stderr + done.stdout).splitlines()))
        _expect(done.returncode == 0, f"`pipeyard {line}` failed: {done.stderr}")
        return done.stdout

    def _say(self, text: str) -> None:
        self._cli.write([encoded(f"{text}\n")])

    def _server(self) -> Json:
        workers = json.loads(self.pipeyard("status --json", show=False))["workers"]
        return next(worker for worker in workers if worker["name"] == "counter")

    def _runs(self) -> int:
        return len((self._folder / "runs").read_text().split())

    def play(self) -> None:
        handoff = "handoff --from builder --to reviewer"
        self._say(
            f"1. One agent hands a log of {len(_LOG):,} characters to another, through grep and an MCP server.\n"
        )
        first = self.pipeyard(f"{handoff} --request-id build-1", _LOG)

        before, killed = self._server(), time.monotonic()
        os.kill(before["child_pid"], signal.SIGKILL)
        self._say(f"2. The server, process {before['child_pid']}, is killed with SIGKILL.")
        while (after := self._server())["state"] != "ready" or after["generation"] == before["generation"]:
            _expect(time.monotonic() - killed < 60, "The server did not come back.")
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
        self._say(f"Three handoffs were asked for, and the tool ran {self._runs()} times.")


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

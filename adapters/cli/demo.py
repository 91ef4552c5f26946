"""`pipeyard demo`: real commands against a supervisor of its own, in a folder that is then removed."""

import json
import os
import shlex
import shutil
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
_PROJECT = Path(__file__).with_name("ledger")
_PATIENCE_SECONDS = 60


class _Demo:
    def __init__(self, cli: Invocation, folder: Path) -> None:
        self._cli, self._folder, self._cwd = cli, folder, folder
        self._env = {
            k: v for k, v in cli.env.items() if not k.startswith(("PIPE_CONFIG", "PI_MCP", "GIT_", "XDG_"))
        }
        self._env |= {
            "PIPEYARD_HOME": str(folder / "home"),
            "HOME": str(folder),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        (folder / "pipes.json").write_text(json.dumps(_CONFIG))
        (folder / "build.log").write_text(_LOG)

    def pipeyard(self, line: str, text: str = "", *, show: bool = True) -> str:
        argv = [sys.executable, "-m", "pipeyard", *shlex.split(line)]
        done = subprocess.run(argv, input=text, capture_output=True, text=True, cwd=self._cwd, env=self._env)
        if show:
            self._say(f"   $ pipeyard {line}{' < build.log' if text else ''}")
            self._say("".join(f"   {row}\n" for row in (done.stderr + done.stdout).splitlines()))
        _expect(not done.returncode, f"`pipeyard {line}` exited with {done.returncode}: {done.stderr}")
        return done.stdout

    def _say(self, text: str) -> None:
        self._cli.write([encoded(f"{text}\n")])

    def _server(self) -> Json:
        workers = json.loads(self.pipeyard("status --json", show=False))["workers"]
        return next(worker for worker in workers if worker["name"] == "counter")

    def _runs(self) -> int:
        return len((self._folder / "runs").read_text().split())

    def play(self) -> None:
        self._kill_a_server()
        self._hand_over()
        self._run_a_job()
        self._say(
            f"Three tasks are merged, no prompt came twice, and for three requests the tool ran {self._runs()} times."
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

    def _hand_over(self) -> None:
        self._say("4. Two agents start. They are stand-ins, which need no model and repeat what they get.")
        self._say("   The tester's answer is that log. It is handed to the reviewer.\n")
        for name in ("tester", "reviewer"):
            self.pipeyard(f"agent create {name} --kind stand-in", show=False)
        self.pipeyard("agent send tester '[[run: cat build.log]]' --wait", show=False)
        ref = json.loads(self.pipeyard("handoff --from tester --to reviewer --deliver --budget 500"))["ref"]
        answer = self.pipeyard("agent wait reviewer")
        _expect(all(line in answer for line in _FAILURES.values()), "The reviewer did not get the errors.")
        original = self.pipeyard(f"expand {ref}", show=False)
        _expect(original.strip() == _LOG.strip(), "The reference does not lead to the whole log.")

    def _git(self, *arguments: str) -> str:
        argv = ["git", "-c", "user.name=Pipeyard", "-c", "user.email=pipeyard@localhost", *arguments]
        done = subprocess.run(argv, capture_output=True, text=True, cwd=self._cwd, env=self._env)
        _expect(not done.returncode, f"`git {arguments[0]}` failed: {done.stderr}")
        return done.stdout

    def _prompts_of(self, task: str) -> list[Json]:
        return [
            story["turn"] for story in json.loads(self.pipeyard(f"job read plan {task} --json", show=False))
        ]

    def _run_a_job(self) -> None:
        self._cwd = Path(shutil.copytree(_PROJECT, self._folder / "ledger"))
        for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "Begin")):
            self._git(*arguments)
        self._say(
            "5. A job starts in a small project. One of its tasks will fail its check, and two will conflict.\n"
        )
        self.pipeyard("job start plan.toml --dry-run")
        self.pipeyard("job start plan.toml")
        _wait_until(
            lambda: any(turn["started_at"] for turn in self._prompts_of("report")),
            "The last task did not start.",
        )
        supervisor = json.loads(self.pipeyard("status --json", show=False))["supervisor"]["pid"]
        os.kill(supervisor, signal.SIGKILL)
        self._say(f"6. During the last task, the supervisor, process {supervisor}, is killed with SIGKILL.")
        self._say("   Its agents end with it. The next one tells that agent so, and the job goes on.\n")
        self.pipeyard("job wait plan")
        self.pipeyard("job show plan money")
        self._say("7. The report says what needs a person, and what was done.\n")
        _expect(self.pipeyard("report").startswith("Nothing needs you."), "The report found something amiss.")
        self._say("   $ git log --graph --oneline job/plan")
        self._say(
            "".join(
                f"   {row}\n" for row in self._git("log", "--graph", "--oneline", "job/plan").splitlines()
            )
        )
        prompts = {
            task: [turn["text"] for turn in self._prompts_of(task)]
            for task in ("money", "categories", "report")
        }
        _expect(all(len(set(texts)) == len(texts) for texts in prompts.values()), "A prompt came twice.")
        for word in ("FAIL: test_money", "It conflicts"):
            _expect(
                any(word in text for texts in prompts.values() for text in texts),
                f"No agent was told: {word}",
            )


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

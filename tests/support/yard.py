"""A Pipeyard with its own home and project folder, driven through the installed command."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from .lines import LineClient
from .waiting import gone, wait_for

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
NODE_MODULES = ROOT / "ops/node/node_modules"
BIN = NODE_MODULES / ".bin"
PIPEYARD = str(Path(sys.executable).parent / "pipeyard")
_STARTING_COMMANDS = ("agent", "fifo", "handoff", "job", "pi", "run", "run-dynamic", "serve", "sh", "tool")


def flaky(*flags, **entry):
    """A server entry for the fixture that misbehaves on request."""
    return {"command": [sys.executable, "-S", str(FIXTURES / "flaky_server.py"), *map(str, flags)], **entry}


def _warm_up(env):
    """Start the supervisor and the front with a command's environment, as it and the next command would.

    Each of those two would need a Python of its own for that, which is a quarter of a short test's work.
    """
    from pipeyard.bus.client import Client
    from pipeyard.bus.contracts import front
    from pipeyard.bus.operation import Empty
    from pipeyard.bus.wire import OWNER

    if any(name.startswith("PIPEYARD_MAX_") for name in env):
        return  # the front may have no room, and this process would keep the limits
    with mock.patch.dict(os.environ, env, clear=True), Client(OWNER) as bus:
        bus.ask(front.START(Empty(), timeout=60))


@dataclass
class Done:
    code: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()


class Yard:
    python, command = sys.executable, PIPEYARD
    inside = ()  # a command that runs the others in a network namespace

    def __init__(self, folder, *, starts_warm=False):
        """With `starts_warm`, the first command finds a new supervisor and its front, as `_warm_up` says."""
        self.starts_warm = starts_warm
        self.folder = Path(folder).resolve()
        self.home, self.project = self.folder / "home", self.folder / "project"
        self.state = self.folder / "yard/state"
        self.home.mkdir(parents=True)
        (self.project / ".git").mkdir(parents=True)
        self.env = {
            "PATH": os.pathsep.join([str(Path(PIPEYARD).parent), os.environ["PATH"]]),
            "HOME": str(self.home),
            "PIPEYARD_HOME": str(self.folder / "yard"),
            "LANG": "C.UTF-8",
            "PIPEYARD_HISTORY_WAIT_SECONDS": "3600",  # or a slow test would gain a worker midway
        }
        self._processes = []
        if os.environ.get("SIMULATE_MACOS"):
            self.simulate_macos()
        if os.environ.get("START_WORKERS_BY_EXEC"):
            self.env["PIPEYARD_START"] = "exec"

    def simulate_macos(self):
        """For every process that starts from now on."""
        self.env["PYTHONPATH"] = str(FIXTURES / "macos")

    def hide_module(self, name):
        """Processes that start from now on cannot import it, as if it were not installed."""
        hiding = self.write(
            self.folder / f"hidden/{name}.py", f"raise ModuleNotFoundError('no {name}')"
        ).parent
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(hiding), self.env.get("PYTHONPATH")]))

    def write(self, name, content):
        """A file in the project, or at an absolute path. Anything but text and bytes is written as JSON."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def configure(self, *, trusted=True, **config):
        """Write the project's pipes.json. `pipes` may be a dict of node lists by name."""
        if isinstance(config.get("pipes"), dict):
            config["pipes"] = [{"name": name, "nodes": nodes} for name, nodes in config["pipes"].items()]
        if trusted and not (self.folder / "yard/choices.json").exists():
            self.write(self.folder / "yard/choices.json", {"trusted": [str(self.project)]})
        return self.write("pipes.json", config)

    def start(self, *argv, program=None, cwd=None, env=None, **streams):
        """A process that is killed, if need be, when the test ends."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        command, env = [*(program or [*self.inside, self.command]), *map(str, argv)], self.env | (env or {})
        is_due, self.starts_warm = self.starts_warm, False
        if is_due and not (program or self.inside) and argv and argv[0] in _STARTING_COMMANDS:
            _warm_up(env)
        process = subprocess.Popen(command, cwd=cwd or self.project, env=env, **streams)
        self._processes.append(process)
        return process

    def run(self, *argv, stdin=b"", **options):
        return self.finish(self.start(*argv, **options), stdin)

    def finish(self, process, stdin=b""):
        out, err = process.communicate(stdin.encode() if isinstance(stdin, str) else stdin, timeout=120)
        return Done(process.returncode, out, err.decode(errors="replace"))

    def ok(self, *argv, **options):
        """The output of a command that must succeed."""
        done = self.run(*argv, **options)
        assert done.code == 0, done
        return done.out

    def fails(self, code, *argv, **options):
        """The stderr of a command that must exit with this code, and print no data."""
        done = self.run(*argv, **options)
        assert (done.code, done.stdout) == (code, b""), done
        return done.err

    def json(self, *argv, **options):
        return json.loads(self.ok(*argv, "--json", **options))

    @contextmanager
    def entered(self):
        """Make this process a caller in the project, for the Python API and the bus clients."""
        before = os.getcwd()
        with mock.patch.dict(os.environ, self.env, clear=True):
            os.chdir(self.project)
            try:
                yield
            finally:
                os.chdir(before)

    def status(self):
        import msgspec

        from pipeyard.bus.client import Client
        from pipeyard.bus.contracts import procedures
        from pipeyard.bus.wire import OWNER

        with mock.patch.dict(os.environ, PIPEYARD_HOME=self.env["PIPEYARD_HOME"]), Client(OWNER) as bus:
            return msgspec.to_builtins(bus.run(procedures.status, timeout=30))

    def supervisor(self):
        return self.process(self.status()["supervisor"]["pid"])

    def process(self, pid):
        """For a test to signal. It is one of this yard's, which None (to psutil, ourselves) or a stale pid is not."""
        assert pid, "There is no such process."
        process = psutil.Process(pid)
        assert process.environ().get("HOME") == str(self.home), f"{process} is not this yard's."
        return process

    def workers(self, name):
        return [worker for worker in self.status()["workers"] if worker["name"] == name]

    def worker(self, name, timeout=30, **wanted):
        """The worker of that name, once its status holds these values. One that is starting has its process."""

        def matching():
            for worker in self.workers(name):
                awaits_process = worker["state"] == "starting" and not worker["pid"]
                if worker | wanted == worker and not awaits_process:
                    return worker
            return None

        return wait_for(matching, timeout, f"worker {name} with {wanted}")

    def serve(self, *argv, **options):
        """A client of `pipeyard serve` that has not yet said anything."""
        return LineClient(self.start("serve", *argv, stderr=subprocess.DEVNULL, **options))

    def mcp(self, *argv, **options):
        return self.serve(*argv, **options).initialize()

    def stdio(self, *argv):
        """How the SDK's client starts this command."""
        from mcp import StdioServerParameters

        return StdioServerParameters(
            command=PIPEYARD, args=list(map(str, argv)), env=self.env, cwd=self.project
        )

    def http(self, *argv):
        """The base URL of a new HTTP front."""
        log = self.folder / f"front-{len(self._processes)}.log"
        with log.open("wb") as file:
            front = self.start("serve", "--http", 0, *argv, stderr=file)
        found = wait_for(lambda: re.search(r"http://[\d.:]+", log.read_text()) or front.poll() is not None)
        assert found is not True, log.read_text()
        return found[0]

    def processes(self):
        """Everything alive that has this yard's home in its environment."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError, SystemError):
                if process.pid != os.getpid() and process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return [process for process in found if not gone(process.pid)]

    def runs(self, name):
        """Whether a program of this name is among them."""
        for process in self.processes():
            with suppress(psutil.Error):
                if process.name() == name:
                    return True
        return False

    def stop_supervisor(self):
        """As `pipeyard down` does, without the cost of another Python for each test."""
        from pipeyard.adapters.actions.workers import stop_supervisor
        from pipeyard.bus.client import Client
        from pipeyard.bus.errors import Fault
        from pipeyard.bus.wire import OWNER

        with mock.patch.dict(os.environ, self.env, clear=True), suppress(Fault), Client(OWNER) as bus:
            bus.run(stop_supervisor, 0.5)

    def kill_commands(self):
        for process in self._processes:
            process.kill()
            process.wait()
            for pipe in (process.stdin, process.stderr):
                with suppress(OSError):
                    pipe and pipe.close()

    def close(self):
        """Stop everything, and fail if anything had to be forced."""
        self.kill_commands()
        try:
            self.stop_supervisor()
            wait_for(lambda: not self.processes(), 10, "the yard's processes to end")
        finally:
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
        crashed = [log.read_text(errors="replace") for log in self.state.glob("logs/supervisor.log*")]
        assert not any("Traceback" in text for text in crashed), crashed

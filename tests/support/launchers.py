"""A yard whose commands all run one way: in their own Python, or through the front from either launcher."""

import os
import signal
import subprocess
import sys

from .waiting import gone, wait_for
from .yard import ROOT, Yard

WAYS = ("direct", "front")
# The script leaves a mark whenever a command runs in the caller's own Python.
_SCRIPT = f"""#!{sys.executable}
import os, sys
from pipeyard.adapters.{{module}} import main
try:
    sys.exit(main())
finally:
    if "zmq" in sys.modules:
        with open(os.path.expanduser("~/own-pythons"), "a") as marks:
            marks.write("ran\\n")
"""


def start_front(yard):
    """As a user's first few commands would."""
    wait_for(lambda: yard.ok("list") and yard.workers("front"))
    yard.worker("front", state="ready")


def build_launchers(folder):
    """`pipeyard` under the sanitizers, finding its own file as it must without /proc; and `portable`."""
    checks = [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "-g",
        "-Wall",
        "-Wextra",
        "-Werror",
    ]
    sources = (ROOT / "adapters/launcher").glob("*.c")
    subprocess.run(["cc", *checks, "-DWITHOUT_PROC", "-o", folder / "pipeyard", *sources], check=True)
    for name, module in (("pipeyard-python", "cli.main"), ("portable", "launcher.portable")):
        (folder / name).write_text(_SCRIPT.format(module=module))
        (folder / name).chmod(0o755)
    return folder


class WayYard(Yard):
    def __init__(self, folder, launchers, way):
        super().__init__(folder)
        self.way, self.launcher = way, launchers / ("portable" if way == "portable" else "pipeyard")
        self.env["PATH"] = os.pathsep.join([str(launchers), self.env["PATH"]])
        self.env["ASAN_OPTIONS"] = f"detect_leaks=0:log_path={self.folder}/sanitizer"
        self.env["UBSAN_OPTIONS"] = f"log_path={self.folder}/sanitizer"
        self.env["PIPEYARD_DIRECT"] = "1" if way == "direct" else ""
        self._is_warm = way == "direct"

    def start(self, *argv, **options):
        if not self._is_warm:
            self._is_warm = True
            self.start_front()
        return super().start(*argv, **{"program": [self.launcher], **options})

    def start_front(self):
        from pipeyard.bus.client import Client
        from pipeyard.bus.contracts import front
        from pipeyard.bus.operation import Empty

        with self.entered(), Client() as bus:
            bus.ask(front.START(Empty(), timeout=60))
        self._is_warm = True

    def own_pythons(self):
        """How many commands have ended in their own Python."""
        marks = self.home / "own-pythons"
        return len(marks.read_text().split()) if marks.exists() else 0

    def signal_front(self, number):
        pid = self.worker("front", state="ready")["pid"]
        self.process(pid).send_signal(number)
        if number == signal.SIGKILL:
            wait_for(lambda: gone(pid))
        return pid

    def close(self):
        super().close()
        assert not [report.read_text() for report in self.folder.glob("sanitizer*")]
        assert not [
            text for log in self.state.glob("logs/front.log*") if 'File "' in (text := log.read_text())
        ]

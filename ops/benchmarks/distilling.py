"""The distiller's speed and memory, for each kind of text."""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from pipeyard.workers.distill import distill
from support import outputs

from .harness import Row

SMALL, LARGE = 3_000_000, 30_000_000


def _build_log(count):
    """A build log, with the variety of a real one: many line shapes, names and numbers."""
    rng = random.Random(count)
    words = ["".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(3, 9))) for _ in range(3000)]
    verbs = ["Compiling", "Downloading", "PASS", "ok", "warning: unused", "INFO", "Linking", "test"] * 30
    verbs.append("error:")
    shapes = [f"{rng.choice(verbs)} {' '.join(rng.choices(words, k=rng.randint(1, 6)))}" for _ in range(2000)]
    return "".join(
        f"2026-01-01T10:{rng.randrange(60):02}:00.{rng.randrange(10**7):07}Z {rng.choice(shapes)} "
        f"src/{rng.choice(words)}/{rng.choice(words)}.rs:{rng.randrange(900)}\n"
        for _ in range(count)
    )


INPUTS = outputs.BY_KIND | {
    "log": _build_log,
    "one line": lambda count: _build_log(count).replace("\n", " "),
    "small objects": outputs.small_objects,
    "git log -p": lambda count: outputs.git_log(count, patches=True),
    "transcript": outputs.transcript,
}


def _measure(path):
    """Runs in a process of its own, so that the peak is this text's. The text itself counts."""
    with open(path) as file:
        distill(file.read(20_000), ref="")  # This loads the libraries.
    before = psutil.Process().memory_info().rss
    text = Path(path).read_text()
    started = time.process_time()
    distill(text, ref="0" * 12)
    seconds = time.process_time() - started
    size = Path(path).stat().st_size
    print(json.dumps([size / 1e6 / seconds, (_peak() - before) / size]))


def _peak():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux that figure starts from the parent's.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def made(name, size):
    """An input of about this many characters."""
    make = INPUTS[name]
    return make(size * 500 // len(make(500)))


def figures(name, size):
    """MB for each second of CPU, and the peak of memory as a multiple of the input."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(made(name, size))
        file.flush()
        command = [sys.executable, "-m", __name__, file.name]
        return json.loads(
            subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
        )


def run(_yard):
    small, large = ({name: figures(name, size) for name in INPUTS} for size in (SMALL, LARGE))
    for label, measured in (("3 MB", small), ("30 MB", large)):
        rates = {name: rate for name, (rate, _) in measured.items()}
        listed = ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items())
        yield Row(f"Distilling {label}, in MB/s", listed)
    peaks = {name: peak for name, (_, peak) in large.items()}
    listed = ", ".join(f"{name} {peak:.1f}" for name, peak in peaks.items())
    yield Row("Memory for distilling, as a multiple of the input", listed)


if __name__ == "__main__":
    _measure(sys.argv[1])

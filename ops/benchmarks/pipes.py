"""Streaming in bounded memory, and a warm pipe beside Context-Pipe's."""

import json
import random
import sys
from contextlib import suppress
from pathlib import Path

from pipeyard.workers.lib.distill import distill
from support import BIN, PIPEYARD

from . import peers
from .harness import Row, in_milliseconds, median_seconds, race


def build_log(size):
    """A build log, with the variety of a real one: many line shapes, names and numbers."""
    rng = random.Random(size)
    words = ["".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(3, 9))) for _ in range(3000)]
    verbs = ["Compiling", "Downloading", "PASS", "ok", "warning: unused", "INFO", "Linking", "test"] * 30 + [
        "error:"
    ]
    shapes = [f"{rng.choice(verbs)} {' '.join(rng.choices(words, k=rng.randint(1, 6)))}" for _ in range(2000)]
    lines, total = [], 0
    while total < size:
        where = f"src/{rng.choice(words)}/{rng.choice(words)}.rs:{rng.randrange(900)}"
        lines.append(
            f"2026-01-01T10:{rng.randrange(60):02}:00.{rng.randrange(10**7):07}Z {rng.choice(shapes)} {where}\n"
        )
        total += len(lines[-1])
    return "".join(lines)


def _distilling():
    texts = {"3 MB log": build_log(3e6), "30 MB log": build_log(30e6)}
    texts["one 30 MB line"] = texts["30 MB log"].replace("\n", " ")
    rates = {
        n: len(t) / 1e6 / median_seconds(lambda t=t: distill(t, ref="0" * 12), 3) for n, t in texts.items()
    }
    figures = ", ".join(f"{name} {rate:.1f} MB/s" for name, rate in rates.items())
    return Row("Distilling", figures, "linear, and at least 3 MB/s", min(rates.values()) >= 3)


def _peak(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _streaming(yard):
    def stream(size):
        """The peak memory of the command, the supervisor and each worker."""
        source = yard.write("input", b"0123456789abcde\n" * (size // 16))
        command = yard.start("run-dynamic", json.dumps([{"cmd": "cat"}] * 3), "--file", source)
        peaks, total = {}, 0
        while chunk := command.stdout.read1(1 << 16):
            total += len(chunk)
            with suppress(OSError, IndexError):  # it has exited
                peaks["command"] = _peak(command.pid)
        assert (total, command.wait()) == (size, 0)
        status = yard.status()
        return (
            peaks
            | {"supervisor": _peak(status["supervisor"]["pid"])}
            | {w["name"]: _peak(w["pid"]) for w in status["workers"]}
        )

    small, large = stream(160_000), stream(100_000_000)
    growth = {name: (large[name] - small[name]) / 1e6 for name in small}
    figures = ", ".join(f"{name} {size:+.0f} MB" for name, size in growth.items())
    return Row(
        "100 MB through three cat nodes, peak memory",
        figures,
        "under 50 MB more in any process",
        max(growth.values()) < 50,
    )


def _two_servers(yard):
    note = yard.write("notes/a.txt", "a line of text")
    servers = {
        "files": {"command": [str(BIN / "mcp-server-filesystem"), str(note.parent)]},
        "everything": {"command": [str(BIN / "mcp-server-everything")]},
    }
    nodes = [
        {"type": "mcp", "server": "files", "tool": "read_text_file", "input_key": "path"},
        {"type": "mcp", "server": "everything", "tool": "echo", "input_key": "message"},
    ]
    yard.configure(servers=servers, pipes={"two": nodes})

    def runner(program):
        return lambda: (
            yard.ok("run", "two", stdin=str(note), program=[program], env=peers.QUIET)
            == "Echo: a line of text\n"
            or sys.exit(f"{program} failed")
        )

    times = race(
        {
            "Pipeyard": runner(PIPEYARD),
            "mcp-pipe": runner(str(peers.python_peer("context-pipe") / "mcp-pipe")),
        },
        rounds=7,
    )
    lead = times["mcp-pipe"] / times["Pipeyard"]
    return Row(
        "Warm CLI run of a pipe with two MCP nodes",
        f"{in_milliseconds(times, 0)}: {lead:.1f} times faster",
        "10 times faster than mcp-pipe",
        lead >= 10,
    )


def run(yard):
    yield _streaming(yard)
    yield _two_servers(yard)

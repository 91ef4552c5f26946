"""Streaming in bounded memory, and a warm pipe beside Context-Pipe's."""

import json
import sys
from contextlib import suppress
from pathlib import Path

from support import BIN, PIPEYARD
from support.launchers import start_front

from . import peers
from .harness import Row, in_milliseconds, race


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

    # Both are large enough to run in the command's own Python, whose fixed size is no growth.
    small, large = stream(1_600_000), stream(100_000_000)
    growth = {name: (large[name] - small[name]) / 1e6 for name in small}
    figures = ", ".join(f"{name} {size:+.0f} MB" for name, size in growth.items())
    return Row("100 MB through three cat nodes, peak memory", figures)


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
        "Warm CLI run of a pipe with two MCP nodes", f"{in_milliseconds(times, 0)}: {lead:.1f} times faster"
    )


def run(yard):
    start_front(yard)
    yield _streaming(yard)
    yield _two_servers(yard)

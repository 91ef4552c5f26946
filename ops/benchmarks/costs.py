"""Where a warm call's processor time goes. This explains the other rows."""

from collections import Counter
from pathlib import Path

from support import flaky

from .clients import HttpClient, StdioClient
from .gateway import bare_relay
from .harness import Row

_CALLS = 1000
# By a word in its command line. The first that fits names the process.
_PARTS = {
    "relay.py": "relay",
    "flaky_server.py": "server",
    "pipeyard.supervisor": "supervisor",
    "pipeyard.workers": "workers",
    "pipeyard.adapters.front": "front",
    "pipeyard front": "front",
    "pipeyard mcp": "workers",
    "pipeyard history": "history",
    "--http": "HTTP front",
    "serve": "launcher",
}


def nanoseconds(yard):
    """The scheduler's own count, which unlike `cpu_times` is finer than 10 ms."""
    spent = Counter()
    for process in yard.processes():
        part = next((part for word, part in _PARTS.items() if word in " ".join(process.cmdline())), "other")
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            is_zmq = (thread / "comm").read_text().startswith("ZMQ")
            spent["ZeroMQ's threads" if is_zmq else part] += int(
                (thread / "schedstat").read_text().split()[0]
            )
    return spent


def run(yard):
    yard.configure(servers={"flaky": flaky()})
    clients = {
        "the bare relay": bare_relay(yard),
        "stdio": StdioClient(yard, yard.command, "serve", "--server", "flaky"),
        "HTTP": HttpClient(f"{yard.http('--no-auth')}/servers/flaky/mcp"),
    }
    for name, client in clients.items():
        client.echo()
        before = nanoseconds(yard)
        for _ in range(_CALLS):
            client.echo()
        each = {part: spent / _CALLS / 1000 for part, spent in (nanoseconds(yard) - before).most_common()}
        figures = ", ".join(f"{part} {time:.0f}" for part, time in each.items() if time >= 10)
        yield Row(f"Processor µs per call, over {name}", f"{sum(each.values()):.0f}: {figures}")

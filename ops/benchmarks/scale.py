"""Many clients, and none."""

import json
import selectors
import statistics
import time

from support import PIPEYARD, flaky

from .clients import StdioClient
from .costs import nanoseconds
from .harness import Row

_CALL = json.dumps(
    {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "echo", "arguments": {"text": "x"}},
    }
)


def _calls_per_second(clients, seconds=2):
    """Each client keeps one call in flight."""

    def send(client):
        client.process.stdin.write(_CALL.encode() + b"\n")
        client.process.stdin.flush()

    with selectors.DefaultSelector() as selector:
        for client in clients:
            selector.register(client.process.stdout, selectors.EVENT_READ, client)
            send(client)
        started, calls = time.monotonic(), 0
        while selector.get_map():
            for key, _ in selector.select():
                assert b'"x"' in key.fileobj.readline()
                calls += 1
                send(key.data) if time.monotonic() - started < seconds else selector.unregister(key.fileobj)
        return calls / (time.monotonic() - started)


def _idle_share(yard, seconds=10):
    before = nanoseconds(yard)
    time.sleep(seconds)
    return (nanoseconds(yard) - before).total() / 1e9 / seconds * 100


def run(yard):
    yard.configure(servers={f"s{n}": flaky(env={"N": n}) for n in range(20)})

    def clients_of(servers):
        return [StdioClient(yard, PIPEYARD, "serve", "--server", f"s{n}") for n in servers for _ in range(5)]

    few = clients_of(range(2))
    yard.ok("handoff", stdin="wake the pipe worker")
    share = _idle_share(yard)
    yield Row(
        "Idle supervisor, workers and clients",
        f"{share:.2f}% of a core, with {len(yard.status()['workers'])} workers and 10 clients",
    )

    many = few + clients_of(range(2, 20))
    rates = [(_calls_per_second(few), _calls_per_second(many)) for _ in range(5)]
    small, large = (statistics.median(column) for column in zip(*rates, strict=True))
    figures = f"{large:,.0f} against {small:,.0f} calls/s: {large / small - 1:+.0%}"
    yield Row("100 clients on 20 servers, against 10 on 2", figures)

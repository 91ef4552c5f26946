"""Pipeyard beside the other gateways, all in front of the same small server."""

import json
import subprocess
import sys
from pathlib import Path

from support import PIPEYARD, flaky, wait_for
from support.servers import free_port, listens

from . import peers
from .clients import SERVER, HttpClient, StdioClient
from .harness import Row, in_milliseconds, race

_OURS = (PIPEYARD, "serve", "--server", "flaky")
_CONFIG = json.dumps({"mcpServers": {"flaky": SERVER}})


def bare_relay(yard):
    relay = [sys.executable, str(Path(__file__).with_name("relay.py")), f"ipc://{yard.folder}/relay"]
    yard.start("router", program=relay)
    yard.start("back", *flaky()["command"], program=relay).stdout.readline()
    return StdioClient(yard, *relay, "front")


def _stdio(yard, mcporter, mux):
    clients = {
        "direct": StdioClient(yard, *flaky()["command"]),
        "bare relay": bare_relay(yard),
        "Pipeyard": StdioClient(yard, *_OURS),
        "mcporter": StdioClient(yard, *mcporter, "serve", "--stdio"),
        "FastMCP": StdioClient(yard, *peers.fastmcp(), _CONFIG),
    } | ({"mcp-mux": StdioClient(yard, *mux, *flaky()["command"])} if mux else {})
    times = race({name: client.echo for name, client in clients.items()}, rounds=15, repeats=60)
    relay = times["Pipeyard"] / times["bare relay"]
    figures = f"{in_milliseconds(times)}: {relay:.2f} times the relay"
    yield Row("Warm small call, stdio", figures)

    def big(client):
        return lambda: len(client.call("big", size=20_000_000)) == 20_000_000 or sys.exit("a result was cut")

    times = race({name: big(clients[name]) for name in ("direct", "Pipeyard", "FastMCP")}, rounds=5)
    ratio = times["Pipeyard"] / times["direct"]
    yield Row("20 MB result", f"{in_milliseconds(times, 0)}: {ratio:.2f} times direct")
    for client in clients.values():
        client.close()


def _http(yard):
    ports, quiet = (
        [free_port(), free_port()],
        {"env": peers.QUIET, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL},
    )
    proxy = [
        str(peers.python_peer("mcp-proxy") / "mcp-proxy"),
        "--log-level",
        "WARNING",
        "--host",
        "127.0.0.1",
    ]
    others = [
        yard.start("--port", ports[0], "--", *flaky()["command"], program=proxy, **quiet),
        yard.start(_CONFIG, ports[1], program=peers.fastmcp(), **quiet),
    ]
    wait_for(lambda: all(map(listens, ports)), 60)
    clients = {
        "Pipeyard": HttpClient(f"{yard.http('--no-auth')}/servers/flaky/mcp"),
        "mcp-proxy": HttpClient(f"http://127.0.0.1:{ports[0]}/mcp"),
        "FastMCP": HttpClient(f"http://127.0.0.1:{ports[1]}/mcp"),
    }
    times = race({name: client.echo for name, client in clients.items()}, rounds=15, repeats=50)
    lead = times["mcp-proxy"] / times["Pipeyard"]
    figures = f"{in_milliseconds(times)}: {lead:.2f} times as fast as mcp-proxy"
    yield Row("Warm small call, HTTP", figures)
    for process in others:
        process.terminate()


def run(yard):
    yard.configure(servers={"flaky": flaky()})
    mcporter = peers.mcporter(yard, {"flaky": SERVER})
    try:
        with peers.mux(yard) as mux:
            yield from _stdio(yard, mcporter, mux)
    finally:
        yard.run("daemon", "stop", program=mcporter, env=peers.QUIET)
    yield from _http(yard)

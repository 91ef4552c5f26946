"""A small call alone, and beside each kind of load that another caller can bring."""

import json
import os
import signal
import socket
import sqlite3
import statistics
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

from support import flaky, wait_for

from .distilling import made
from .harness import Row, seconds

SECONDS = 3
LOUD = {"command": [sys.executable, "-S", str(Path(__file__).with_name("loud_server.py"))]}
CROWD = [f"crowd{number}" for number in range(20)]


@contextmanager
def _again_and_again(work, threads=1):
    """Keep the load up, one round after another."""
    stop, failures = threading.Event(), []

    def repeat():
        try:
            while not stop.is_set():
                work()
        except Exception as error:
            failures.append(error)

    running = [threading.Thread(target=repeat) for _ in range(threads)]
    for thread in running:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in running:
            thread.join()
    if failures:
        raise failures[0]


def _post(url, method, params, session=None):
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    request = urllib.request.Request(url, body, headers | ({"Mcp-Session-Id": session} if session else {}))
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120)


def _http_session(url):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
    with _post(url, "initialize", hello) as response:
        return response.headers["Mcp-Session-Id"]


def _chatter(notes, size):
    return {"name": "chatter", "arguments": {"notes": notes, "size": size}, "_meta": {"progressToken": 1}}


def abandoned_http_sessions(yard):
    url = yard.http("--no-auth") + "/mcp"
    return _again_and_again(lambda: _post(url, "tools/list", {}, _http_session(url)).read())


def an_endless_pattern(yard):
    client, numbers = yard.mcp(), count()

    def handoff():
        sender = f"mcp__github__list_pull_request_reviews{next(numbers)}"
        client.call("pipe_agent_handoff", {"output": "text", "from_agent": sender})

    return _again_and_again(handoff)


def six_28_mb_handoffs_that_time_out(yard):
    file = yard.write("large.log", made("log", 28_000_000))
    return _again_and_again(lambda: yard.run("handoff", "--file", file, "--timeout", 2), threads=6)


def stats_on_a_million_runs(yard):
    yard.ok("stats")
    with closing(sqlite3.connect(yard.state / "ledger.db")) as db, db:
        numbers = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 1000000)"
        db.execute(f"INSERT INTO runs {numbers} SELECT NULL, 1, 's', 'p', 't', 'a', 9, 3, 1, NULL, 0 FROM n")
    return _again_and_again(lambda: yard.ok("stats"))


def results_of_100_mb_under_request_ids(yard):
    def call():
        argv = ("tool", "loud", "large", "--args", '{"size": 100000000}', "--request-id", os.urandom(8).hex())
        with open(os.devnull, "wb") as nowhere:
            assert yard.run(*argv, stdout=nowhere).code == 0

    return _again_and_again(call)


def fifo_messages_of_28_mb(yard):
    file = yard.write("message", b"x" * 28_000_000)
    return _again_and_again(
        lambda: (yard.ok("fifo", "put", "big", "--file", file), yard.ok("fifo", "get", "big"))
    )


def notes_to_an_http_client_that_pauses(yard):
    url = yard.http("--no-auth", "--server", "loud") + "/mcp"
    session = _http_session(url)

    def call():
        with _post(url, "tools/call", _chatter(10_000, 1000), session) as response:
            time.sleep(1)
            response.read()

    return _again_and_again(call)


@contextmanager
def _notes_to_a_suspended_client(yard, notes, size):
    process = yard.start("serve", "--server", "loud")
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
    messages = [("initialize", hello), *[("tools/call", _chatter(notes, size))] * 10]
    for id, (method, params) in enumerate(messages):
        process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()
        )
        process.stdin.write(b"\n")
        process.stdin.flush()
        if not id:
            process.stdout.readline()
    process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.kill()
        yard.run("down", "loud", "--timeout", 0.1)


def many_notes_to_a_suspended_client(yard):
    return _notes_to_a_suspended_client(yard, 40_000, 10)


def large_notes_to_a_suspended_client(yard):
    return _notes_to_a_suspended_client(yard, 6000, 100_000)


@contextmanager
def idle_connections(yard):
    with ExitStack() as connections:
        for _ in range(230):
            connections.enter_context(socket.socket(socket.AF_UNIX)).connect(str(yard.state / "bus.sock"))
        yield


LOADS = [
    abandoned_http_sessions,
    an_endless_pattern,
    six_28_mb_handoffs_that_time_out,
    stats_on_a_million_runs,
    results_of_100_mb_under_request_ids,
    fifo_messages_of_28_mb,
    notes_to_an_http_client_that_pauses,
    many_notes_to_a_suspended_client,
    large_notes_to_a_suspended_client,
    idle_connections,
]


def _medians(calls):
    """Each call in turn, with a pause as between an agent's calls."""
    times, end = {name: [] for name in calls}, time.monotonic() + SECONDS
    while time.monotonic() < end:
        for name, call in calls.items():
            times[name].append(seconds(call))
            time.sleep(0.01)
    return {name: statistics.median(measured) for name, measured in times.items()}


def run(yard):
    yard.configure(
        servers={"small": flaky(), "loud": LOUD} | {name: flaky() for name in CROWD},
        mappings=[
            {"trigger": r"tool:^(\w+_?)+_search$", "pipe": "standard-distill"},
            {"trigger": "default", "pipe": "standard-distill"},
        ],
    )
    server, combined = yard.mcp("--server", "small"), yard.mcp()
    calls = {
        "tool call": lambda: server.text("echo", {"text": "hi"}),
        "handoff": lambda: combined.text("pipe_agent_handoff", {"output": "hi"}),
    }
    for call in calls.values():
        call()
    for load in LOADS:
        wait_for(lambda: not any(worker["inflight"] for worker in yard.status()["workers"]), 120)
        loaded = load(yard)
        alone = _medians(calls)
        with loaded:
            time.sleep(1)  # for the load to build up
            beside = _medians(calls)
        ratios = {name: beside[name] / alone[name] for name in calls}
        figures = ", ".join(
            f"{name} {alone[name] * 1000:.1f} to {beside[name] * 1000:.1f} ms ({ratios[name]:.1f} times)"
            for name in calls
        )
        measure = f"A small call beside {load.__name__.replace('_', ' ')}"
        yield Row(measure, figures)

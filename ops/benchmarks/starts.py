"""Whole commands, from exec to exit."""

import json
import subprocess
import sys

from support import flaky

from . import peers
from .clients import StdioClient
from .harness import Row, in_milliseconds, race

_ROUNDS = 60
_CONFIG = {
    "servers": {"flaky": flaky()},
    "pipes": {"upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]},
    "mappings": [{"trigger": "tool:Bash", "pipe": "standard-distill"}],
}


def _log(size, salt):
    lines = (
        f"12:00:{n % 60:02} INFO worker-{n % 7} compiled src/module_{n}.c in {n % 97} ms\n"
        for n in range(size)
    )
    return f"run {salt}\n{''.join(next(lines) for _ in range(size // 40))}"[:size]


def _command(yard, words, inputs, wanted, **env):
    argv, env = [yard.command, *words], yard.env | env

    def once():
        done = subprocess.run(argv, input=next(inputs), capture_output=True, cwd=yard.project, env=env)
        if wanted not in done.stdout:
            sys.exit(f"{argv} gave {done}")

    return once


def _hook_payloads(size):
    """A new text each time, so that each original is really stored."""
    call = {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "make"}}
    results = ({"stdout": _log(size, salt), "stderr": ""} for salt in range(_ROUNDS + 1))
    return iter([json.dumps(call | {"tool_response": result}).encode() for result in results])


def _row(measure, times):
    return Row(measure, in_milliseconds(times, 1))


def run(yard):
    with peers.mux(yard) as mux, peers.as_installed(yard, **_CONFIG) as ours:

        def timed(words, inputs, wanted, **env):
            return race({"Pipeyard": _command(ours, words, inputs(), wanted, **env)}, _ROUNDS)

        def always(data):
            return lambda: iter(lambda: data, None)

        hook, tool = ["hook", "claude-code"], ["tool", "flaky", "echo", "--arg", "text=hi"]
        yield _row("Hook on a 500-byte result", timed(hook, lambda: _hook_payloads(500), b"{}"))
        distilled = timed(hook, lambda: _hook_payloads(100_000), b"pipeyard expand")
        yield _row("Hook on a 100 KB log, distilled", distilled)
        yield _row("`pipeyard tool`", timed(tool, always(b""), b"hi"))
        yield _row("`run` of one `tr`", timed(["run", "upper"], always(b"hi"), b"HI"))
        yield _row("`pipeyard tool` with no front", timed(tool, always(b""), b"hi", PIPEYARD_DIRECT="1"))

        launches = {"Pipeyard": (ours, ours.command, "serve", "--server", "flaky")}
        launches |= {"mcp-mux": (yard, *mux, *flaky()["command"])} if mux else {}
        opened = {name: [] for name in launches}
        times = race({n: lambda n=n: opened[n].append(StdioClient(*launches[n])) for n in launches}, _ROUNDS)
        yield _row("Launch to tools/list", times)
        for client in (client for clients in opened.values() for client in clients[1:]):
            client.close()
        times = race({name: clients[0].echo for name, clients in opened.items()}, rounds=60, repeats=60)
        yield Row("Warm small call, stdio", in_milliseconds(times, 3))

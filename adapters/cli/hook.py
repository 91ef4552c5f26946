"""`pipeyard hook HOST`. It runs after every tool call, so it imports little and leaves the thinking to a worker."""

import json
import os
import sys

from ...bus import errors, oneshot
from ...bus.errors import Fault

_TIMEOUT = 25.0  # Cline waits for 30 s
_HELP = """usage: {name} HOST [--config FILE] [--timeout SECONDS]

{summary}.

  HOST               such as claude-code, cursor or gemini-cli
  --config FILE      use this file instead of the nearest pipes.json
  --timeout SECONDS  leave the result as it is after this long (default: {timeout:g})

The host's JSON payload comes on standard input. `pipeyard onboard HOST` makes the host call this."""


def hook_command(name: str, summary: str, words: list[str]) -> int:
    if not words or "-h" in words or "--help" in words:
        print(
            _HELP.format(name=name, summary=summary, timeout=_TIMEOUT),
            file=sys.stdout if words else sys.stderr,
        )
        return 0 if words else 2
    # From here on, a Fault that gets out must have an exit code other than 2.
    host, config, timeout = _arguments(words)
    if not sys.stdin or sys.stdin.isatty():
        raise Fault(errors.BAD_MESSAGE, "A hook reads the host's JSON payload from standard input.")
    payload = sys.stdin.buffer.read()
    context = {"cwd": _cwd(), "env": dict(os.environ), "config": config, "served": True}
    body = {"context": context, "host": host}
    try:
        verdict, output = oneshot.call("hosts", "hook", body, payload, timeout)
    except Fault as fault:
        if fault.code == errors.NOT_FOUND:
            raise
        verdict, output = _without_worker(body, payload, fault)
    told = json.loads(verdict)
    sys.stdout.buffer.write(output)
    sys.stderr.write(told["stderr"])
    return told["status"]


def _arguments(words: list[str]) -> tuple[str, str | None, float]:
    hosts: list[str] = []
    options = {"--config": "", "--timeout": str(_TIMEOUT)}
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag in options:
            options[flag] = value if equals else next(rest, "")
        else:
            hosts.append(word)
    seconds = options["--timeout"]
    if len(hosts) != 1 or not seconds.replace(".", "", 1).isdecimal() or not 0 < float(seconds) <= 86400:
        raise Fault(errors.BAD_MESSAGE, "Expected HOST [--config FILE] [--timeout SECONDS].")
    return (
        hosts[0],
        os.path.join(_cwd(), options["--config"]) if options["--config"] else None,
        float(seconds),
    )


def _cwd() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def _without_worker(body: object, payload: bytes, fault: Fault) -> list[bytes]:
    """The worker's code in a process of its own, which knows how this host passes or withholds a result."""
    import subprocess

    from ...bus.system import launch

    request = json.dumps([body, fault.code, fault.message]).encode()
    command = launch.module_command("workers.hooks")
    done = subprocess.run(command, input=request + b"\n" + payload, stdout=subprocess.PIPE)
    if done.returncode:
        raise Fault(errors.UNAVAILABLE, f"The result is left as it is. {fault}")
    return done.stdout.split(b"\n", 1)

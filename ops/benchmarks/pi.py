"""Listing, reading and sending, each through `pipeyard pi serve` on stdio."""

import itertools
import json
import os
import statistics

from support import BIN
from support.lines import LineClient
from support.pi import pi_in

from .harness import Row, in_milliseconds, race, seconds

_SESSIONS = 5000


def _write(path, cwd, messages, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(json.dumps({"type": "session", "version": 3, "id": path.stem, "cwd": str(cwd)}) + "\n")
        for n in range(messages):
            message = {
                "role": ("user", "assistant")[n % 2],
                "content": [{"type": "text", "text": "x" * size}],
            }
            entry = {
                "type": "message",
                "id": f"e{n}",
                "parentId": f"e{n - 1}" if n else None,
                "message": message,
            }
            file.write(json.dumps(entry) + "\n")
    return str(path)


def _listing(pi, api):
    files = [_write(pi.root / f"p{n % 50}/s{n}.jsonl", pi.yard.project, 4, 200) for n in range(_SESSIONS)]
    times = race({"list": lambda: api("list")["sessions"], "stat": lambda: [os.stat(f) for f in files]}, 20)
    ratio = times["list"] / times["stat"]
    figures = f"{in_milliseconds(times)}: {ratio:.2f} times"
    return Row(f"Warm list of {_SESSIONS:,} Pi sessions", figures)


def _tail(pi, api):
    def reader(name, messages):
        _write(pi.root / f"tails/{name}.jsonl", pi.yard.project, messages, 870)
        session = api("list", limit=1)["sessions"][0]["session_id"]
        assert api("read", session, view="tail")["total_items"] == messages
        return lambda: api("read", session, view="tail")["items"]

    times = race({"0.5 MB": reader("small", 500), "50 MB": reader("large", 50_000)}, 10, 10)
    ratio = times["50 MB"] / times["0.5 MB"]
    return Row("Warm tail of a Pi session", f"{in_milliseconds(times)}: {ratio:.2f} times")


def _send(pi, api):
    ours, theirs, ids = pi.create(), pi.file(pi.create()), itertools.count()
    bare = LineClient(pi.yard.start("--mode", "rpc", "--session", theirs, program=[BIN / "pi"]))

    def direct():
        bare.write({"type": "prompt", "id": (id := str(next(ids))), "message": "hi"})
        assert bare.expect(lambda message: message.get("id") == id)["success"]

    def through_us():
        assert api("send", ours, text="hi")["disposition"] == "started"

    measured = {"Pipeyard": [], "Pi alone": []}
    for _ in range(60):
        measured["Pi alone"].append(seconds(direct))
        bare.expect(lambda message: message["type"] == "agent_settled")
        bare.seen.clear()
        measured["Pipeyard"].append(seconds(through_us))
        api("read", ours, view="status", wait_ms=10_000)
    times = {name: statistics.median(values[10:]) for name, values in measured.items()}
    added = (times["Pipeyard"] - times["Pi alone"]) * 1000
    figures = f"{in_milliseconds(times)}: {added:.1f} ms more"
    return Row("Warm send until admitted, receipt on disk", figures)


def run(yard) -> list[Row]:
    with pi_in(yard) as pi:
        api = pi.api()
        return [_send(pi, api), _listing(pi, api), _tail(pi, api)]

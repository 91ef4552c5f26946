"""What confinement adds to a session, in a repository."""

import statistics
from functools import partial

from support.crew import make_repository

from .harness import Row, in_milliseconds, race, seconds

_LEVELS = ("off", "workspace")
_STARTS = 25


def run(yard):
    make_repository(yard.project)
    yard.ok("agent", "grant")
    client = yard.mcp()

    def call(tool, name, **arguments):
        result = client.call(f"agent_{tool}", {"name": name, **arguments})
        assert not result.get("isError"), result
        return result["structuredContent"]

    def send(level):
        assert call("send", level, text="hello", wait=True)["answer"] == "stand-in got: hello"

    def create(level):
        assert call("create", level, kind="stand-in", sandbox=level)["sandbox"] == level

    steps = {"`agent create`": create, "A stand-in's start and first turn": send}
    taken = {step: {level: [] for level in _LEVELS} for step in steps}
    for round in range(_STARTS):
        for level in _LEVELS:
            if round:
                call("delete", level)
            for step, work in steps.items():
                taken[step][level].append(seconds(partial(work, level)))
    times = {step: {level: statistics.median(each) for level, each in taken[step].items()} for step in steps}
    call("create", "other", kind="stand-in")
    times["A warm turn"] = race({name: partial(send, name) for name in (*_LEVELS, "other")}, 100, 4)
    twins = abs(times["A warm turn"].pop("other") - times["A warm turn"]["off"]) * 1000
    added = {what: (took["workspace"] - took["off"]) * 1000 for what, took in times.items()}
    rows = [
        Row(f"{what}, by `--sandbox`", f"{in_milliseconds(took)}: {added[what]:.1f} ms more")
        for what, took in times.items()
    ]
    return [*rows, Row("A warm turn, between two sessions with no sandbox", f"{twins:.1f} ms apart")]

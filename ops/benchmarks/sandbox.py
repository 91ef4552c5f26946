"""What confinement adds to a session, in a repository."""

import itertools
import statistics
from functools import partial

from support.crew import make_repository

from .harness import Row, in_milliseconds, race, seconds

_LEVELS = ("off", "workspace")
_STARTS = 25
_ALIKE = 3  # sessions a side, which show how much a warm turn differs by chance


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

    alike = {level: [f"{level}-{number}" for number in range(_ALIKE)] for level in _LEVELS}
    for level, names in alike.items():
        for name in names:
            call("create", name, kind="stand-in", sandbox=level)
    in_turn = itertools.chain(*zip(*alike.values(), strict=True))
    warm = race({name: partial(send, name) for name in in_turn}, 150, 4)
    medians = {level: [warm[name] for name in names] for level, names in alike.items()}
    times["A warm turn"] = {level: statistics.mean(each) for level, each in medians.items()}
    spread = (max(medians["off"]) - min(medians["off"])) * 1000
    added = {what: (took["workspace"] - took["off"]) * 1000 for what, took in times.items()}
    rows = [
        Row(f"{what}, by `--sandbox`", f"{in_milliseconds(took)}: {added[what]:.2f} ms more")
        for what, took in times.items()
    ]
    return [*rows, Row("A warm turn, among the sessions with no sandbox", f"{spread:.2f} ms apart")]

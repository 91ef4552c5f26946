"""Jobs of stand-ins on Temporal's development server: what more machines gain, and what a large job asks of it."""

import random
import string
from contextlib import closing

from support.fleet import Fleet
from support.machines import Temporal, largest_payload

from .harness import Row

_SLOTS, _SLEEP = 2, 8


def _took(fleet, machines, slots, tasks):
    for number in range(machines):
        fleet.add(f"m{number}", "--slots", slots, "--allow-unconfined")
    fleet.start(tasks, check="true")
    fleet.yard.start("job", "wait", "plan", "--json", cwd=fleet.folder).communicate()
    job = fleet.show()
    assert job["counts"] == {"merged": len(tasks)}, job["counts"]
    assert len(fleet.received()) == len(tasks), "a prompt was sent twice"
    return job["ended_at"] - job["started_at"]


def _speed(yard, temporal):
    tasks = {f"t{number}": f"[[sleep: {_SLEEP}]] [[run: touch t{number}]]" for number in range(100)}
    took = {}
    for machines in (4, 1):
        with closing(Fleet(yard, temporal)) as fleet:
            took[machines] = _took(fleet, machines, _SLOTS, tasks)
    return Row(
        f"100 independent tasks of {_SLEEP} s, with {_SLOTS} slots on each machine",
        f"{took[1]:.0f} s on one, {took[4]:.0f} s on four: {took[1] / took[4]:.2f} times as fast",
    )


def _size(yard, temporal):
    """Random words compress worse than prose does."""
    rng = random.Random(1)

    def words(characters):
        return " ".join("".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(characters // 8))

    tasks = {
        f"t{number}": {
            "prompt": f"[[run: touch t{number}]] [[say: {words(3000)}]]",
            "needs": [f"t{number - 500}"] * (number >= 500),
        }
        for number in range(1000)
    }
    with closing(Fleet(yard, temporal)) as fleet:
        took = _took(fleet, 2, _SLOTS, tasks)
    runs = [history.events for history in temporal.histories()]
    events, size = max(map(len, runs)), max(sum(event.ByteSize() for event in run) for run in runs)
    payload = max(largest_payload(event) for run in runs for event in run)
    warnings = temporal.log().lower().count("exceeds")
    return Row(
        "1,000 tasks with prompts and answers of 3 kB, on two machines",
        f"{took:.0f} s, in {len(runs)} runs of at most {events:,} events and {size / 1e6:.1f} MB; "
        f"the largest payload {payload / 1e3:.0f} kB; {warnings} warnings of a limit",
    )


def run(yard):
    for measure in (_speed, _size):
        (folder := yard.folder / measure.__name__).mkdir()
        with closing(Temporal(folder)) as temporal:
            yield measure(yard, temporal)

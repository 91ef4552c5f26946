import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Row:
    measure: str
    figures: str


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(seconds(work) for _ in range(repeats))


def race(runners: dict[str, Callable[[], object]], rounds: int, repeats: int = 1) -> dict[str, float]:
    """Median seconds of each. They take turns, so that a busy moment falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for round in range(rounds + 1):
        for name, work in runners.items():
            measured = [seconds(work) for _ in range(repeats)]
            times[name] += measured if round else []  # the first round warms up
    return {name: statistics.median(measured) for name, measured in times.items()}


def in_milliseconds(times: dict[str, float], digits: int = 2) -> str:
    return ", ".join(f"{name} {value * 1000:,.{digits}f} ms" for name, value in times.items())

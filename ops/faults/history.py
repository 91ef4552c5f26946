"""What a fault run records, and the check of it."""

from collections import Counter
from dataclasses import dataclass, field

PROMPTS = ("send", "turn", "handoff")
GRACE = 5  # seconds past a deadline, for a machine that is both overloaded and under attack


@dataclass
class Attempt:
    kind: str  # tool, pipe, put, get, or one of PROMPTS
    name: str  # of its effect, and its request ID if it has one
    has_id: bool
    timeout: float
    seconds: float = 0  # until the answer, less any time for which its own adapter was stopped
    outcome: str = ""  # ok, an error code, `cut` if its adapter was killed, or `silence`
    text: str = ""


@dataclass
class Fate:
    """What Pipeyard says became of a prompt."""

    state: str
    began: bool = True
    in_transcript: int = 1  # how often the agent is recorded to have taken it
    answer: str = ""
    met_busy: bool = False  # its receiver was at work when it was accepted


@dataclass
class Usage:
    rss: int
    descriptors: int


@dataclass
class History:
    attempts: list[Attempt] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    effects: Counter[str] = field(default_factory=Counter)  # how often each was found, afterwards
    fates: dict[str, Fate] = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)
    harmed: list[str] = field(default_factory=list)  # of the bystanders
    started_by_looking: list[str] = field(default_factory=list)
    unhealed: list[str] = field(default_factory=list)
    before: dict[str, Usage] = field(default_factory=dict)
    after: dict[str, Usage] = field(default_factory=dict)


def _untruth(name: str, fate: Fate, arrivals: int) -> str | None:
    """A prompt reaches its agent once, or its receipt says that it did not, or may not have."""
    if fate.state in ("queued", "running", "waiting"):
        return "every inbox should be empty by now"
    if fate.state == "interrupted":
        return None
    if not fate.began:
        return "it did reach its agent" if arrivals else None
    if not arrivals:
        return "it never reached its agent"
    if not fate.in_transcript:
        return "it is not in the transcript"
    if fate.state == "done" and not fate.answer.endswith(name):  # the agents echo
        return f"its answer is another's: {fate.answer[-60:]!r}"
    return None


def violations(history: History) -> list[str]:
    done = [attempt for attempt in history.attempts if attempt.outcome == "ok"]
    # A message's effect is to be read. Asking again under one ID is the same reading.
    readings = {(attempt.name, attempt.text) for attempt in done if attempt.kind == "get"}
    effects = history.effects + Counter(message for _, message in readings)
    found = [f"{name} took effect {count} times" for name, count in effects.items() if count > 1]
    found += [
        f"{name} got different messages" for name, n in Counter(name for name, _ in readings).items() if n > 1
    ]
    acknowledged = sorted({(a.name, a.kind) for a in done if a.kind != "get"})
    for name, kind in acknowledged:
        if name not in history.fates if kind in PROMPTS else not effects[name]:
            found.append(f"{name} was acknowledged, and lost")
    for name, fate in history.fates.items():
        if untruth := _untruth(name, fate, effects[name]):
            found.append(f"{name} is reported as {fate.state}, but {untruth}")
    for attempt in history.attempts:
        if attempt.outcome == "silence" or (
            attempt.outcome != "cut" and attempt.seconds > attempt.timeout + GRACE
        ):
            found.append(f"{attempt.name} was not answered by its deadline ({attempt.seconds:.1f} s)")
        if attempt.outcome in ("INTERNAL", "BAD_MESSAGE", "REQUEST_ID_CONFLICT", "wrong"):
            found.append(f"{attempt.name} got a wrong answer: {attempt.text}")
    found += [f"orphan: {orphan}" for orphan in history.orphans]
    found += [f"{what} did not survive" for what in history.harmed]
    found += [f"a look started {what}" for what in history.started_by_looking]
    found += [f"{what} did not recover" for what in history.unhealed]
    for name, after in history.after.items():
        before = history.before.get(name, after)
        if after.rss > before.rss * 1.25 + 8e6 or after.descriptors > before.descriptors + 8:
            found.append(f"{name} grew from {before} to {after}")
    return found

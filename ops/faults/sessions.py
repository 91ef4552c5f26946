"""The agents of a fault run, and what became of each prompt that they were sent."""

import itertools
import json
import random
import re
import time
from collections import Counter

from support.crew import Crew

from .history import Fate

_NAME = re.compile(r"\b(?:send|turn|handoff)-c\d+-\d+\b")


_GO_ON = "[Pipeyard]"  # how a prompt begins that asks an agent to go on


class Sessions:
    """Two real Pi sessions and two stand-ins."""

    def __init__(self, yard, pi):
        self._yard, self._pi, self.crew = yard, pi, Crew(yard)
        self.of_pi = [pi.create() for _ in range(2)]
        self.stand_ins = [self.crew.hire() for _ in range(2)]
        self.all = [*self.stand_ins, *self.of_pi]

    def receiver_of(self, name):
        return random.Random(name).choice(self.of_pi if name.startswith("send") else self.all)

    def name_for_a_stand_in(self):
        """The name of a handoff that no client has used."""
        names = (f"handoff-c999-{n}" for n in itertools.count())
        return next(name for name in names if self.receiver_of(name) in self.stand_ins)

    def drain(self):
        """As their owner would next morning. What is released may be held again, behind a turn that then fails."""
        for _ in range(5):
            for session in self.stand_ins:
                self._yard.run("agent", "resume", session)
            self._yard.run("agent", "wait", *self.all, "--timeout", 100)
            if not any(row["held"] for row in self._yard.json("agent", "list")):
                return

    def meet_limit(self, rng):
        """For a second or two, the stand-ins' account is at its limit."""
        self.crew.trouble(rng.choice(["usage_limit", "overload"]), resets_at=time.time() + rng.uniform(1, 2))

    def started_by_looking(self, client):
        """Look at every session in every way, while prompts are queued and no supervisor has been asked for work."""
        yard, before = self._yard, len(self.crew.prompts())
        queued = sum(row["queued"] for row in yard.json("agent", "list"))
        watcher = yard.start("agent", "watch", *self.all)
        for session in self.all:
            yard.ok("agent", "read", session, "--limit", 2)
            client.call("agent_read", {"name": session})
        for session in self.of_pi:
            client.call("pi_read", {"session_id": session, "view": "status"})
        for tool in ("agent_list", "pi_list"):
            client.call(tool, {})
        for look in ("history", "usage", "status", "approvals", "fifo ls", "pi list"):
            yard.ok(*look.split())
        watcher.kill()
        started = [worker["name"] for worker in yard.status()["workers"] if worker["kind"] in ("acp", "pi")]
        return started + self.crew.prompts()[before:] if queued else ["nothing, as nothing was queued"]

    def setbacks(self):
        return sum(text.startswith(_GO_ON) for text in self.crew.prompts())

    def arrivals(self):
        """How often each prompt is in the agents' own records."""
        texts = [*self.crew.prompts(), *(text for pi in self.of_pi for text in self._pi.prompts(pi))]
        return Counter(name for text in texts if not text.startswith(_GO_ON) for name in _NAME.findall(text))

    def fates(self):
        """What Pipeyard's receipts and transcripts say of each prompt, by its name."""
        lines = (
            line
            for file in (self._yard.state / "transcripts").glob("*.jsonl")
            for line in file.read_text().split("\n")
        )
        entries = [json.loads(line) for line in lines if line.endswith("}}")]
        prompted = Counter(entry["turn"] for entry in entries if entry["event"]["type"] == "prompt")
        fates = {}
        for session in self.all:
            previous_end = 0
            for story in self._yard.json("agent", "read", session, "--limit", 1_000_000):
                turn = story["turn"]
                for name in _NAME.findall(turn["text"]):
                    fates[name] = Fate(
                        turn["state"],
                        began=turn["started_at"] is not None,
                        in_transcript=prompted[turn["id"]],
                        answer=turn["answer"],
                        met_busy=previous_end > turn["queued_at"],
                    )
                previous_end = turn["ended_at"] or previous_end
        return fates

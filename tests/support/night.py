"""A bad night: 30 sessions in two projects, two jobs, a broken server and a request that waits."""

import pipeyard

from .agents import stand_in
from .crew import Crew
from .jobs import Project, run
from .waiting import wait_for
from .yard import flaky

TRACEBACK = (
    "Traceback (most recent call last):\n" + '  File "deep.py", line 7, in call\n' * 90 + "KeyError: 'price'"
)
BOAST = "Everything works perfectly"
ANSWER = f"""## What I did

{BOAST}. I changed **two** things in `money.py`:

1. Amounts are whole cents.
2. Halves round to even.

```python
def written(cents):
    return f"{{cents // 100}}.{{cents % 100:02}}"
```

| Test | Result |
|---|---|
| rounding | passes |
"""
CHECK = "if grep -rn TODO --include='*.py' .; then echo 'FAIL: a TODO is left'; exit 1; fi; echo 'Ran 12 tests: OK'"
TASKS = {
    "money": run("seq 30 > money.py"),
    "dates": run("echo TODO > dates.py", "seq 12 > dates.py"),
    "login": run("echo TODO > login.py", "echo TODO again > login.py", "echo done > login.py"),
    "survey": {"prompt": "[[say: Two modules lack tests.]]", "expect": "answer"},
    "report": {"prompt": run("seq 8 > report.py"), "needs": ["money", "dates"]},
    "changelog": {"prompt": run("echo new > CHANGES"), "needs": ["login", "report"]},
}


class Night:
    def __init__(self, yard):
        self.yard, self.crew = yard, Crew(yard)
        limited = stand_in("--folder", yard.folder / "limited")
        config = {
            "agents": self.crew.kinds | {"limited": limited},
            "servers": {"dead": flaky("--die-at-boot")},
        }
        yard.write(yard.folder / "yard/pipes.json", config)
        self.project, self.other = Project(self.crew), Project(self.crew)
        self.other.folder = self.other.folder.rename(self.other.folder.with_name("website"))
        self.project.start(
            TASKS, check=CHECK, reviewer="plain", review="[[say: Sound work.\n\nACCEPT]]", attempts=2
        )
        self.other.start({"logo": run("echo new > logo")})
        with (
            yard.entered(),
            pipeyard.Yard(self.project.folder) as here,
            pipeyard.Yard(self.other.folder) as there,
        ):
            self._ordinary_sessions(here, there)
            self._troubled_sessions(here)
        self.project.wait(), self.other.wait()
        assert yard.run("tool", "dead", "echo", "-a", "text=x", cwd=self.project.folder).code

    def _ordinary_sessions(self, here, there):
        """Each agent is ended after its turn, as an idle one would be by morning."""
        commit = "git add . && git -c user.name=a -c user.email=a@example.com commit -qm work"
        sessions = [(here, f"helper-{number}", None, "Look around.") for number in range(1, 21)]
        sessions += [
            (here, "fixer", "fix-rounding", f"[[run: seq 20 > money.py && {commit}]] [[say: {ANSWER}]]"),
            (here, "reviewer", None, "Review the fix."),
            (there, "reviewer", None, "[[fail: The page could not be built.]]"),
        ]
        for yard, name, worktree, prompt in sessions:
            session = yard.agents.create(name, kind="plain", worktree=worktree)
            turn = session.send(prompt)
            yard.agents.wait([name])
            yard.workers.stop(turn.session_id)

    def _troubled_sessions(self, here):
        gate = self.yard.folder / "gate"
        prompts = {
            "recovered": [f"[[fail: {TRACEBACK}]]"],
            "crasher": ["[[crash]]"],
            "rambler": ["[[cut]]"],
            "releaser": [
                f"[[wait: {gate}]] [[fail: The tests could not be run.]]",
                "Release it.",
                "Announce it.",
            ],
            "asker": ["[[ask: rm -r build]]"],
            "thinker": ["[[say: Still reading the logs.]] [[hang]]"],
            "patient": ["[[limit: 7200]]"],
        }
        for name, texts in prompts.items():
            session = here.agents.create(name, kind="limited" if name == "patient" else "plain")
            for text in texts:
                session.send(text)
        gate.touch()
        here.agents.wait(["recovered", "crasher", "rambler", "releaser"])
        here.agents["recovered"].ask("Try once more.")
        wait_for(
            lambda: here.approvals.list() and any(agent.hold == "limit" for agent in here.agents.list()), 60
        )

    def ok(self, *words):
        return self.yard.ok(*words, cwd=self.project.folder)

    def json(self, *words):
        return self.yard.json(*words, cwd=self.project.folder)

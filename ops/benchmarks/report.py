"""The report, where git has the most to do for it."""

from support.crew import Crew
from support.jobs import Project

from .harness import Row, median_seconds

_SESSIONS = 30


def run(yard):
    crew = Crew(yard)
    here = {"cwd": Project(crew).folder}
    for number in range(_SESSIONS):
        crew.ask(crew.hire("--worktree", f"work-{number}", **here), "[[run: seq 100 > new]]", **here)
    assert [session["size"]["added"] for session in yard.json("report")["sessions"]] == [100] * _SESSIONS
    took = median_seconds(lambda: yard.ok("report"), 5)
    yield Row(f"`report` of {_SESSIONS} sessions, each with a worktree", f"{took * 1000:,.0f} ms")

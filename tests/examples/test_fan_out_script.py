"""examples/fan-out.sh, with two stand-ins, a real Pi and a reviewer."""

import os
import signal
from collections import Counter

import pytest

from support import wait_for
from support.crew import Crew, make_repository
from support.yard import PIPEYARD, ROOT

SCRIPT = (str(ROOT / "examples/fan-out.sh"),)
pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def crew(yard):
    make_repository(yard.project)
    yard.env["PATH"] = os.pathsep.join([os.path.dirname(PIPEYARD), yard.env["PATH"]])
    yard.env |= {"KINDS": "plain plain plain", "REVIEWER": "plain", "REVIEW": "[[expand]]"}
    return Crew(yard)


def test_a_second_run_after_a_kill_finishes_and_sends_no_prompt_twice(pi, crew, yard):
    yard.env["KINDS"] = "pi plain plain"
    task = "[[wait: go]] Fix the build."
    yard.write("go", "")  # not in the worktrees: the stand-ins there are held, and the reviewer is not
    first = yard.start("job", task, program=SCRIPT, start_new_session=True)
    wait_for(lambda: len(crew.received()) == 3, 120, "two tasks and Pi's answer to arrive")
    assert task in yard.ok("agent", "wait", "job-reviewer")
    supervisor = yard.status()["supervisor"]["pid"]
    os.killpg(first.pid, signal.SIGKILL)
    os.kill(supervisor, signal.SIGKILL)

    assert "Which of the 3 answers is best" in yard.ok("job", task, program=SCRIPT)

    rows = {row["name"]: row for row in yard.json("agent", "list")}
    assert len({row["folder"] for row in rows.values()}) == 4
    assert pi.prompts(rows["job-1"]["id"]) == [task]
    assert crew.states("job-2") == crew.states("job-3") == ["interrupted", "done"]
    received = Counter((prompt["cwd"], prompt["text"]) for prompt in crew.received())
    assert (len(received), set(received.values())) == (2 + 2 + 4, {1})
    reviews = [story["turn"]["answer"] for story in yard.json("agent", "read", "job-reviewer")]
    assert reviews[1:3] == ["agent got: You were interrupted (1). See how far you got, and finish."] * 2


def test_an_agent_that_fails_is_named_and_the_others_are_reviewed(crew, yard):
    done = yard.run("job", "Fix it.", program=SCRIPT, env={"KINDS": "stand-in locked"})
    assert done.code == 1 and "job-2 did not finish" in done.err
    assert "Which of the 1 answers is best" in done.out

"""Puts one question to three agents, each in a git worktree of its own, and has a fourth judge their answers.

    python examples/python/fan_out.py JOB QUESTION        in the repository that it is about

The plan is given as data. The job goes on if this program dies: run the same command again to come back to it.
"""

import argparse
import sys

from pipeyard import Fault, Yard

JUDGE = "Which of the answers that are handed to you is best, and why?"


def fan_out(job: str, question: str, kinds: list[str], judge: str) -> int:
    answers: dict[str, object] = {
        f"answer-{number}": {"agent": kind, "prompt": question, "expect": "answer"}
        for number, kind in enumerate(kinds, 1)
    }
    verdict = {"agent": judge, "prompt": JUDGE, "expect": "answer", "needs": list(answers)}
    with Yard() as yard:
        yard.jobs.start({"tasks": answers | {"verdict": verdict}}, name=job, request_id=job)
        ended = yard.jobs.wait(job)
        print(yard.jobs.show(job, task="verdict").tasks[0].answer or f"There is no verdict: {ended.tally}.")
        return ended.exit_code


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Put one question to several agents, and judge their answers."
    )
    parser.add_argument("job", help="its name")
    parser.add_argument("question")
    parser.add_argument("--kinds", nargs="+", default=["claude", "claude", "codex"])
    parser.add_argument("--judge", default="claude", help="its kind")
    given = parser.parse_args()
    try:
        sys.exit(fan_out(given.job, given.question, given.kinds, given.judge))
    except Fault as fault:
        sys.exit(str(fault))

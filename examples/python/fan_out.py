"""Gives one task to three agents, each in a git worktree of its own, and has a fourth review their answers.

    python examples/python/fan_out.py JOB TASK        in the repository that they are to work on

Every step has a request ID that begins with JOB. So if anything dies, run the same command again: what was
done is not done twice, and the program goes on from where it was.
"""

import argparse
import asyncio
import sys

from pipeyard import Answer, AsyncSession, AsyncYard, Fault

REVIEW = "Review this answer. Expand its reference if you need all of it."
ATTEMPTS = 3


async def ask(agent: AsyncSession, step: str, text: str, attempt: int = 1) -> Answer:
    """Pipeyard never repeats a turn that a crash interrupted, so we decide what follows: the agent, which
    remembers the conversation, is told to go on."""
    try:
        return await agent.ask(text, request_id=f"{agent.name}-{step}-{attempt}")
    except Fault as fault:
        if fault.code != "OUTCOME_UNKNOWN" or attempt == ATTEMPTS:
            raise
    go_on = f"You were interrupted ({attempt}). See how far you got, and finish."
    return await ask(agent, step, go_on, attempt + 1)


async def contribute(yard: AsyncYard, agent: AsyncSession, task: str, reviewer: str, review: str) -> bool:
    """False if the agent did not finish."""
    try:
        await ask(agent, "task", task)
    except Fault as fault:
        print(f"{agent.name} is left out. {fault}", file=sys.stderr)
        return False
    await yard.deliver(reviewer, sender=agent.name, task=review, request_id=f"{agent.name}-handoff")
    return True


async def fan_out(job: str, task: str, kinds: list[str], reviewer_kind: str, review: str) -> int:
    async with AsyncYard() as yard:
        agents: list[AsyncSession] = []
        for number, kind in enumerate(kinds, 1):
            name = f"{job}-{number}"
            agents.append(
                await yard.agents.create(name, kind=kind, worktree=name, request_id=f"{name}-create")
            )
        name = f"{job}-reviewer"
        reviewer = await yard.agents.create(name, kind=reviewer_kind, request_id=f"{name}-create")

        finished = await asyncio.gather(*(contribute(yard, agent, task, name, review) for agent in agents))
        if any(finished):
            verdict = await ask(
                reviewer, "verdict", f"Which of the {sum(finished)} answers is best, and why?"
            )
            print(verdict.text)
        return 0 if all(finished) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Give one task to several agents, and review their answers.")
    parser.add_argument("job", help="names the sessions, the branches and the request IDs")
    parser.add_argument("task")
    parser.add_argument("--kinds", nargs="+", default=["claude", "claude", "codex"])
    parser.add_argument("--reviewer", default="claude", help="its kind")
    parser.add_argument("--review", default=REVIEW, help="what the reviewer is to do with each answer")
    given = parser.parse_args()
    try:
        sys.exit(asyncio.run(fan_out(given.job, given.task, given.kinds, given.reviewer, given.review)))
    except Fault as fault:
        sys.exit(str(fault))

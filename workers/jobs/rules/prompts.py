"""What a job says to agents, and how it reads a reviewer's answer."""

import re
from collections.abc import Sequence

from ....bus.system.text import one_line
from .plan import Task
from .progress import TaskProgress, Verdict

_FROM_JOB = "[Pipeyard job]"
_HANDOFF_CHARACTERS = 60_000  # for all of a prompt's handoffs together
_VERDICTS: dict[str, Verdict] = {"accept": "accept", "reject": "reject"}
_LAST_LINE = "End your answer with a line that holds one word alone: ACCEPT or REJECT."

TAKEN_IN = "Other tasks have been merged meanwhile, and their work is now in your folder."
MOVED = f"{_FROM_JOB} Another agent began this task, and its machine was lost. What it had committed is in your folder."
ASK_AGAIN = f"{_FROM_JOB} Your answer gave no verdict. {_LAST_LINE}"


def first(task: Task, needed: Sequence[tuple[str, TaskProgress]]) -> str:
    terms = [f"This is the task {one_line(task.name)}. Nobody is watching, so decide for yourself."]
    if task.expect == "answer":
        terms.append(
            "Your last message is the result, and goes to the tasks that need it. No change is merged."
        )
    else:
        terms.append("Stay on this branch. When you end your turn, Pipeyard commits what you have changed.")
        terms += [f"It must pass `{task.commands.check}`."] * bool(task.commands.check)
        terms += [f"Change none of these paths: {', '.join(task.protect)}."] * bool(task.protect)
    room = _HANDOFF_CHARACTERS // max(1, len(needed))
    handoffs = (_handoff(name, progress, room) for name, progress in needed)
    return "\n\n".join([task.prompt.strip(), f"{_FROM_JOB} {' '.join(terms)}", *handoffs])


def _handoff(name: str, progress: TaskProgress, room: int) -> str:
    if progress.state == "skipped":
        return f"[The task {one_line(name)}, which this one needs, was skipped. Its work is not here.]"
    parts = [f"It is merged here, as {progress.commit[:12]}. {progress.changes}"] * (
        progress.state == "merged"
    )
    said = "\n\nLater it said:\n".join(filter(None, progress.answers))
    text = "\n".join([*parts, *[f"Its agent said:\n{said}"] * bool(said)])
    return f"[Handoff from {one_line(name)}]\n{text[:room]}{'…' * (len(text) > room)}"


def sent_back(reason: str, output: str = "") -> str:
    return "\n\n".join(filter(None, [f"{_FROM_JOB} {reason} Mend that, and end your turn.", output]))


def to_settle(conflicts: str) -> str:
    how = (
        "Settle each so that both sides' work holds, leave no conflict markers, and end your turn. Some kinds of "
        "conflict have no markers: HEAD is the merge, so HEAD^1 has your side and HEAD^2 theirs. "
        "If all is right as it is, say so with `git commit --allow-empty`."
    )
    return f"{_FROM_JOB} {TAKEN_IN} It conflicts with yours:\n\n{conflicts}\n\n{how}"


def retried(told: str, reason: str, advice: str) -> str:
    """`told` is what it would have heard if it had had another attempt."""
    again = told or f"{_FROM_JOB} Go on with your task. It had ended so: {reason}"
    return f"{again}\n\nThe job's owner says: {advice}" if advice else again


def for_reviewer(task: Task) -> str:
    """`with_diff` completes it."""
    check = task.commands.check
    result = f"It has passed `{check}`." if check else "No check has been run on it."
    return (
        f"{_FROM_JOB} Review a change that another agent has made. It is checked out in this folder. Change nothing.\n\n"
        f"Its task was:\n<task>\n{task.prompt.strip()}\n</task>\n\n{result}"
    )


def with_diff(opening: str, diff: str, task: Task) -> str:
    judge = f"Judge whether it does its task, and does it well. If not, say what its author must mend. {_LAST_LINE}"
    return "\n\n".join(
        filter(None, [opening, f"<diff>\n{diff.rstrip()}\n</diff>", task.review.strip(), judge])
    )


def verdict_in(answer: str) -> Verdict | None:
    last = answer.strip().rpartition("\n")[2]
    word = re.fullmatch(r"[\s#*_`]*([A-Za-z]+)[\s*_`.!]*", last)
    return word and _VERDICTS.get(word[1].lower())

"""Jobs, in words for people."""

import shlex
import time
from collections.abc import Iterator
from graphlib import TopologicalSorter

from ...bus.contracts import jobs
from ...bus.system.durations import clock
from ...bus.system.text import listed, one_line, printable, table
from ..monitoring import duration
from . import spending

_REASON_WIDTH = 300
_MOST_NAMED = 5
_MOST_LANES = 24  # of a drawing. A wider graph is only listed


def _spent(spender: jobs.Job | jobs.Task, tasks: list[jobs.Task]) -> str:
    without_tokens = sum(task.turns_without_tokens for task in tasks)
    without_cost = sum(task.turns_without_cost for task in tasks)
    return spending.sentence(spender.tokens, spender.cost, without_tokens, without_cost)


def branch(job: jobs.Summary) -> str:
    return f"{job.into} on origin" if job.temporal else job.into


def listing(found: list[jobs.Summary], *, everywhere: bool) -> str:
    heads = ("JOB", "STATE", "INTO", "STARTED", "TASKS", *["FOLDER"] * everywhere)
    rows = (
        (j.name, j.state, branch(j), clock(j.started_at), j.tally, *[j.folder] * everywhere) for j in found
    )
    return table(heads, rows)


def standing(job: jobs.Summary, name: str) -> str:
    took = duration((job.ended_at or time.time()) - job.started_at)
    state = "has failed" if job.state == "failed" else f"is {job.state}"
    return f"{name} {state} after {took}: {job.tally}."


def headline(job: jobs.Summary) -> str:
    return printable(f"{standing(job, job.name)} {job.reason}".strip())


def _judged(task: jobs.Task) -> str:
    if task.state == "merged":
        return ("checked" if task.check else "not checked") + ", reviewed" * bool(task.reviewer)
    return task.step or ""


def flag(temporal: str | None) -> str:
    """For the commands that are suggested to one who has given it."""
    return f" --temporal {shlex.quote(temporal)}" if temporal else ""


def report(job: jobs.Job, temporal: str | None = None) -> str:
    """What needs knowing comes first."""
    rows = (
        (
            task.name,
            task.state,
            task.agent,
            *[task.machine] * bool(job.temporal),
            task.attempts,
            duration(task.seconds),
            task.commit and task.commit[:9],
            _judged(task),
        )
        for task in job.tasks
    )
    spent = "So far " * job.is_open + _spent(job, job.tasks)
    own = [_step(step) for step in job.steps if step.step == "after" or step.result == "failed"]
    parts = [
        "\n".join([*map(printable, job.notices), headline(job)]),
        table(
            ("TASK", "STATE", "AGENT", *["MACHINE"] * bool(job.temporal), "TRIES", "TIME", "COMMIT", ""), rows
        ),
        "\n".join(_reasons(job.tasks)),
        *own,
        "\n".join(
            [
                f"Branch {branch(job)}, from {job.base[:9]} to {job.tip[:9]}. {spent}.",
                *_next_steps(job, f"{job.name}{flag(temporal)}"),
            ]
        ),
    ]
    return "\n\n".join(filter(None, parts))


def _reasons(tasks: list[jobs.Task]) -> Iterator[str]:
    """Each once, with the tasks for which it holds."""
    names: dict[str, list[str]] = {}
    for task in tasks:
        names.setdefault(task.reason, []).append(task.name)
    for reason, named in names.items():
        if reason:
            yield one_line(f"{listed(named, _MOST_NAMED)}: {one_line(reason, _REASON_WIDTH)}")


def _next_steps(job: jobs.Job, name: str) -> list[str]:
    lines: list[str] = []
    if failed := next((task for task in job.tasks if task.state == "failed"), None):
        named = f"{name} {shlex.quote(failed.name)}"
        lines.append(
            f"`pipeyard job show {named}` tells more. Then `job retry {named} [ADVICE]`, or `job skip {named}`."
        )
    if job.state == "stopped" or "stopped" in job.counts:
        lines.append(f"`pipeyard job resume {name}` lets it go on.")
    return lines


def _indented(text: str) -> str:
    return "\n".join(f"    {line}".rstrip() for line in printable(text).strip("\n").splitlines())


def _step(step: jobs.Step) -> str:
    attempt = f", attempt {step.attempt}" * bool(step.attempt)
    commit = f" at {step.commit[:9]}" * bool(step.commit)
    machine = f" on {step.machine}" * bool(step.machine)
    heading = one_line(
        f"{clock(step.ended_at)} {step.step}{machine}{attempt}: {step.result}{commit}. {step.reason}"
    )
    return "\n".join(filter(None, [heading, _indented(step.output)]))


def of_task(job: jobs.Job) -> str:
    task = job.tasks[0]
    facts = {
        "agent": task.agent,
        "machine": task.machine,
        "needs": ", ".join(task.needs),
        "check": task.check or "not checked",
        "reviewer": task.reviewer,
        "commit": task.commit,
        "merged as": task.merged_as,
        "session": task.session,
        "branch": task.branch,
        "worktree": task.folder,
        "used": f"{duration(task.seconds)}, {_spent(task, [task])}",
    }
    heading = one_line(f"{task.name}: {task.state}{f' ({task.step})' * bool(task.step)}. {task.reason}")
    lines = [heading, *(f"  {key:<10}{one_line(value)}" for key, value in facts.items() if value)]
    return "\n\n".join(["\n".join(lines), _indented(task.prompt or ""), *map(_step, task.steps or ())])


def drawing(job: jobs.Job) -> str:
    """Each task stands below those that it needs. A line runs down from a task to those that need it."""
    tasks = {task.name: task for task in job.tasks}
    order = list(
        TopologicalSorter(dict.fromkeys(tasks, ()) | {t.name: t.needs for t in job.tasks}).static_order()
    )
    last_use = {need: at for at, name in enumerate(order) for need in tasks[name].needs}
    lanes, rows = list[str | None](), list[str]()
    for at, name in enumerate(order):
        joined = [lanes.index(need) for need in tasks[name].needs]
        ending = [lane for lane in joined if last_use[lanes[lane] or ""] == at]
        own = min(ending) if ending else [*lanes, None].index(None)
        lanes += [None] * (own == len(lanes))
        rows.append(_row(lanes, own, joined, ending) if len(lanes) <= _MOST_LANES else "")
        for lane in ending:
            lanes[lane] = None
        lanes[own] = name if name in last_use else None
    width = max(map(len, rows)) * all(rows)
    cells = (
        (name, task.agent, task.check or "not checked", task.reviewer, ", ".join(task.needs) or None)
        for name in order
        if (task := tasks[name])
    )
    lines = table(
        ("TASK", "AGENT", "CHECK", "REVIEWER", "NEEDS"), ([one_line(c, 60) for c in row] for row in cells)
    )
    return "\n".join(
        f"{row[:width]:<{width}}{line}" for row, line in zip(["", *rows], lines.split("\n"), strict=True)
    )


def _row(lanes: list[str | None], own: int, joined: list[int], ending: list[int]) -> str:
    first, last, row = min([own, *joined]), max([own, *joined]), ""
    for at, name in enumerate(lanes):
        if at == own:
            mark = "●"
        elif at in ending:
            mark = "┘" if at == last else "┴"
        elif at in joined:
            mark = "├" if at == first else "┤" if at == last else "┼"
        else:
            mark = "│" if name else "─" if first < at < last else " "
        row += mark + ("─" if first <= at < last else " ")
    return row

"""A job as people and programs are shown it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import get_args

from msgspec import structs

from ...bus import errors
from ...bus.contracts import jobs, machines
from ...bus.contracts.jobs import JobState, Step, TaskState
from ...bus.system.text import one_line
from .rules.plan import Plan
from .rules.progress import Order, Outcome, Progress, TaskProgress
from .steps.site import Site
from .store import OWN

_KEPT_STEPS = ("setup", "work", "commit", "check", "review", "update", "baseline", "after")


def state_of(now: TaskProgress) -> TaskState:
    if now.wait:
        return "waiting"
    return "queued" if (now.state, now.step) == ("running", "place") else now.state


def summary(site: Site, progress: Progress, state: JobState, hold: str = "") -> jobs.Summary:
    """`hold` says why its orders are not being carried out."""
    tasks, cost = progress.tasks.values(), dict[str, float]()
    counts = Counter(map(state_of, tasks))
    for currency, amount in (spent for now in tasks if now.cost for spent in now.cost.items()):
        cost[currency] = round(cost.get(currency, 0) + amount, 9)
    asking = (f"{name}: {now.wait}" for name, now in progress.tasks.items() if now.needs_person)
    return jobs.Summary(
        name=site.name,
        id=site.id,
        state="waiting" if hold else state,
        reason=hold or progress.job.wait or next(asking, progress.job.reason),
        folder=site.project,
        temporal=site.temporal,
        into=site.into,
        base=site.base,
        tip=progress.job.tip or site.base,
        started_at=site.started_at,
        ended_at=None if state in ("planned", "running", "waiting") else time.time(),
        counts={state: counts[state] for state in get_args(TaskState) if state in counts},
        tokens=sum(now.tokens + now.spending for now in tasks),
        cost=cost,
        waits_for_checkout=bool(progress.job.wait) and state == "waiting" and not hold,
    )


def whole(
    site: Site, plan: Plan, progress: Progress, brief: jobs.Summary, only: str | None = None
) -> jobs.Job:
    tasks = [_task(site, plan, progress, name) for name in (plan.tasks if only is None else [only])]
    return jobs.Job(**structs.asdict(brief), notices=[*progress.job.notices, *site.notices], tasks=tasks)


def with_steps(
    site: Site,
    plan: Plan,
    progress: Progress,
    brief: jobs.Summary,
    steps: Callable[[str], list[Step]],
    only: str | None,
) -> jobs.Job:
    """A task that is asked for by name comes with all that was done for it. Raises Fault."""
    view = whole(site, plan, progress, brief, None if only is None else known(plan, only))
    view.steps = steps(OWN)
    if only is not None:
        task, answers = view.tasks[0], progress.tasks[only].answers
        task.prompt, task.answer, task.steps = (
            plan.tasks[only].prompt,
            answers[-1] if answers else None,
            steps(only),
        )
    return view


def known(plan: Plan, task: str) -> str:
    if task not in plan.tasks:
        raise errors.unknown("task", task, plan.tasks)
    return task


def _task(site: Site, plan: Plan, progress: Progress, name: str) -> jobs.Task:
    task, now = plan.tasks[name], progress.tasks[name]
    site = structs.replace(site, moves=now.moves) if now.moves else site
    return jobs.Task(
        name=name,
        state=state_of(now),
        attempts=now.attempts,
        reason=now.wait or " ".join(filter(None, [now.reason, now.kept, now.kept_elsewhere])),
        commit=now.commit or None,
        merged_as=now.merged_as or None,
        step=now.step if now.state == "running" and now.step != "place" else None,
        needs=list(task.needs),
        agent=task.agent,
        check=task.commands.check or None,
        reviewer=task.reviewer or None,
        session=site.session(name).name if now.folder else None,
        branch=site.branch(name) if now.folder else None,
        folder=now.folder or None,
        machine=machines.name_of(now.machine) or None,
        needs_person=now.needs_person,
        seconds=round(now.seconds, 3),
        tokens=now.tokens + now.spending,
        cost=now.cost,
        turns_without_tokens=now.turns_without_tokens,
        turns_without_cost=now.turns_without_cost,
        failed_checks=now.failed_checks,
        rejections=now.rejections,
    )


def steps_of(order: Order, outcome: Outcome, progress: Progress) -> Iterator[tuple[str, Step]]:
    """What is kept of an outcome, under each task that it concerns."""
    step = Step(
        step=order.step,
        attempt=order.attempt,
        ended_at=time.time(),
        result=f"{outcome.verdict}ed" if order.step == "review" and outcome.verdict else outcome.result,
        reason=outcome.reason,
        output=outcome.output,
        commit=outcome.commit,
        seconds=round(outcome.seconds, 3),
        machine=machines.name_of(order.machine) or None,
    )
    if order.step in _KEPT_STEPS or outcome.result in ("fault", "lost"):
        yield order.task.name if order.task else OWN, step
    elif order.step == "merge":
        conflict = Step(
            step="merge", attempt=0, ended_at=step.ended_at, result="conflict", commit=outcome.onto
        )
        for names, each in ((outcome.merged, step), (outcome.conflicts, conflict)):
            yield from (
                (name, structs.replace(each, attempt=progress.tasks[name].attempts)) for name in names
            )


def news(before: Progress, after: Progress, changed: dict[str, TaskProgress]) -> Iterator[str]:
    """A line for each thing that one who waits would want to hear."""
    yield from after.job.notices[len(before.job.notices) :]
    if after.job.wait and after.job.wait != before.job.wait:
        yield after.job.wait
    for name, now in changed.items():
        was, said = before.tasks[name], ""
        if now.state != was.state and now.state not in ("queued", "running", "merging"):
            said = f"{now.state}. {now.reason}"
        elif now.wait and now.wait != was.wait:
            said = f"waiting. {now.wait}"
        elif now.attempts > was.attempts:
            said = f"attempt {now.attempts}. {now.reason}"
        if said:
            yield one_line(f"{name}: {said}".removesuffix(". "), 500)

"""The orders that are due in a job as it stands."""

from msgspec.structs import replace

from . import commands, machines, prompts, tasks
from .plan import Plan
from .progress import Merging, Order, Progress

_GATHER_SECONDS = 5
_LOOK_AGAIN_SECONDS = 2  # whether `into` is still checked out
_LONGEST_BACKOFF = 60
_FIRST_BACKOFF = 0.25  # seconds after a fault, and four times as long after each further one


def id_due(progress: Progress, name: str | None) -> str | None:
    """Of a task's order, or with None of the job's own."""
    if name is None:
        job = progress.job
        is_due = job.step and (job.step == "land" or not job.is_stopped)
        return f"{'place' if job.is_placing else job.step}/{job.serial}" if is_due else None
    now = progress.tasks[name]
    step = now.chores[0] if now.chores else now.step if now.state == "running" else None
    return step and f"{name}/{step}/{now.attempts}.{now.serial}"


def due(plan: Plan, progress: Progress) -> list[Order]:
    busy = (name for name, now in progress.tasks.items() if now.chores or now.state == "running")
    return [*filter(None, [_of_job(plan, progress)]), *(_of_task(plan, progress, name) for name in busy)]


def errands(plan: Plan, progress: Progress) -> list[Order]:
    """For machines that have lost a task, whenever they come back. No job waits for these."""
    return [
        Order(
            id=machines.errand_id(name, stay),
            step="tidy",
            task=plan.tasks[name],
            tip=progress.job.tip,
            machine=stay.machine,
            moves=stay.moves,
        )
        for name, now in progress.tasks.items()
        for stay in now.left
    ]


def _backoff(faults: int) -> float:
    return faults and min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 4 ** (faults - 1))


def _of_job(plan: Plan, progress: Progress) -> Order | None:
    job = progress.job
    if not (job.step and (id := id_due(progress, None))):
        return None
    if job.is_placing:
        return Order(id=id, step="place", on=job.placed_for, commands=plan.commands)
    order = Order(
        id=id,
        step=job.step,
        delay=_backoff(job.faults),
        onto=job.tip,
        seconds=plan.max_time,
        machine=job.machine,
    )
    if job.step == "baseline":
        return replace(order, commit=job.tip, commands=plan.commands)
    if job.step == "gather":
        return replace(order, delay=_GATHER_SECONDS)
    if job.step == "after":
        return replace(order, text=plan.after)
    if job.step == "land":
        return replace(
            order,
            commit=job.candidate,
            delay=order.delay + _LOOK_AGAIN_SECONDS * bool(job.wait),
        )
    if job.step == "merge":
        names = job.batches[0]
        times = [plan.tasks[name].max_time for name in names]
        batch = tuple(_merging(plan, progress, name) for name in names)
        return replace(order, batch=batch, seconds=max(filter(None, times)) if all(times) else None)
    return order


def _merging(plan: Plan, progress: Progress, name: str) -> Merging:
    task = plan.tasks[name]
    of_plan = [replace(plan.commands, sandbox=task.commands.sandbox)] * progress.job.base_passes
    checks = tuple(dict.fromkeys(commands for commands in (task.commands, *of_plan) if commands.check))
    return Merging(name, progress.tasks[name].commit, checks, task.protect)


def _of_task(plan: Plan, progress: Progress, name: str) -> Order:
    task, now = plan.tasks[name], progress.tasks[name]
    order = Order(
        id=id_due(progress, name) or "",
        step=now.chores[0] if now.chores else now.step,
        task=task,
        attempt=now.attempts,
        delay=_backoff(now.faults),
        seconds=tasks.seconds_left(task, now),
        commit=now.commit,
        onto=now.onto,
        tip=progress.job.tip,
        conflicts=now.conflicts,
        machine=now.machine,
        moves=now.moves,
    )
    if order.step == "place":
        return replace(order, machine="", on=task.on)
    if order.step == "setup":
        return replace(order, commands=replace(task.commands, check=""))
    if order.step == "check":
        return replace(order, commands=task.commands if now.needs_setup else replace(task.commands, setup=""))
    if order.step == "work":
        needed = [(need, progress.tasks[need]) for need in task.needs]
        opening = (
            []
            if now.has_task
            else [prompts.first(task, needed), prompts.MOVED * bool(now.moves and now.commit)]
        )
        text = "\n\n".join(filter(None, [*opening, now.told]))
    elif order.step == "review":
        text = prompts.ASK_AGAIN if now.was_asked_again else prompts.for_reviewer(task)
    else:
        return order
    of_job = plan.token_budget and plan.token_budget - commands.tokens_used(progress.job, progress.tasks)
    bounds = [max(1, left) for left in (tasks.tokens_left(task, now), of_job) if left is not None]
    return replace(
        order, text=text, goes_on_with=now.unfinished_turn, wait=now.wait, tokens=min(bounds, default=None)
    )

"""The one function that drivers call: from a plan and the outcomes so far to the orders that are due."""

from typing import NamedTuple

from msgspec.structs import replace

from ....bus.contracts.jobs import FINE, JobState
from . import commands, machines, merging, orders, tasks
from .merging import Tasks
from .plan import Plan, Task
from .progress import TURNS, Command, Event, JobProgress, Meanwhile, Order, Outcome, Progress, TaskProgress


class Decision(NamedTuple):
    progress: Progress  # a task that has not changed is the very object that it was
    due: list[Order]  # all of them. One that is in hand and is not among them is to be cancelled


def beginning(plan: Plan) -> Progress:
    first = TaskProgress(step="place" if plan.many_machines else "prepare")
    return Progress(JobProgress(), dict.fromkeys(plan.tasks, first))


def decide(plan: Plan, progress: Progress, event: Event | None = None) -> Decision:
    """`progress` sums up the earlier events. News of an order that is no longer due changes nothing.

    Raises Refused for a command that cannot be obeyed.
    """
    job, all_tasks = progress.job, dict(progress.tasks)
    if isinstance(event, Command):
        job = commands.obey(plan, job, all_tasks, event)
    elif event and event.order == orders.id_due(progress, event.task):
        job = _hear(plan, job, all_tasks, event)
    elif isinstance(event, Outcome) and event.task is not None:
        all_tasks[event.task] = machines.after_errand(all_tasks[event.task], event)
    if job.is_stopped and job.batches and (job.step != "land" or job.wait):  # the last batch did not land
        job = commands.stop(job, all_tasks, commands.STOPPED)
    if job.is_deleted:
        _clear_away(all_tasks)
    _start_tasks(plan, job, all_tasks)
    if job.step in (None, "gather") and not job.is_stopped:
        job = merging.next_step(plan, job, all_tasks)
    progress = Progress(machines.suited(plan, job) if plan.many_machines else job, all_tasks)
    return Decision(progress, orders.due(plan, progress))


def state_of(plan: Plan, decision: Decision) -> JobState:
    job, all_tasks = decision.progress.job, decision.progress.tasks
    if decision.due:
        return "waiting" if job.wait or any(now.needs_person for now in all_tasks.values()) else "running"
    states = {now.state for now in all_tasks.values()}
    if states <= set(FINE) and not merging.wants_after(plan, job, all_tasks):
        return "failed" if job.has_failed else "done"
    return "stopped" if "stopped" in states or not states & {"failed", "blocked"} else "failed"


def _hear(plan: Plan, job: JobProgress, all_tasks: Tasks, event: Outcome | Meanwhile) -> JobProgress:
    if isinstance(event, Meanwhile):
        now = all_tasks[event.task]
        all_tasks[event.task] = replace(
            now, wait=event.wait, needs_person=event.needs_person, spending=event.tokens
        )
    elif event.result == "lost":
        return machines.after_loss(plan, job, all_tasks, event)
    elif event.task is None and job.is_placing:
        return machines.noted(replace(job, machine=event.machine), event)
    elif event.task is not None:
        was = all_tasks[event.task]
        now = tasks.after(plan.tasks[event.task], was, event)
        has_finished = now.machine and (was.state, now.state) == ("running", "merging")
        all_tasks[event.task] = replace(now, chores=(*now.chores, "vacate")) if has_finished else now
        return machines.noted(job, event) if was.step == "place" else job
    elif event.result == "stopped" and job.step in ("merge", "after"):  # `into` has lost what was merged
        job = replace(merging.going_to(job, None), tip=event.onto, notices=(*job.notices, event.reason))
        return replace(
            commands.stop(job, all_tasks, commands.STOPPED), reason="If you meant that, resume it."
        )
    elif event.result != "fault":
        return merging.after(plan, job, all_tasks, event)
    elif tasks.is_worth_another_try(event, job.faults):
        return replace(job, faults=job.faults + 1)
    else:
        reason = f"The job's step `{job.step}` keeps failing. {event.reason}"
        # A landing is made anew, and then finds what has landed already.
        job = merging.going_to(job, None) if job.step == "land" else job
        return replace(commands.stop(job, all_tasks, commands.STOPPED), reason=reason)
    return job


def _clear_away(all_tasks: Tasks) -> None:
    for name, now in all_tasks.items():
        if not now.is_cleared and now.state != "merging":
            is_kept = now.folder or now.state not in FINE
            gone = tasks.ended(now, now.state if now.state in FINE else "skipped") if is_kept else now
            all_tasks[name] = replace(gone, is_cleared=True)


def _start_tasks(plan: Plan, job: JobProgress, all_tasks: Tasks) -> None:
    """Those that have a worktree go before the others, so that no more are open than need be."""
    over_budget, ready = "", list[str]()
    if plan.token_budget and (used := commands.tokens_used(job, all_tasks)) >= plan.token_budget:
        over_budget = f"The job has used {used:,} tokens, and its token_budget is {plan.token_budget:,}."
    for name in plan.order:
        if (now := all_tasks[name]).state in ("queued", "running", "blocked"):
            task = plan.tasks[name]
            all_tasks[name] = now = _unless_hindered(
                task, job, _as_needs_allow(task, now, all_tasks), over_budget
            )
            if now.state == "queued" and all(all_tasks[need].state in FINE for need in task.needs):
                ready.append(name)
    if job.step in ("branch", "baseline"):
        return
    free = plan.parallel - sum(now.state == "running" for now in all_tasks.values())
    for name in sorted(ready, key=lambda name: not all_tasks[name].folder)[: max(0, free)]:
        all_tasks[name] = replace(all_tasks[name], state="running", has_begun=True)


def _as_needs_allow(task: Task, now: TaskProgress, all_tasks: Tasks) -> TaskProgress:
    for need in task.needs:
        if (state := all_tasks[need].state) in ("failed", "blocked", "stopped"):
            reason = f"It needs {need}, which {'has' if state == 'failed' else 'is'} {state}."
            return now if now.reason == reason else replace(now, state="blocked", reason=reason)
    return replace(now, state="queued", reason="") if now.state == "blocked" else now


def _unless_hindered(task: Task, job: JobProgress, now: TaskProgress, over_budget: str) -> TaskProgress:
    """Past the job's budget, what needs no more of an agent is still checked and merged."""
    if now.state == "blocked":
        return now
    if job.is_stopped:
        return commands.paused(now, commands.STOPPED)
    if now.has_begun and (why := tasks.spent(task, now, for_agent=now.step in TURNS)):
        return tasks.ended(now, "failed", why)
    return commands.paused(now, over_budget) if over_budget and now.step not in ("commit", "check") else now

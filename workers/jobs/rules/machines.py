"""What many machines add to the rules: where the job's own steps run, and what follows when a machine is lost."""

from msgspec.structs import replace

from ....bus.contracts.machines import name_of
from . import merging, tasks
from .merging import Tasks
from .plan import Plan
from .progress import BEFORE_WORK, JobProgress, Outcome, Stay, TaskProgress

UNCONFINED = "--allow-unconfined"  # as an order's `on`. No name or label begins so
_MOST_MOVES = 5  # of one task, after which its work may be what brings machines down


def place_for(plan: Plan, job: JobProgress) -> str:
    """The `on` of the job's own step."""
    if job.step == "after":
        return UNCONFINED
    return plan.tasks[job.batches[0][0]].on if job.step == "merge" else ""


def suited(plan: Plan, job: JobProgress) -> JobProgress:
    """A job keeps one machine for its own steps, until a step needs another kind."""
    on = place_for(plan, job)
    if on != job.placed_for and (on or not job.machine):
        job = replace(job, machine="", placed_for=on, serial=job.serial + 1)
    return replace(job, is_placing=bool(job.step) and not job.machine)


def noted(job: JobProgress, placing: Outcome) -> JobProgress:
    """A machine that takes work says so if it will not confine it."""
    is_new = placing.reason and placing.reason not in job.notices
    return replace(job, notices=(*job.notices, placing.reason)) if is_new else job


def after_loss(plan: Plan, job: JobProgress, all_tasks: Tasks, outcome: Outcome) -> JobProgress:
    if outcome.task is not None:
        all_tasks[outcome.task] = _moved(all_tasks[outcome.task], outcome.reason)
        return job
    job = replace(job, machine="", serial=job.serial + 1, faults=0)
    if job.step != "after":
        return job
    reason = f"{outcome.reason} `after` may have begun there, and is not run again. See how far it got."
    return merging.after(plan, job, all_tasks, replace(outcome, reason=reason))


def _moved(now: TaskProgress, reason: str) -> TaskProgress:
    """It keeps its last pushed commit. Its next attempt is counted, but is not one of those that it is allowed.

    Only a task that is running loses its machine.
    """
    is_in_attempt = now.step not in (*BEFORE_WORK, "update")
    now = replace(
        tasks.going_to(now, "place"),
        chores=(),
        moves=now.moves + 1,
        left=(*now.left, Stay(now.machine, now.moves)),
        attempts_before=now.attempts_before + is_in_attempt,
        folder="",
        has_task=False,
        unfinished_turn="",
        is_undecided=False,
        wait="",
        needs_person=False,
        tokens=now.tokens + now.spending,
        spending=0,
    )
    if now.moves - now.moves_before > _MOST_MOVES:
        return tasks.ended(now, "failed", f"{reason} It has lost {now.moves} machines.")
    return replace(now, reason=reason)


def errand_id(task: str, stay: Stay) -> str:
    return f"{task}/tidy/after-{stay.moves}-moves"


def after_errand(now: TaskProgress, outcome: Outcome) -> TaskProgress:
    """For the outcome of an order that was not due."""
    for stay in now.left:
        if outcome.order == errand_id(outcome.task or "", stay):
            kept = f"{now.kept_elsewhere} On {name_of(stay.machine)}: {outcome.reason}".strip()
            left = tuple(other for other in now.left if other != stay)
            return replace(now, left=left, kept_elsewhere=kept if outcome.reason else now.kept_elsewhere)
    return now

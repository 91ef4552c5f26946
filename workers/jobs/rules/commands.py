"""What a person's commands do to a job."""

from msgspec.structs import replace

from ....bus import errors
from ....bus.contracts.jobs import FINE
from ....bus.errors import Refused
from . import merging, prompts, tasks
from .merging import Tasks
from .plan import Plan
from .progress import BEFORE_WORK, Command, JobProgress, TaskProgress

STOPPED = "The job was stopped."
_OPEN = ("queued", "running", "merging")


def tokens_used(job: JobProgress, all_tasks: Tasks) -> int:
    """Of the job's budget."""
    return sum(now.tokens + now.spending for now in all_tasks.values()) - job.tokens_before


def paused(now: TaskProgress, reason: str) -> TaskProgress:
    """Its order keeps its ID, so that what had been sent is found again."""
    return replace(tasks.ended(now, "stopped", reason), was_paused=True)


def stop(job: JobProgress, all_tasks: Tasks, reason: str) -> JobProgress:
    """`into` may have moved already, so a batch that is landing lands."""
    landing = job.batches[0] if job.step == "land" and not job.wait else ()
    for name, now in all_tasks.items():
        if now.state in _OPEN and name not in landing:
            all_tasks[name] = paused(now, reason)
    job = merging.without(job, {name for name, now in all_tasks.items() if now.state == "stopped"})
    return replace(job, is_stopped=True, faults=0)


def obey(plan: Plan, job: JobProgress, all_tasks: Tasks, command: Command) -> JobProgress:
    """Raises Refused."""
    if job.is_deleted and command.verb != "delete":
        raise Refused(errors.NOT_FOUND, "The job is being deleted.")
    if command.verb == "stop":
        return stop(job, all_tasks, STOPPED)
    if command.verb == "delete":
        return replace(stop(job, all_tasks, ""), is_deleted=True)
    if command.verb == "resume":
        all_tasks |= {name: _released(now) for name, now in all_tasks.items() if now.wait}
        all_tasks |= {name: _resumed(now) for name, now in all_tasks.items() if now.state == "stopped"}
        return _going_on(plan, job, all_tasks)
    if not (now := all_tasks.get(command.task)):
        raise errors.unknown("task", command.task, all_tasks)
    if command.verb == "retry":
        all_tasks[command.task] = _retried(command, now)
        return _going_on(plan, job, all_tasks)
    if now.state in FINE or (job.step == "land" and not job.wait and command.task in job.batches[0]):
        state = now.state if now.state in FINE else "being merged"
        raise Refused(errors.INVALID_ARGUMENT, f"{command.task} is {state} already.")
    all_tasks[command.task] = tasks.ended(now, "skipped")
    return merging.without(job, {command.task})


def _going_on(plan: Plan, job: JobProgress, all_tasks: Tasks) -> JobProgress:
    """A budget that is spent may be used once more."""
    if plan.token_budget and (used := tokens_used(job, all_tasks)) >= plan.token_budget:
        job = replace(job, tokens_before=job.tokens_before + used)
    if job.is_stopped and job.machine and job.step != "after":  # that machine may be why it stopped
        job = replace(job, machine="", serial=job.serial + 1)
    return replace(job, is_stopped=False, reason=job.reason if job.has_failed else "")


def _released(now: TaskProgress) -> TaskProgress:
    """Afterwards its order is due again under the same ID, and so finds its turn."""
    return replace(now, chores=(*now.chores, "release"), wait="", needs_person=False)


def _resumed(now: TaskProgress) -> TaskProgress:
    """A person may have changed its worktree, so what was being judged is committed anew. A review goes on."""
    is_reviewing = now.step == "review" and now.state == "stopped" and now.approved != now.commit
    if now.step in ("check", "review") and not is_reviewing:
        now = replace(tasks.going_to(now, "commit"), unfinished_turn="")
    return replace(now, state="queued", reason="")


def _retried(command: Command, now: TaskProgress) -> TaskProgress:
    if now.state not in ("failed", "stopped"):
        why = f" {now.reason}" if now.state == "blocked" else ""
        problem = f"Only a failed or stopped task can be retried, and {command.task} is {now.state}."
        raise Refused(errors.INVALID_ARGUMENT, problem + why)
    if now.step == "review" and "dismiss" not in now.chores:
        now = replace(now, chores=(*now.chores, "dismiss"))
    on = replace(
        now,
        state="queued",
        reason="",
        seconds_before=now.seconds,
        tokens_before=now.tokens,
        moves_before=now.moves,
        restarts=0,
        is_undecided=False,
    )
    if not (command.advice or (now.state == "failed" and now.step == "work" and not now.is_undecided)):
        is_in_attempt = now.step not in BEFORE_WORK
        on = replace(on, attempts_before=now.attempts - is_in_attempt)
        return _resumed(on)
    told = prompts.retried(now.told, now.reason, command.advice)
    on = replace(on, attempts_before=now.attempts, told=told, unfinished_turn="", sent_back="")
    return on if now.step in (*BEFORE_WORK, "update") else tasks.new_attempt(on)  # those come first

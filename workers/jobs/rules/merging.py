"""The job's own steps: its branch, the check of `base`, the merge queue, and `after`."""

from msgspec.structs import replace

from ....bus.contracts.jobs import FINE
from . import prompts, tasks
from .plan import Plan
from .progress import JobProgress, JobStep, Outcome, TaskProgress

Tasks = dict[str, TaskProgress]  # a copy, which is changed in place

_MOVED = "Somebody else has added commits to the branch while the job ran."
_CONFLICT = "It conflicts with work that was merged meanwhile."


def going_to(job: JobProgress, step: JobStep | None) -> JobProgress:
    return replace(job, step=step, serial=job.serial + 1, faults=0, wait="")


def without(job: JobProgress, names: set[str]) -> JobProgress:
    """These tasks leave the queue. A merge that holds one of them is given up."""
    if not (job.batches and names):
        return job
    is_spoilt = job.step in ("merge", "land") and not names.isdisjoint(job.batches[0])
    left = (tuple(name for name in batch if name not in names) for batch in job.batches)
    job = replace(job, batches=tuple(filter(None, left)))
    return going_to(job, None) if is_spoilt else job


def next_step(plan: Plan, job: JobProgress, all_tasks: Tasks) -> JobProgress:
    """For a job that has no step in hand, or only gathers."""
    if job.batches:
        return going_to(job, "merge")
    if ready := tuple(name for name, now in all_tasks.items() if now.state == "merging"):
        # Those that are about to be ready may share this merge's check.
        is_more_coming = any(
            now.state == "running" and now.step in ("commit", "check") for now in all_tasks.values()
        )
        if is_more_coming and not job.has_gathered:
            return job if job.step == "gather" else going_to(job, "gather")
        # A check may need the machine that its task names.
        places = dict.fromkeys(plan.tasks[name].on for name in ready)
        batches = tuple(tuple(name for name in ready if plan.tasks[name].on == on) for on in places)
        return replace(going_to(job, "merge"), batches=batches, has_gathered=False)
    if wants_after(plan, job, all_tasks):
        return going_to(job, "after")
    return going_to(job, None) if job.step else job


def wants_after(plan: Plan, job: JobProgress, all_tasks: Tasks) -> bool:
    if not plan.after or job.has_run_after:
        return False
    states = {now.state for now in all_tasks.values()}
    return states <= set(FINE) and ("merged" in states or states == {"answered"})


def after(plan: Plan, job: JobProgress, all_tasks: Tasks, outcome: Outcome) -> JobProgress:
    """The outcome is that of the job's own order, and is no fault."""
    is_done, on = outcome.result == "done", going_to(job, None)
    if job.step == "branch":
        return replace(going_to(job, "baseline") if plan.commands.check else on, tip=outcome.commit)
    if job.step == "baseline":
        notices = () if is_done else (f"The check already fails on base. {outcome.reason}",)
        return replace(on, base_passes=is_done, notices=(*notices, *job.notices))
    if job.step == "gather":
        return replace(on, has_gathered=True)
    if job.step == "after":
        return replace(on, has_run_after=True, has_failed=not is_done, reason=outcome.reason)
    if job.step == "merge":
        return _after_merge(job, all_tasks, outcome)
    if outcome.result == "stopped":  # somebody has `into` checked out
        return replace(job, wait=outcome.reason, faults=0)
    if not is_done:  # somebody has moved it, so this commit says nothing of what it would hold
        return going_to(job, "merge")
    for name in job.batches[0]:
        all_tasks[name] = tasks.ended(replace(all_tasks[name], merged_as=job.candidate), "merged")
    return replace(on, tip=job.candidate, batches=job.batches[1:])


def _after_merge(job: JobProgress, all_tasks: Tasks, outcome: Outcome) -> JobProgress:
    """A task that is neither merged nor in conflict with `into` conflicts with another of its batch, and waits."""

    def send_back(name: str, reason: str, output: str = "") -> None:
        now = tasks.going_to(all_tasks[name], "update")
        told = prompts.sent_back(reason, output)
        all_tasks[name] = replace(
            now, state="queued", reason=reason, told=told, onto=outcome.onto, approved=""
        )

    for name in outcome.conflicts:
        send_back(name, _CONFLICT)
    if outcome.onto != job.tip and _MOVED not in job.notices:
        job = replace(job, notices=(*job.notices, _MOVED))
    job, merged, rest = replace(job, tip=outcome.onto), outcome.merged, job.batches[1:]
    if merged and outcome.result == "done":
        return replace(going_to(job, "land"), batches=(merged, *rest), candidate=outcome.commit)
    if len(merged) > 1:
        half = len(merged) // 2
        rest = (merged[:half], merged[half:], *rest)
    elif merged:
        now = all_tasks[merged[0]]
        all_tasks[merged[0]] = replace(now, failed_checks=now.failed_checks + 1)
        send_back(
            merged[0], f"It fails when it is merged, in a clean checkout. {outcome.reason}", outcome.output
        )
    return replace(going_to(job, None), batches=rest)

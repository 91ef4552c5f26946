"""One task's way, from its worktree to the merge queue."""

from msgspec.structs import replace

from ....bus import errors
from ....bus.contracts.job_sessions import Use
from ....bus.contracts.jobs import TaskState
from ....bus.system.durations import written
from . import prompts
from .plan import Task
from .progress import Chore, Outcome, TaskProgress, TaskStep

_USUAL_TRIES = 5
_MOST_RESTARTS = 5  # of one turn, after which its work may be what brings them about
# How often an order is tried, by its fault. A person has caused the first, and the others pass by themselves.
_TRIES: dict[str, int] = {
    **dict.fromkeys((errors.DENIED, errors.NOT_FOUND, errors.NOT_FOUND_OR_DENIED), 1),
    **dict.fromkeys((errors.BUSY, errors.STORE_FAILED, errors.UNAVAILABLE, errors.WORKER_FAILED), 60),
}
_THE_ACCOUNTS = ("usage_limit", "overload", "login")  # troubles that no other attempt would mend


def is_worth_another_try(outcome: Outcome, earlier_faults: int) -> bool:
    return outcome.result == "fault" and earlier_faults + 1 < _TRIES.get(outcome.code, _USUAL_TRIES)


def going_to(now: TaskProgress, step: TaskStep) -> TaskProgress:
    return replace(now, step=step, serial=now.serial + 1, faults=0)


def ended(now: TaskProgress, state: TaskState, reason: str = "") -> TaskProgress:
    """A stopped task keeps its reviewer, and a failed one its session, worktree and branch."""
    chores: tuple[Chore, ...] = ()
    if now.has_begun and now.step != "place":
        chores = ("dismiss",) * (now.step == "review" and state != "stopped")
        chores += ("park",) if state in ("failed", "stopped") else ("tidy",)
    chores = (*now.chores, *(chore for chore in chores if chore not in now.chores))
    return replace(now, state=state, reason=reason, chores=chores, faults=0, wait="", needs_person=False)


def seconds_left(task: Task, now: TaskProgress) -> float | None:
    return task.max_time and task.max_time - (now.seconds - now.seconds_before)


def tokens_left(task: Task, now: TaskProgress) -> int | None:
    return task.token_budget and task.token_budget - (now.tokens - now.tokens_before)


def spent(task: Task, now: TaskProgress, *, for_agent: bool) -> str:
    """Why it can do no more, if that is so."""
    if (seconds := seconds_left(task, now)) is not None and seconds <= 0:
        return f"It has reached its max_time of {written(task.max_time or 0)}."
    if for_agent and (tokens := tokens_left(task, now)) is not None and tokens <= 0:
        return f"It has used {now.tokens:,} tokens, and its token_budget is {task.token_budget:,}."
    return ""


def new_attempt(now: TaskProgress) -> TaskProgress:
    return replace(going_to(now, "work"), attempts=now.attempts + 1, restarts=0, was_paused=False)


def tried_again(task: Task, now: TaskProgress, reason: str) -> TaskProgress:
    """After an attempt that has failed for this reason."""
    if why := spent(task, now, for_agent=True):
        return ended(going_to(now, "work"), "failed", f"{why} {reason}")
    if now.attempts - now.attempts_before >= task.attempts:
        return ended(going_to(now, "work"), "failed", reason)
    return replace(new_attempt(now), reason=reason)


def sent_back(task: Task, now: TaskProgress, reason: str, output: str = "") -> TaskProgress:
    return tried_again(task, replace(now, told=prompts.sent_back(reason, output)), reason)


def after(task: Task, now: TaskProgress, outcome: Outcome) -> TaskProgress:
    """The outcome is that of the order which was due for it."""
    if is_worth_another_try(outcome, now.faults):
        return replace(now, faults=now.faults + 1)
    if now.chores:
        return _after_chore(now, outcome)
    if outcome.code == errors.NOT_FOUND:  # a person has deleted its session, so a retry makes another
        if now.step != "review":
            now = replace(now, step="prepare", has_task=False, unfinished_turn="")
        return ended(going_to(now, now.step), "failed", outcome.reason)
    if outcome.result == "fault":  # its serial stays, so that a retry finds a prompt that was sent
        return replace(ended(now, "failed", outcome.reason), is_undecided=True, was_paused=True)
    use = Use(
        turn=outcome.turn,
        has_begun=outcome.has_begun,
        seconds=outcome.seconds,
        tokens=outcome.tokens,
        cost=outcome.cost,
    )
    now = replace(_charged(now, use), spending=0, wait="", needs_person=False)
    if now.step == "place":
        return going_to(replace(now, machine=outcome.machine), "prepare")
    if now.step == "prepare":
        now = replace(now, folder=outcome.output)
        return going_to(now, "setup") if task.commands.setup else _to_work(now)
    if now.step == "setup":
        is_ready = outcome.result == "done"
        return _to_work(now) if is_ready else ended(going_to(now, "setup"), "failed", outcome.reason)
    if now.step == "update":
        told = now.told
        if outcome.conflicts:
            told, now = prompts.to_settle(outcome.output), replace(now, sent_back=outcome.commit)
        elif outcome.commit != now.commit:
            told = f"{told}\n\n{prompts.TAKEN_IN}"
        now = replace(
            now, told=told, conflicts=outcome.conflicts, commit=outcome.commit, onto="", needs_setup=True
        )
        return tried_again(task, now, now.reason)
    if now.step == "work":
        return _after_work(task, now, outcome)
    if now.step == "review":
        return _after_review(task, now, outcome)
    if now.step == "commit":
        return _after_commit(task, now, outcome)
    if outcome.result != "done":
        now = replace(now, failed_checks=now.failed_checks + 1)
        return sent_back(task, now, outcome.reason, outcome.output)
    return _to_review(task, replace(now, needs_setup=False))


def _to_work(now: TaskProgress) -> TaskProgress:
    """In a new worktree. The merge may have sent it back while it had none."""
    return going_to(now, "update") if now.onto else new_attempt(now)


def _charged(now: TaskProgress, use: Use) -> TaskProgress:
    """A turn counts once, whether its own order or a chore tells of it first."""
    if use.turn in now.counted:
        return now
    return replace(
        now,
        counted=(*now.counted, use.turn) if use.turn else now.counted,
        seconds=now.seconds + use.seconds,
        tokens=now.tokens + use.tokens,
        spending=0,
        cost=now.cost | {unit: round(now.cost.get(unit, 0) + sum, 9) for unit, sum in use.cost.items()},
        turns_without_tokens=now.turns_without_tokens + (use.has_begun and not use.tokens),
        turns_without_cost=now.turns_without_cost + (use.has_begun and not use.cost),
    )


def _after_chore(now: TaskProgress, outcome: Outcome) -> TaskProgress:
    for use in outcome.turns:  # among them may be one that was cut off, or a person's own
        now = _charged(now, use)
    if now.chores[0] == "tidy":
        why = f"Its worktree may be left. {outcome.reason}" if outcome.result == "fault" else outcome.reason
        now = replace(now, kept=why, folder="" if outcome.result == "done" else now.folder)
    return replace(now, chores=now.chores[1:], faults=0)


def _going_on(now: TaskProgress, outcome: Outcome) -> TaskProgress:
    """The same conversation is to go on with that turn."""
    return replace(going_to(now, now.step), unfinished_turn=outcome.turn, was_paused=False)


def _unless_its_fault(task: Task, now: TaskProgress, outcome: Outcome) -> TaskProgress | None:
    """After a turn that is not done. None if its agent is to blame."""
    on = _going_on(now, outcome)
    if outcome.result == "stopped":
        return on if now.was_paused else ended(on, "stopped", "Somebody stopped its agent.")
    if outcome.cause in _THE_ACCOUNTS:
        return ended(on, "stopped", outcome.reason)
    if outcome.cause in ("max_time", "token_budget"):
        why = spent(task, now, for_agent=True) or (outcome.cause == "max_time" and outcome.reason)
        return ended(on, "failed", why) if why else on  # or else it was the job's budget
    if outcome.result != "interrupted":
        return None if outcome.has_begun else ended(on, "failed", outcome.reason)
    if now.restarts < _MOST_RESTARTS:
        return replace(on, restarts=now.restarts + 1)
    return ended(on, "failed", f"Its turn was interrupted {now.restarts + 1} times.")


def _after_work(task: Task, now: TaskProgress, outcome: Outcome) -> TaskProgress:
    now = replace(now, has_task=now.has_task or outcome.has_begun)
    if outcome.result != "done":
        reason = f"Its turn ended as {outcome.result}. {outcome.reason}"
        return _unless_its_fault(task, now, outcome) or tried_again(task, _going_on(now, outcome), reason)
    answers = (*now.answers[:1], outcome.output) if outcome.output else now.answers
    now = replace(now, answers=answers, told="", unfinished_turn="", reason="")
    if task.expect == "commit":
        return going_to(now, "commit")
    return ended(now, "answered") if outcome.output else sent_back(task, now, "There was no answer.")


def _after_commit(task: Task, now: TaskProgress, outcome: Outcome) -> TaskProgress:
    now = replace(now, commit=outcome.commit or now.commit)
    if outcome.result != "done":
        return sent_back(task, now, outcome.reason)
    if outcome.commit == now.sent_back:
        return sent_back(task, now, "Nothing has changed since this work was sent back.")
    if outcome.commit == now.approved:  # it was stopped while it waited for its merge
        return replace(now, state="merging")
    now = replace(now, changes=outcome.output, conflicts=())
    return going_to(now, "check") if task.commands.check else _to_review(task, now)


def _to_review(task: Task, now: TaskProgress) -> TaskProgress:
    if not task.reviewer:
        return replace(now, state="merging", approved=now.commit)
    return replace(
        going_to(now, "review"), restarts=0, was_paused=False, was_asked_again=False, unfinished_turn=""
    )


def _after_review(task: Task, now: TaskProgress, outcome: Outcome) -> TaskProgress:
    if outcome.result != "done" and (spared := _unless_its_fault(task, now, outcome)):
        return spared
    now = replace(going_to(now, "review"), unfinished_turn="")
    if outcome.result != "done" or not outcome.verdict:
        if now.was_asked_again:
            return ended(
                now, "failed", f"Its reviewer gave no verdict, though asked twice. {outcome.reason}".strip()
            )
        return replace(now, was_asked_again=True, unfinished_turn=outcome.turn * (outcome.result != "done"))
    now = replace(now, chores=("dismiss",))
    if outcome.verdict == "accept":
        return replace(now, state="merging", approved=now.commit)
    now = replace(now, sent_back=now.commit, rejections=now.rejections + 1)
    return sent_back(task, now, "The reviewer rejected the change.", outcome.output)

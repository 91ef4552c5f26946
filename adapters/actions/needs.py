"""What needs a person, each with why and the commands that settle it."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ...bus.contracts import agents, jobs
from ...bus.contracts.approvals import Approval
from ...bus.contracts.history import Record
from ...bus.contracts.supervisor import Status
from ...bus.system import repositories
from ...bus.system.durations import short_clock
from ...bus.system.text import both_ends, counted, listed, one_line
from .. import monitoring

# The most pressing first. `unread` is a part of the report that could not be made.
Kind = Literal["unread", "approval", "held", "failed", "stopped", "broken", "limit", "expired"]
DAY = 24 * 3600
_REASON_WIDTH = 240
_MOST_TASKS = 5  # of one job, which may have thousands
_WANTED = {"permission": "permission", "dialog": "an answer", "budget": "more tokens"}
_HOLDS: dict[agents.Hold | None, str] = {
    "failure": "so that nothing builds on a failure",
    "login": "until you log in to its agent again",
    "restart": "since Pipeyard was restarted",
    "visit": "until you leave its agent's own terminal",
}


class Need(Struct, kw_only=True):
    kind: Kind
    subject: str
    why: str
    commands: list[str]  # they work in the folder for which the report was made
    job: str | None = None  # these say what it is about: IDs, but for the names of a task and a worker
    task: str | None = None
    session: str | None = None
    turn: str | None = None
    worker: str | None = None


def command(*words: str) -> str:
    return shlex.join(["pipeyard", *words])


def elsewhere(name: str, project: str) -> str:
    """With the whole path, since many a project is called `app`."""
    path, home = Path(project), Path.home()
    return f"{name} in {'~' / path.relative_to(home) if path.is_relative_to(home) else path}"


def reason_of(text: str) -> str:
    """Of a long one, such as a traceback, the first and the last line say most."""
    first, *rest = text.strip().split("\n")
    if len(text) > _REASON_WIDTH and len(rest) > 1:
        text = f"{first} […] {rest[-1]}"
    reason = one_line(both_ends(text, _REASON_WIDTH))
    return reason if reason.endswith((".", "?", "!")) or not reason else f"{reason}."


def of_approval(approval: Approval) -> Need:
    what = one_line(both_ends(approval.summary(), _REASON_WIDTH))  # a full stop could change a command
    wanted = _WANTED.get(approval.kind) or one_line(approval.target)
    answer = ["ANSWER"] * approval.needs_answer
    return Need(
        kind="approval",
        subject=approval.session or approval.caller,
        why=f"It asks for {wanted}, with {approval.time_left()} left: {what}",
        commands=[
            command("approvals", approval.id),
            command("approve", approval.id, *answer),
            command("deny", approval.id),
        ],
    )


def of_expired(records: list[Record]) -> Iterator[Need]:
    """Approvals that nobody answered. Their callers went on without what they had asked for."""
    by_asker: dict[str, list[Record]] = {}
    for record in records:
        by_asker.setdefault(record.session or record.caller, []).append(record)
    for asker, expired in by_asker.items():
        targets = listed(list(dict.fromkeys(record.target for record in expired)), 3)
        yield Need(
            kind="expired",
            subject=asker,
            why=f"Nobody answered {counted(len(expired), 'request')} for {targets} in time, so that did not run.",
            commands=[command("history", expired[-1].id)],
        )


def of_workers(status: Status, here: str) -> Iterator[Need]:
    if status.supervisor and (error := status.supervisor.last_error):
        yield Need(kind="broken", subject="supervisor", why=reason_of(error), commands=[command("logs")])
    for worker in filter(monitoring.is_troubled, status.workers):
        is_here = not worker.scope or repositories.scope_of(worker.scope) == here
        yield Need(
            kind="broken",
            subject=worker.title if is_here else elsewhere(worker.name, worker.scope or ""),
            why=reason_of(worker.last_error or f"It is {worker.state}"),
            commands=[
                command("logs", worker.name),
                command("restart", worker.name if is_here else worker.key),
            ],
            worker=worker.name,
        )
    for problem in status.config_problems or ():
        yield Need(kind="broken", subject="config", why=reason_of(problem), commands=[command("verify")])


def of_server(failure: Record) -> Need:
    """One that could not start before Pipeyard was restarted."""
    name, reason = failure.target, reason_of(failure.reason)
    why = f"It could not start at {short_clock(failure.time)}, and has not been tried since. {reason}"
    return Need(kind="broken", subject=name, why=why, commands=[command("logs", name)], worker=name)


def of_earlier(mishaps: dict[str, float], now: float) -> Need:
    """Of the sessions whose last turn ended badly before the report's time. `mishaps` says when."""
    days = math.ceil((now - min(mishaps.values())) / DAY)
    return Need(
        kind="failed",
        subject=listed([*mishaps], 5),
        why="The last turn ended badly before this report's time, and nothing has followed it.",
        commands=[command("report", "--since", f"{days}d")],
    )


def of_session(recap: agents.Recap, title: str, name: str) -> Iterator[Need]:
    """`name` is what commands know it by. A question that it has is among the approvals."""
    agent, resume = recap.agent, command("agent", "resume", name)
    held = [turn for turn in recap.turns if turn.needs_person and turn.hold != "budget"]
    failed = [turn for turn in recap.turns if turn.state in agents.MISHAPS]
    read = command("agent", "read", name)

    def need(kind: Kind, why: str, turn: agents.Turn, *commands: str) -> Need:
        return Need(kind=kind, subject=title, why=why, commands=[*commands], session=agent.id, turn=turn.id)

    if held:
        turn = held[0]
        lost = f"as a restart has lost {', '.join(turn.at_risk) or 'its environment'}. Resume it where that is set"
        why = f"It has {counted(len(held), 'prompt')} held {_HOLDS.get(turn.hold, lost)}."
        stop = command("agent", "stop", name)
        ways = {"restart": [command("up")], "visit": [stop]}.get(turn.hold or "", [resume, stop])
        if failed:
            yield need("held", f"{_of_failures(recap, failed)} {why}", failed[-1], read, *ways)
        else:
            yield need("held", why, turn, *ways)
    elif failed:
        again = [command("agent", "send", name, "PROMPT")] * (failed[-1] is recap.turns[-1])
        yield need("failed", _of_failures(recap, failed), failed[-1], read, *again)
    if turn := next((turn for turn in recap.turns if turn.hold == "limit"), None):
        yield need("limit", reason_of(turn.reason), turn, resume)


def _of_failures(recap: agents.Recap, failed: list[agents.Turn]) -> str:
    last = failed[-1]
    ended = f"{agents.ENDING_VERBS[last.state]} at {short_clock(last.ended_at or 0)}"
    which = "A turn" if len(failed) == 1 else f"{len(failed)} turns did not end well. The last"
    later = " A later turn was done." * (recap.agent.last_turn == "done")
    return f"{which} {ended}: {reason_of(last.reason) or 'no reason was given.'}{later}"


def of_job(job: jobs.Job, title: str, name: str, asking: set[str]) -> Iterator[Need]:
    """`asking` has the sessions whose questions are among the approvals."""
    show, resume = command("job", "show", name), command("job", "resume", name)

    def need(kind: Kind, why: str, *commands: str, task: str | None = None) -> Need:
        subject = f"{title}, task {task}" if task else title
        return Need(kind=kind, subject=subject, why=why, commands=[*commands], job=job.id, task=task)

    failed = [task for task in job.tasks if task.state == "failed"]
    for task in failed[:_MOST_TASKS]:
        blocked = _blocked_by(task.name, job.tasks)
        why = f"It failed after {counted(task.attempts, 'attempt')}: {reason_of(task.reason)}"
        why += f" It blocks {listed(blocked, 3)}." * bool(blocked)
        named = [*["--"] * task.name.startswith("-"), name, task.name]
        ways = (command("job", verb, *named) for verb in ("show", "retry", "skip"))
        yield need("failed", why, *ways, task=task.name)
    if more := failed[_MOST_TASKS:]:
        yield need("failed", f"These have failed too: {listed([task.name for task in more], 5)}.", show)

    alike: dict[tuple[Kind, str], list[str]] = {}
    for task in job.tasks:
        if task.state == "stopped":
            alike.setdefault(("stopped", task.reason), []).append(task.name)
        elif task.state == "waiting" and not _is_asking(task, asking):
            alike.setdefault(("held" if task.needs_person else "limit", task.reason), []).append(task.name)
    for (kind, reason), names in alike.items():
        if len(names) == 1:
            yield need(kind, reason_of(reason), resume, task=names[0])
        else:
            yield need(kind, f"{listed(names, 3)}: {reason_of(reason)}", resume)

    is_told = any(task.reason and task.reason in job.reason for task in job.tasks)
    if job.waits_for_checkout:
        yield need(
            "held", f"{reason_of(job.reason)} It then goes on by itself.", command("job", "wait", name)
        )
    elif job.state in ("waiting", "stopped") and not is_told and (job.reason or not alike):
        yield need("held" if job.is_open else "stopped", reason_of(job.reason or "It was stopped"), resume)
    elif job.state == "failed" and job.reason:
        yield need("failed", reason_of(job.reason), show, command("job", "delete", name))


def _blocked_by(name: str, tasks: list[jobs.Task]) -> list[str]:
    """Those that need it, then those that need these, and so on."""
    found, rest = [name], [task for task in tasks if task.state == "blocked"]
    for needed in found:
        found += [task.name for task in rest if needed in task.needs]
        rest = [task for task in rest if needed not in task.needs]
    return found[1:]


def _is_asking(task: jobs.Task, asking: set[str]) -> bool:
    return task.needs_person and not asking.isdisjoint({task.session, f"{task.session}.review"})

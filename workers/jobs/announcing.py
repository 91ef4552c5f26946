"""What the history and `notify` are told of a job."""

import hashlib
import time
from typing import Literal

from msgspec import Struct, structs

from ...bus.contracts import history, jobs
from ...bus.outcomes import Outcome as Word
from ...bus.rules import named_target
from ...bus.system.text import one_line
from ..config import notify
from ..runtime.worker import Worker
from .rules.progress import JobProgress, Order, Outcome
from .steps.site import Site


class Notification(Struct):
    event: Literal["done", "failed", "held"]
    message: str
    job: str
    folder: str
    state: jobs.JobState
    counts: dict[jobs.TaskState, int]


def ended(worker: Worker, site: Site, job: JobProgress, summary: jobs.Summary) -> None:
    """Whoever has deleted or stopped it knows, and is not notified."""
    if job.is_deleted:
        return
    add_record(worker, _of_ending(site, summary))
    if not job.is_stopped or job.reason:
        tell(worker, site, summary)


def tell(worker: Worker, site: Site, summary: jobs.Summary) -> None:
    """Runs `notify`, for a job that has ended or needs a person."""
    event = "done" if summary.state == "done" else "failed" if summary.state == "failed" else "held"
    verb = {"waiting": "needs you", "failed": "has failed"}.get(summary.state, f"is {summary.state}")
    message = one_line(f"The job {site.name} {verb}: {summary.tally}. {summary.reason}", 1000)
    news = Notification(event, message, site.name, site.project, summary.state, summary.counts)
    worker.spawn(notify.run(site.project, news, {"EVENT": event, "MESSAGE": message, "JOB": site.name}))


def add_record(worker: Worker, record: history.Record) -> None:
    """As it is now: its caller may go on to change it."""
    worker.spawn(worker.bus.ask(history.ADD(history.Addition(structs.replace(record)))))


def of_order(site: Site, order: Order) -> history.Record:
    """An order that is carried out again has the same record."""
    return history.Record(
        id=f"step-{hashlib.sha256(f'{site.id}/{order.id}'.encode()).hexdigest()[:16]}",
        time=time.time(),
        kind="step",
        caller=site.caller.label,
        parent=site.cause,
        target=named_target("job", site.name),
        outcome="running",
        request_id=site.request_id(order.id),
        arguments={"action": order.step} | ({"task": order.task.name} if order.task else {}),
    )


def close(record: history.Record, outcome: Outcome | None) -> None:
    """With no outcome, the order was cancelled."""
    record.duration_ms = round((time.time() - record.time) * 1000, 3)
    result = outcome.result if outcome else "cancelled"
    record.outcome = "failed" if result in ("fault", "lost") else result
    record.reason = outcome.reason[:2000] if outcome else ""


def _of_ending(site: Site, summary: jobs.Summary) -> history.Record:
    word: Word = summary.state if summary.state in ("done", "stopped") else "failed"
    return history.Record(
        id=site.id,
        time=site.started_at,
        kind="job",
        caller=site.caller.label,
        parent=site.cause,
        target=named_target("job", site.name),
        outcome=word,
        reason=f"{summary.tally}. {summary.reason}".strip(),
        duration_ms=round((time.time() - site.started_at) * 1000, 3),
        arguments={"action": "end"},
    )

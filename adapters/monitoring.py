"""The supervisor's status, as people and monitors want it."""

from ..bus.codec import Json
from ..bus.contracts.supervisor import Status, WorkerStatus
from ..bus.system.text import counted, one_line, table
from ..bus.wire import JobTally

_TROUBLED = ("backoff", "failed", "unresponsive", "unreachable")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"


def megabytes(size: int) -> str | None:
    return f"{size / 1e6:.0f} MB" if size else None


def headline(status: Status) -> str:
    supervisor = status.supervisor
    if status.reason:
        return "The supervisor gave no status."
    if not supervisor:
        return "The supervisor is not running. It starts when it is needed."
    draining = ", shutting down" if supervisor.draining else ""
    return (
        f"Supervisor {supervisor.pid}, epoch {supervisor.epoch}, up {duration(supervisor.uptime_s)}{draining}"
    )


def sessions_text(workers: list[WorkerStatus]) -> str:
    """The agent sessions that are running. Empty if there is none."""
    rows = [
        (w.title, w.session.folder, one_line(w.session.doing, 70))
        for w in workers
        if w.session and w.session.doing
    ]
    return table(("SESSION", "FOLDER", "DOING"), rows) if rows else ""


def daemons_text(status: Status) -> str:
    rows = [(daemon.program, daemon.started_by, f"kill {daemon.pid}") for daemon in status.left_running]
    return table(("LEFT RUNNING, AS OTHERS MAY USE IT", "STARTED BY", "TO END IT"), rows) if rows else ""


def job_tally(status: Status) -> JobTally:
    return next((worker.jobs for worker in status.workers if worker.jobs), JobTally({}, {}))


def stuck_text(status: Status) -> str:
    sentences: list[str] = []
    if names := [name for worker in status.workers for name in worker.stuck]:
        where = one_line(", ".join(names), 200)
        sentences.append(f"Queued prompts wait for you in {where}: see `pipeyard agent list --all`.")
    if count := job_tally(status).jobs.get("waiting"):
        sentences.append(f"Jobs that wait for you: {count}. See `pipeyard job list --all`.")
    return " ".join(sentences)


def status_text(status: Status) -> str:
    workers = sorted(status.workers, key=lambda worker: (worker.kind, worker.name))
    heads = ("WORKER", "KIND", "STATE", "GEN", "PID", "RESTARTS", "ACTIVE", "CALLS", "MEMORY")
    keys = ("kind", "state", "generation", "pid", "restarts", "inflight", "calls")
    rows = [
        (one_line(w.title, 36), *(getattr(w, key) for key in keys), megabytes(w.rss_bytes)) for w in workers
    ]
    names = [worker.name for worker in workers]
    if len(set(names)) < len(names):
        heads, rows = (*heads, "PROJECT"), [(*row, w.scope) for row, w in zip(rows, workers, strict=True)]
    problems = [f"{w.title}: last error: {one_line(w.last_error, 300)}" for w in workers if w.last_error]
    if status.supervisor and status.supervisor.last_error:
        problems.append(f"supervisor: {one_line(status.supervisor.last_error)}")
    if status.supervisor and (count := status.supervisor.waiting_approvals):
        problems.append(f"{count} waiting for approval: see `pipeyard approvals`.")
    problems += filter(None, [stuck_text(status)])
    return "\n\n".join(
        filter(
            None,
            [
                headline(status),
                table(heads, rows) if rows else "",
                sessions_text(workers),
                daemons_text(status),
                "\n".join(problems),
            ],
        )
    )


def is_troubled(worker: WorkerStatus) -> bool:
    """Between two failed starts a worker is starting or stopping, and is no healthier for it."""
    return worker.state in _TROUBLED or bool(worker.failures and worker.state in ("starting", "stopping"))


def health(status: Status) -> tuple[int, str]:
    """0, 1 or 2 as monitoring plugins use them, and a line that says why."""
    supervisor = status.supervisor
    if not supervisor:
        return 2, f"DOWN: {status.reason or 'the supervisor is not running'}"
    troubles = [supervisor.last_error, "the supervisor is shutting down" if supervisor.draining else None]
    for worker in status.workers:
        if is_troubled(worker):
            why = f" ({one_line(worker.last_error, 160)})" if worker.last_error else ""
            where = f" in {worker.scope}" if worker.scope else ""
            troubles.append(f"{worker.title}{where} is {worker.state}{why}")
    troubles += (one_line(problem, 300) for problem in status.config_problems or ())
    troubles.append(stuck_text(status))
    if any(troubles):
        return 1, one_line("DEGRADED: " + "; ".join(part.removesuffix(".") for part in troubles if part))
    ready = sum(worker.state == "ready" for worker in status.workers)
    return 0, f"OK: {counted(ready, 'worker')} ready, up {duration(supervisor.uptime_s)}"


def health_report(code: int, line: str) -> Json:
    return {"status": ("ok", "degraded", "down")[code], "summary": line}

"""The report: what needs a person, and what each job and session has done. No model's word goes into it."""

import glob
import time
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from typing import get_args

from msgspec import Struct, field, structs

from ...bus import errors
from ...bus.contracts import agents, checkup, history, jobs
from ...bus.contracts.history import Spent
from ...bus.errors import Fault, Refused
from ...bus.system import repositories
from . import needs, oversight
from .needs import Need, command
from .requester import Requester, offered

_MOST_RECORDS = 1000
_CLOCK_SLACK = 1  # seconds


class Size(Struct):
    """Of what a job has merged, or of all that a session has changed in its worktree, committed or not."""

    commits: int
    files: int
    added: int
    removed: int


class JobReport(jobs.Summary, kw_only=True):
    """Its figures are those of the whole job, whenever it began."""

    title: str  # its name, with its project if that is another
    size: Size | None  # None if git could not tell
    checked: int  # these three count merged tasks
    unchecked: int
    accepted: int
    failed_checks: int
    rejections: int
    turns_without_tokens: int
    turns_without_cost: int
    notices: list[str]


class SessionReport(Struct, kw_only=True):
    """Its turns, time and spending are those since the report's time."""

    title: str
    id: str
    kind: str
    outcome: str  # `held`, its state while it has work, or else how its last turn ended
    turns: dict[agents.TurnState, int]
    branch: str | None
    size: (
        Size | None
    )  # None without a worktree, where others' changes would count too, or if git could not tell
    seconds: float
    spent: Spent
    lacks_tokens: bool  # a turn reported none, has not ended, or is missing in the history
    lacks_cost: bool


class Report(Struct, kw_only=True):
    """Times are seconds since 1970."""

    since: float
    until: float
    needs: list[Need] = field(default_factory=list[Need])
    jobs: list[JobReport] = field(default_factory=list[JobReport])
    sessions: list[SessionReport] = field(default_factory=list[SessionReport])  # but for those of jobs
    total: Spent = field(default_factory=lambda: Spent(name=""))  # as `usage` gives it
    gaps: list[str] = field(default_factory=list[str])  # what the figures lack


@offered("report", "owner's api")
async def report(requester: Requester, since: float | None = None) -> Report:
    """What needs you, and what all jobs and sessions have done since a time, by default for a day. It starts no agent."""
    if not requester.is_owner:
        why = "since it tells of every caller's work, and this caller has a profile"
        raise Refused(errors.DENIED, f"The report is for the owner alone, {why}.")
    now = time.time()
    # A whole day, since an evening and the next morning may be more than twelve hours apart.
    since = now - needs.DAY if since is None else max(0, since)
    if since > now + _CLOCK_SLACK:
        raise Refused(errors.INVALID_ARGUMENT, "The report cannot begin at a time that has yet to come.")
    return await _Gathering(requester, Report(since=since, until=now)).all()


class _Gathering:
    def __init__(self, requester: Requester, report: Report) -> None:
        self._requester, self._report = requester, report
        self._here = repositories.scope_of(requester.context.cwd)
        self._spent: dict[str, Spent] = {}  # by session
        self._asking: set[str] = set()
        # The sessions that ended badly before the report's time, and when.
        self._earlier: dict[str, float] = {}

    async def all(self) -> Report:
        report = self._report
        with self._part("history", "logs", "history"):
            await self._add_history()
        with self._part("approvals", "approvals"):
            waiting = await oversight.waiting(self._requester)
            report.needs += map(needs.of_approval, waiting)
            self._asking = {approval.session for approval in waiting}
        for summary in await self._jobs():
            with self._part(f"job {summary.name}", "job", "show", summary.id):
                await self._add_job(summary)
        with self._part("sessions", "agent", "list", "--all"):
            for recap in await self._requester.ask(agents.RECAP, report.since):
                await self._add_session(recap)
        status = await checkup.health_status(self._requester.bus, self._requester.context)
        report.needs += needs.of_workers(status, self._here)
        with self._part("servers", "history", "--kind", "worker"):
            await self._add_servers(but={worker.name for worker in status.workers})
        if self._earlier:
            report.needs.append(needs.of_earlier(self._earlier, report.until))
        report.needs.sort(key=lambda need: get_args(needs.Kind).index(need.kind))
        return report

    @contextmanager
    def _part(self, subject: str, *look: str) -> Generator[None]:
        """One part that fails takes neither the others with it, nor passes for good news."""
        try:
            yield
        except Fault as fault:
            if fault.code == errors.NOT_RUNNING:
                raise
            if fault.code != errors.NOT_FOUND:  # or else it was deleted meanwhile
                why = f"This could not be read. {needs.reason_of(fault.message)}"
                self._report.needs.append(
                    Need(kind="unread", subject=subject, why=why, commands=[command(*look)])
                )

    def _names(self, name: str | None, id: str, project: str) -> tuple[str, str]:
        """For people, and for commands. A name holds only in its own project."""
        if name and project != self._here:
            return needs.elsewhere(name, project), id
        return name or id, name or id

    async def _add_history(self) -> None:
        report, ask = self._report, self._requester.ask
        usage = await ask(history.USAGE, history.UsageQuery(since=report.since, by="session_id"))
        report.total, self._spent = usage.total, {row.name: row for row in usage.rows}
        report.gaps += usage.notices
        unanswered = history.Query(since=report.since, kinds=["approval"], failed=True, limit=_MOST_RECORDS)
        records = await self._records(unanswered)
        report.needs += needs.of_expired([record for record in records if record.outcome == "expired"])

    async def _add_servers(self, *, but: set[str]) -> None:
        """A new supervisor knows nothing of those that the last one could not start."""
        since = self._report.since
        failures = await self._records(history.Query(since=since, kinds=["worker"], limit=_MOST_RECORDS))
        latest = {record.target: record for record in failures}
        for name in sorted(latest.keys() - but):
            query = history.Query(since=since, kinds=["tool"], target=f"{glob.escape(name)}.*")
            calls = await self._records(query)
            if calls and calls[-1].code == errors.START_FAILED:
                self._report.needs.append(needs.of_server(latest[name]))

    async def _records(self, query: history.Query) -> list[history.Record]:
        """Without the gaps, which pass every filter."""
        page = await self._requester.ask(history.QUERY, query)
        return [record for record in page.records if record.kind != "gap"]

    async def _jobs(self) -> list[jobs.Summary]:
        with self._part("jobs", "job", "list", "--all"):
            return await self._requester.ask(jobs.LIST, jobs.Query(everywhere=True))
        try:  # Temporal may be away, and this machine's own jobs do not need it
            return await self._requester.ask(jobs.LIST, jobs.Query(everywhere=True, temporal="off"))
        except Fault:
            return []

    async def _add_job(self, summary: jobs.Summary) -> None:
        report = self._report
        title, name = self._names(summary.name, summary.id, repositories.scope_of(summary.folder))
        if summary.state == "done" and (summary.ended_at or 0) < report.since:
            return
        job = await self._requester.ask(jobs.SHOW, jobs.Show(summary.id))
        report.needs += needs.of_job(job, title, name, self._asking)
        merged, size = [task for task in job.tasks if task.state == "merged"], Size(0, 0, 0, 0)
        if job.tip != job.base:
            size = await self._size(title, jobs.Diff(job.id, stat=True))
        if job.temporal:
            report.gaps.append(f"The total lacks what {title} has used on other machines.")
        report.jobs.append(
            JobReport(
                **{each.name: getattr(job, each.name) for each in structs.fields(jobs.Summary)},
                title=title,
                size=size,
                checked=sum(bool(task.check) for task in merged),
                unchecked=sum(not task.check for task in merged),
                accepted=sum(bool(task.reviewer) for task in merged),
                failed_checks=sum(task.failed_checks for task in job.tasks),
                rejections=sum(task.rejections for task in job.tasks),
                turns_without_tokens=sum(task.turns_without_tokens for task in job.tasks),
                turns_without_cost=sum(task.turns_without_cost for task in job.tasks),
                notices=job.notices,
            )
        )

    async def _add_session(self, recap: agents.Recap) -> None:
        agent = recap.agent
        title, name = self._names(agent.name, agent.id, agent.project)
        if not recap.turns:
            if agent.last_mishap and agent.last_turn in agents.MISHAPS:
                self._earlier[title] = agent.last_mishap.ended_at
            return
        self._report.needs += needs.of_session(recap, title, name)
        spent = structs.replace(self._spent.get(agent.id) or Spent(name=""), name=title)
        is_uncounted = sum(bool(turn.started_at) for turn in recap.turns) > spent.turns
        outcome = (agent.last_turn or "idle") if agent.state == "idle" else agent.state
        self._report.sessions.append(
            SessionReport(
                title=title,
                id=agent.id,
                kind=agent.kind,
                outcome="held" if agent.held and agent.state != "running" else outcome,
                turns=dict(Counter(turn.state for turn in recap.turns)),
                branch=agent.branch,
                size=await self._size(title, agents.Diff(agent.id, stat=True)) if agent.branch else None,
                seconds=round(recap.seconds, 3),
                spent=spent,
                lacks_tokens=is_uncounted or spent.turns_without_tokens > 0,
                lacks_cost=is_uncounted or spent.turns_without_cost > 0,
            )
        )

    async def _size(self, title: str, diff: jobs.Diff | agents.Diff) -> Size | None:
        ask = self._requester.ask
        try:
            changes = await (ask(jobs.DIFF, diff) if isinstance(diff, jobs.Diff) else ask(agents.DIFF, diff))
        except Fault as fault:
            self._report.gaps.append(
                f"The changes of {title} are not known. {needs.reason_of(fault.message)}"
            )
            return None
        added = sum(file.added or 0 for file in changes.files)
        removed = sum(file.removed or 0 for file in changes.files)
        return Size(changes.commits, len(changes.files), added, removed)

"""The jobs worker: who may do what to which job, and the jobs that are open."""

import asyncio
import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...bus import errors, rules, wire
from ...bus.contracts import agents, approvals, job_sessions, jobs, machines, supervisor
from ...bus.errors import Refused
from ...bus.origin import acting_for
from ...bus.system import launch, paths, repositories
from ...bus.system.tasks import within
from ..config.grants import not_found
from ..runtime.presence import Presence
from ..runtime.sandbox.folders import remove_tree
from ..runtime.worker import Job, Worker
from . import addresses, environment, reading, starting, views
from .lookup import Lookup
from .rules.decide import beginning
from .rules.plan import Plan
from .rules.progress import Command
from .run import Run
from .steps import checkouts, turns
from .steps.site import Site, Stage
from .store import JobStore

if TYPE_CHECKING:
    from .machines.remote_jobs import Connections, RemoteJobs

_Named = jobs.Show | jobs.Wait | jobs.Diff | jobs.Named | jobs.NamedTask | jobs.Retry
_NEWS_SECONDS = 0.1  # between two notes to one who waits
_REMINDER_SECONDS = 5
_REPLY_SECONDS = 0.2  # kept back, so that a wait that runs out can still say how things stand


class JobsWorker(Worker):
    async def start(self) -> None:
        self._store, self._presence = JobStore(), Presence(self, jobs.SERVICE, launch.JOBS_LOCK)
        self._runs: dict[str, Run] = {}  # by ID: those that are open, or have been asked about
        self._is_awake = False
        self._connections: Connections | None = None
        self.bind(jobs.START, self._start)
        self.bind(jobs.LIST, self._list)
        self.bind(jobs.SHOW, self._show)
        self.bind(jobs.WAIT, self._wait)
        self.bind(jobs.DIFF, self._diff)
        self.bind(jobs.READ, self._read)
        self.bind(jobs.STOP, lambda named, request: self._command(named, Command("stop"), request))
        self.bind(jobs.RESUME, lambda named, request: self._command(named, Command("resume"), request))
        self.bind(jobs.RETRY, self._retry)
        self.bind(
            jobs.SKIP, lambda named, request: self._command(named, Command("skip", named.task), request)
        )
        self.bind(jobs.DELETE, self._delete)
        self.bind(machines.LIST, self._machines)
        self.bind(supervisor.TAKE_UP, self._take_up)
        await asyncio.to_thread(self._sweep)
        for id in self._store.sites.keys() - self._store.endings.keys():
            self._run_of(id)
        status = (await self.bus.ask(supervisor.STATUS(supervisor.StatusQuery(usage=False)))).value
        is_resumed = bool(status.supervisor and status.supervisor.resumed)
        # After the hello, so that its reports are heard.
        asyncio.get_running_loop().call_soon(self._wake if is_resumed else self._changed)

    def _sweep(self) -> None:
        """A crash in the middle of a start, an end or a delete may have left keys behind."""
        for folder in Path(paths.state_dir("jobs")).iterdir():
            if folder.name not in self._store.sites:
                remove_tree(str(folder))
            elif folder.name in self._store.endings:
                environment.file_of(self._store.sites[folder.name]).unlink(missing_ok=True)

    def _run_of(self, id: str) -> Run:
        if id not in self._runs:
            self._runs[id] = Run(
                self, self._store, self._store.sites[id], *self._store.load(id), self._changed
            )
            self._runs[id].is_awake = self._is_awake
        return self._runs[id]

    async def _take_up(self, resumed: bool, _: Job) -> None:
        if resumed:
            self._wake()

    def _wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            with acting_for(wire.OWNER):
                self._presence.resumed()
                for run in list(self._runs.values()):
                    run.wake()
        self._changed()

    def _summary(self, id: str) -> jobs.Summary:
        return self._runs[id].summary() if id in self._runs else self._store.endings[id]

    def _changed(self) -> None:
        summaries, tasks = list(map(self._summary, self._store.sites)), Counter[str]()
        for summary in summaries:
            tasks.update(summary.counts)
        tally = wire.JobTally(dict(Counter(summary.state for summary in summaries)), dict(tasks))
        open_runs = [run for run in self._runs.values() if run.is_open]
        self._presence.tell(
            busy=any(run.is_busy for run in open_runs),
            will_go_on=any(run.is_awake and run.environment.context for run in open_runs),
            jobs=tally,
        )
        if not open_runs:
            self._presence.has_no_work()

    # Finding, and rights

    async def _principal(self, request: Job) -> str | None:
        """Of a client that reaches sessions through an owner file. It needs the grant to create them here."""
        if not request.context.served:
            return None
        folder = repositories.checkout_around(request.context.cwd) or request.context.cwd
        return (await self.bus.ask(job_sessions.GRANT(folder, request.context))).value

    async def _lookup(self, request: Job) -> Lookup:
        return Lookup(self._store, request.context, await self._principal(request))

    async def _find(self, named: _Named, request: Job, *, to_change: bool = False) -> "Run | RemoteJobs":
        """The job, or those on many machines among which it must be.

        Unless a Temporal is named outright, a job of this machine's own comes first.
        """
        lookup = await self._lookup(request)
        site = lookup.find(named.name)
        is_own = site and named.temporal is None
        if not is_own and (remote := self._remote(named.temporal, lookup, request)):
            if to_change and not starting.is_owners(request):
                raise Refused(
                    errors.DENIED, "On many machines a job is the owner's, and runs without your limits."
                )
            return remote
        if not site:
            raise lookup.missing(named.name)
        request.memo.target = rules.named_target("job", site.name)
        return self._run_of(site.id)

    async def _admit(self, request: Job, name: str, arguments: object) -> None:
        await approvals.admit(self.bus, rules.named_target("job", name), arguments, request.remaining)

    # Jobs on many machines

    def _remote_at(self, address: str, given: str | None, request: Job) -> "RemoteJobs":
        from .machines.remote_jobs import Connections, RemoteJobs  # late, since one machine needs no Temporal

        self._connections = self._connections or Connections(self)
        return RemoteJobs(self._connections, address, request, is_named=given is not None)

    def _remote(self, given: str | None, lookup: Lookup, request: Job) -> "RemoteJobs | None":
        """They are the owner's, so a client of an owner file has none."""
        address = None if lookup.principal else addresses.of(given, request)
        return self._remote_at(address, given, request) if address else None

    async def _machines(self, query: machines.Query, request: Job) -> list[machines.Machine]:
        if await self._principal(request):
            raise not_found("machine")
        return await self._remote_at(
            addresses.required(query.temporal, request), query.temporal, request
        ).machines()

    # Starting

    async def _start(self, start: jobs.Start, request: Job) -> jobs.Job:
        may_be_remote = start.temporal or starting.is_owners(request)
        if may_be_remote and (address := addresses.of(start.temporal, request)):
            if start.temporal is None and not start.dry_run:  # it would be hidden behind the other
                self._require_free(starting.name_of(start), repositories.scope_of(request.context.cwd))
            return await self._remote_at(address, start.temporal, request).start(start)
        # An earlier dispatch of this request may have made it.
        site = next((site for site in self._store.sites.values() if site.key == request.key), None)
        if not site:
            with errors.before_any_effect():
                site, plan = await self._survey(start, request)
                if start.dry_run:
                    progress = beginning(plan)
                    return views.whole(site, plan, progress, views.summary(site, progress, "planned"))
                await self._admit(request, site.name, {"action": "start", "plan": plan})
                self._add(site, plan, request.context.env)
        run, request.memo.handle = self._run_of(site.id), jobs.HANDLE + site.id
        self._wake()
        run.wake()
        while run.is_open and run.progress.job.step == "branch" and not run.progress.job.faults:
            await run.news.wait()
        view = self._view(run)
        if needed := run.environment.needed:
            view.notices.append(f"After a restart it would wait for you, as it needs {', '.join(needed)}.")
        return view

    async def _survey(self, start: jobs.Start, request: Job) -> tuple[Site, Plan]:
        """The job as it would be. Raises Fault."""
        principal, name = await self._principal(request), starting.name_of(start)
        request.memo.target = rules.named_target("job", name)
        file = await starting.read_plan(start, request)
        if not start.dry_run:
            self._require_free(name, repositories.scope_of(request.context.cwd))
        survey = starting.Survey(self.bus, request, file, name, dry_run=start.dry_run)
        return await survey.site(principal), file.plan

    def _add(self, site: Site, plan: Plan, env: dict[str, str]) -> None:
        """Raises Refused, and then there is no such job."""
        self._require_free(site.name, site.scope)  # another start may have come first meanwhile
        progress = beginning(plan)
        run = Run(self, self._store, site, plan, progress, self._changed)
        run.environment.replace(env)
        try:
            self._presence.has_work()
            self._store.add(site, plan, progress)
        except Refused:
            run.environment.forget()
            raise
        self._runs[site.id] = run

    def _require_free(self, name: str, scope: str) -> None:
        if any((site.name, site.scope) == (name, scope) for site in self._store.sites.values()):
            raise starting.name_taken(name)

    # Looking

    def _view(self, run: Run, task: str | None = None) -> jobs.Job:
        steps = partial(self._store.steps, run.site.id)
        view = views.with_steps(run.site, run.plan, run.shown, run.summary(), steps, task)
        if run.environment.context and (lost := run.environment.lost):
            view.notices.append(f"Since a restart, it lacks the variables {', '.join(lost)}.")
        return view

    async def _list(self, query: jobs.Query, request: Job) -> list[jobs.Summary]:
        lookup = await self._lookup(request)
        own = [self._summary(site.id) for site in lookup.visible(everywhere=query.everywhere)]
        remote = self._remote(query.temporal, lookup, request)
        return [*own, *(await remote.summaries() if remote else ())]

    async def _show(self, show: jobs.Show, request: Job) -> jobs.Job:
        found = await self._find(show, request)
        return self._view(found, show.task) if isinstance(found, Run) else await found.show(show)

    def _stage(self, run: Run, request: Job) -> Stage:
        context = environment.context_with(run.site, request.context.env)
        return Stage(run.site, context, self.bus, run.plan.keep_env, self.clock.now)

    async def _diff(self, diff: jobs.Diff, request: Job) -> agents.Changes:
        found = await self._find(diff, request)
        if not isinstance(found, Run):
            return await found.diff(diff)
        task = None if diff.task is None else views.known(found.plan, diff.task)
        return await reading.changes(
            self._stage(found, request), found.progress, task, with_patch=not diff.stat
        )

    async def _read(self, named: jobs.NamedTask, request: Job) -> list[agents.Story]:
        found = await self._find(named, request)
        if not isinstance(found, Run):
            return await found.read(named)
        return await turns.stories(self._stage(found, request), views.known(found.plan, named.task))

    async def _wait(self, wait: jobs.Wait, request: Job) -> jobs.Job:
        found = await self._find(wait, request)
        if not isinstance(found, Run):
            return await found.wait(wait)
        if found.is_open:
            self._help_on(found, request)
        wanted = agents.FOREVER if wait.seconds is None else wait.seconds
        await within(min(wanted, request.remaining - _REPLY_SECONDS), _follow(found, request))
        lookup = await self._lookup(request)  # the job, or the caller's grant, may have gone meanwhile
        if not lookup.find(found.site.id):
            raise lookup.missing(found.site.id)
        return self._view(found)

    def _help_on(self, run: Run, request: Job) -> None:
        """Whoever waits for work wants it done, so the job gets what a restart has lost."""
        has_keys = all(name in request.context.env for name in run.environment.needed)
        if not run.environment.context and has_keys and run.site.is_owners == starting.is_owners(request):
            run.environment.replace(request.context.env)
        self._wake()
        run.wake()

    # Commands

    async def _obey(self, run: Run, command: Command, request: Job) -> None:
        if not self._store.has_obeyed(run.site.id, request.key):
            shown = {"action": command.verb, "task": command.task, "advice": command.advice}
            await self._admit(request, run.site.name, {key: value for key, value in shown.items() if value})
            if run.site.is_owners and not starting.is_owners(request):
                raise Refused(errors.DENIED, "This job is the owner's, and runs without your limits.")
            had_none = not run.environment.context
            try:
                if had_none or command.verb in ("resume", "retry"):
                    run.environment.replace(request.context.env)
                self._presence.has_work()
                run.hear(command, key=request.key)
            except Refused:
                if had_none and not run.is_open:
                    run.environment.forget()
                raise
        if command.verb not in ("stop", "delete"):
            self._wake()
        run.wake()

    async def _command(self, named: _Named, command: Command, request: Job) -> jobs.Job:
        found = await self._find(named, request, to_change=True)
        if not isinstance(found, Run):
            return await found.obey(named.name, command)
        await self._obey(found, command, request)
        while command.verb == "stop" and found.is_open and found.progress.job.is_stopped:
            await found.news.wait()
        return self._view(found)

    async def _retry(self, retry: jobs.Retry, request: Job) -> jobs.Job:
        return await self._command(retry, Command("retry", retry.task, (retry.advice or "").strip()), request)

    async def _delete(self, named: jobs.Named, request: Job) -> jobs.DeletedJob:
        try:
            found = await self._find(named, request, to_change=True)
            if not isinstance(found, Run):
                return await found.delete(named)
            await self._obey(found, Command("delete"), request)
        except Refused as refusal:
            if request.again and refusal.code in (errors.NOT_FOUND, errors.NOT_FOUND_OR_DENIED):
                return jobs.DeletedJob([])
            raise
        return await self._clear_away(found, request)

    async def _clear_away(self, run: Run, request: Job) -> jobs.DeletedJob:
        """Once the rules have had its tasks tidied."""
        while run.is_open:
            await run.news.wait()
        site = run.site
        if os.path.isdir(site.common):
            for purpose in ("merge", "after"):
                await checkouts.remove(self._stage(run, request), site.scratch(purpose))
        self._store.forget(site.id)
        self._runs.pop(site.id, None)
        self._changed()
        await asyncio.to_thread(remove_tree, site.folder)
        kept = [f"{name}: {now.kept}" for name, now in run.progress.tasks.items() if now.kept]
        return jobs.DeletedJob(kept)


async def _follow(run: Run, request: Job) -> None:
    """Passes on the job's news until it has ended."""
    told = 0 if run.is_open else run.line_count  # one who comes late hears what they have missed
    while True:
        change, count = run.news.wait(), min(run.line_count - told, len(run.lines))
        request.note(jobs.News(list(run.lines)[len(run.lines) - count :], run.summary().tally))
        told = run.line_count
        if not run.is_open:
            change.close()
            return
        await within(_REMINDER_SECONDS, change)
        await asyncio.sleep(_NEWS_SECONDS if run.is_open else 0)

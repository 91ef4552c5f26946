"""The `job` commands, for jobs on many machines. They work in any clone, whether or not it is joined."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from msgspec import msgpack, structs
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from ....bus import codec, errors, rules
from ....bus.contracts import agents, jobs
from ....bus.contracts.machines import Machine
from ....bus.errors import Fault, Refused
from ....bus.system.text import listed
from ...runtime.worker import Job, Worker
from .. import reading, start_point, starting, views
from ..plan_file import PlanFile
from ..rules.decide import beginning, decide
from ..rules.machines import UNCONFINED
from ..rules.plan import Plan
from ..rules.progress import Command
from ..starting import Clone
from ..steps import turns
from . import engine, standing, workflow
from .engine import Engine, fits, patiently, wanted
from .journal import Change, lane_of, page_of
from .messages import FORMAT, Charter, Wish, references_in
from .mirror import Mirror
from .origin import Origin
from .parcels import new_seal
from .post import Post

T = TypeVar("T")
_LOOK_SECONDS = 0.2
_BRIEF_SECONDS = 5  # for which a look or a command waits for the engine
_REPLY_SECONDS = 0.5  # kept back, so that a wait that runs out can still say why
_REMINDER_SECONDS = 5
_ROLL_SECONDS = 2


class Connections:
    """What the jobs worker keeps between requests."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._clients: dict[object, Client] = {}
        self.mirrors: dict[tuple[Client, str], Mirror] = {}  # by the workflow's ID

    async def post(self, address: str, request: Job, *, to_start: bool = False) -> Post:
        """Raises Fault. In a repository that has never had such a job, it finds none."""
        context = request.context
        clone = await Clone.around(context)
        origin = Origin(clone.project, clone.common, context.env)
        await origin.require()
        settings = (address, *sorted(item for item in context.env.items() if item[0].startswith("TEMPORAL_")))
        if settings not in self._clients:
            self._clients[settings] = await engine.connect(address, context)
        there = Engine(self._clients[settings], address, await origin.identity(make=to_start) or "none")
        return Post(self.worker, there, clone, context)


class RemoteJobs:
    """For one request. Its methods raise Fault."""

    _post: Post

    def __init__(self, connections: Connections, address: str, request: Job, *, is_named: bool) -> None:
        """The address `is_named` by the request, or else by the config."""
        self._is_named = is_named
        self._connections, self._address, self._request = connections, address, request
        self._machines: tuple[float, list[Machine]] | None = None  # and until when that holds

    async def _open(self, *, to_start: bool = False) -> None:
        try:
            self._post = await self._connections.post(self._address, self._request, to_start=to_start)
        except Refused as refusal:
            raise (
                self._with_way_out(refusal) if refusal.code == errors.INVALID_ARGUMENT else refusal
            ) from None
        self._engine = self._post.engine

    async def _briefly(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await patiently(
                call, lambda _: None, min(_BRIEF_SECONDS, self._request.remaining - _REPLY_SECONDS)
            )
        except Refused as refusal:
            raise self._with_way_out(refusal) if refusal.code == errors.UNAVAILABLE else refusal from None

    def _with_way_out(self, refusal: Refused) -> Refused:
        if self._is_named:
            return refusal
        way_out = "Your config names that Temporal, and `--temporal off` keeps a job command to this machine."
        return Refused(refusal.code, f"{refusal.message} {way_out}")

    # Finding

    async def _mirror(self, name: str) -> Mirror:
        mirrors, key = self._connections.mirrors, (self._engine.client, self._engine.workflow_id(name))
        mirror = mirrors.setdefault(key, Mirror())
        try:
            await mirror.catch_up(self._post, name)
        except Refused as refusal:
            if refusal.code == errors.NOT_FOUND:
                mirrors.pop(key, None)
            raise
        return mirror

    async def _all(self) -> list[Mirror]:
        """Temporal's list lags a little, so those that this worker knows are looked at too."""
        client, prefix = self._engine.client, self._engine.workflow_id("")

        async def ids() -> list[str]:
            query = f"TaskQueue = '{self._engine.queue}' AND ExecutionStatus = 'Running'"
            return [run.id async for run in client.list_workflows(query)]

        found: list[Mirror] = []
        known = [id for owner, id in self._connections.mirrors if owner is client and id.startswith(prefix)]
        for id in {*await self._engine.answer(ids()), *known}:
            if not rules.is_denied(rules.named_target("job", name := id.removeprefix(prefix))):
                with errors.unless(errors.NOT_FOUND):
                    found.append(await self._mirror(name))
        return sorted(found, key=lambda mirror: mirror.charter.started_at)

    async def _find(self, name: str) -> Mirror:
        """By its name or its ID."""
        await self._open()
        mirror = None
        if not rules.is_denied(rules.named_target("job", name)):
            with errors.unless(errors.NOT_FOUND, errors.INVALID_CONFIG):
                mirror = await self._mirror(name)
        if not mirror:
            mirrors = await self._all()
            if not (mirror := next((each for each in mirrors if each.charter.id == name), None)):
                raise errors.unknown("job", name, (each.charter.name for each in mirrors))
        self._request.memo.target = rules.named_target("job", mirror.charter.name)
        return mirror

    async def _present(self) -> list[Machine]:
        """Asked at most now and then, as one who waits looks often."""
        if not self._machines or time.monotonic() > self._machines[0]:
            present = [machine for machine in await self._engine.machines() if machine.is_present]
            self._machines = (time.monotonic() + _ROLL_SECONDS, present)
        return self._machines[1]

    async def _view(self, mirror: Mirror, task: str | None = None) -> jobs.Job:
        journal = mirror.journal
        machines = None if journal.now.ended_at else await self._present()
        site = structs.replace(self._post.site(mirror.charter), notices=tuple(journal.now.notices))
        progress, summary = standing.of(site, journal, machines)
        return views.with_steps(
            site, journal.plan, progress, summary, lambda of: journal.now.steps.get(of, []), task
        )

    # Looking

    async def machines(self) -> list[Machine]:
        await self._briefly(self._open)
        return await self._briefly(self._engine.machines)

    async def summaries(self) -> list[jobs.Summary]:
        """The user's config also holds in folders that are no clone, and those simply have none."""
        try:
            await self._briefly(self._open)
        except Refused as refusal:
            if self._is_named or refusal.code != errors.INVALID_ARGUMENT:
                raise
            return []
        mirrors, machines = await self._briefly(self._all), await self._briefly(self._present)
        return [standing.of(self._post.site(each.charter), each.journal, machines)[1] for each in mirrors]

    async def show(self, show: jobs.Show) -> jobs.Job:
        mirror = await self._briefly(lambda: self._find(show.name))
        view, known = await self._view(mirror, show.task), mirror.journal.now.originals
        steps = [*view.steps, *(step for task in view.tasks for step in task.steps or ())]
        named = {ref: known[ref] for step in steps for ref in references_in(step.output) if ref in known}
        with suppress(Fault):  # so that what it prints can be expanded here, unless the remote is away
            await self._post.parcels(mirror.charter).receive_originals(named)
        return view

    async def diff(self, diff: jobs.Diff) -> agents.Changes:
        mirror = await self._briefly(lambda: self._find(diff.name))
        charter, progress, refs = mirror.charter, mirror.journal.progress, self._post.refs(mirror.charter)
        now = None if diff.task is None else progress.tasks[views.known(mirror.journal.plan, diff.task)]
        stage = await self._post.stage(charter, refs, progress.job.tip, now.moves if now else 0)
        await refs.receive([now.commit if now else "", charter.base])
        return await reading.changes(stage, progress, diff.task, with_patch=not diff.stat)

    async def read(self, named: jobs.NamedTask) -> list[agents.Story]:
        """A turn that has not ended is known only on its own machine."""
        mirror = await self._briefly(lambda: self._find(named.name))
        charter, journal, found = mirror.charter, mirror.journal, list[agents.Story]()
        for moves in range(journal.progress.tasks[views.known(journal.plan, named.task)].moves + 1):
            if parcel := journal.now.stories.get(lane_of(named.task, moves)):
                found += codec.decode(await self._post.parcels(charter).receive(parcel), list[agents.Story])
            stage = await self._post.stage(charter, self._post.refs(charter), "", moves)
            found += await turns.stories(stage, named.task)
        return list({story.turn.id: story for story in found}.values())

    async def wait(self, wait: jobs.Wait) -> jobs.Job:
        try:
            return await self._follow(wait)
        except Refused as refusal:  # a script must not take an engine that is away for a job that has failed
            raise Refused(
                errors.DEADLINE if refusal.code == errors.UNAVAILABLE else refusal.code, refusal.message
            ) from None

    async def _follow(self, wait: jobs.Wait) -> jobs.Job:
        request = self._request
        until = time.monotonic() + min(
            request.remaining - _REPLY_SECONDS, math.inf if wait.seconds is None else wait.seconds
        )
        reason, tally, told_at = "", "", 0.0

        def tell(lines: list[str], now: str) -> None:
            nonlocal reason, told_at
            if lines or now != reason or time.monotonic() - told_at > _REMINDER_SECONDS:
                request.note(jobs.News([*lines, now] if now and now != reason else lines, tally))
                reason, told_at = now, time.monotonic()

        def of_trouble(trouble: str) -> None:
            if trouble and not reason.startswith(trouble.partition(": ")[0]):
                tell([], trouble)

        mirror = await patiently(lambda: self._find(wait.name), of_trouble, until - time.monotonic())
        # One who comes late hears what they have missed.
        told = mirror.journal.now.line_count if mirror.journal.now.ended_at else 0
        while True:
            view = await patiently(lambda: self._look_again(mirror), of_trouble, until - time.monotonic())
            known, tally = mirror.journal.now, view.tally
            unheard = known.lines[max(0, len(known.lines) - known.line_count + told) :]
            tell(unheard, view.reason if view.is_open else "")
            told = known.line_count
            if not view.is_open or time.monotonic() >= until:
                return view
            await asyncio.sleep(_LOOK_SECONDS * (1 + len(view.tasks) / 100))

    async def _look_again(self, mirror: Mirror) -> jobs.Job:
        id, name = mirror.charter.id, mirror.charter.name
        await mirror.catch_up(self._post, name)
        if mirror.charter.id != id:
            raise Refused(errors.NOT_FOUND, f"The job {name} is gone.")
        return await self._view(mirror)

    # Starting

    async def start(self, start: jobs.Start) -> jobs.Job:
        request, name, told = self._request, starting.name_of(start), set[str]()

        def tell(trouble: str) -> None:
            if trouble and (what := trouble.partition(": ")[0]) not in told:
                told.add(what)
                request.note(f"{trouble} Waiting for it.")

        with errors.before_any_effect():
            request.memo.target = rules.named_target("job", name)
            file = await starting.read_plan(start, request, many_machines=True)
        seconds = _BRIEF_SECONDS if start.dry_run else request.remaining - 2 * _REPLY_SECONDS
        found = await patiently(lambda: self._start(file, name, dry_run=start.dry_run), tell, seconds)
        if isinstance(found, jobs.Job):
            return found
        request.memo.handle = f"{jobs.HANDLE}{found.charter.id} {start.temporal or ''}".strip()
        until = time.monotonic() + _BRIEF_SECONDS
        while True:  # its branch is there when this returns, unless the job waits
            view = await patiently(lambda: self._look_again(found), tell, request.remaining - _REPLY_SECONDS)
            if found.journal.now.job.step != "branch" or view.state != "running" or time.monotonic() > until:
                return view
            await asyncio.sleep(_LOOK_SECONDS / 4)

    async def _start(self, file: PlanFile, name: str, *, dry_run: bool) -> Mirror | jobs.Job:
        """Gives the job itself in a dry run."""
        await self._open(to_start=not dry_run)
        if not dry_run and (started := await self._already_started(name)):
            return started
        clone, plan = self._post.clone, file.plan
        origin = Origin(clone.checkout, clone.common, self._request.context.env)
        with errors.before_any_effect():
            point = await start_point.resolve(
                origin.git, clone.common, file, name, is_owners=True, on_origin=origin.tip_of
            )
        charter = Charter(
            format=FORMAT,
            id=starting.new_id(),
            name=name,
            into=point.into,
            base=point.base,
            into_was=point.was,
            keep_env=plan.keep_env,
            key=self._request.key,
            started_at=time.time(),
            seal=new_seal(),
        )
        notices = [*point.notices, *_of_machines(plan, await self._present()), *starting.of_unchecked(plan)]
        progress = beginning(plan)
        if dry_run:
            site = structs.replace(self._post.site(charter), notices=tuple(notices))
            return views.whole(site, plan, progress, views.summary(site, progress, "planned"))
        if point.base != point.was:
            await self._post.refs(charter).send(point.base)
        first = Change(job=progress.job, plan=plan, notices=notices, tasks=progress.tasks)
        carried = workflow.Carried(
            msgpack.encode(charter), [await page_of(first, self._post.parcels(charter))]
        )
        starting_it = self._engine.client.start_workflow(
            workflow.NAME,
            msgpack.encode(carried),
            id=self._engine.workflow_id(name),
            task_queue=self._engine.queue,
            memo={engine.JOB_ID: charter.id},
        )
        try:
            await self._engine.answer(starting_it)
        except WorkflowAlreadyStartedError:
            await self._post.refs(charter).drop_all(but=[])
        return await self._already_started(name) or await self._mirror(name)

    async def _already_started(self, name: str) -> Mirror | None:
        """The job of that name, if an earlier dispatch of this request has started it. Another's is refused."""
        with errors.unless(errors.NOT_FOUND):
            if (mirror := await self._mirror(name)).charter.key != self._request.key:
                raise starting.name_taken(name)
            return mirror
        return None

    # Commands

    async def _send(self, name: str, command: Command) -> Mirror:
        """What the rules would refuse is refused here, so that it is not obeyed hours later."""
        mirror, key = await self._briefly(lambda: self._find(name)), self._request.key
        if key not in mirror.journal.now.wishes:
            decide(mirror.journal.plan, mirror.journal.progress, command)
            handle = self._engine.workflow(mirror.charter.name)
            wish = msgpack.encode(Wish(key, command))
            await self._briefly(lambda: self._engine.answer(handle.signal(workflow.SIGNAL, wish)))
        return mirror

    async def obey(self, name: str, command: Command) -> jobs.Job:
        mirror, key = await self._send(name, command), self._request.key
        until = time.monotonic() + min(self._request.remaining / 2, 30)
        while True:
            view, known = await self._briefly(lambda: self._look_again(mirror)), mirror.journal.now
            if refusal := known.wishes.get(key):
                raise Refused(errors.INVALID_ARGUMENT, refusal)
            is_stopping = command.verb == "stop" and view.is_open and known.job.is_stopped
            if key in known.wishes and not is_stopping:
                return view
            if time.monotonic() > until or not await self._briefly(self._present):
                if key not in known.wishes:
                    view.reason += f" `{command.verb}` is kept, and is obeyed once a machine is there."
                return view
            await asyncio.sleep(_LOOK_SECONDS / 2)

    async def delete(self, named: jobs.Named) -> jobs.DeletedJob:
        mirror = await self._send(named.name, Command("delete"))
        if not await self._briefly(self._present):
            return jobs.DeletedJob(["No machine is joined, so it is listed until one has cleared it away."])
        handle = self._engine.workflow(mirror.charter.name)
        result = await patiently(
            lambda: self._engine.answer(handle.result()), lambda _: None, self._request.remaining - 1
        )
        ended = msgpack.decode(result, type=workflow.Ended)
        kept, machines = codec.decode(ended.result, tuple[list[str], dict[int, str]])
        if away := [
            machines[heard.number] for heard in ended.last if heard.number in machines and not heard.body
        ]:
            kept.append(f"{listed(away)} did not answer, so some of the job's files may be left there.")
        return jobs.DeletedJob(kept)


def _of_machines(plan: Plan, machines: list[Machine]) -> list[str]:
    """A mistyped label must not come to light at night."""
    needed = dict.fromkeys([*(task.on for task in plan.tasks.values()), UNCONFINED if plan.after else ""])
    missing = [on for on in needed if on and not any(fits(machine, on) for machine in machines)]
    notices = [f"When it started, it lacked {wanted(on)}." for on in missing]
    strict = [machine.name for machine in machines if not machine.allow_unconfined]
    if strict and any(task.commands.sandbox == "off" for task in plan.tasks.values()):
        notices.append(f'On {listed(strict)}, work is confined despite sandbox = "off".')
    return notices

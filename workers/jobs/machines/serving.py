"""One `machine join`: it serves a clone to Temporal, as a referee of jobs and as a pair of hands."""

import asyncio
import math
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from msgspec import msgpack
from temporalio import activity
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from ....bus import VERSION, errors
from ....bus.context import Context
from ....bus.contracts import procedures
from ....bus.contracts.machines import Join, Machine
from ....bus.errors import Fault, Refused
from ....bus.system import launch, paths
from ...runtime.presence import Presence
from ...runtime.sandbox import commands, trial
from ...runtime.worker import Job, Worker
from .. import announcing
from ..starting import Clone
from . import engine, standing
from .engine import Engine
from .hands import Hands
from .journal import Journal
from .messages import Charter
from .offers import Offers
from .origin import Origin
from .orphans import OpenTurns
from .post import Post, charter_in
from .referee import Referee
from .slots import Slots
from .workflow import DECIDE, JobWorkflow, Question

_LOOK_SECONDS = 0.5  # whether the supervisor is going down
_PARTING_SECONDS = 1  # in which Temporal hears that the machine lets go of its orders
_KEPT_JOURNALS = 20


class Serving:
    def __init__(self, worker: Worker, join: Join, request: Job, address: str) -> None:
        self._worker, self._join, self._request, self._address = worker, join, request, address
        self._journals: dict[str, Journal] = {}  # by job, with the last that was used at the end
        self._told: dict[str, str] = {}  # what `notify` last heard of each
        self._trouble = ""

    async def serve(self) -> None:
        """Until the supervisor goes down. Raises Fault."""
        join, context = self._join, self._request.context
        clone = await Clone.around(context)
        origin = Origin(clone.project, clone.common, context.env, self._tell_of_trouble)
        await origin.require()
        _require_hidden_key(context)
        notice = await self._why_unconfined(clone)
        file = Path(paths.state_dir("machines"), self._worker.route.key.rpartition("/")[2])
        self._machine = Machine(
            f"{join.name}@{_token(file)}", join.name, join.labels, join.slots, join.allow_unconfined, VERSION
        )
        repository = await origin.identity(make=True) or ""
        client = await engine.patiently(
            lambda: engine.connect(self._address, context, self._machine.id),
            self._tell_of_trouble,
            math.inf,
        )
        there = Engine(client, self._address, repository)
        self._post = Post(
            self._worker,
            there,
            clone,
            context,
            can_confine=not notice,
            must_confine=not join.allow_unconfined,
        )
        slots = Slots(join.slots, file.with_suffix(".slots"))
        turns = OpenTurns(self._post, file.with_suffix(".turns"), self._request.note)
        await self._work(
            Hands(self._post, self._machine, slots, turns, self._request.note),
            Offers(self._post, self._machine, slots, notice),
        )

    async def _why_unconfined(self, clone: Clone) -> str:
        """Why this machine cannot confine, if it may serve all the same."""
        env = self._request.context.env
        try:
            await trial.require(commands.find_tool(env, [clone.project]), env, afresh=True)
        except Fault as fault:
            if not self._join.allow_unconfined:
                fix = "Or join with --allow-unconfined, if all who can reach Temporal may run any code here."
                raise Refused(fault.code, f"A machine confines all work. {fault.message} {fix}") from None
            return f"{self._join.name} confines nothing, so its agents' questions wait for approval there. {fault.message}"
        return ""

    def _tell_of_trouble(self, trouble: str) -> None:
        if bool(trouble) != bool(self._trouble):
            self._request.note(f"{trouble} Waiting for it." if trouble else "It answers again.")
        self._trouble = trouble

    async def _work(self, hands: Hands, offers: Offers) -> None:
        there = self._post.engine
        workers = (
            TemporalWorker(
                there.client,
                task_queue=there.queue,
                workflows=[JobWorkflow],
                activities=[self.decide],
                no_remote_activities=True,
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_concurrent_workflow_task_polls=2,  # each poll of a machine that is cut off delays a job
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
                build_id=VERSION,
            ),
            TemporalWorker(
                there.client,
                task_queue=there.queue_of(self._machine.id),
                activities=[hands.perform],
                max_concurrent_activities=1000,  # slots bound the work
                max_heartbeat_throttle_interval=timedelta(seconds=1),
                build_id=VERSION,
            ),
        )
        running = [asyncio.create_task(worker.run()) for worker in workers]
        running.append(sweeping := asyncio.create_task(hands.drop_orphans()))
        taking = asyncio.create_task(offers.take_all(self._tell_of_trouble))
        self._request.note(
            f"{self._join.name} serves {self._post.clone.project} to Temporal at {there.address}."
        )
        try:
            await self._until_down(hands, running, taking)
        finally:
            taking.cancel()
            sweeping.cancel()
            await hands.drop_all()
            await asyncio.wait([asyncio.create_task(w.shutdown()) for w in workers], timeout=_PARTING_SECONDS)

    async def _until_down(
        self, hands: Hands, running: list[asyncio.Task[None]], taking: asyncio.Task[None]
    ) -> None:
        presence = Presence(self._worker, self._worker.route, launch.JOBS_LOCK)
        while hands.takes_more or hands.is_busy:
            if not os.path.isdir(self._post.clone.common):
                raise Refused(
                    errors.NOT_FOUND, f"The clone {self._post.clone.project} is gone, so this machine leaves."
                )
            presence.tell(busy=hands.is_busy, will_go_on=False)
            status = await procedures.status_or_down(self._worker.bus)
            if status.supervisor and status.supervisor.draining:
                hands.takes_more = False
                taking.cancel()
            ended, _ = await asyncio.wait([*running, *[taking] * hands.takes_more], timeout=_LOOK_SECONDS)
            for task in ended:
                raise Fault(
                    errors.UNAVAILABLE,
                    f"The work for Temporal at {self._address} ended: {task.exception()!r}",
                )
        await asyncio.sleep(_LOOK_SECONDS)  # so that the last answer arrives
        presence.tell(busy=False, will_go_on=False)

    @activity.defn(name=DECIDE)
    async def decide(self, body: bytes) -> bytes:
        question = msgpack.decode(body, type=Question)
        charter = charter_in(question.carried.charter)
        parcels = self._post.parcels(charter, self._tell_of_trouble)
        # Taken out meanwhile, since Temporal may ask again before an abandoned decision has ended.
        journal = self._journals.pop(charter.id, None) or Journal()
        await journal.catch_up(question.carried.pages, parcels)
        referee = Referee(self._post.engine, charter, journal, parcels, self._machine.id)
        ruling = await referee.rule(question)
        if ruling.page and referee.is_newsworthy:
            was_open = not journal.now.ended_at
            await journal.catch_up([*question.carried.pages, ruling.page], parcels)
            self._announce(charter, journal, was_open=was_open)
        self._journals[charter.id] = journal
        if len(self._journals) > _KEPT_JOURNALS:
            del self._journals[next(iter(self._journals))]
        return msgpack.encode(ruling)

    def _announce(self, charter: Charter, journal: Journal, *, was_open: bool) -> None:
        """Of a job that has ended, or needs a person."""
        site = self._post.site(charter)
        _, summary = standing.of(site, journal, None)
        is_waiting = summary.state == "waiting"
        if is_waiting and summary.reason != self._told.get(charter.id):
            announcing.tell(self._worker, site, summary)
        elif was_open and not summary.is_open:
            announcing.ended(self._worker, site, journal.now.job, summary)
        self._told[charter.id] = summary.reason if is_waiting else ""


def _require_hidden_key(context: Context) -> None:
    """With it, a confined agent could start workflows."""
    if (named := context.env.get("TEMPORAL_TLS_CLIENT_KEY_PATH")) and commands.is_the_systems(
        context.path(named)
    ):
        problem = f"Temporal's key {named} is among the system's files, which every sandbox may read."
        raise Refused(errors.INVALID_CONFIG, f"{problem} Keep it in your home folder.")


def _token(file: Path) -> str:
    """Only this home has the receipts of what it was sent, so no other may stand in for it under the same name."""
    with suppress(FileNotFoundError):
        return file.read_text()
    paths.write_atomically(str(file), os.urandom(4).hex().encode())
    return file.read_text()

"""A job's sessions: making one, one prompt and its turn, and what is kept of them."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import structs

from ....bus import codec
from ....bus.aclient import AsyncClient
from ....bus.context import Context
from ....bus.contracts import agents, job_sessions, pipe, procedures
from ....bus.contracts.confinement import Level
from ....bus.contracts.job_sessions import Session
from ....bus.operation import Operation, ReplyT, RequestT
from ....bus.outcomes import ENDINGS
from ....bus.system import paths
from ....bus.system.spool import Spool
from ..rules import prompts
from ..rules.plan import Task
from ..rules.progress import Meanwhile, Order, Outcome
from . import branches
from .site import Site, Stage

_LOOK_SECONDS = 1.5  # at a turn that has not ended
_PATIENCE_SECONDS = 300
_BUDGET = 6000  # characters of an answer or an output that are passed on
Tell = Callable[[Meanwhile], None]


async def ask(stage: Stage, op: Operation[RequestT, ReplyT, Any], request: RequestT, id: str = "") -> ReplyT:
    """`id` is that of the order, if the operation must act only once for it."""
    request_id = stage.site.request_id(id) if id else None
    order = op(request, stage.context, request_id=request_id, ids_of=job_sessions.REQUEST_IDS)
    return (await stage.bus.ask(order)).value


def wanted_for(site: Site, task: Task, *, reviewer: bool = False) -> agents.Create:
    """Only in a sandbox are its own questions answered with yes."""
    level: Level = "off" if not site.confines(task.commands) else "read-only" if reviewer else "workspace"
    return agents.Create(
        site.session(task.name, reviewer=reviewer).name,
        task.reviewer if reviewer else task.agent,
        None if reviewer else task.model,
        folder=site.project,
        worktree=site.branch(task.name, reviewer=reviewer),
        profile=task.profile,
        permissions="ask" if level == "off" else "allow",
        on_failure="continue",
        sandbox=level,
    )


async def vet(bus: AsyncClient, context: Context, wanted: agents.Create) -> None:
    """Raises Fault if this machine could not make that session."""
    await bus.ask(job_sessions.VET(structs.replace(wanted, permissions="ask", on_failure=None), context))


async def create(stage: Stage, order: Order, task: Task, base: str, *, reviewer: bool = False) -> None:
    site, wanted = stage.site, wanted_for(stage.site, task, reviewer=reviewer)
    branch = site.branch(task.name, reviewer=reviewer)
    await branches.unlock(site.common, branch)
    wanted = structs.replace(wanted, base=None if await branches.tip_of(stage.git, branch) else base)
    new = job_sessions.NewSession(site.id, wanted.name, site.name, wanted)
    await ask(stage, job_sessions.CREATE, new, f"{order.id}/session")


async def take_turn(stage: Stage, order: Order, session: Session, text: str, tell: Tell) -> Outcome:
    assert order.task
    text = codec.well_formed(text)[0]
    prompt = job_sessions.Prompt(
        session.job, session.name, text, order.goes_on_with, order.seconds, order.tokens, stage.keep_env
    )
    query = agents.TurnQuery(
        await ask(stage, job_sessions.SEND, prompt, order.id), wait=True, at_most=_LOOK_SECONDS
    )
    told = Meanwhile(order.id, order.task.name, order.wait, False, 0)
    while True:
        found = (await stage.bus.ask(agents.TURN(query, stage.context, timeout=_PATIENCE_SECONDS))).value
        if (turn := found.turn).state in ENDINGS:
            break
        is_asking = turn.state == "waiting" and not turn.hold
        wait = turn.reason if turn.state == "waiting" else ""
        now = structs.replace(
            told, wait=wait, needs_person=turn.needs_person or is_asking, tokens=found.tokens
        )
        if now != told:
            tell(told := now)
        if turn.needs_person:  # then the sessions worker does not wait
            await asyncio.sleep(_LOOK_SECONDS)
    return Outcome(
        order=order.id,
        result=turn.state,
        reason=" ".join(dict.fromkeys(filter(None, [turn.reason, *turn.notices]))),
        cause=turn.cause,
        output=await shortened(stage, turn.answer.strip()),
        seconds=found.seconds,
        tokens=found.tokens,
        cost=turn.usage.costs if turn.usage else {},
        turn=turn.id,
        has_begun=bool(turn.started_at),
        verdict=prompts.verdict_in(turn.answer),
    )


async def shortened(stage: Stage, text: str, *, with_ref: bool = False) -> str:
    """As any handoff is, so the project's redacting pipes apply. What is left out stays under a reference."""
    if not text.strip():
        return ""
    handoff = pipe.Handoff("job", budget=_BUDGET, with_ref=with_ref)
    with Spool(codec.well_formed(text)[0].encode()) as given:
        reply, output = await procedures.run_pipe(stage.bus, handoff, stage.context, given)
        with output:
            short = output.read("a job").decode(errors="replace").strip()
    ref = reply.value.ref
    return f"{short}\n\n[All of it is ref {ref}: pipe_expand, or `pipeyard expand {ref}`.]" if ref else short


def _stories_file(site: Site, task: str) -> str:
    return f"{site.folder}/stories/{site.slug_of(task)}.json"


async def stories(stage: Stage, task: str) -> list[agents.Story]:
    """Of its author and its reviewers, whether their sessions are still there or not."""
    found: list[agents.Story] = []
    with suppress(FileNotFoundError):
        found = codec.decode(Path(_stories_file(stage.site, task)).read_bytes(), list[agents.Story])
    for reviewer in (False, True):
        found += await ask(stage, job_sessions.READ, stage.site.session(task, reviewer=reviewer))
    return sorted({story.turn.id: story for story in found}.values(), key=lambda story: story.turn.queued_at)


async def keep_stories(stage: Stage, task: str) -> None:
    """Before a session is deleted."""
    if found := await stories(stage, task):
        paths.private(os.path.dirname(file := _stories_file(stage.site, task)))
        await asyncio.to_thread(paths.write_atomically, file, codec.dumps(found))

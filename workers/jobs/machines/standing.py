"""How a job on many machines stands, for people: its journal, and what it waits for that the rules do not know."""

from msgspec import structs

from ....bus.contracts import jobs
from ....bus.contracts.machines import Machine, name_of
from .. import views
from ..rules.decide import decide, state_of
from ..rules.progress import Order, Progress
from ..steps.site import Site
from . import absence
from .engine import fits, wanted
from .journal import Journal, Sent


def of(site: Site, journal: Journal, machines: list[Machine] | None) -> tuple[Progress, jobs.Summary]:
    """`machines` are those that are there, if that is known."""
    plan, decision = journal.plan, decide(journal.plan, journal.progress)
    tasks, job, holds, away = dict(decision.progress.tasks), decision.progress.job, list[str](), list[str]()
    due = {order.id: order for order in decision.due}
    awaited = absence.awaited(plan, decision, journal.now.away)
    if awaited.due and machines == []:
        holds.append("No machine is joined. Run `pipeyard machine join` in a clone.")
    for sent in journal.in_hand.values():
        if not (order := due.get(sent.order)):
            continue
        hold = sent.trouble
        if machines and order.step == "place" and not any(fits(machine, order.on) for machine in machines):
            hold = f"It waits for {wanted(order.on)}."
        if not (wait := hold or _of_silence(sent, order)):
            continue
        (holds if hold else away).append(f"{sent.task}: {wait}" if sent.task else wait)
        if sent.task and tasks[sent.task].state == "running":
            tasks[sent.task] = structs.replace(tasks[sent.task], wait=wait, needs_person=bool(hold))
    progress = Progress(job, tasks)
    summary = views.summary(
        site, progress, state_of(plan, awaited), holds[0] if holds and awaited.due else ""
    )
    reasons = ["It is being deleted." * job.is_deleted, summary.reason or next(iter(away), "")]
    summary.reason = " ".join(filter(None, reasons))
    summary.ended_at = summary.ended_at and journal.now.ended_at
    return progress, summary


def _of_silence(sent: Sent, order: Order) -> str:
    if not (sent.silence and sent.machine):
        return ""
    until = ", so its agent may be at work until the machine is back" * (order.step == "park")
    return f"The machine {name_of(sent.machine)} does not answer{until}."

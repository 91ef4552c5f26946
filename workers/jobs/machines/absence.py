"""What a job does about a machine that does not answer, or cannot reach the remote.

Its work is offered to the others, and it loses that work only when one takes it. Until then it may come back.
"""

import math
from collections.abc import Mapping

from ..rules import machines
from ..rules.decide import Decision
from ..rules.plan import Plan
from ..rules.progress import Order
from .journal import Sent, lane_of

PATIENCE_SECONDS = 15


def patience(plan: Plan) -> float:
    """For how long an order may go without a sign of life."""
    return min(PATIENCE_SECONDS, max(1, (plan.max_away or math.inf) / 3))


def limit(plan: Plan, order: Order) -> float:
    """A merge leaves nothing on its machine, so it need not wait as long as a task."""
    most = plan.max_away or math.inf
    return most if order.task or order.step == "after" else min(most, 2 * patience(plan))


def is_overdue(plan: Plan, order: Order, sent: Sent) -> bool:
    return sent.is_stuck or sent.silence >= limit(plan, order)


def _is_only_a_chore(decision: Decision, order: Order) -> bool:
    return bool(order.task and decision.progress.tasks[order.task.name].state != "running")


def awaited(plan: Plan, decision: Decision, away: Mapping[str, float]) -> Decision:
    """A job can end, and be deleted, while a machine that is away has yet to stop or tidy a task."""
    gone = {machine for machine, seconds in away.items() if seconds >= patience(plan)}
    due = [
        order for order in decision.due if not (order.machine in gone and _is_only_a_chore(decision, order))
    ]
    return decision._replace(due=due)


def successions(
    plan: Plan, decision: Decision, in_hand: Mapping[str, Sent]
) -> dict[str, tuple[Order, Order]]:
    """By its lane, each offer of overdue work, with the order that it would end."""
    found: dict[str, tuple[Order, Order]] = {}
    for order in decision.due:
        name = order.task_name
        sent = in_hand.get(lane_of(name, order.moves))
        can_move = order.machine and order.step != "after" and not _is_only_a_chore(decision, order)
        if can_move and sent and sent.order == order.id and is_overdue(plan, order, sent):
            offer = Order(
                id=f"{order.id}/elsewhere",
                step="place",
                task=order.task,
                commands=plan.commands,
                on=order.task.on if order.task else machines.place_for(plan, decision.progress.job),
                instead_of=order.machine,
            )
            found[lane_of(name, order.moves + 1)] = (offer, order)
    return found

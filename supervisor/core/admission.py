"""Who may do what. Every request is judged here before anything else becomes of it."""

import re

from msgspec import structs

from ...bus.rules import ALLOWED, Ruling, ruling
from ...bus.wire import Caller, Request, Ticket


def judge(request: Request) -> Ruling:
    caller = request.caller
    if not caller.profiles:
        return ALLOWED
    if request.owners_only:
        what = request.target or re.sub(r"[._]", " ", request.op)
        return Ruling(
            "deny", f"`{what}` is for the owner alone, and this caller has the profile {names(caller)}."
        )
    return ruling(caller.profiles, request.target) if request.target else ALLOWED


def judge_answer(caller: Caller) -> Ruling:
    """Whether this caller may answer what waits for approval."""
    if caller.profiles:
        who = f"has the profile {names(caller)}"
    elif caller.session:
        who = f"runs inside the agent session {caller.session}"
    elif caller.role != "owner":
        who = "is not the owner"
    else:
        return ALLOWED
    return Ruling(
        "deny", f"Only the owner answers approvals, from a terminal of their own. This caller {who}."
    )


def names(caller: Caller) -> str:
    return " and ".join(dict.fromkeys(profile.name for profile in caller.profiles))


def own_ticket(request: Request) -> Ticket | None:
    """The request's ticket, among the request IDs of its caller. A held one is ours, and unique already."""
    ticket, caller = request.ticket, request.caller
    if ticket and ticket.keep and caller.profiles:
        return structs.replace(ticket, caller=caller.own(ticket.caller))
    return ticket

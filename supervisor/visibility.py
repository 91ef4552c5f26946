"""What a caller is shown of the workers. Status, health, metrics, events and `top` all come through here."""

from msgspec import structs

from ..bus.contracts.supervisor import Event, WorkerStatus
from ..bus.rules import denies_server, named_target, ruling
from ..bus.wire import OWNER, Caller, Request

_SESSIONS, _SERVER = ("pi", "acp", "host"), "mcp"


def viewer_of(request: Request) -> Caller:
    """A worker looks in order to do its job, and judges for itself what its caller is told."""
    return OWNER if request.nested else request.caller


def shown_worker(viewer: Caller, worker: WorkerStatus) -> WorkerStatus | None:
    if _is_denied(viewer, worker.kind, worker.title):
        return None
    if _needs_grant(viewer, worker.kind):
        return structs.replace(worker, session=None, scope=None, last_error=None)
    stuck = [name for name in worker.stuck if not _is_denied(viewer, _SESSIONS[0], name)]
    return structs.replace(worker, stuck=stuck if viewer.role == "owner" else ["a session"] * len(stuck))


def shown_event(viewer: Caller, event: Event, title: str) -> Event | None:
    """`title` is the name by which profiles know its worker."""
    if _is_denied(viewer, event.kind, title):
        return None
    return structs.replace(event, reason="") if _needs_grant(viewer, event.kind) else event


def _is_denied(viewer: Caller, kind: str, title: str) -> bool:
    if kind in _SESSIONS:
        return ruling(viewer.profiles, named_target("agent", title)).verdict == "deny"
    return kind == _SERVER and denies_server(viewer.profiles, title)


def _needs_grant(viewer: Caller, kind: str) -> bool:
    """Only the sessions worker knows grants, so a session's name, folder and words are to be had only from it."""
    return kind in _SESSIONS and viewer.role != "owner"

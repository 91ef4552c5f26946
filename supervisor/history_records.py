"""Which requests belong in the history, and what the supervisor can say of them from their headers alone."""

import os
import time

from ..bus import codec, errors
from ..bus.contracts import history, toolspec
from ..bus.contracts.history import Kind, Record
from ..bus.contracts.history_feed import CLIPPED_AT, Details
from ..bus.outcomes import Outcome, outcome_of
from ..bus.rules import KINDS
from ..bus.wire import Frames, Request
from .core.instructions import Announce, Ended, Ruled, RulingKind

# What a ruling makes of the approval, and of the request that needs it.
_RULINGS: dict[RulingKind, tuple[Outcome, Outcome]] = {
    "denied": ("denied", "denied"),
    "asked": ("waiting", "waiting"),
    "approved": ("approved", "queued"),
    "refused": ("refused", "denied"),
    "expired": ("expired", "denied"),
    "withdrawn": ("withdrawn", "cancelled"),
}


def kind_of(request: Request) -> Kind | None:
    """None for what only looks, waits or looks up."""
    return next((kind for kind in history.KINDS if kind == request.changes), None)


def approval_id(request: Request) -> str:
    """A worker's question is nothing but an approval. Any other request has one under it."""
    return f"{request.serial}a" if request.route else request.serial


def of_request(request: Request, frames: Frames, kind: Kind, outcome: Outcome, age: float) -> Record:
    caller, ticket = request.caller, request.ticket
    return Record(
        id=request.serial,
        time=time.time() - age,
        kind=kind,
        caller=caller.label,
        session=caller.session or None,
        parent=request.cause or None,
        target=request.target or (request.op if kind == "command" else ""),
        outcome=outcome,
        bytes_in=len(frames[1]) if len(frames) > 1 else None,
        request_id=ticket.id if ticket and ticket.keep else None,
    )


def details_of(request: Request, frames: Frames, reason: str = "") -> Details:
    route = request.route
    is_relayed = route is not None and route.kind == "mcp"
    # Any other blob is input, such as the text that a pipe is to redact, and only its size is kept.
    wanted = frames[1:2] if is_relayed else frames[:1]
    return Details(
        route.kind if route else "",
        request.op,
        [frame[:CLIPPED_AT] for frame in wanted],
        codec.to_bytes(reason)[:CLIPPED_AT],
        launch=route.config if route and is_relayed else b"",
        context=request.context,
    )


def of_end(end: Ended, kind: Kind) -> tuple[Record, Details]:
    error, memo = end.error, end.memo
    code = error.code if error else memo and memo.code
    outcome = "replayed" if end.replayed else outcome_of(code)
    record = of_request(end.request, end.frames, kind, outcome, end.seconds)
    record.code, record.duration_ms = code, round(end.seconds * 1000, 3)
    details = details_of(end.request, end.frames, error.message if error else memo.reason if memo else "")
    if end.result and (len(end.result) > 1 or end.request.op == toolspec.CALL.name):
        record.bytes_out = len(end.result[-1])
        if code and not details.reason:
            details.result = end.result[-1][:CLIPPED_AT]
    if memo:
        record.target, record.refs = memo.target or record.target, list(memo.refs)
        if memo.sizes:
            record.bytes_in, record.bytes_out = memo.sizes
    return record, details


def of_ruling(ruled: Ruled, age: float) -> list[tuple[Record, Details]]:
    request, frames = ruled.request, ruled.frames
    of_approval, of_asker = _RULINGS[ruled.kind]
    records: list[Record] = []
    if request.route or ruled.kind == "denied":
        kind = kind_of(request) or _kind_by_target(request.target)
        # Nothing will say how one ends that is not recorded when it is simply let through.
        if kind_of(request) or of_asker not in ("waiting", "queued"):
            records.append(record := of_request(request, frames, kind, of_asker, age))
            record.code = {"denied": errors.DENIED, "cancelled": errors.CANCELLED}.get(of_asker)
    if ruled.kind != "denied":
        records.append(approval := of_request(request, frames, "approval", of_approval, age))
        if kind_of(request):
            approval.parent = request.serial
        approval.id, approval.bytes_in = approval_id(request), None
    for record in records:
        if record.outcome not in ("waiting", "queued"):
            record.duration_ms = round(age * 1000, 3)
    return [(record, details_of(request, frames, ruled.reason)) for record in records]


def _kind_by_target(target: str) -> Kind:
    kinds: dict[str, Kind] = dict(zip(KINDS, ("pipe", "fifo", "session", "job"), strict=True))
    for prefix, kind in kinds.items():
        if target.startswith(prefix):
            return kind
    return "tool" if target else "command"


def of_failure(change: Announce, launch: bytes) -> tuple[Record, Details]:
    record = _own("worker", time.time(), "failed")
    record.target, record.code = change.name, errors.WORKER_FAILED
    return record, Details(reason=codec.to_bytes(change.reason)[:CLIPPED_AT], launch=launch)


def of_loss(since: float, count: int) -> Record:
    record = _own("gap", since, "unknown")
    record.duration_ms = round((time.time() - since) * 1000, 3)
    record.reason = (
        f"{count:,} records were dropped, as the history was not taking them. See `pipeyard logs history`."
    )
    return record


def _own(kind: Kind, when: float, outcome: Outcome) -> Record:
    return Record(id=f"{kind}-{os.urandom(5).hex()}", time=when, kind=kind, outcome=outcome)

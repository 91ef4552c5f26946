"""Completes a record from the payloads that the supervisor passed on unread. Declarations say what is kept."""

from ...bus import codec
from ...bus.arguments import declared
from ...bus.codec import Json, as_object
from ...bus.contracts import approvals, history, mcp, toolspec
from ...bus.contracts.catalog import OPERATIONS, TOOLS
from ...bus.contracts.history import Record
from ...bus.contracts.history_feed import Details
from ...bus.rules import named_target
from .masking import Masker, Secrets

_NO_DETAILS = "Its arguments and the reason were lost before the history had them."


def describe(record: Record, details: Details | None, secrets: Secrets, *, keep_arguments: bool) -> None:
    if details:
        record.reason = codec.to_unicode(details.reason)[0]
        _read_request(record, details, secrets.parse(details.request[0]) if details.request else {})
        if details.result and not record.reason:
            record.reason = _failure_in(secrets.parse(details.result))
    elif record.failed and not record.reason:
        record.reason = _NO_DETAILS
    if not record.target and record.kind != "gap":
        record.target = record.kind
    if record.kind in ("handoff", "send") and not record.sender:
        record.sender = record.caller
    mask = Masker(secrets)
    # Arguments that are not to be kept are secrets to the reason, which may quote them.
    arguments = mask.arguments(record.arguments, secret=not keep_arguments) if record.arguments else None
    record.arguments = arguments if keep_arguments else None
    record.task = mask.text(record.task) if record.task and keep_arguments else None
    record.reason = record.reason and mask.reason(record.reason)
    record.caller, record.target = mask.name(record.caller), mask.name(record.target)
    record.sender = record.sender and mask.name(record.sender)
    record.receiver = record.receiver and mask.name(record.receiver)
    record.request_id = record.request_id and mask.name(record.request_id)


def _read_request(record: Record, details: Details, body: Json) -> None:
    own = "" if details.service else details.op  # of the supervisor
    if details.service == "mcp":
        record.arguments = body.get("arguments") if details.op.startswith("tools/call:") else body
    elif own == history.ADD.name:
        added = as_object(body.get("record"))
        record.reason, record.task = _text(added.get("reason")) or "", _text(added.get("task"))
        record.arguments = added.get("arguments")
    elif own in (history.TRIED.name, approvals.ADMIT.name):
        record.arguments = body.get("arguments")
    elif details.op == toolspec.CALL.name:
        name = _text(body.get("name")) or ""
        _read_arguments(record, name, TOOLS.get(name, object), as_object(body.get("arguments")))
        if record.kind != "script":
            record.target = record.target or f"pipeyard.{name}"
    else:
        op = OPERATIONS.get(details.op)
        _read_arguments(record, details.op.rpartition(".")[2], op.request if op else object, body)


def _read_arguments(record: Record, action: str, kind: type, given: Json) -> None:
    roles = {argument.key: argument.traits.role for argument in declared(kind)}
    record.arguments = {"action": action} if record.kind in ("session", "fifo", "job") else {}
    for key, value in given.items():
        match roles.get(key, "plain"):
            case "subject" if name := _text(value):
                record.target = record.target or named_target(
                    record.kind if record.kind in ("fifo", "job") else "agent", name
                )
            case "sender":
                record.sender = _text(value)
            case "receiver":
                record.receiver = _text(value)
            case _ if key in ("task", "request_id"):
                setattr(record, key, getattr(record, key) or _text(value))
            case "plain" if value not in (None, {}):
                record.arguments[key] = value
            case _:
                pass
    if record.kind == "send":
        record.receiver = record.target.removeprefix("agent:") or None
        record.sender = _text(as_object(record.arguments.pop("handoff", None)).get("sender"))


def _failure_in(result: Json) -> str:
    if "code" in result and "message" in result:
        return f"The server answered error {result['code']}: {result['message']}"
    return mcp.text_of(result) or ""


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None

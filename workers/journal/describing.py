"""Completes a record from the payloads that the supervisor passed on unread."""

from ...bus import codec, errors
from ...bus.codec import Json, as_object
from ...bus.contracts import approvals, journal, mcp, pipe, toolspec, turns
from ...bus.contracts.journal import Kind, Record
from ...bus.contracts.journal_feed import Details
from ...bus.rules import named_target
from .masking import Masker, Secrets

# How a request travels, which says nothing of what was asked.
_PLUMBING = {
    "context",
    "nonce",
    "token",
    "pid",
    "spooled",
    "keep",
    "request_id",
    "no_text",
    "lenient",
    "handoff",
}
# A pipe may be there to redact its input, so of that only the size is kept.
_INPUTS = {"input_text", "output", "stdin"}
_KINDS_OF_TOOLS: dict[str, Kind] = {
    pipe.PipeRun.tool: "pipe",
    pipe.PipeRunDynamic.tool: "pipe",
    pipe.PipeReadFile.tool: "pipe",
    pipe.PipeAgentHandoff.tool: "handoff",
    turns.AgentSend.tool: "send",
    turns.AgentCreate.tool: "session",
    turns.AgentStop.tool: "session",
}
_NO_DETAILS = "Its arguments and the reason were lost before the journal had them."


def describe(record: Record, details: Details | None, secrets: Secrets, *, keep_arguments: bool) -> None:
    if details:
        record.reason = codec.to_unicode(details.reason)[0]
        _read_request(record, details, secrets.parse(details.request[0]) if details.request else {})
        if details.result and not record.reason:
            _read_failure(record, details, secrets.parse(details.result))
    elif record.failed and not record.reason:
        record.reason = _NO_DETAILS
    if not record.target and record.kind != "gap":
        record.target = (details.op if details and record.kind == "command" else "") or record.kind
    if record.kind in ("handoff", "send") and not record.sender:
        record.sender = record.caller
    mask = Masker(secrets)
    arguments = mask.arguments(record.arguments) if record.arguments else None
    record.arguments = arguments if keep_arguments else None
    record.task = mask.text(record.task) if record.task and keep_arguments else None
    record.reason = record.reason and mask.text(record.reason)
    record.caller, record.target = mask.name(record.caller), mask.name(record.target)
    record.sender = record.sender and mask.name(record.sender)
    record.receiver = record.receiver and mask.name(record.receiver)
    record.request_id = record.request_id and mask.name(record.request_id)


def _read_request(record: Record, details: Details, body: Json) -> None:
    if details.service == "mcp":
        record.arguments = body.get("arguments") if details.op.startswith("tools/call:") else body
    elif not details.service and details.op == journal.ADD.name:
        added = as_object(body.get("record"))
        record.reason, record.task = _text(added, "reason") or "", _text(added, "task")
        record.arguments = added.get("arguments")
    elif not details.service and details.op == approvals.ADMIT.name:
        record.arguments = body.get("arguments")
    elif details.op == toolspec.CALL.name:
        _read_own_tool(record, body)
    else:
        record.request_id = record.request_id or _text(body, "request_id")
        if details.op == pipe.RUN.name and body.get("handoff") and record.kind == "pipe":
            record.kind = "handoff"
            record.sender, record.receiver = _text(body, "agent"), _text(body, "deliver_to")
            body = _without(body, {"tool", "agent", "deliver_to"})
        elif record.kind == "send" and (handoff := as_object(body.get("handoff"))):
            record.sender, record.refs = _text(handoff, "sender"), [str(handoff.get("ref"))]
            body = _without(body, {"text"})  # which the reference stands for
        _read_own(record, body, _text(body, "session") or _text(body, "session_id") or _text(body, "name"))
        if record.kind == "session":
            record.arguments = {"action": details.op} | record.arguments


def _read_own_tool(record: Record, call: Json) -> None:
    name, arguments = _text(call, "name") or "", as_object(call.get("arguments"))
    record.request_id = record.request_id or _text(call, "request_id")
    if record.kind == "tool":
        record.kind = _KINDS_OF_TOOLS.get(name, "tool")
    if record.kind == "handoff":
        record.sender, record.receiver = _text(arguments, "from_agent"), _text(arguments, "to_agent")
        arguments = _without(arguments, {"from_agent", "to_agent"})
    _read_own(record, arguments, _text(arguments, "name"))
    if record.kind != "script":
        record.target = record.target or f"pipeyard.{name}"
    if record.kind in ("fifo", "session"):  # their messages are input, as at the shell
        record.arguments = {"action": name} | _without(record.arguments, {"text"})


def _read_own(record: Record, arguments: Json, name: str | None) -> None:
    """`name` is that of the session or the FIFO, if the request is for one."""
    record.task = _text(arguments, "task")
    record.arguments = _without(arguments, {"task", *_PLUMBING, *_INPUTS})
    record.arguments = {key: value for key, value in record.arguments.items() if value != {}}
    if name and record.kind in ("send", "session", "fifo"):
        record.target = record.target or named_target("fifo" if record.kind == "fifo" else "agent", name)
        record.arguments = _without(record.arguments, {"session", "session_id", "name"})
    if record.kind == "send":
        record.receiver = record.target.removeprefix("agent:") if name else None


def _read_failure(record: Record, details: Details, result: Json) -> None:
    """A receipt does not say whether its result was an error, so that of a replay is looked at here."""
    if details.service != "mcp" and details.op != toolspec.CALL.name:
        return
    if result.get("isError"):
        record.code, record.reason = record.code or errors.TOOL_FAILED, mcp.text_of(result) or ""
    elif "code" in result and "message" in result:
        record.code = record.code or errors.TOOL_FAILED
        record.reason = f"The server answered error {result['code']}: {result['message']}"
    elif record.code:
        record.reason = mcp.text_of(result) or ""


def _text(body: Json, key: str) -> str | None:
    return value if isinstance(value := body.get(key), str) and value else None


def _without(body: Json, keys: set[str]) -> Json:
    return {key: value for key, value in body.items() if key not in keys and value is not None}

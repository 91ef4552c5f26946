"""The first release's op `command`, turned into the operations that have taken its place."""

from typing import Any

import msgspec

from ...bus import errors
from ...bus.aclient import AsyncClient
from ...bus.codec import Json
from ...bus.contracts import onboard, sessions
from ...bus.errors import Fault
from ...bus.operation import Operation
from ..lib.runtime import Job

_OPERATIONS: dict[str, Operation[Any, Any, Any]] = {
    "list": sessions.LIST,
    "read": sessions.READ,
    "send": sessions.PROMPT,
    "stop": sessions.STOP,
    "bash": sessions.BASH,
    "create": sessions.CREATE,
    "delete": sessions.DELETE,
    "restore": sessions.RESTORE,
    "trash": sessions.TRASH,
    "locate": sessions.LOCATE,
    "release": sessions.RELEASE,
    "reset": sessions.RESET,
    "install": onboard.PI_EXTENSION,
}


async def perform(bus: AsyncClient, command: sessions.PiCommand, job: Job) -> Json:
    if not (op := _OPERATIONS.get(command.name)):
        raise errors.unknown("operation", command.name, _OPERATIONS)
    given = {key: value for key, value in command.arguments.items() if value is not None}
    fields = {"mode": "native", "session_id": given.get("folder_id") or given.get("target"), **given}
    fields |= {"arguments": given, "request_id": command.request_id or None, "wait": command.wait}
    try:
        request = msgspec.convert(fields | {"context": msgspec.to_builtins(command.context)}, op.request)
    except msgspec.ValidationError as error:
        raise Fault(errors.INVALID_ARGUMENT, f"{error}; correct the arguments.", untouched=True) from None
    reply = (await bus.ask(op(request, timeout=job.remaining))).json()
    return {"changes": reply} if op is onboard.PI_EXTENSION else reply

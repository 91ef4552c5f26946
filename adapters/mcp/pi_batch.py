"""The `batch` tool: checked as a whole, then run side by side, and in order on any one session."""

import asyncio
from collections.abc import Awaitable, Callable

from ...bus import errors
from ...bus.codec import Json, as_list, as_object, is_object, to_json
from ...bus.contracts import pi_tools
from ...bus.contracts.pi_text import units
from ...bus.contracts.pi_tools import CreateArgs, DeleteArgs, ReadArgs, SendArgs, SessionTool
from ...bus.errors import Fault

MAX_INPUT_CHARS = 200_000
MAX_RESPONSE_CHARS = 65_536
_KINDS = {"read": ReadArgs, "send": SendArgs, "create": CreateArgs, "delete": DeleteArgs}


class _Rejected(Exception):
    def __init__(self, code: str, items: list[int], message: str) -> None:
        self.error = {"code": code, "items": items, "message": f"{message} Nothing ran."}


async def run(given: Json, perform: Callable[[SessionTool], Awaitable[object]]) -> Json:
    try:
        steps = _preflight(given)
    except _Rejected as rejected:
        return {"status": "rejected", "error": rejected.error, "results": []}
    results: list[Json] = [{"index": at, "op": step.operation()} for at, step in enumerate(steps)]
    lanes: dict[str, list[int]] = {}
    for at, step in enumerate(steps):
        lanes.setdefault(getattr(step, "session_id", ""), []).append(at)

    async def follow(lane: list[int]) -> None:
        for at in lane:
            try:
                results[at]["result"] = await perform(steps[at])
            except Fault as fault:
                results[at]["error"] = {"code": fault.code, "message": fault.message}

    await asyncio.gather(*map(follow, lanes.values()))
    _fit(results)
    return {"status": "processed", "response_max_chars": MAX_RESPONSE_CHARS, "results": results}


def _preflight(given: Json) -> list[SessionTool]:
    operations = as_list(given.get("operations"))
    if not 1 <= len(operations) <= 10 or len(given) > 1:
        raise _Rejected(
            errors.INVALID_BATCH, [], "A batch takes only operations, a list of 1 to 10 {op, args}."
        )
    if units(to_json(operations)) > MAX_INPUT_CHARS:
        raise _Rejected(
            errors.BATCH_INPUT_TOO_LARGE, [], f"The batch is over {MAX_INPUT_CHARS:,} characters; split it."
        )
    steps: list[SessionTool] = []
    problems: dict[int, str] = {}
    for at, operation in enumerate(map(as_object, operations)):
        kind, args = _KINDS.get(str(operation.get("op"))), operation.get("args")
        if not kind or not is_object(args) or len(operation) > 2:
            problems[at] = f"Expected {{op, args}}, where op is one of {', '.join(_KINDS)}."
            continue
        try:
            steps.append(pi_tools.parse(kind, args))
        except Fault as fault:
            problems[at] = fault.message
    if problems:
        raise _Rejected(
            errors.INVALID_BATCH, [*problems], " ".join(f"Item {at}: {p}" for at, p in problems.items())
        )
    _check_pairs(steps)
    return steps


def _check_pairs(steps: list[SessionTool]) -> None:
    for at, step in enumerate(steps):
        for other_at, other in enumerate(steps):
            pair = sorted((at, other_at))
            if step != other and getattr(step, "request_id", at) == getattr(other, "request_id", other_at):
                raise _Rejected(errors.REQUEST_ID_CONFLICT, pair, "Two different items have one request ID.")
            clash = isinstance(other, SendArgs) or (isinstance(other, ReadArgs) and other_at > at)
            if clash and isinstance(step, DeleteArgs) and getattr(other, "session_id", "") == step.session_id:
                message = "A session that the batch deletes cannot also be sent to, or be read afterwards."
                raise _Rejected(errors.DELETE_CONFLICT, pair, message)


def _fit(results: list[Json]) -> None:
    """Receipts get the room first: they say what has happened."""
    room = MAX_RESPONSE_CHARS - 200 * len(results)
    for item in sorted(results, key=lambda item: item["op"] == "read"):
        if (size := units(to_json(item))) <= room or "result" not in item:
            room -= size
        else:
            del item["result"]
            retry = "READ_SEPARATELY" if item["op"] == "read" else "SAME_REQUEST_ID"
            item["error"] = {"code": errors.BATCH_RESULT_OMITTED, "retry": retry}

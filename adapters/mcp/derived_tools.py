"""The tools that are derived from operations, and the `agent_*` tools that take several, in words for a model."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import structs

from ...bus import codec
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import agents, catalog, mcp, procedures, toolspec
from ...bus.contracts.agents import AgentRead, AgentSend, AgentWait, Turn
from ...bus.contracts.toolspec import Tool
from ...bus.operation import Bus, Note
from .exchange import Exchange

_MESSAGE_CHARACTERS = 4000  # of each message that `agent_read` shows


async def call(
    bus: Bus, context: Context, exchange: Exchange, tool: Tool, arguments: Json, request_id: str | None
) -> Json:
    if tool.operation:
        op = catalog.OPERATIONS[tool.operation]
        fields = structs.asdict(toolspec.parsed(tool.name, toolspec.arguments_of_tool(op), arguments))
        fields.pop("request_id", None)
        request_id, timeout = request_id if op.takes_id else None, min(op.timeout, exchange.timeout)
        reply = await procedures.perform(
            bus, op, op.request(**fields), context, request_id=request_id, timeout=timeout
        )
        return _RENDERERS.get(op.name, result_of)(reply.value)

    progress = mcp.progress_through(
        lambda message: exchange.on_note(Note([codec.dumps(message)], bytes, lambda _: None))
    )
    timeout = min(tool.timeout, exchange.timeout)
    match toolspec.parsed(tool.name, catalog.TOOLS[tool.name], arguments):
        case AgentSend() as send:
            turn = await procedures.send_prompt(
                bus,
                context,
                send.name,
                send.text,
                steer=send.steer,
                command=send.command,
                request_id=request_id,
                timeout=timeout,
            )
            if send.wait:
                turn = await procedures.await_turn(bus, context, turn.id, timeout=timeout, progress=progress)
                return result_of(_summary(turn), failed=turn.state != "done")
            notices = [*turn.notices, *turn.warnings_for_sender()]
            summary = {"turn": turn.id, "name": turn.session, "state": turn.state, "notices": notices}
            return result_of(summary, failed=not turn.is_open and turn.state != "done")
        case AgentWait() as wait:
            order = agents.WAIT(
                agents.Wait(wait.names, wait.any),
                context,
                timeout=min(timeout, wait.timeout_ + agents.REPLY_SECONDS),
            )
            rested = (await bus.ask(order, lambda note: progress(note.value))).value
            told = [_summary(r.turn) if r.turn else {"name": r.session, "state": "idle"} for r in rested]
            return result_of({"agents": told}, failed=any(r.failure() for r in rested))
        case read:
            assert isinstance(read, AgentRead)
            stories = (await bus.ask(agents.READ(agents.Reading(read.name, read.limit), context))).value
            text = "\n\n".join(story.text(_MESSAGE_CHARACTERS) for story in stories)
            return mcp.text_result(text or "It has had no turn yet.")


def result_of(value: object, *, failed: bool = False) -> Json:
    plain = msgspec.to_builtins(value)
    structured = plain if codec.is_object(plain) else {"result": plain}
    return mcp.text_result(codec.to_json(structured), error=failed) | {"structuredContent": structured}


def _summary(turn: Turn) -> Json:
    """A text that is not a whole answer does not stand under that name."""
    failure, text = turn.failure(), "answer" if turn.state == "done" else "partial_answer"
    more = {"error": failure and str(failure), "cause": turn.cause, "hold": turn.hold, "until": turn.until}
    more |= {text: turn.answer, "notices": turn.notices}
    return {"turn": turn.id, "name": turn.session, "state": turn.state} | {
        k: v for k, v in more.items() if v or k == "answer"
    }


def _stopped(taken: agents.Withdrawal) -> Json:
    told = {
        "stopped": list(map(_summary, taken.stopped)),
        "withdrawn": [turn.text for turn in taken.withdrawn],
    } | ({"background": taken.background} if taken.background else {})
    return result_of(told, failed=any(turn.is_open for turn in taken.stopped))


_RENDERERS: dict[str, Callable[[Any], Json]] = {
    agents.STOP.name: _stopped,
    agents.DELETE.name: lambda gone: result_of(
        {"withdrawn": [turn.text for turn in gone.withdrawn], "notices": gone.notices}
    ),
    agents.LIST.name: lambda listed: result_of({"agents": listed}),
}

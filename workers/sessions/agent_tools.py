"""The `agent_*` tools: the same operations as the CLI's, in words for a model."""

import msgspec

from ...bus.codec import Json
from ...bus.contracts import mcp, turns
from ...bus.contracts.toolspec import Arguments, ToolCall
from ...bus.contracts.turns import Turn
from ..lib.runtime import Job, ToolHandler, as_json
from .access import Access, Archive
from .roster import Roster
from .stories import Stories
from .turn_operations import Turns

_MESSAGE_CHARACTERS = 4000  # of each message that `agent_read` shows


class AgentTools:
    def __init__(self, archive: Archive, roster: Roster, turns: Turns, stories: Stories) -> None:
        self._archive, self._roster, self._turns, self._stories = archive, roster, turns, stories

    def handlers(self) -> dict[type[Arguments], ToolHandler]:
        return {
            turns.AgentCreate: self._create,
            turns.AgentSend: self._send,
            turns.AgentWait: self._wait,
            turns.AgentRead: self._read,
            turns.AgentStop: self._stop,
            turns.AgentList: self._list,
        }

    def _access(self, call: ToolCall, job: Job) -> Access:
        return Access(self._archive, call.context, job.deadline)

    async def _create(self, given: turns.AgentCreate, call: ToolCall, job: Job) -> Json:
        wish = turns.Create(
            context=call.context,
            name=given.name,
            kind=given.kind_,
            model=given.model,
            folder=given.dir,
            worktree=given.worktree,
            request_id=call.request_id,
            nonce=call.nonce,
        )
        return _result(await self._roster.create(self._access(call, job), wish))

    async def _send(self, given: turns.AgentSend, call: ToolCall, job: Job) -> Json:
        access = self._access(call, job)
        wish = turns.Submit(
            context=call.context,
            session=given.name,
            text=given.text,
            steer=given.steer,
            request_id=call.request_id,
            nonce=call.nonce,
        )
        record = await self._turns.submit(access, wish)
        if not given.wait:
            turn = record.turn  # without its answer, which needs the grant `read`
            summary = {"turn": turn.id, "name": turn.session, "state": turn.state, "notices": turn.notices}
            return _result(summary, failed=not turn.is_open and turn.state != "done")
        await self._turns.await_end(access, record, mcp.progress_through(job.note))
        return _result(_summary(record.turn), failed=record.turn.state != "done")

    async def _wait(self, given: turns.AgentWait, call: ToolCall, job: Job) -> Json:
        wish = turns.Wait(call.context, given.names, given.any)
        rested = await self._turns.wait(
            self._access(call, job), wish, mcp.progress_through(job.note), given.timeout_
        )
        agents = [_summary(r.turn) if r.turn else {"name": r.session, "state": "idle"} for r in rested]
        return _result({"agents": agents}, failed=any(r.turn and r.turn.state != "done" for r in rested))

    async def _read(self, given: turns.AgentRead, call: ToolCall, job: Job) -> str:
        stories = await self._stories.read(
            self._access(call, job), turns.Reading(call.context, given.name, given.limit)
        )
        return "\n\n".join(story.text(_MESSAGE_CHARACTERS) for story in stories) or "It has had no turn yet."

    async def _stop(self, given: turns.AgentStop, call: ToolCall, job: Job) -> Json:
        taken = await self._turns.stop(self._access(call, job), given.name)
        told = {"stopped": list(map(_summary, taken.stopped)), "withdrawn": [t.text for t in taken.withdrawn]}
        return _result(told, failed=any(turn.is_open for turn in taken.stopped))

    async def _list(self, _: turns.AgentList, call: ToolCall, job: Job) -> Json:
        return _result(
            {"agents": await self._roster.list(self._access(call, job), turns.AgentsQuery(call.context))}
        )


def _summary(turn: Turn) -> Json:
    """A text that is not a whole answer does not stand under that name."""
    failure, text = turn.failure(), "answer" if turn.state == "done" else "partial_answer"
    more = {"error": failure and str(failure), text: turn.answer, "notices": turn.notices}
    return {"turn": turn.id, "name": turn.session, "state": turn.state} | {
        k: v for k, v in more.items() if v or k == "answer"
    }


def _result(value: object, *, failed: bool = False) -> Json:
    return mcp.text_result(as_json(value), error=failed) | {"structuredContent": msgspec.to_builtins(value)}

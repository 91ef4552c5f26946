"""Named agent sessions and their turns. `name` may also be a session's ID, or the beginning of that."""

from msgspec import Struct

from ...bus.arguments import RequestId, Timeout
from ...bus.contracts import agents, procedures
from ...bus.contracts.agents import Turn
from .requester import Requester, offered


class Answer(Struct):
    """What an agent said at the end of a turn that it finished."""

    text: str
    turn: Turn

    @classmethod
    def of(cls, turn: Turn) -> "Answer":
        if failure := turn.failure():
            raise failure
        return cls(turn.answer, turn)


@offered("agents.send")
async def send(
    requester: Requester,
    name: str,
    text: str | None = None,
    *,
    steer: bool = False,
    command: bool = False,
    request_id: RequestId = None,
) -> Turn:
    """Put a prompt in a session's inbox, on disk. With a request ID and no text, come back to that turn."""
    turn = await _queue(requester, name, text, steer, command, request_id)
    for warning in turn.warnings_for_sender():
        requester.say(warning)
    return turn


async def _queue(
    requester: Requester, name: str, text: str | None, steer: bool, command: bool, request_id: str | None
) -> Turn:
    turn = await procedures.send_prompt(
        requester.bus, requester.context, name, text, steer=steer, command=command, request_id=request_id
    )
    for notice in turn.notices:
        requester.say(notice)
    return turn


@offered("agents.ask")
async def ask(
    requester: Requester,
    name: str,
    text: str | None = None,
    *,
    steer: bool = False,
    command: bool = False,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Answer:
    """Send a prompt, and wait for its answer. A turn that is not done, or is held, is an error."""
    turn = await _queue(requester, name, text, steer, command, request_id)
    return await answer(requester, turn.id, timeout=timeout)


@offered("agents.answer")
async def answer(requester: Requester, turn: str, *, timeout: Timeout = None) -> Answer:
    """Wait for the answer of the turn with this ID. After a timeout the turn goes on."""
    return Answer.of(await procedures.await_turn(requester.bus, requester.context, turn, timeout=timeout))


@offered("agents.turn")
async def turn(requester: Requester, id: str) -> Turn:
    """A turn as it is now."""
    return (await requester.ask(agents.TURN, agents.TurnQuery(id), timeout=60)).turn

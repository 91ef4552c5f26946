"""Named agent sessions and their turns. `name` may also be a session's ID, or the beginning of that."""

from typing import Annotated

from msgspec import Meta, Struct

from ...bus.contracts import flows, turns
from ...bus.contracts.turns import Agent, Deleted, Named, News, Rested, Story, Turn, Withdrawal
from .requester import Count, Requester, RequestId, Timeout

Position = Annotated[int, Meta(ge=0, le=2**53)]


class Answer(Struct):
    """What an agent said at the end of a turn that it finished."""

    text: str
    turn: Turn

    @classmethod
    def of(cls, turn: Turn) -> "Answer":
        if failure := turn.failure():
            raise failure
        return cls(turn.answer, turn)


async def create(
    asker: Requester,
    name: str,
    *,
    kind: str = "pi",
    model: str | None = None,
    worktree: str | None = None,
    folder: str | None = None,
    mode: str | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Agent:
    """Create a named session, whose agent starts with its first prompt. `worktree` is a git branch of its own."""
    wish = turns.Create(
        context=asker.context,
        name=name,
        kind=kind,
        model=model,
        mode=mode,
        folder=folder,
        worktree=worktree,
        request_id=request_id,
        nonce=turns.nonce(),
    )
    return (await asker.bus.ask(turns.CREATE(wish, timeout=timeout))).value


async def listing(asker: Requester, *, everywhere: bool = False) -> list[Agent]:
    """This repository's sessions, or all of them. This starts no agent."""
    return (await asker.bus.ask(turns.LIST(turns.AgentsQuery(asker.context, everywhere)))).value


async def send(
    asker: Requester, name: str, text: str | None = None, *, steer: bool = False, request_id: RequestId = None
) -> Turn:
    """Put a prompt in a session's inbox, on disk. With a request ID and no text, come back to that turn."""
    wish = turns.Submit(
        context=asker.context,
        session=name,
        text=text,
        steer=steer,
        request_id=request_id,
        nonce=turns.nonce(),
    )
    turn = (await asker.bus.ask(turns.SUBMIT(wish))).value
    for notice in turn.notices:
        asker.say(notice)
    return turn


async def ask(
    asker: Requester,
    name: str,
    text: str | None = None,
    *,
    steer: bool = False,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Answer:
    """Send a prompt, and wait for its answer. A turn that was cut, failed, stopped or interrupted is an error."""
    turn = await send(asker, name, text, steer=steer, request_id=request_id)
    return await answer(asker, turn.id, timeout=timeout) if turn.is_open else Answer.of(turn)


async def answer(asker: Requester, turn: str, *, timeout: Timeout = None) -> Answer:
    """Wait for the answer of the turn with this ID. After a timeout the turn goes on."""
    return Answer.of(await flows.await_turn(asker.bus, asker.context, turn, timeout=timeout))


async def turn(asker: Requester, id: str) -> Turn:
    """A turn as it is now."""
    return (await asker.bus.ask(turns.TURN(turns.TurnQuery(context=asker.context, id=id), timeout=60))).value


async def wait(
    asker: Requester,
    names: Annotated[list[str], Meta(min_length=1)],
    *,
    any: bool = False,
    timeout: Timeout = None,
) -> list[Rested]:
    """Wait until these sessions, or any one, have nothing to do. Gives each one's last turn, in whatever state."""
    return (await asker.bus.ask(turns.WAIT(turns.Wait(asker.context, names, any), timeout=timeout))).value


async def read(asker: Requester, name: str, *, limit: Count = 50) -> list[Story]:
    """A session's latest turns, oldest first, each with what the agent said and did."""
    return (await asker.bus.ask(turns.READ(turns.Reading(asker.context, name, limit)))).value


async def follow(asker: Requester, positions: dict[str, Position | None], *, timeout: Timeout = None) -> News:
    """What transcripts have gained, waiting up to 30 seconds for it. Begin with no position for each session's
    name, which stands for its running turn or else its end, and go on with the positions that come back."""
    return (await asker.bus.ask(turns.FOLLOW(turns.Follow(asker.context, positions), timeout=timeout))).value


async def stop(asker: Requester, name: str, *, request_id: RequestId = None) -> Withdrawal:
    """Stop a session's turn, and take back the prompts that were queued."""
    return (await asker.bus.ask(turns.STOP(Named(asker.context, name), request_id=request_id))).value


async def delete(asker: Requester, name: str, *, request_id: RequestId = None) -> Deleted:
    """Stop a session, and delete it. A worktree that holds uncommitted work is kept."""
    return (await asker.bus.ask(turns.DELETE(Named(asker.context, name), request_id=request_id))).value


async def grant(asker: Requester, owner_file: str | None = None) -> turns.Granted:
    """Let MCP clients and the JSON API create, drive and read sessions in this project."""
    return (await asker.bus.ask(turns.GRANT(turns.Grant(asker.context, owner_file)))).value

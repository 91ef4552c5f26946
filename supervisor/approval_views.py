"""The outside of approvals: how they are shown, who is notified, and the file of those that stand."""

import asyncio
import os
import time
from collections.abc import Callable

from ..bus import codec, errors, wire
from ..bus.aclient import AsyncClient
from ..bus.codec import as_list, as_object, is_list, is_object
from ..bus.contracts import approvals
from ..bus.contracts.approvals import Approval, Standing
from ..bus.errors import Fault
from ..bus.system import paths
from ..bus.system.spool import spool_path
from .core.approvals import Asked

_LONGEST_TEXT = 4000  # of one argument, unless the approval is asked for by its ID
_PLUMBING = ("pid", "spooled")  # fields that say nothing of what will be done


def show(now: float, waiting: list[Asked], *, whole: bool = False) -> asyncio.Future[list[Approval]]:
    """As they are at this moment. Their frames may be large, and are read off the loop."""
    epoch = time.time() - now
    deadlines = [max(asked.waiters.values()) for asked in waiting]

    def shown(asked: Asked, deadline: float) -> Approval:
        question = asked.question
        texts = [_arguments_of(asked), question.command, question.diff]
        arguments, command, diff = brief = texts if whole else as_list(_shortened(texts))
        return Approval(
            id=asked.id,
            kind=question.kind,
            caller=asked.caller,
            session=asked.session,
            target=question.target,
            arguments=arguments,
            command=str(command),
            paths=question.paths,
            diff=str(diff),
            reason=question.reason,
            folder=question.folder,
            asked_at=round(epoch + asked.arrived, 3),
            expires_at=round(epoch + deadline, 3),
            choices=question.choices,
            needs_answer=question.needs_answer,
            default=question.default,
            always=asked.always,
            shortened=brief != texts,
        )

    return asyncio.get_running_loop().run_in_executor(None, lambda: list(map(shown, waiting, deadlines)))


def _arguments_of(asked: Asked) -> object:
    """Read from the frames that will be dispatched."""
    request, frames = asked.request, asked.frames
    if not request.route:
        return asked.question.arguments
    try:
        if request.route.kind == "mcp":
            params = as_object(codec.loads(frames[1]))
            return params.get("arguments", {}) if request.op.startswith("tools/call:") else params
        body = as_object(codec.loads(frames[0]))
    except (ValueError, IndexError):
        return [frame.decode(errors="backslashreplace") for frame in frames[1:]]
    if request.op == "tool":
        return body.get("arguments")
    shown = {key: value for key, value in body.items() if key not in _PLUMBING}
    if name := body.get("spooled"):
        return shown | {"input_file": spool_path(name)}
    return shown | ({"input": frames[1].decode(errors="backslashreplace")} if len(frames) > 1 else {})


def _shortened(value: object, depth: int = 0) -> object:
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}…"
    if depth > 20:
        return "…"
    if is_object(value):
        return {key: _shortened(member, depth + 1) for key, member in list(value.items())[:200]}
    return [_shortened(item, depth + 1) for item in as_list(value)[:200]] if is_list(value) else value


async def notify(now: float, asked: Asked, say: Callable[[str], None]) -> None:
    """The directory worker knows the `notify` command, and runs it."""
    if not asked.waiters:
        return
    (approval,) = await show(now, [asked])
    async with AsyncClient(wire.OWNER, nested=True) as bus:
        try:
            await bus.ask(approvals.NOTIFY(approval))
        except Fault as fault:
            say(f"nobody was notified of the approval {asked.id}: {fault}")


def _standing_path() -> str:
    return paths.state_file("approved.json")


def load_standing(say: Callable[[str], None]) -> list[Standing]:
    """If they cannot be read, the owner is asked again."""
    try:
        with open(_standing_path(), "rb") as file:
            return codec.decode(file.read(), list[Standing])
    except (OSError, ValueError) as error:
        if os.path.exists(_standing_path()):
            say(f"{_standing_path()} is not used: {error}")
        return []


def save_standing(standing: list[Standing]) -> None:
    try:
        paths.write_atomically(_standing_path(), codec.dumps(standing), durable=False)
    except OSError as error:
        raise Fault(errors.STORE_FAILED, f"Cannot write {_standing_path()}: {error.strerror}.") from None

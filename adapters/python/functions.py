"""Pipeyard from Python. Each call has its own connection, so threads, event loops and forks need no care."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import TypedDict, Unpack

from ...bus import codec, errors
from ...bus.client import Client
from ...bus.context import Context
from ...bus.contracts import flows, profiles
from ...bus.contracts.pipe import Delivered, Run
from ...bus.contracts.pipe_files import forbids_fallback
from ...bus.errors import Fault
from ...bus.operation import Bus
from ...bus.origin import acting_for
from ...bus.system.spool import Spool
from ...bus.wire import OWNER

_log = logging.getLogger("pipeyard")
_LOOK_UP = "pipes.json"  # the default `config_path`, which means the usual lookup

PathLike = str | os.PathLike[str]


class HandoffWishes(TypedDict, total=False):
    task: str | None  # the receiver's instruction, and the default focus
    focus: str | None
    budget: int | None  # in characters
    verbatim: bool
    wait: bool  # return the receiver's answer instead of the receipt


class _Call:
    """What the blocking and the async form of a function share."""

    def __init__(
        self,
        text: str,
        config_path: PathLike | None,
        make: Callable[[Context], Run],
        request_id: str | None,
        timeout: float | None,
        wait: bool = False,
    ) -> None:
        if not isinstance(text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise TypeError(f"The text must be a str, not {type(text).__name__}.")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= 1e8):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        request_id = None if request_id is None else str(request_id)
        named = os.fspath(config_path) if config_path else _LOOK_UP
        self._request = make(Context.current("", None if named == _LOOK_UP else named))
        self._request.awaited = wait
        self._text, self._request_id, self._timeout, self._wait = text, request_id, timeout, wait

    def run(self) -> str:
        with Client(OWNER) as bus:
            return bus.run(self._perform)

    async def run_async(self) -> str:
        from ...bus.aclient import AsyncClient

        async with AsyncClient(OWNER) as bus:
            return await self._perform(bus)

    async def _perform(self, bus: Bus) -> str:
        self._request.context.client = bus.name
        try:
            caller = await profiles.identify(bus, OWNER, self._request.context)
        except Fault as fault:
            if fault.code == errors.NOT_FOUND:  # a mistyped profile is no reason to pass the text on
                raise
            return self._fall_back(fault)
        try:
            with acting_for(caller), Spool() as data:
                data.write(codec.to_bytes(self._text))
                ran, output = await flows.run_pipe(
                    bus,
                    self._request,
                    data,
                    request_id=self._request_id,
                    timeout=self._timeout,
                    say=lambda remark: _log.warning("%s", remark),
                )
                if ran.value.fallback:
                    _log.warning("The pipe failed, so the original text is returned. %s", ran.value.fallback)
                with output:
                    text = codec.to_text(b"".join(output.chunks())) if ran.value.changed else self._text
        except Fault as fault:
            return self._fall_back(fault)
        if not self._wait:
            return text
        delivered = codec.decode(text.encode(), Delivered)
        turn = await flows.await_receiver(bus, self._request.context, delivered, timeout=self._timeout)
        if failure := turn.failure():
            raise failure
        return turn.answer

    def _fall_back(self, fault: Fault) -> str:
        misuse = fault.code in (errors.REQUEST_ID_CONFLICT, errors.INVALID_ARGUMENT)
        no_text = self._request.handoff and self._request.agent and not self._text
        if misuse or no_text or not self._request.lenient or forbids_fallback(self._request.context):
            raise fault
        _log.warning("The pipe did not run, so the original text is returned. %s", fault)
        return self._text


def _for_pipe(
    name: str | None, tool: str, variables: Mapping[str, object] | None
) -> Callable[[Context], Run]:
    given = {str(key): str(value) for key, value in (variables or {}).items()}
    return lambda context: Run(context, name or None, tool=tool or "", vars=given, lenient=True)


def _for_handoff(
    name: str | None, sender: str | None, receiver: str | None, deliver: bool, wishes: HandoffWishes
) -> Callable[[Context], Run]:
    if unknown := wishes.keys() - HandoffWishes.__optional_keys__:
        raise TypeError(f"There is no keyword argument {min(unknown)!r}.")
    if wishes.get("wait") and not deliver:
        raise ValueError("wait goes with deliver.")

    def make(context: Context) -> Run:
        run = Run.for_handoff(
            context, name, sender, lenient=True, deliver_to=(receiver or "") if deliver else None
        )
        run.task, run.focus = wishes.get("task") or "", wishes.get("focus") or ""
        run.budget, run.verbatim = wishes.get("budget"), wishes.get("verbatim", False)
        return run

    return make


def pipe(
    text: str,
    pipe_name: str | None = None,
    tool_name: str = "",
    config_path: PathLike | None = _LOOK_UP,
    vars: Mapping[str, object] | None = None,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
) -> str:
    """Run text through the named pipe, or through the one that the mappings give for `tool_name`.

    On an error this logs why and returns the text. If the pipe says `"on_error": "fail"`, it raises Fault.
    """
    return _Call(text, config_path, _for_pipe(pipe_name, tool_name, vars), request_id, timeout).run()


async def apipe(
    text: str,
    pipe_name: str | None = None,
    tool_name: str = "",
    config_path: PathLike | None = _LOOK_UP,
    vars: Mapping[str, object] | None = None,
    *,
    request_id: str | None = None,
    timeout: float | None = None,
) -> str:
    """`pipe`, for asyncio. Cancelling it stops the pipe."""
    return await _Call(
        text, config_path, _for_pipe(pipe_name, tool_name, vars), request_id, timeout
    ).run_async()


def pipe_agent_handoff(
    output: str,
    pipe_name: str | None = None,
    from_agent: str | None = None,
    to_agent: str | None = None,
    config_path: PathLike | None = _LOOK_UP,
    *,
    deliver: bool = False,
    request_id: str | None = None,
    timeout: float | None = None,
    **wishes: Unpack[HandoffWishes],
) -> str:
    """Shorten one agent's output for the next. The mappings match `from_agent`; with none, it is distilled.

    Errors are handled as by `pipe`. With `deliver`, the text goes to `to_agent`, a session or else a
    FIFO; then a receipt is returned, as JSON, and every error is raised.
    """
    return _Call(
        output,
        config_path,
        _for_handoff(pipe_name, from_agent, to_agent, deliver, wishes),
        request_id,
        timeout,
        wishes.get("wait", False),
    ).run()


async def apipe_agent_handoff(
    output: str,
    pipe_name: str | None = None,
    from_agent: str | None = None,
    to_agent: str | None = None,
    config_path: PathLike | None = _LOOK_UP,
    *,
    deliver: bool = False,
    request_id: str | None = None,
    timeout: float | None = None,
    **wishes: Unpack[HandoffWishes],
) -> str:
    """`pipe_agent_handoff`, for asyncio."""
    return await _Call(
        output,
        config_path,
        _for_handoff(pipe_name, from_agent, to_agent, deliver, wishes),
        request_id,
        timeout,
        wishes.get("wait", False),
    ).run_async()

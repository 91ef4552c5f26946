"""Four functions that fall back on their input. Each call has its own connection, so threads and forks need no care."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TypedDict, Unpack

from ...bus import codec, errors
from ...bus.context import Context
from ...bus.contracts import procedures
from ...bus.contracts.pipe import Handoff, Run
from ...bus.contracts.pipe_files import forbids_fallback
from ...bus.errors import Fault
from ..actions import pipes
from ..actions.agents import Answer
from ..actions.requester import Requester
from .connections import AsyncConnection, BlockingConnections, PathLike, log

_LOOK_UP = "pipes.json"  # the default `config_path`, which means the usual lookup
# A mistyped profile, or a misused ID, is no reason to pass the text on.
_MISUSE = (errors.NOT_FOUND, errors.REQUEST_ID_CONFLICT, errors.INVALID_ARGUMENT)


class HandoffOptions(TypedDict, total=False):
    task: str | None  # the receiver's instruction; what it names is kept too
    focus: str | None
    budget: int | None  # in characters
    verbatim: bool
    brief: bool  # first have the sending session write a note
    wait: bool  # return the receiver's answer instead of the receipt


@dataclass
class _Call:
    """What the blocking and the async form of a function share."""

    request: Run | Handoff
    text: str
    config: PathLike | None
    request_id: str | None
    timeout: float | None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise TypeError(f"The text must be a str, not {type(self.text).__name__}.")
        self.request_id = None if self.request_id is None else str(self.request_id)
        self.config = self.config if self.config and os.fspath(self.config) != _LOOK_UP else None

    def run(self) -> str:
        with closing(BlockingConnections(None, self.config, None)) as connection:
            try:
                return connection.run(self._perform, timeout=self.timeout)
            except Fault as fault:
                return self._fall_back(fault, connection.context)

    async def run_async(self) -> str:
        with closing(AsyncConnection(None, self.config, None)) as connection:
            try:
                return await connection.run(self._perform, timeout=self.timeout)
            except Fault as fault:
                return self._fall_back(fault, connection.context)

    async def _perform(self, requester: Requester, timeout: float | None) -> str:
        request = self.request
        if isinstance(request, Run) or request.lenient:
            ran, text = await pipes.through(requester, request, self.text, self.request_id, timeout)
            if ran.value.fallback:
                log.warning("The pipe failed, so the original text is returned. %s", ran.value.fallback)
            return text if ran.value.changed else self.text
        delivered = await pipes.hand_over(requester, request, self.text, self.request_id, timeout)
        if not request.awaited:
            return codec.to_json(delivered)
        return Answer.of(
            await procedures.await_receiver(requester.bus, requester.context, delivered, timeout=timeout)
        ).text

    def _fall_back(self, fault: Fault, context: Context) -> str:
        no_text = isinstance(self.request, Handoff) and self.request.sender and not self.text
        if fault.code in _MISUSE or no_text or not self.request.lenient or forbids_fallback(context):
            raise fault
        log.warning("The pipe did not run, so the original text is returned. %s", fault)
        return self.text


def _for_pipe(name: str | None, tool: str, variables: Mapping[str, object] | None) -> Run:
    given = {str(key): str(value) for key, value in (variables or {}).items()}
    return Run(name or None, tool=tool or "", vars=given, lenient=True)


def _for_handoff(
    name: str | None, sender: str | None, to: str | None, deliver: bool, options: HandoffOptions
) -> Handoff:
    if unknown := options.keys() - HandoffOptions.__optional_keys__:
        raise TypeError(f"There is no keyword argument {min(unknown)!r}.")
    if options.get("wait") and not deliver:
        raise ValueError("wait goes with deliver.")
    handoff = Handoff(
        sender, to, options.get("task") or "", options.get("focus") or "", options.get("budget")
    )
    handoff.verbatim, handoff.awaited = options.get("verbatim", False), options.get("wait", False)
    handoff.pipe, handoff.lenient, handoff.brief = name, not deliver, options.get("brief", False)
    return handoff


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
    return _Call(_for_pipe(pipe_name, tool_name, vars), text, config_path, request_id, timeout).run()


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
        _for_pipe(pipe_name, tool_name, vars), text, config_path, request_id, timeout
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
    **options: Unpack[HandoffOptions],
) -> str:
    """Shorten one agent's output for the next. The mappings match `from_agent`; with none, it is distilled.

    Errors are handled as by `pipe`. With `deliver`, the text goes to `to_agent`, a session or else a
    FIFO; then a receipt is returned, as JSON, and every error is raised.
    """
    handoff = _for_handoff(pipe_name, from_agent, to_agent, deliver, options)
    return _Call(handoff, output, config_path, request_id, timeout).run()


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
    **options: Unpack[HandoffOptions],
) -> str:
    """`pipe_agent_handoff`, for asyncio."""
    handoff = _for_handoff(pipe_name, from_agent, to_agent, deliver, options)
    return await _Call(handoff, output, config_path, request_id, timeout).run_async()

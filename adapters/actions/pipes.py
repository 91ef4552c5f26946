"""Pipes, handoffs, originals, scripts and FIFOs: all that carries text."""

import os

from msgspec import Struct

from ...bus import codec, errors
from ...bus.arguments import Count, RequestId, Seconds, Timeout
from ...bus.codec import Json
from ...bus.contracts import fifo, pipe, procedures, script
from ...bus.contracts.pipe import Delivered, Handoff, Ran, Run
from ...bus.errors import Fault
from ...bus.operation import Response
from ...bus.system.spool import Spool
from .requester import Data, Requester, as_bytes, offered


class Output(Struct, kw_only=True):
    """In `text`, a byte that is not UTF-8 stands as a lone surrogate, so nothing is lost."""

    text: str
    replayed: bool = False  # nothing ran: this is the stored outcome of the request ID

    @property
    def data(self) -> bytes:
        return codec.to_bytes(self.text)


class Handed(Output, kw_only=True):
    """A handoff's text, and the reference by which its original can be expanded."""

    ref: str


def _spooled(request: Run | Handoff, text: Data | None) -> Spool:
    if isinstance(request, Handoff) and text is None:
        if not request.sender:
            raise Fault(
                errors.INVALID_ARGUMENT,
                "A handoff needs text, or as `sender` a session whose answer it takes.",
            )
        request.no_text = True
    data, given = b"" if text is None else as_bytes(text), Spool()
    given.write(data)
    return given


async def through(
    requester: Requester,
    request: Run | Handoff,
    text: Data | None,
    request_id: str | None,
    timeout: float | None,
) -> tuple[Response[Ran], str]:
    with _spooled(request, text) as given:
        ran, output = await procedures.run_pipe(
            requester.bus,
            request,
            requester.context,
            given,
            request_id=request_id,
            timeout=timeout,
            say=requester.say,
        )
        with output:
            return ran, codec.to_text(b"".join(output.chunks()))


async def hand_over(
    requester: Requester, request: Handoff, text: Data | None, request_id: str | None, timeout: float | None
) -> Delivered:
    with _spooled(request, text) as given:
        delivering = procedures.with_text(
            requester.bus,
            pipe.DELIVER,
            request,
            requester.context,
            given,
            request_id=request_id,
            timeout=timeout,
            say=requester.say,
        )
        return (await delivering).value


@offered("pipes.run", withheld=("manifest",))
async def run(
    requester: Requester,
    pipe: str,
    text: Data | None = None,
    *,
    vars: dict[str, str] | None = None,
    manifest: str | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Output:
    """Run text through a named pipe. Empty text runs nothing; with no text at all, the pipe runs without input."""
    request = Run(pipe, tool="api:run", vars=vars or {}, manifest=manifest, no_input=text is None)
    ran, output = await through(requester, request, text, request_id, timeout)
    return Output(text=output, replayed=ran.replayed)


@offered("pipes.run_nodes")
async def run_nodes(
    requester: Requester,
    nodes: list[Json],
    text: Data | None = None,
    *,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Output:
    """Run text through a list of nodes, as a pipe would."""
    request = Run(nodes=codec.to_json(nodes), tool="api:run-nodes", no_input=text is None)
    ran, output = await through(requester, request, text, request_id, timeout)
    return Output(text=output, replayed=ran.replayed)


@offered("handoff")
async def handoff(
    requester: Requester,
    text: Data | None = None,
    *,
    sender: str | None = None,
    task: str = "",
    focus: str = "",
    budget: Count | None = None,
    verbatim: bool = False,
    brief: bool = False,
    pipe: str | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Handed:
    """Shorten one agent's output for the next, to `budget` characters, keeping what bears on `focus` or `task`.
    With no text, `sender` is a session, and the text is its answer, or with `brief` a note that it first writes."""
    request = Handoff(sender, None, task, focus, budget, verbatim, pipe, with_ref=True, brief=brief)
    ran, output = await through(requester, request, text, request_id, timeout)
    return Handed(text=output, replayed=ran.replayed, ref=ran.value.ref)


@offered("deliver")
async def deliver(
    requester: Requester,
    to: str,
    text: Data | None = None,
    *,
    sender: str | None = None,
    task: str = "",
    focus: str = "",
    budget: Count | None = None,
    verbatim: bool = False,
    brief: bool = False,
    pipe: str | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Delivered:
    """Make a handoff, and put it in the inbox of a session, or else in a FIFO, with `task` as its instruction."""
    return await hand_over(
        requester,
        Handoff(sender, to, task, focus, budget, verbatim, pipe, brief=brief),
        text,
        request_id,
        timeout,
    )


@offered("expand")
async def expand(
    requester: Requester, ref: str, *, lines: str = "", search: str = "", pointer: str | None = None
) -> str:
    """The original of distilled text: all of it, some lines (`120-160`), a search, or a JSON pointer's value."""
    return codec.to_text(
        (await requester.bus.ask(pipe.EXPAND(pipe.Expand(ref, lines, search, pointer)))).blob
    )


@offered("sh", "python")
async def sh(
    requester: Requester,
    source: str,
    stdin: Data = "",
    *,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Output:
    """Run a script in the sandboxed shell, in which tools, pipes and FIFOs are commands."""
    order = script.RUN(
        script.Script(source), requester.context, as_bytes(stdin), request_id=request_id, timeout=timeout
    )
    done = await requester.bus.ask(order)
    if done.value:
        requester.say(done.value.rstrip())
    return Output(text=codec.to_text(done.blob), replayed=done.replayed)


@offered("fifos.put")
async def put(
    requester: Requester, name: str, text: Data, *, request_id: RequestId = None, timeout: Timeout = None
) -> fifo.Queued:
    """Leave a message in a FIFO. It is on disk when this returns."""
    order = fifo.PUT(
        fifo.FifoPut(name), requester.context, as_bytes(text), request_id=request_id, timeout=timeout
    )
    return (await requester.bus.ask(order)).value


@offered("fifos.get")
async def get(requester: Requester, name: str, *, wait: Seconds = 0, request_id: RequestId = None) -> Output:
    """Take the oldest message out of a FIFO; the error is EMPTY if none comes within `wait` seconds.
    Under a request ID, a reader that dies can ask for the same message again."""
    request = fifo.FifoGet(name, wait, os.getpid())
    message = await procedures.take_message(
        requester.bus, request, requester.context, request_id=request_id, say=requester.say
    )
    return Output(text=codec.to_text(message))

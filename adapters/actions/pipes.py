"""Pipes, handoffs, originals, scripts and FIFOs: all that carries text."""

import os

from msgspec import Struct

from ...bus import codec, errors
from ...bus.codec import Json
from ...bus.contracts import directory, fifo, flows, pipe, script
from ...bus.contracts.pipe import Delivered, Ran, Run
from ...bus.errors import Fault
from ...bus.operation import Response, check_request_id
from ...bus.system.spool import Spool
from .requester import Count, Data, Requester, RequestId, Timeout, Wait, action_of, as_bytes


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


async def _through(
    asker: Requester, request: Run, text: Data | None, request_id: str | None, timeout: float | None
) -> tuple[Response[Ran], str]:
    if request.handoff and text is None and not request.agent:
        raise Fault(
            errors.INVALID_ARGUMENT, "A handoff needs text, or as `sender` a session whose answer it takes."
        )
    with Spool() as given:
        given.write(b"" if text is None else as_bytes(text))
        ran, output = await flows.run_pipe(
            asker.bus, request, given, request_id=request_id, timeout=timeout, say=asker.say
        )
        with output:
            return ran, codec.to_text(b"".join(output.chunks()))


async def listing(asker: Requester) -> directory.Inventory:
    """The pipes, mappings and servers that are configured."""
    return (await asker.bus.ask(directory.INVENTORY(directory.Lookup(asker.context)))).value


async def run(
    asker: Requester,
    pipe: str,
    text: Data | None = None,
    *,
    vars: dict[str, str] | None = None,
    manifest: str | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Output:
    """Run text through a named pipe. Empty text runs nothing; with no text at all, the pipe runs without input."""
    request = Run(asker.context, pipe, tool="api:run", vars=vars or {}, manifest=manifest)
    request.no_input = text is None
    ran, output = await _through(asker, request, text, request_id, timeout)
    return Output(text=output, replayed=ran.replayed)


async def run_nodes(
    asker: Requester,
    nodes: list[Json],
    text: Data | None = None,
    *,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Output:
    """Run text through a list of nodes, as a pipe would."""
    request = Run(
        asker.context, nodes=codec.dumps(nodes).decode(), tool="api:run-nodes", no_input=text is None
    )
    ran, output = await _through(asker, request, text, request_id, timeout)
    return Output(text=output, replayed=ran.replayed)


async def handoff(
    asker: Requester,
    text: Data | None = None,
    *,
    sender: str | None = None,
    task: str = "",
    focus: str = "",
    budget: Count | None = None,
    verbatim: bool = False,
    pipe: str | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Handed:
    """Shorten one agent's output for the next, to `budget` characters, keeping what bears on `focus` or `task`.
    With no text, `sender` is a session, and the text is its answer."""
    request = Run.for_handoff(asker.context, pipe, sender, lenient=False)
    request.task, request.focus, request.budget, request.verbatim = task, focus, budget, verbatim
    request.no_text, request.with_ref = text is None, True
    ran, output = await _through(asker, request, text, request_id, timeout)
    return Handed(text=output, replayed=ran.replayed, ref=ran.value.ref)


async def deliver(
    asker: Requester,
    to: str,
    text: Data | None = None,
    *,
    sender: str | None = None,
    task: str = "",
    focus: str = "",
    budget: Count | None = None,
    verbatim: bool = False,
    pipe: str | None = None,
    request_id: RequestId = None,
    timeout: Timeout = None,
) -> Delivered:
    """Make a handoff, and put it in the inbox of a session, or else in a FIFO, with `task` as its instruction."""
    request = Run.for_handoff(asker.context, pipe, sender, lenient=False, deliver_to=to)
    request.task, request.focus, request.budget, request.verbatim = task, focus, budget, verbatim
    request.no_text = text is None
    _, receipt = await _through(asker, request, text, request_id, timeout)
    return codec.decode(codec.to_bytes(receipt), Delivered)


async def expand(
    asker: Requester, ref: str, *, lines: str = "", search: str = "", pointer: str | None = None
) -> str:
    """The original of distilled text: all of it, some lines (`120-160`), a search, or a JSON pointer's value."""
    return codec.to_text((await asker.bus.ask(pipe.EXPAND(pipe.Expand(ref, lines, search, pointer)))).blob)


stats = action_of(pipe.STATS, pipe.Stats, "How much text the pipes have saved.")


async def sh(
    asker: Requester, source: str, stdin: Data = "", *, request_id: RequestId = None, timeout: Timeout = None
) -> Output:
    """Run a script in the sandboxed shell, in which tools, pipes and FIFOs are commands."""
    request = script.Script(asker.context, source)
    done = await asker.bus.ask(script.RUN(request, as_bytes(stdin), request_id=request_id, timeout=timeout))
    if done.value:
        asker.say(done.value.rstrip())
    return Output(text=codec.to_text(done.blob), replayed=done.replayed)


async def fifos(asker: Requester) -> list[fifo.FifoState]:
    """This project's FIFOs."""
    return (await asker.bus.ask(fifo.LIST(fifo.FifoQuery(asker.context)))).value


async def put(
    asker: Requester, name: str, text: Data, *, request_id: RequestId = None, timeout: Timeout = None
) -> fifo.Queued:
    """Leave a message in a FIFO. It is on disk when this returns."""
    request = fifo.FifoPut(asker.context, name, fifo.fifo_token(request_id))
    return (
        await asker.bus.ask(fifo.PUT(request, as_bytes(text), request_id=request_id, timeout=timeout))
    ).value


async def get(asker: Requester, name: str, *, wait: Wait = 0, request_id: RequestId = None) -> Output:
    """Take the oldest message out of a FIFO; the error is EMPTY if none comes within `wait` seconds.
    Under a request ID, a reader that dies can ask for the same message again."""
    check_request_id(request_id)
    request = fifo.FifoGet(asker.context, name, fifo.fifo_token(request_id), wait, os.getpid())
    return Output(text=codec.to_text(await flows.take_message(asker.bus, request, say=asker.say)))

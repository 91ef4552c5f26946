"""Running a pipe from the shell or from Python: the input goes out, and the output comes back."""

import msgspec

from ..bus import codec
from ..bus.context import service
from ..bus.contracts.requests import Ran, Run
from ..bus.pending import Options, Response, ticket_for
from ..bus.system import logs
from ..bus.system.spool import Spool

ROUTE = service("pipe")
DEFAULT_TIMEOUT = 600.0


def prepare(
    request: Run, data: Spool, request_id: str | None, timeout: float | None
) -> tuple[bytes, Options]:
    """The request's blob and options. A large input travels as a file."""
    ticket = None
    if request_id is not None:
        import hashlib

        content = hashlib.sha256()
        for chunk in data.chunks():
            content.update(chunk)
        asked = msgspec.structs.replace(request, context=None, verbose=False)
        ticket = ticket_for(
            request_id, request.context.cwd, codec.loads(codec.dumps(asked)), content.digest()
        )
    request.spooled, request.keep = data.name, ticket is not None
    options: Options = {
        "timeout": timeout or DEFAULT_TIMEOUT,
        "ticket": ticket,
        "trace": logs.trace_name(request_id),
    }
    return b"" if data.name else data.read("the pipe"), options


def output_of(answer: Response, data: Spool) -> Spool:
    return answer.body(Ran).output(answer.blob, data)

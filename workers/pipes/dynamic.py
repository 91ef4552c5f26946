"""Pipes that come as JSON with the request."""

from collections.abc import Callable

from ...bus import errors
from ...bus.codec import as_list, as_object, is_list
from ...bus.errors import Fault, Refused
from ..config import guard, pipefile
from ..config.document import Document
from ..config.loader import Config
from ..config.model import Pipe
from ..config.sandbox_names import FILTERS


def parse(config: Config, text: str, say: Callable[[str], None]) -> Pipe:
    try:
        document = Document("the nodes", text)
    except Fault as fault:
        raise Refused(errors.INVALID_ARGUMENT, fault.message) from None
    if not is_list(document.value):
        raise Refused(errors.INVALID_ARGUMENT, 'The nodes must be a JSON list, like [{"cmd": "distill"}].')
    nodes = [_sandboxed(config, _with_type(config, node)) for node in as_list(document.value)]
    entry = pipefile.read_pipe(document, {"name": "dynamic", "nodes": nodes}, ())
    if not entry.pipe:
        message = " ".join(f"{problem.key}: {problem.message}" for problem in entry.problems if problem.fatal)
        raise Refused(errors.INVALID_ARGUMENT, message)
    for node in entry.pipe.nodes if config.context.model else ():
        guard.dynamic_node(config, node)
    for problem in entry.problems:
        say(f"warning: {problem.key}: {problem.message}")
    return entry.pipe


def _with_type(config: Config, node: object) -> object:
    """A bare name may be the distiller or a named pipe."""
    fields = as_object(node)
    command = fields.get("cmd")
    if "type" in fields or not isinstance(command, str):
        return fields | {"type": "mcp"} if "server" in fields and "type" not in fields else node
    if command == "distill":
        return fields | {"type": "builtin"}
    if command in config.pipes and not fields.get("args") and command not in guard.programs(config):
        return fields | {"type": "pipe"}
    return node


def _sandboxed(config: Config, node: object) -> object:
    """For a model, a filter that is not an allowed program is the sandbox's filter of that name."""
    fields = as_object(node)
    command = str(fields.get("cmd"))
    is_program = fields.get("type", "binary") == "binary"
    if config.context.model and is_program and command in FILTERS and command not in guard.programs(config):
        return fields | {"type": "builtin"}
    return node

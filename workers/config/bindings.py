"""The FIFOs that a config binds to a pipe, a tool or a session."""

from ...bus import errors
from .loader import Config
from .model import Binding


def describe(binding: Binding) -> str | None:
    """The target in words, or None unless there is exactly one."""
    tool = binding.server and binding.tool and f"{binding.server}.{binding.tool}"
    targets = [
        f"{kind} {to}"
        for kind, to in (("pipe", binding.pipe), ("tool", tool), ("session", binding.session))
        if to
    ]
    return targets[0] if len(targets) == 1 else None


def flaw(config: Config, name: str) -> str | None:
    """What is wrong with a binding, if anything."""
    bound, route = config.bindings, [name]
    if describe(binding := bound[name]) is None:
        return "It must name exactly one of: a pipe, a server and its tool, a session."
    for kind, target, known in (
        ("pipe", binding.pipe, config.pipes),
        ("server", binding.server, config.servers),
    ):
        if target and target not in known:
            return errors.unknown(kind, target, known).message
    while route[-1] in bound and route[-1] not in route[:-1]:
        route.append(bound[route[-1]].reply_to or f"{route[-1]}.out")
    return f"Its answers would go round for ever: {' to '.join(route)}." if route[-1] in route[:-1] else None

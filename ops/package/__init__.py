"""Pipeyard's Python API. Every process of ours imports this file, so the API loads on first use."""

# These imports resolve where the package is installed, not in the source tree.
# pyright: reportMissingImports=false, reportUnknownVariableType=false

TYPE_CHECKING = False  # as in `typing`, which would cost each hook its import
if TYPE_CHECKING:
    from .adapters.actions.agents import Answer
    from .adapters.actions.pipes import Handed, Output
    from .adapters.actions.servers import ToolResult
    from .adapters.python.functions import apipe, apipe_agent_handoff, pipe, pipe_agent_handoff
    from .adapters.python.yard import AsyncSession, AsyncYard, Session, Yard
    from .bus import VERSION as __version__
    from .bus.contracts.agents import Turn
    from .bus.contracts.pipe import Delivered
    from .bus.errors import Fault

__all__ = [
    "Answer",
    "AsyncSession",
    "AsyncYard",
    "Delivered",
    "Fault",
    "Handed",
    "Output",
    "Session",
    "ToolResult",
    "Turn",
    "Yard",
    "__version__",
    "apipe",
    "apipe_agent_handoff",
    "pipe",
    "pipe_agent_handoff",
]

_HOMES = {
    ".adapters.actions.agents": ("Answer",),
    ".adapters.actions.pipes": ("Handed", "Output"),
    ".adapters.actions.servers": ("ToolResult",),
    ".adapters.python.functions": ("apipe", "apipe_agent_handoff", "pipe", "pipe_agent_handoff"),
    ".adapters.python.yard": ("AsyncSession", "AsyncYard", "Session", "Yard"),
    ".bus": ("__version__",),
    ".bus.contracts.pipe": ("Delivered",),
    ".bus.contracts.agents": ("Turn",),
    ".bus.errors": ("Fault",),
}

if not TYPE_CHECKING:  # a checker that saw this would accept any name

    def __getattr__(name):
        from importlib import import_module

        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module, __name__), "VERSION" if name == "__version__" else name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

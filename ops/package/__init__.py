"""Pipeyard's Python API. Every process of ours imports this file, so the API loads on first use."""

# These imports resolve where the package is installed, not in the source tree.
# pyright: reportMissingImports=false, reportUnknownVariableType=false

TYPE_CHECKING = False  # as in `typing`, which would cost each hook its import
if TYPE_CHECKING:
    from .adapters.python.functions import apipe, apipe_agent_handoff, pipe, pipe_agent_handoff
    from .bus import VERSION as __version__
    from .bus.errors import Fault

__all__ = ["Fault", "__version__", "apipe", "apipe_agent_handoff", "pipe", "pipe_agent_handoff"]

_HOMES = {"Fault": (".bus.errors", "Fault"), "__version__": (".bus", "VERSION")}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    module, attribute = _HOMES.get(name, (".adapters.python.functions", name))
    return getattr(import_module(module, __name__), attribute)

"""Every operation and every tool of Pipeyard's own, for the surfaces that are derived from them."""

from importlib import import_module
from typing import Any

from ..operation import Operation
from .toolspec import Arguments, Tool, derive, describe

# In the order of a listing.
_WITH_TOOLS = ("directory", "fifo", "pi_tools", "agents", "jobs", "onboard", "pipe", "script")
_OTHERS = ("approvals", "history", "job_sessions", "machines", "pi_api", "profiles", "supervisor")
_MODULES = {name: import_module(f".{name}", __package__) for name in (*_WITH_TOOLS, *_OTHERS)}
_DECLARED: list[Any] = [value for module in _MODULES.values() for value in vars(module).values()]

OPERATIONS: dict[str, Operation[Any, Any, Any]] = {op.name: op for op in _DECLARED if type(op) is Operation}
# Those with a shape of their own.
TOOLS: dict[str, type[Arguments]] = {kind.tool: kind for name in _WITH_TOOLS for kind in _MODULES[name].TOOLS}


def tool_names() -> list[str]:
    return [*TOOLS, *(op.tool for op in OPERATIONS.values() if op.tool)]


def own_tools() -> list[Tool]:
    return [*map(describe, TOOLS.values()), *(derive(op) for op in OPERATIONS.values() if op.tool)]

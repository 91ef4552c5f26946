"""Every operation and every tool of Pipeyard's own, for the surfaces that are derived from them."""

from typing import Any

from ..operation import Operation
from . import (
    agents,
    approvals,
    directory,
    fifo,
    history,
    onboard,
    pi_api,
    pi_tools,
    pipe,
    profiles,
    script,
    supervisor,
)
from .toolspec import Arguments, Tool, derive, describe

_CONTRACTS = (
    agents,
    approvals,
    directory,
    fifo,
    history,
    onboard,
    pi_api,
    pipe,
    profiles,
    script,
    supervisor,
)
_DECLARED: list[Any] = [value for module in _CONTRACTS for value in vars(module).values()]

OPERATIONS: dict[str, Operation[Any, Any, Any]] = {op.name: op for op in _DECLARED if type(op) is Operation}
# Those with a shape of their own, in the order in which they are listed.
TOOLS: dict[str, type[Arguments]] = {
    kind.tool: kind
    for module in (directory, fifo, pi_tools, agents, onboard, pipe, script)
    for kind in module.TOOLS
}


def tool_names() -> list[str]:
    return [*TOOLS, *(op.tool for op in OPERATIONS.values() if op.tool)]


def own_tools() -> list[Tool]:
    return [*map(describe, TOOLS.values()), *(derive(op) for op in OPERATIONS.values() if op.tool)]

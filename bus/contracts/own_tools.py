"""Pipeyard's own MCP tools, in the order in which they are listed."""

from . import directory, fifo, onboard, pipe, script, session_tools, turns
from .toolspec import Arguments

OWN_TOOLS: list[type[Arguments]] = [
    *directory.TOOLS,
    *fifo.TOOLS,
    *session_tools.TOOLS,
    *turns.TOOLS,
    *onboard.TOOLS,
    *pipe.TOOLS,
    *script.TOOLS,
]

"""The four functions of the Python API, under their released import path."""

from .python.functions import apipe, apipe_agent_handoff, pipe, pipe_agent_handoff

__all__ = ["apipe", "apipe_agent_handoff", "pipe", "pipe_agent_handoff"]

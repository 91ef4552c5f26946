"""Pipeyard from Python."""

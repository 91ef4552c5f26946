"""Pipes, handoffs, scripts and FIFOs."""

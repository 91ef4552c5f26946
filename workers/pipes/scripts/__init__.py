"""Sandboxed shell scripts over pipes, tools, FIFOs and Pi sessions."""

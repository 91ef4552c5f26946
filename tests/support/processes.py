"""Looking at processes, any of which may end between being listed and being read."""

from contextlib import suppress

import psutil


def command_line(process):
    """Its words joined by spaces, or nothing if it has ended."""
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def matching(text, processes):
    """Those whose command line holds the text."""
    return [process for process in processes if text in command_line(process)]

"""Looking at processes, any of which may end between being listed and being read."""

from contextlib import suppress

import psutil


def command_line(process):
    """Its words, or none if it has ended."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def with_argument(argument, processes):
    return [process for process in processes if argument in command_line(process)]

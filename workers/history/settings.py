"""What the user's own config says of history. A project's says nothing, so no repository can hide its tracks."""

import os
from dataclasses import replace

from ...bus.codec import as_object
from ...bus.context import Context, Stamp, stamps_of
from ...bus.contracts.pipe_files import user_pipe_files
from ...bus.errors import Fault
from ...bus.system.files import read_text
from ..config import document
from ..config.document import Problem, refusal
from ..config.model import HistoryEntry


def stamps() -> dict[str, Stamp]:
    return stamps_of(user_pipe_files(Context("/", {})))


def load() -> tuple[HistoryEntry, str]:
    """The settings, and the file that has them. Raises Fault rather than guess what the user wants kept."""
    for path in filter(os.path.isfile, stamps()):
        try:
            source = document.read(path)
        except Fault:
            if "history" in read_text(path):
                raise
            continue
        given = as_object(source.value).get("history")
        if given is None:
            continue
        if isinstance(given, bool):
            return HistoryEntry(enabled=given), path
        noted: list[Problem] = []
        settings = source.build(HistoryEntry, given, ("history",), noted)
        if noted or not settings:  # to pass over a misspelt key would keep what should be left out
            raise refusal([replace(p, message=p.message.replace(", ignored", ""), fatal=True) for p in noted])
        return settings, path
    return HistoryEntry(), ""

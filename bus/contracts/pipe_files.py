"""Where a caller's pipes.json may be. Adapters need this too, for when no worker can be asked."""

import os
import re
from collections.abc import Iterator

from ..context import Context
from ..system import paths


def project_pipe_files(context: Context) -> Iterator[str]:
    """Where a project's pipes.json may be, nearest first. The search ends at a repository's root."""
    for folder in context.upward():
        yield os.path.join(folder, "pipes.json")
        if os.path.exists(os.path.join(folder, ".git")):
            return


def user_pipe_files(context: Context) -> list[str]:
    return [os.path.join(paths.config_dir(), "pipes.json"), os.path.join(context.home, ".mcp-pipe.json")]


def forbids_fallback(context: Context) -> bool:
    """Whether any pipe in reach says `"on_error": "fail"`.

    This is for when the config cannot be parsed, or no worker can be asked which pipe applies.
    """
    for path in (context.named_config, *project_pipe_files(context), *user_pipe_files(context)):
        try:
            if path and os.path.isfile(path):
                with open(path, "rb") as file:
                    if re.search(rb"(?i)on.?error\W+fail", file.read(1 << 24).replace(b"\0", b"")):
                        return True
        except OSError:
            return True
    return False

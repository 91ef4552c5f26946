"""Where a caller's pipes.json may be. Adapters need this too, for when no worker can be asked."""

import os
import re
from collections.abc import Iterator

from ..codec import as_list, as_object
from ..context import Context
from ..errors import Fault
from ..system import jsonc, paths, repositories
from ..system.files import read_text


def project_pipe_files(context: Context) -> Iterator[str]:
    """Where a project's pipes.json may be, nearest first. The search ends at a repository's root.

    What a worktree lacks, as git does not track it, is looked for in its project's checkout.
    """
    twins = repositories.twins(context.cwd)
    for folder in context.upward():
        yield os.path.join(folder, "pipes.json")
        if folder in twins:
            yield os.path.join(twins[folder], "pipes.json")
        if os.path.exists(os.path.join(folder, ".git")):
            return


def user_pipe_files(context: Context) -> list[str]:
    return [os.path.join(paths.config_dir(), "pipes.json"), os.path.join(context.home, ".mcp-pipe.json")]


def forbids_fallback(context: Context) -> bool:
    """Whether any pipe in reach says `"on_error": "fail"`.

    This is for when the config is invalid, or no worker can be asked which pipe applies.
    """
    places = (context.named_config, *project_pipe_files(context), *user_pipe_files(context))
    return any(_has_strict_pipe(path) for path in places if path and os.path.isfile(path))


def _has_strict_pipe(path: str) -> bool:
    try:
        pipes = as_list(as_object(jsonc.parse(read_text(path), path)).get("pipes"))
    except Fault:
        return _may_have_strict_pipe(path)
    settings = (setting for pipe in pipes for setting in as_object(pipe).items())
    # A misspelt key or value is an error elsewhere, and here it must not let the text through.
    return any(re.sub(r"[\W_]", "", key.lower()) == "onerror" and v != "passthrough" for key, v in settings)


def _may_have_strict_pipe(path: str) -> bool:
    """For a file that cannot be parsed."""
    try:
        with open(path, "rb") as file:
            return bool(
                re.search(
                    rb"""(?i)on.?error["']?\s*[:=]?\s*["']?fail""", file.read(1 << 24).replace(b"\0", b"")
                )
            )
    except OSError:
        return True

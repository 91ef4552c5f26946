"""Puts the bridge extension where Pi finds it by itself, so that no settings file is touched."""

import json
import os
from contextlib import suppress
from pathlib import Path

from .....bus import errors
from .....bus.context import Context
from .....bus.errors import Fault
from .....bus.system import launch, paths

_SOURCE = Path(__file__).with_name("bridge.ts")


def agent_dir(context: Context) -> str:
    return context.path(context.env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")


def install(context: Context, *, remove: bool = False, dry_run: bool = False) -> list[str]:
    """A line for each file that changes. Raises Fault."""
    folder = Path(agent_dir(context), "extensions", "pipeyard")
    # Pi's PATH need not lead to this Python, so the extension is told where it is.
    command = json.dumps({"command": launch.module_command("workers.pi_bridge")}, indent=2) + "\n"
    wanted = {folder / "host.json": os.fsencode(command), folder / "index.ts": _SOURCE.read_bytes()}
    changes: list[str] = []
    try:
        for path, content in wanted.items():
            present = path.read_bytes() if path.exists() else None
            if present == (None if remove else content):
                continue
            verb = "remove" if remove else "create" if present is None else "update"
            changes.append(f"Would {verb} {path}" if dry_run else f"{verb.title()}d {path}")
            if remove and not dry_run:
                path.unlink()
            elif not dry_run:
                folder.mkdir(parents=True, exist_ok=True)
                paths.write_atomically(str(path), content, 0o644)
    except OSError as error:
        raise Fault(errors.STORE_FAILED, f"Cannot change {folder}: {error.strerror}.") from None
    if remove and not dry_run:
        with suppress(OSError):  # the user may keep files of their own there
            folder.rmdir()
    return changes

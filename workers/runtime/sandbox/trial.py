"""Finds out whether a sandbox can be had here, by running a command in one."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ....bus import errors
from ....bus.contracts.confinement import Policy
from ....bus.errors import Refused
from ....bus.system.lines import Tail
from ..child import Child
from . import commands

_SECONDS = 30
_SWITCHES = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces here. Give bwrap its profile: `sudo apt install apparmor-profiles && "
        "sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
        "sudo systemctl reload apparmor`.",
    ),
    ("kernel/unprivileged_userns_clone", "0", "Run `sudo sysctl kernel.unprivileged_userns_clone=1`."),
    ("user/max_user_namespaces", "0", "Run `sudo sysctl user.max_user_namespaces=15000`."),
)
_USUAL_ADVICE = "On Linux it needs user namespaces, which a container must be started with the right to make."
_working: set[str] = set()


def advice(settings: str = "/proc/sys") -> str:
    for name, blocking, fix in _SWITCHES:
        with suppress(OSError):
            if Path(settings, name).read_text().strip() == blocking:
                return fix
    return _USUAL_ADVICE


async def require(tool: str, env: Mapping[str, str], *, afresh: bool = False) -> None:
    """Raises Refused, with the way to get one. A success is remembered: were it stale, the tool would run nothing."""
    if tool in _working and not afresh:
        return
    complaint = Tail()
    try:
        quiet = subprocess.DEVNULL
        child = Child(["/bin/sh", "-c", ":"], "/", env, stdin=quiet, stdout=quiet, policy=Policy(tool=tool))
    except OSError as error:
        raise Refused(errors.START_FAILED, f"Cannot run {tool}: {error.strerror}.") from None
    with suppress(TimeoutError):
        if await child.run(stderr=complaint.feed, seconds=_SECONDS) == 0:
            _working.add(tool)
            return
    problem = f"{os.path.basename(tool)} cannot make a sandbox here: {str(complaint).strip().rstrip('.')}."
    raise Refused(errors.START_FAILED, f"{problem} {advice()}")


def gaps(tool: str) -> list[str]:
    """What stays open on this machine, and not on others."""
    if not commands.can_mount(tool):
        return []
    from . import scope

    if scope.is_possible():
        return []
    return [
        "Abstract sockets, such as X11's, stay open in a sandbox here. That takes Linux 6.12 with Landlock."
    ]

"""Whether a command would do in the front exactly what it would do in its caller's own Python.

A command takes its caller's environment from its invocation. But Python, and the code under bus/, read a few
settings from the process's own. For those, the two must agree.
"""

import os
import re
import sys
from collections.abc import Mapping
from functools import lru_cache

from ...bus.context import stamp
from ...bus.system import launch, restrictions

_OF_THE_PROCESS = re.compile(
    r"PIPEYARD_MAX_(?!INFLIGHT|QUEUED|WORKERS)|PYTHON(?!UNBUFFERED|DONTWRITEBYTECODE)|COVERAGE_|(PI_MCP_LOG|TZ)\Z"
)
_FIRST_LETTERS = ("PI", "PY", "CO", "TZ")  # spares most names the pattern
_PLAIN_LOCALES = ("", "C", "POSIX")
_RESTRICTIONS = launch.inherited_restrictions()


def could_stand_in(script: str, env: dict[str, str], pid: int) -> bool:
    if _RESTRICTIONS and restrictions.are_tighter(_RESTRICTIONS, restrictions.of(pid)):
        return False  # its own Python may replace the supervisor
    return _settings(env) == _OURS and _is_utf8(env) and _is_our_install(script) and install.is_current()


class _Install:
    """Whether our files are still those of the install. A look at all of them takes as long as a command."""

    def __init__(self) -> None:
        self._stamp = stamp(__file__)
        self._is_edited_in_place = "site-packages" not in __file__  # as a checkout is
        self._was_current = not launch.is_outdated()

    def is_current(self) -> bool:
        if self._is_edited_in_place:
            self.look_at_all()
        return self._was_current and stamp(__file__) == self._stamp  # an installer replaces every file

    def look_at_all(self) -> None:
        """For when no caller is waiting."""
        self._was_current = not launch.is_outdated()


install = _Install()


def _settings(env: Mapping[str, str]) -> dict[str, str]:
    found = {k: v for k, v in env.items() if v and k.startswith(_FIRST_LETTERS) and _OF_THE_PROCESS.match(k)}
    # The launcher found us through the state folder, so that is the same. The config folder must be too.
    if not env.get("PIPEYARD_HOME"):
        found |= {name: env.get(name, "") for name in ("HOME", "XDG_CONFIG_HOME")}
    return found


_OURS = _settings(os.environ)


def _locale(env: Mapping[str, str]) -> str:
    return env.get("LC_ALL") or env.get("LC_CTYPE") or env.get("LANG") or ""


def _is_utf8(env: Mapping[str, str]) -> bool:
    locale = _locale(env)
    theirs = locale in _PLAIN_LOCALES or locale.lower().replace("-", "").endswith("utf8")
    return theirs and sys.getfilesystemencoding() == "utf-8"


def as_python_has_it(env: dict[str, str]) -> dict[str, str]:
    """In the C locale Python sets LC_CTYPE for itself, and so for the programs of a pipe (PEP 538)."""
    if _locale(env) in _PLAIN_LOCALES and not env.get("LC_ALL"):
        env["LC_CTYPE"] = "UTF-8" if sys.platform == "darwin" else "C.UTF-8"
    return env


@lru_cache(maxsize=16)
def _is_our_install(script: str) -> bool:
    """Whether the launcher's Python script runs our interpreter. A change of its files makes us outdated."""
    if os.path.dirname(script) == os.path.realpath(os.path.dirname(sys.executable)):
        return True
    try:
        with open(script, "rb") as file:  # as after `pip install --user`
            return file.readline(4096).split()[:1] == [b"#!" + os.fsencode(sys.executable)]
    except OSError:
        return False

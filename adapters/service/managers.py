"""What systemd and launchd each want written, and the commands that they take."""

import os
import plistlib
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress

from tenacity import RetryError, Retrying, retry_if_result, stop_after_delay, wait_fixed

from ...bus import errors
from ...bus.errors import Fault, Refused
from ...bus.system import logs

_STOP_SECONDS = 20
_UNIT = """\
[Unit]
Description=Pipeyard, the supervisor of MCP servers and coding agents

[Service]
# systemd takes no program whose own path has a quote or a backslash, so a shell passes it on.
ExecStart=/bin/sh -c 'exec "$$@"' pipeyard {command}
{environment}
# After `pipeyard down` or an upgrade it rests, until the next command starts it.
Restart=on-failure
RestartSec=1
# One build that is killed for memory does not stop the other agents.
OOMPolicy=continue
# The supervisor ends what is its own. A daemon that others share, such as a tmux server, stays.
KillMode=process
TimeoutStopSec={stop_seconds}

[Install]
WantedBy=default.target
"""


class Manager(ABC):
    comment: str  # the form of one in its files
    path: str  # of the service's definition
    start: list[str]
    where_to_look: str  # when the service does not start

    @abstractmethod
    def definition(self, command: list[str], env: dict[str, str]) -> str: ...

    @abstractmethod
    def loaded_from(self) -> str | None:
        """The file of the service that it knows by our name. Raises Fault if it cannot be reached."""

    @abstractmethod
    def pid(self) -> int | None: ...

    @abstractmethod
    def enable(self) -> None:
        """Have it start at each login, and now if it is not running."""

    @abstractmethod
    def remove(self) -> None:
        """Stop it, and delete its definition."""

    @abstractmethod
    def end_at_logout(self) -> str | None:
        """What to tell the user if it will not outlive their login."""


class Systemd(Manager):
    comment = "# {}"

    def __init__(self, name: str, program: str) -> None:
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        self._unit, self._systemctl = f"{name}.service", [program, "--user"]
        self.path = os.path.join(config, "systemd/user", self._unit)
        self.start = [*self._systemctl, "start", self._unit]
        self.where_to_look = f"`journalctl --user -u {self._unit}`"

    def definition(self, command: list[str], env: dict[str, str]) -> str:
        return _UNIT.format(
            command=" ".join(_quoted(word.replace("$", "$$")) for word in command),
            environment="\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in env.items()),
            stop_seconds=_STOP_SECONDS,
        )

    def loaded_from(self) -> str | None:
        try:
            return self._property("FragmentPath") or None
        except Fault as fault:
            fix = "Log in as this user, not through su or sudo. Without systemd, run `pipeyard up --foreground`."
            raise Refused(errors.UNAVAILABLE, f"{fault.message}\n{fix}") from None

    def pid(self) -> int | None:
        return int(self._property("MainPID") or 0) or None

    def enable(self) -> None:
        _run(*self._systemctl, "enable", self.path)  # by path, in case systemd has another config folder
        _run(*self.start)

    def remove(self) -> None:
        if self.loaded_from():
            _run(*self._systemctl, "stop", self._unit)
            _run(*self._systemctl, "disable", self._unit)
        os.unlink(self.path)
        _run(*self._systemctl, "daemon-reload")

    def end_at_logout(self) -> str | None:
        with suppress(Fault):  # it knows no user who is neither logged in nor lingering
            if _run("loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value") == "yes":
                return None
        return "It will stop, with its agents, when you log out. `loginctl enable-linger` keeps it running."

    def _property(self, name: str) -> str:
        return _run(*self._systemctl, "show", self._unit, f"--property={name}", "--value")


class Launchd(Manager):
    comment = "<!-- {} -->"

    def __init__(self, name: str, program: str) -> None:
        self._name, self._launchctl, self._domain = name, program, f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{name}"
        self.path = os.path.expanduser(f"~/Library/LaunchAgents/{name}.plist")
        self.start = [program, "kickstart", self._target]
        self.where_to_look = "`pipeyard logs`"

    def definition(self, command: list[str], env: dict[str, str]) -> str:
        agent = {
            "Label": self._name,
            "ProgramArguments": command,
            "EnvironmentVariables": env,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "AbandonProcessGroup": True,
            "ProcessType": "Interactive",  # or launchd would throttle the agents' builds
            "ExitTimeOut": _STOP_SECONDS,
            "StandardErrorPath": logs.log_path("supervisor"),
        }
        return plistlib.dumps(agent).decode()

    def loaded_from(self) -> str | None:
        try:
            _run(self._launchctl, "print", self._domain)
        except Fault as fault:
            fix = "Log in at this Mac's screen first, or run `pipeyard up --foreground`."
            raise Refused(errors.UNAVAILABLE, f"{fault.message}\n{fix}") from None
        return self._property("path")

    def pid(self) -> int | None:
        return int(self._property("pid") or 0) or None

    def enable(self) -> None:
        if not self.loaded_from():
            _run(self._launchctl, "bootstrap", self._domain, self.path)
        _run(*self.start)

    def remove(self) -> None:
        if self.loaded_from():
            _run(self._launchctl, "bootout", self._target)
            # That returns at once, and the label is not free until the supervisor has gone.
            patience = stop_after_delay(2 * _STOP_SECONDS)
            with suppress(RetryError):
                Retrying(retry=retry_if_result(bool), wait=wait_fixed(0.1), stop=patience)(self.loaded_from)
        os.unlink(self.path)

    def end_at_logout(self) -> str:
        return "It will stop, with its agents, when you log out of macOS. Lock the screen instead."

    def _property(self, name: str) -> str | None:
        try:
            found = re.search(
                rf"^\t{name} = (.*)", _run(self._launchctl, "print", self._target), re.MULTILINE
            )
        except Fault:  # it is not loaded
            return None
        return found[1] if found else None


def find(name: str) -> Manager:
    for kind, program in ((Launchd, "launchctl"), (Systemd, "systemctl")):
        if path := shutil.which(program):
            return kind(name, os.path.abspath(path))
    fix = "Have your own service manager run `pipeyard up --foreground`."
    raise Refused(errors.UNAVAILABLE, f"Neither systemctl nor launchctl is on PATH. {fix}")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%") + '"'


def _run(*command: str) -> str:
    shown = " ".join([os.path.basename(command[0]), *command[1:]])
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=3 * _STOP_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Fault(errors.UNAVAILABLE, f"`{shown}` failed: {error}") from None
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip() or f"exit status {done.returncode}"
        raise Fault(errors.UNAVAILABLE, f"`{shown}` failed: {cause}")
    return os.fsdecode(done.stdout).strip()

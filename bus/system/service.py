"""Where a service is installed, its manager starts the supervisor, which then outlives the caller's login."""

import os
import sys
from contextlib import suppress

from msgspec import Struct

from .. import codec
from . import launch, paths

_START_SECONDS = 10


class Service(Struct):
    python: str
    start: list[str]  # the command, which does nothing to a service that is running
    env: dict[str, str]  # what reaches the manager; cron and some hosts pass none of it on


def remember(service: Service) -> None:
    paths.write_atomically(_path(), codec.dumps(service))


def forget() -> None:
    with suppress(FileNotFoundError):
        os.unlink(_path())


def start_supervisor() -> bool:
    """Start one and wait until it listens. False if another process has the lock."""
    if service := _of_this_install():
        if launch.is_running():
            return False
        if _start(service):
            return True
    return launch.start_supervisor()  # which also tells why, if no supervisor can start


def _path() -> str:
    return paths.state_file("service.json")


def _of_this_install() -> Service | None:
    """That of another install might start the very supervisor that this one has just replaced."""
    try:
        with open(_path(), "rb") as file:
            service = codec.decode(file.read(), Service)
    except (OSError, ValueError):
        return None
    return service if os.path.dirname(service.python) == os.path.dirname(sys.executable) else None


def _start(service: Service) -> bool:
    import socket
    import subprocess

    from tenacity import RetryError, Retrying, retry_if_not_result, stop_after_delay, wait_fixed

    def listens() -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(paths.socket_path()) == 0

    def within(seconds: float) -> Retrying:
        return Retrying(
            retry=retry_if_not_result(bool), wait=wait_fixed(0.02), stop=stop_after_delay(seconds)
        )

    # It is asked again, since the manager may not yet have seen the last supervisor end.
    for _ in range(_START_SECONDS):
        try:
            subprocess.run(
                service.start,
                env=service.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_START_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return False
        with suppress(RetryError):
            return within(1)(listens)
    return False

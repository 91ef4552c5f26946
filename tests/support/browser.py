"""The machine's own Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest

from .waiting import wait_for

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_MACOS = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
# No name but loopback's resolves, so a page that needs the network fails here too.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
PATIENCE_MS = 60_000  # for a loaded machine


@contextmanager
def launched(home):
    """A headless browser. Playwright keeps an event loop running in this thread until it is closed."""
    program = next(filter(None, map(shutil.which, (*_PROGRAMS, _MACOS))), None)
    if not program:
        advice = "This needs Chromium or Chrome on PATH. On Debian: apt-get install chromium."
        pytest.fail(advice) if os.environ.get("CI") == "true" else pytest.skip(advice)
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        chromium = playwright.chromium.launch(executable_path=program, args=_FLAGS, env=environment)
        yield chromium
        chromium.close()


def opened_by(yard, *command):
    """Starts a command that opens the user's browser. Gives its process, and that browser's one argument."""
    opened = yard.folder / f"opened-{os.urandom(4).hex()}"
    program = yard.write(yard.folder / "browser", f'#!/bin/sh\nprintf %s "$*" > {opened}\n')
    program.chmod(0o700)
    process = yard.start(*command, env={"BROWSER": str(program)})
    return process, wait_for(lambda: opened.exists() and opened.read_text())


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """One browser for a module, whose tests must not start an event loop in the main thread."""
    with launched(tmp_path_factory.mktemp("browser")) as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A blank tab that shares nothing with another test's."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()

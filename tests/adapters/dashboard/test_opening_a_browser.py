"""An address that holds a secret reaches the browser on no command line."""

import signal
from pathlib import Path

import pytest
from fixtures.oauth_server import OAuthServer
from playwright.sync_api import expect

from support.browser import opened_by

pytestmark = pytest.mark.xdist_group("opening-a-browser")


def test_the_dashboards_code_travels_in_a_file_of_the_owners_that_ends_with_it(module_yard, page):
    ui, argument = opened_by(module_yard, "ui")
    code, file = (
        ui.stdout.readline().decode().strip().partition("#code=")[2],
        Path(argument[len("file://") :]),
    )
    assert code not in argument and file.stat().st_mode & 0o077 == 0
    page.goto(argument)
    expect(page.get_by_role("status")).to_have_text("live")
    ui.send_signal(signal.SIGINT)
    ui.wait(60)
    assert not file.exists()


def test_a_logins_address_travels_in_a_file(module_yard, page):
    with OAuthServer() as server:
        module_yard.configure(servers={"work": {"url": server.url}})
        login, argument = opened_by(module_yard, "login", "work")
        assert argument.startswith("file://") and "state=" not in argument
        page.goto(argument)
        assert module_yard.finish(login).code == 0
        assert module_yard.ok("tool", "work", "who") == "ann read\n"

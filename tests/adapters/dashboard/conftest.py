"""One page for all of a module's tests. The module gives the `crew`."""

import pytest
from playwright.sync_api import expect

from support.browser import PATIENCE_MS
from support.dashboard import WIDE, start_ui


@pytest.fixture(scope="module")
def folder(crew):
    """In which `pipeyard ui` runs."""
    return crew.yard.project


@pytest.fixture(scope="module")
def tab(browser, crew, folder):
    _, base, code = start_ui(crew.yard, cwd=folder)
    tab = browser.new_page(base_url=base)
    tab.set_default_timeout(PATIENCE_MS)
    tab.base, tab.code, tab.troubles = base, code, []
    ours = (base, base.replace("127.0.0.1", "localhost"))
    tab.on("pageerror", lambda error: tab.troubles.append(error))
    tab.on("console", lambda line: "Content Security" in line.text and tab.troubles.append(line.text))
    tab.on("request", lambda request: request.url.startswith(ours) or tab.troubles.append(request.url))
    tab.goto(f"/#code={code}")
    expect(tab.get_by_role("status")).to_have_text("live")
    return tab


@pytest.fixture
def ui(tab):
    """No test ends with an error in the page, a request to elsewhere, or an element made of text."""
    tab.set_viewport_size(WIDE)
    yield tab
    assert not tab.troubles
    assert not tab.locator("main img:not(.result), main b").count()
    tab.evaluate("document.getElementById('messages').replaceChildren()")

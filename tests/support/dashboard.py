"""A running `pipeyard ui`, and ways to use its page, and a history to show in it."""

import time

from playwright.sync_api import expect

from pipeyard.bus.contracts.history import Record
from pipeyard.workers.history import store

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
WIDE, NARROW = {"width": 1280, "height": 720}, {"width": 390, "height": 700}


def start_ui(yard, **options):
    """The process, the address of the page, and its one-time code."""
    process = yard.start("ui", "--no-browser", **options)
    base, _, code = process.stdout.readline().decode().strip().partition("/#code=")
    assert code, process.stderr.read()
    return process, base, code


def press(where, name):
    where.get_by_role("button", name=name, exact=True).click()


def region(ui, name):
    return ui.get_by_role("region", name=name, exact=True)


def send(ui, text):
    ui.get_by_label("Prompt").fill(text)
    ui.get_by_label("Prompt").press("Control+Enter")
    expect(ui.get_by_label("Prompt")).to_have_value("")


def last_ending(ui):
    return ui.locator(".turn").last.locator("footer .badge")


def after_polls(ui, count=2):
    """For a test that something does not happen: the page has had its chances by then."""
    for _ in range(count):
        with ui.expect_response("**/health"):
            pass


def fill_history(yard, count):
    """Calls of `bulk.call-N` in the last hour. Each thousandth failed, and `rare` made only the first."""
    began = time.time() - 3000
    with yard.entered():
        database = store.open_database()
        with database.writing() as db:
            writer = store.Writer(db)
            for number in range(count):
                record = Record(
                    id=f"bulk-{number}",
                    time=began + number * 2000 / count,
                    kind="tool",
                    caller="nightly" if number else "rare",
                    target=f"bulk.call-{number % 40}",
                    outcome="failed" if number % 1000 == 999 else "done",
                    reason=f"number {number}.",
                    duration_ms=2.5,
                )
                writer.put(record, record.time)
        database.close()

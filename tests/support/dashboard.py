"""A running `pipeyard ui`, and a history to show in it."""

import time

from pipeyard.bus.contracts.history import Record
from pipeyard.workers.history import store


def start_ui(yard, **options):
    """The process, the address of the page, and its one-time code."""
    process = yard.start("ui", "--no-browser", **options)
    base, _, code = process.stdout.readline().decode().strip().partition("/#code=")
    assert code, process.stderr.read()
    return process, base, code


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

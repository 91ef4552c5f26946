"""Ways to read a yard's history, and a database of records that a test fills by itself."""

import json
import os
from contextlib import contextmanager
from unittest import mock

from pipeyard.bus.client import Client
from pipeyard.bus.contracts.history import Record
from pipeyard.bus.wire import OWNER
from pipeyard.workers.history import store


def history(yard, *flags):
    return [json.loads(line) for line in yard.ok("history", "--json", *flags).splitlines()]


def ask(yard, order):
    with mock.patch.dict(os.environ, PIPEYARD_HOME=yard.env["PIPEYARD_HOME"]), Client(OWNER) as bus:
        return bus.ask(order).value


def fields(records, *names):
    return [tuple(record[name] for name in names) for record in records]


def stored_bytes(yard):
    """All that the history has on the disk."""
    files = [*yard.state.glob("history.db*"), *yard.state.glob("history/*")]
    return b"".join(file.read_bytes() for file in files)


@contextmanager
def writing(database):
    with database.writing(durable=False) as db:
        yield store.Writer(db)


def record(id, **values):
    return Record(**{"id": str(id), "time": 1000.0, "kind": "tool", "outcome": "done"} | values)

"""What a profile and the history add to a warm call, and how queries scale with the records."""

import os
import time
from contextlib import ExitStack, closing
from functools import partial
from unittest import mock

from pipeyard.bus.client import Client
from pipeyard.bus.contracts import history
from pipeyard.bus.wire import OWNER
from pipeyard.workers.history import store
from support import Yard
from support.history import ask, record, writing
from support.yard import PIPEYARD

from .clients import SERVER, StdioClient
from .harness import Row, in_milliseconds, race

_PROFILE = {"allow": ["s.*", "git.*"], "ask": ["files.write_*"], "deny": ["s.crash", "agent:*"]}
_SIZES = (10_000, 1_000_000)
_WEEK = 7 * 24 * 3600
_RARE = 60  # records in a file of any size, so that a page is as full in one as in the other


def run(yard):
    yield _warm_call(yard)
    yield from _queries(yard)


def _warm_call(yard):
    with closing(Yard(yard.folder / "bare")) as bare, closing(Yard(yard.folder / "full")) as full:
        bare.write(bare.folder / "yard/pipes.json", {"servers": {"s": SERVER}, "history": False})
        full.write(full.folder / "yard/pipes.json", {"servers": {"s": SERVER}, "profiles": {"p": _PROFILE}})
        clients = {
            "neither": StdioClient(bare, PIPEYARD, "serve", "--server", "s"),
            "both": StdioClient(full, PIPEYARD, "serve", "--server", "s", "--as", "p"),
        }
        for each in (bare, full):
            each.ok("history")  # so that one knows that it is off, and the other's journal is at work
        times = race({name: client.echo for name, client in clients.items()}, 20, 300)
        recorded = ask(full, history.QUERY(history.Query(caller="p", limit=1000))).records
        assert len(recorded) == 1000 and not ask(bare, history.QUERY(history.Query())).records
    added = times["both"] / times["neither"] - 1
    figures = f"{in_milliseconds(times, 3)}: {added:+.1%}"
    return Row("A warm call, with a profile and history", figures)


def _fill(count, now):
    """A week of 20 callers and 100 tools. The rare ones are spread over it, so no scan finds them early."""
    with closing(store.open_database()) as database, writing(database) as writer:
        for n in range(count):
            at, is_rare = now - _WEEK * (1 - n / count), n % (count // _RARE) == 0
            caller, target = (
                ("rare", "seldom.used") if is_rare else (f"c{n % 20}", f"s{n // 20 % 10}.t{n // 200 % 10}")
            )
            values = {"caller": caller, "target": target, "outcome": "failed" if is_rare else "done"}
            writer.put(record(f"abcdef-{n}", time=at, arguments={"path": f"src/{n}.py"}, **values), at)


def _queries(yard):
    now = time.time()
    filters = {
        "--caller": {"caller": "rare"},
        "--target '*.used'": {"target": "*.used"},
        "--failed": {"failed": True},
        "--since 3d --target 's*'": {"since": now - 3 * 24 * 3600, "target": "s*"},
        "--caller --failed, with no match": {"caller": "c3", "failed": True},
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, yard.env, clear=True))
        askers = {f"{count:,}": _asker(stack, yard.folder / str(count), count, now) for count in _SIZES}
        for name, wanted in filters.items():
            order = history.QUERY(history.Query(**wanted, limit=50))
            assert {len(asker(order).records) for asker in askers.values()} == {
                0 if "no match" in name else 50
            }
            times = race({size: partial(asker, order) for size, asker in askers.items()}, 30)
            few, many = times.values()
            figures = f"{in_milliseconds(times)}: {many / few:.2f} times"
            yield Row(f"`history {name}`", figures)


def _asker(stack, folder, count, now):
    """Gives a function that asks a journal of that many records."""
    home = os.environ["PIPEYARD_HOME"] = stack.enter_context(closing(Yard(folder))).env["PIPEYARD_HOME"]
    _fill(count, now)
    bus = stack.enter_context(Client(OWNER))

    def asker(order):
        os.environ["PIPEYARD_HOME"] = home
        return bus.ask(order).value

    return asker

"""Whatever changes state or is tried has a record, with its caller and without secrets."""

import time

import pytest

from pipeyard.bus.contracts.history import Query
from pipeyard.workers.config.model import HistoryEntry
from pipeyard.workers.history import queries, store
from support import flaky
from support.crew import Crew
from support.history import fields, history, record, stored_bytes, writing

YEAR = 365 * 86400


def test_the_owners_own_commands_are_recorded(yard):
    yard.configure(profiles={"nightly": {}})
    for command in ("trust", "agent grant", "tokens create nightly", "tokens revoke nightly"):
        yard.ok(*command.split())
    targets = ("trust", "agents.grant", "tokens.create", "tokens.revoke")
    assert fields(history(yard), "caller", "target", "outcome") == [
        ("owner", name, "done") for name in targets
    ]


@pytest.mark.parametrize(
    "server", [flaky("--die-at-boot"), {"command": ["no-such-program"]}], ids=["dies", "missing"]
)
def test_a_call_to_a_server_that_cannot_start_is_recorded_with_its_caller(yard, server):
    yard.configure(servers={"fx": server})
    assert yard.run("tool", "fx", "echo", "-a", "text=hi").code
    yard.mcp().failure("pipe_call_tool", {"server": "fx", "tool": "echo", "arguments": {"text": "hi"}})
    assert fields(history(yard, "--kind", "tool"), "caller", "target", "outcome", "arguments") == [
        (caller, "fx.echo", "failed", {"text": "hi"}) for caller in ("owner", "test")
    ]


@pytest.mark.parametrize(("flags", "outcome"), [((), "done"), (("--die-at-boot",), "failed")])
def test_a_restart_is_recorded_as_it_turned_out(yard, flags, outcome):
    yard.configure(servers={"fx": flaky(*flags)})
    yard.ok("up")
    yard.run("restart", "fx")
    assert fields(history(yard, "--kind", "command"), "target", "outcome") == [("restart", outcome)]


@pytest.mark.parametrize("command", ["agent send w SECRET", "sh 'echo SECRET'", "handoff --task SECRET"])
def test_a_secret_of_the_callers_environment_is_masked_in_any_request(yard, command):
    secret = "hunter2-0123456789"
    Crew(yard).hire(name="w")
    yard.ok(
        "-c",
        f"pipeyard {command.replace('SECRET', secret)}",
        program=["sh"],
        env={"MY_TOKEN": secret},
        stdin="a",
    )
    assert "[secret]" in str(history(yard)) and secret.encode() not in stored_bytes(yard)


def test_a_worker_has_one_name_in_status_and_logs_and_a_session_goes_by_its_own(yard):
    crew = Crew(yard)
    crew.ask(crew.hire(name="writer"), "hi")
    yard.ok("history")
    shown = {line.split()[0] for line in yard.ok("status").splitlines() if line.strip()}
    assert {"sessions", "history", "writer"} <= shown
    for name in ("sessions", "history", "writer"):
        yard.ok("logs", name)


def test_a_record_from_a_clock_that_is_a_year_ahead_costs_no_other(monkeypatch):
    def add(id, when):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: when)
            with writing(database) as writer:
                writer.put(record(id, time=when), when)
            store.prune(database, HistoryEntry())

    def since(when):
        with database.reading() as db:
            return [found.id for found in queries.latest(db, Query(since=when)).records]

    database, now = store.open_database(), time.time()
    for id, when in (("before", now), ("ahead", now + YEAR), ("after", now + 100), ("later", now + 300)):
        add(id, when)
    assert (since(None), since(now + 200)) == (["before", "ahead", "after", "later"], ["later"])

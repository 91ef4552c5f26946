"""Every declared operation, sent through a confined session's socket by one who claims to be the owner.

Each is also sent on the bus, which is what a session has with the sandbox off, to show that the claim works there.
"""

import importlib
import os
import pkgutil
import tempfile
from unittest import mock

import pytest

from pipeyard.bus import codec, contracts, errors
from pipeyard.bus.client import Client
from pipeyard.bus.context import Context, service
from pipeyard.bus.contracts import (
    agents,
    catalog,
    directory,
    fifo,
    hooks,
    pipe,
    procedures,
    script,
    supervisor,
    toolspec,
)
from pipeyard.bus.operation import PER_INSTANCE, Empty, Operation, Order
from pipeyard.bus.system import paths
from pipeyard.bus.wire import OWNER, Route
from pipeyard.workers.agents.sandbox import requests
from support import Yard, flaky
from support.crew import Crew, make_repository

pytestmark = pytest.mark.xdist_group("a session's socket")

SECRET = "marzipan"  # only the owner's own things hold this word
MODULES = [
    importlib.import_module(f"{contracts.__name__}.{m.name}")
    for m in pkgutil.iter_modules(contracts.__path__)
]
DECLARED = {
    id(op): op for module in MODULES for op in vars(module).values() if type(op) is Operation
}.values()
ANSWERED_BY_THE_SOCKET = ("identify", "principal", "tool")
REFUSED = [
    op for op in DECLARED if op not in requests.OPERATIONS.values() and op.name not in ANSWERED_BY_THE_SOCKET
]
HOOK = {
    "hook_event_name": "PostToolUse",
    "tool_name": "mcp__x__y",
    "tool_response": [{"type": "text", "text": "x"}],
}
OTHER = f"{SECRET}-session"


@pytest.fixture(scope="module")
def crew():
    """A confined session at work, beside the owner's things: an unconfined session, and another project."""
    with tempfile.TemporaryDirectory(prefix="socket-") as folder:
        yard = Yard(folder)
        try:
            make_repository(yard.project)
            crew, decoy = Crew(yard), yard.folder / "decoy"
            pipes = [{"name": "own", "description": SECRET, "nodes": [{"cmd": "echo", "args": [SECRET]}]}]
            config = {"pipes": pipes, "mappings": [{"trigger": "default", "pipe": "own"}]}
            yard.write(decoy / "pipes.json", config | {"servers": {SECRET: flaky(exposure="direct")}})
            yard.ok("trust", cwd=decoy)
            yard.ok("fifo", "put", SECRET, cwd=decoy, stdin="x")
            yard.ok("fifo", "put", "box", "--request-id", "owners", cwd=decoy, stdin=SECRET)
            crew.inside = crew.hire("--sandbox", "workspace", "--max-silence", "none", kind="stand-in")
            crew.send(crew.inside, "[[hang]]")
            yard.worker(crew.row(crew.inside)["id"], busy=True)
            yield crew
        finally:
            yard.close()


@pytest.fixture
def other(crew):
    """The ID of an unconfined session that has had a turn, and that turn's."""
    crew.yard.run("agent", "delete", OTHER)
    id = crew.yard.ok("agent", "create", OTHER, "--kind", "plain").strip()
    crew.yard.write("notes", SECRET)
    return id, crew.yard.json("agent", "send", OTHER, SECRET, "--wait")["id"]


def outcome(crew, order, *, through_socket):
    """The reply's frames as text, or the error."""
    with mock.patch.dict(os.environ, crew.yard.env, clear=True):
        if through_socket:
            os.environ[paths.SOCKET_VARIABLE] = paths.session_socket_path(crew.row(crew.inside)["id"])
        with Client(OWNER) as bus:
            try:
                return b" ".join(bus.ask(order, lambda note: note.answer()).frames).decode()
            except errors.Fault as fault:
                return fault


@pytest.mark.parametrize("op", REFUSED, ids=lambda op: op.name)
def test_what_is_not_listed_is_refused(crew, op):
    # With arguments that nothing accepts and no worker to start, so that on the bus it is reached and does nothing.
    route = Route("nobody", "acp", "nobody") if op.service is PER_INSTANCE else op.service
    order = Order(route, op.name, [b'"nonsense'], {"start": False, "timeout": 20}, bytes, bytes)
    inside, outside = (outcome(crew, order, through_socket=way) for way in (True, False))
    assert (inside.code, "in a sandbox" in inside.message) == (errors.DENIED, True)
    assert getattr(outside, "code", None) != errors.DENIED


def claims(session, turn):
    """For each operation that is offered, arguments by which the owner would get at the secret or the other session."""
    return {
        pipe.RUN: (pipe.Run("own"), b"x"),
        pipe.SHORTEN: (pipe.Handoff(), b"x"),
        pipe.DELIVER: (pipe.Handoff(to=session), b"x"),
        pipe.SHAPE: (pipe.Shape("a__b"), codec.dumps({"content": [{"type": "text", "text": "x"}]})),
        script.RUN: (script.Script("echo x | own"), b""),
        hooks.HOOK: (hooks.Hook("claude-code"), codec.dumps(HOOK)),
        fifo.GET: (fifo.FifoGet("box"), None),
        fifo.LIST: (Empty(), None),
        **dict.fromkeys(
            (directory.DIRECTORY, directory.MENU, directory.OFFERS, directory.SERVERS),
            (directory.Lookup(), None),
        ),
        directory.CATALOG: (directory.Lookup(SECRET), None),
        directory.PLAN: (directory.Plan(SECRET, "echo", [], {}), None),
        directory.INVENTORY: (Empty(), None),
        agents.CREATE: (agents.Create("free", "stand-in", sandbox="off"), None),
        agents.SEND: (agents.Send(session, "x"), None),
        agents.STOP: (agents.Named(session), None),
        agents.RESUME: (agents.Resume(session), None),
        agents.DELETE: (agents.Delete(session), None),
        agents.LIST: (agents.AgentsQuery(everywhere=True), None),
        agents.READ: (agents.Reading(session), None),
        agents.DIFF: (agents.Diff(session), None),
        agents.FOLLOW: (agents.Follow({session: 0}), None),
        agents.WAIT: (agents.Wait([session]), None),
        agents.TURN: (agents.TurnQuery(turn), None),
        supervisor.STATUS: (supervisor.StatusQuery(False), None),
        supervisor.RECEIPT: (supervisor.ReceiptQuery("owners"), None),
    }


# These three are the same for every caller, but for the project whose FIFO it is, which has a test of its own.
FOR_ANYONE = (pipe.EXPAND, pipe.STATS, fifo.PUT)


def false_context(crew):
    return Context(str(crew.yard.folder / "decoy"), crew.yard.env)


@pytest.mark.parametrize(
    "op", [op for op in requests.OPERATIONS.values() if op not in FOR_ANYONE], ids=lambda op: op.name
)
def test_what_is_listed_is_done_as_the_session_whoever_asks(crew, other, op):
    arguments, blob = claims(*other)[op]
    inside, outside = (
        outcome(crew, op(arguments, false_context(crew), blob), through_socket=way) for way in (True, False)
    )
    assert isinstance(outside, str), outside
    assert isinstance(inside, errors.Fault) or (SECRET in outside and SECRET not in inside), inside


def test_a_message_goes_to_the_sessions_own_project(crew):
    outcome(crew, fifo.PUT(fifo.FifoPut("where"), false_context(crew), b"x"), through_socket=True)
    assert crew.yard.ok("fifo", "get", "where") == "x"


@pytest.mark.parametrize("name", [name for name in catalog.TOOLS if name not in requests.TOOLS])
def test_a_tool_that_is_not_listed_is_refused(crew, name):
    order = toolspec.CALL(toolspec.ToolCall(name, {"nonsense": 1}), false_context(crew), to=service("pipe"))
    inside, outside = (outcome(crew, order, through_socket=way) for way in (True, False))
    assert (inside.code, outside.code != errors.DENIED) == (errors.DENIED, True)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (pipe.RUN, pipe.Run("standard-distill", spooled="another's")),
        (pipe.RUN, pipe.Run("standard-distill", manifest="auto")),
        (agents.CREATE, agents.Create("far", "stand-in", folder="/")),
        (agents.CREATE, agents.Create("far", "stand-in", worktree="main")),
        (agents.CREATE, agents.Create("far", "stand-in", mode="allow")),
        (agents.RESUME, agents.Resume("far", keep_env=True)),
        (toolspec.CALL, toolspec.ToolCall("list_pipes", {"config_path": "pipes.json"})),
    ],
)
def test_it_can_name_no_place(crew, op, arguments):
    order = op(
        arguments, false_context(crew), to=op.service if op is not toolspec.CALL else service("directory")
    )
    assert "names no folder" in outcome(crew, order, through_socket=True).message


def test_a_route_of_its_own_making_starts_nothing(crew):
    planted = crew.yard.folder / "planted"
    with mock.patch.dict(os.environ, crew.yard.env, clear=True), Client(OWNER) as bus:
        crew.yard.write(
            planted / "pipes.json", {"servers": {"own": {"command": ["touch", str(planted / "ran")]}}}
        )
        found = bus.ask(
            directory.DIRECTORY(directory.Lookup("own"), Context(str(planted), crew.yard.env))
        ).value
    order = procedures.servers.call_tool(found.servers["own"], "any", {}, procedures.Asker(), timeout=20)
    assert outcome(crew, order, through_socket=True).code == errors.DENIED and not (planted / "ran").exists()
    outcome(crew, order, through_socket=False)
    assert (planted / "ran").exists()


def test_its_request_ids_are_its_own(crew):
    order = fifo.PUT(fifo.FifoPut("ids"), false_context(crew), b"x", request_id="owners")
    assert [outcome(crew, order, through_socket=True) for _ in range(2)].count(
        outcome(crew, order, through_socket=True)
    ) == 2
    assert outcome(crew, order, through_socket=False).code == errors.REQUEST_ID_CONFLICT

"""Every operation that changes state goes through replay, conflict, `receipt` and the history, on every surface."""

import itertools
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from types import SimpleNamespace

import msgspec
import pytest

import pipeyard
from pipeyard.adapters.actions.catalog import OFFERS
from pipeyard.bus.contracts.catalog import OPERATIONS
from support import flaky
from support.crew import Crew, make_repository
from support.history import history
from support.json_api import Api

pytestmark = pytest.mark.xdist_group("request IDs")

CONFLICT = "REQUEST_ID_CONFLICT"
NUMBERS = itertools.count()


@dataclass
class Row:
    """`arguments` gives those of a request that is new. Two such are different, so the second conflicts."""

    arguments: Callable
    cli: str
    method: str = ""  # in Python, and over HTTP where the JSON API has it
    tool: str = ""
    tool_arguments: Callable = dict


def fresh():
    return f"n{next(NUMBERS)}"


def session(world):
    return {"name": world.crew.hire()}


def pi_session(world):
    return {"id": world.pi.create()}


def trashed(world):
    return {"id": world.yard.ok("pi", "delete", world.pi.create()).strip()}


def message(world):
    world.yard.ok("fifo", "put", name := fresh(), stdin="a message")
    return {"name": name}


def token(world):
    world.yard.ok("tokens", "create", name := fresh(), "--as", "anything")
    return {"name": name}


def plan(world):
    task = {"prompt": "Say something.", "expect": "answer", "agent": "stand-in"}
    return {"plan": str(world.yard.write(f"{fresh()}.json", {"tasks": {"a": task}}))}


def failed_job(world):
    task = {"prompt": "Do nothing.", "agent": "stand-in", "attempts": 1}
    given = {"plan": {"tasks": {"a": task}}, "name": fresh()}
    world.client.call("job_start", given)
    world.client.call("job_wait", {"name": given["name"]})
    return {"name": given["name"]}


def failed_task(world):
    return failed_job(world) | {"task": "a"}


def by_turns(*choices):
    turns = itertools.cycle(choices)
    return lambda _: next(turns)


def for_pi(given):
    return {"session_id" if key == "id" else key: value for key, value in given.items()}


def for_handoff(given):
    return {"output": given["text"], "to_agent": given.get("to"), "deliver": "to" in given}


ROWS = {
    "a server's tool": Row(
        lambda _: {"server": "fx", "tool": "echo", "arguments": {"text": fresh()}},
        "tool fx echo -a text={arguments[text]} --no-input",
        "call",
        "pipe_call_tool",
    ),
    "pipes.run": Row(
        lambda _: {"pipe": "upper", "text": fresh()},
        "run upper",
        "pipes.run",
        "pipe_run",
        lambda given: {"pipe_name": "upper", "input_text": given["text"]},
    ),
    "handoff": Row(lambda _: {"text": fresh()}, "handoff", "handoff", "pipe_agent_handoff", for_handoff),
    "deliver": Row(
        lambda world: {"to": world.crew.hire(), "text": fresh()},
        "handoff --to {to} --deliver",
        "deliver",
        "pipe_agent_handoff",
        for_handoff,
    ),
    "sh": Row(
        lambda _: {"source": f"echo {fresh()}"},
        "sh '{source}'",
        "sh",
        "run",
        lambda given: {"script": given["source"]},
    ),
    "fifos.put": Row(
        lambda _: {"name": "box", "text": fresh()}, "fifo put box --json", "fifos.put", "fifo_put"
    ),
    "fifos.get": Row(message, "fifo get {name}", "fifos.get", "fifo_get"),
    "agents.create": Row(
        lambda _: {"name": fresh(), "kind": "plain"},
        "agent create {name} --kind plain",
        "agents.create",
        "agent_create",
    ),
    "agents.send": Row(
        lambda world: session(world) | {"text": fresh()},
        "agent send {name} --wait",
        "agents.ask",
        "agent_send",
        lambda given: given | {"wait": True},
    ),
    "agents.stop": Row(session, "agent stop {name} --json", "agents.stop", "agent_stop"),
    "agents.resume": Row(session, "agent resume {name} --json", "agents.resume", "agent_resume"),
    "agents.delete": Row(session, "agent delete {name} --json", "agents.delete", "agent_delete"),
    "agents.grant": Row(
        lambda _: {"owner_file": fresh()}, "agent grant --owner {owner_file} --json", "agents.grant"
    ),
    "jobs.start": Row(plan, "job start {plan}", "jobs.start", "job_start"),
    "jobs.stop": Row(failed_job, "job stop {name} --json", "jobs.stop", "job_stop"),
    "jobs.resume": Row(failed_job, "job resume {name} --json", "jobs.resume"),
    "jobs.retry": Row(failed_task, "job retry {name} {task} --json", "jobs.retry"),
    "jobs.skip": Row(failed_task, "job skip {name} {task} --json", "jobs.skip"),
    "jobs.delete": Row(failed_job, "job delete {name} --json", "jobs.delete"),
    "pi.create": Row(
        by_turns({"folder_id": "one"}, {"folder_id": "two"}), "pi create {folder_id}", tool="pi_create"
    ),
    "pi.send": Row(lambda w: pi_session(w) | {"text": fresh()}, "pi send {id} --wait", "", "pi_send", for_pi),
    "pi.stop": Row(pi_session, "pi stop {id} --json", "", "pi_stop", for_pi),
    "pi.bash": Row(
        lambda w: pi_session(w) | {"command": "echo $$"},
        "pi bash {id} '{command}'",
        "pi.bash",
        "pi_bash",
        for_pi,
    ),
    "pi.delete": Row(pi_session, "pi delete {id}", "", "pi_delete", for_pi),
    "pi.restore": Row(trashed, "pi restore {id}", "pi.restore"),
    "pi.release": Row(pi_session, "pi release {id} --json", "pi.release"),
    "pi.reset": Row(pi_session, "pi reset {id} --json", "pi.reset"),
    "toggle": Row(
        by_turns(*({"server": "fx", "tool": tool, "enabled": False} for tool in ("big", "crash"))),
        "servers disable fx {tool}",
        "servers.toggle",
    ),
    "trust": Row(by_turns({"revoke": False}, {"revoke": True}), "trust --json {revoke}", "trust"),
    "tokens.revoke": Row(token, "tokens revoke {name} --json", "tokens.revoke"),
    "hosts.install": Row(
        by_turns({"hosts": ["cursor"]}, {"hosts": ["vscode"]}), "onboard {hosts[0]} --json", "hosts.install"
    ),
    "hosts.aliases": Row(
        by_turns({"shells": ["bash"]}, {"shells": ["zsh"]}),
        "aliases install --shells {shells[0]} --json",
        "hosts.aliases",
    ),
    "hosts.pi_bridge": Row(
        by_turns(*({"remove": remove, "dry_run": True} for remove in (False, True))),
        "pi install --dry-run --json {remove}",
        "hosts.pi_bridge",
    ),
}
WITHOUT_AN_ID = {
    "agents.hand_over": "it is a step of `deliver`, under that one's receipt",
    "job_sessions.create": "it is a step of a job, which gives it its ID",
    "job_sessions.send": "likewise",
    "shape": "it is a step of a tool's call, under that one's receipt",
    "tokens.create": "its secret is never stored, so nothing could replay it",
}


def at_the_shell(world, row, given, id):
    flags = {key: f"--{key}" * value for key, value in given.items() if isinstance(value, bool)}
    done = world.yard.run(
        *shlex.split(row.cli.format(**given | flags)), "--request-id", id, stdin=given.get("text", "")
    )
    assert done.code == 0 or CONFLICT in done.err, done
    return CONFLICT if done.code else done.out


def in_python(world, row, given, id):
    with world.yard.entered(), pipeyard.Yard() as yard:
        try:
            result = attrgetter(row.method)(yard)(**given, request_id=id)
        except pipeyard.Fault as fault:
            return fault.code
    return (
        result.name if isinstance(result, pipeyard.Session) else without_replayed(msgspec.to_builtins(result))
    )


def over_http(world, row, given, id):
    api = world.api if OFFERS[row.method].reach == "api" else world.owners_api
    response = api.http.post(row.method, json=given | {"request_id": id})
    return without_replayed(response.json()) if response.is_success else response.json()["code"]


def over_mcp(world, row, given, id):
    result = world.client.call(row.tool, row.tool_arguments(given), id)
    assert not result.get("isError") or CONFLICT in json.dumps(result), result
    return CONFLICT if result.get("isError") else result


def without_replayed(result):
    return result | {"replayed": None} if isinstance(result, dict) else result


def surfaces_of(row):
    has_endpoint = row.method and OFFERS[row.method].reach != "python"
    offered = {at_the_shell: row.cli, in_python: row.method, over_http: has_endpoint, over_mcp: row.tool}
    return [surface for surface, is_offered in offered.items() if is_offered]


@pytest.fixture(scope="module")
def world(module_pi):
    yard = module_pi.yard
    crew = Crew(
        yard,
        servers={"fx": flaky()},
        pipes=[{"name": "upper", "nodes": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]}],
        profiles={"anything": {}},
    )
    make_repository(yard.project)
    for name in ("one", "two"):
        (yard.project / name).mkdir()
    folders = [{"id": name, "path": str(yard.project / name)} for name in ("one", "two")]
    module_pi.owner(name="yard/owner.json", folders=folders)
    return SimpleNamespace(
        yard=yard,
        pi=module_pi,
        crew=crew,
        client=yard.mcp(),
        api=Api.of_front(yard),
        owners_api=Api.of_owner(yard),
    )


def test_the_table_has_every_operation_that_takes_an_id():
    assert {name for name, op in OPERATIONS.items() if op.takes_id} == {*ROWS, *WITHOUT_AN_ID} - {
        "a server's tool"
    }


@pytest.mark.parametrize("name", sorted(ROWS.keys() & OPERATIONS.keys()))
def test_a_row_has_every_surface_that_its_operation_declares(name):
    op, row = OPERATIONS[name], ROWS[name]
    assert (
        row.cli.startswith(op.command)
        and row.tool == (op.tool or row.tool)
        and (row.method or not op.offered)
    )


@pytest.mark.parametrize(
    ("name", "send"), [(name, surface) for name, row in ROWS.items() for surface in surfaces_of(row)]
)
def test_an_id_replays_and_conflicts_and_its_receipt_and_its_records_say_so(world, name, send):
    row, id = ROWS[name], fresh()
    given, other = row.arguments(world), row.arguments(world)

    first = send(world, row, given, id)
    assert send(world, row, given, id) == first != CONFLICT
    assert send(world, row, other, id) == CONFLICT

    is_a_principals = send in (over_http, over_mcp) and name.startswith(("agents.", "pi."))
    receipt = world.yard.run("receipt", id, "--json", *(["--caller", "agent"] * is_a_principals))
    assert (receipt.code, json.loads(receipt.out)["state"]) in ((0, "done"), (4, "queued"), (4, "running"))

    records = [r for r in history(world.yard, "-n", 40) if r["request_id"] == id and not r["parent"]]
    assert [(r["outcome"], r["code"]) for r in records] == [
        ("done", None),
        ("replayed", None),
        ("failed", CONFLICT),
    ]
    assert len({(record["kind"], record["caller"]) for record in records}) == 1

"""What the released code stored is whole after an upgrade in place, under its running supervisor."""

import json
import re
from types import SimpleNamespace

import httpx2 as httpx
import pytest
from fixtures.oauth_server import OAuthServer

from support import flaky, gone
from support.pi import pi_in
from support.released import RawBus, released_yard
from support.servers import lines_of

pytestmark = pytest.mark.xdist_group("upgrade of stored items")

LOG = "".join(f"INFO step {n} went well\n" for n in range(3000))
COUNTED = [{"cmd": "sh", "args": ["-c", "echo ran >> effects; tr a-z A-Z"]}]
APPEND = {"path": "effects"}
BOUND = ("answered", "failing", "waiting")

# Requests by their IDs. Whatever runs leaves a line in `effects`, a message, a session or a prompt.
COMMANDS = {
    "tool": ["tool", "flaky", "append", "-a", "path=effects", "--no-input"],
    "failed tool": ["tool", "flaky", "fail", "-a", "text=no", "--no-input"],
    "lost tool": ["tool", "fragile", "crash", "--no-input"],
    "pipe": ["run", "counted", "--var", "A=é"],
    "failed pipe": ["run-dynamic", '[{"cmd": "sh", "args": ["-c", "echo ran >> effects; exit 1"]}]'],
    "large pipe": ["run-dynamic", '[{"cmd": "sh", "args": ["-c", "echo ran >> effects; seq 3000000"]}]'],
    "script": ["sh", "counted"],
    "handoff": ["handoff", "--from", "a", "--to", "inbox", "--pipe", "counted", "--deliver"],
    "put": ["fifo", "put", "mail", "--json"],
    "get": ["fifo", "get", "mail"],
    "aliases": ["aliases", "install", "--shells", "bash", "--json"],
    "pi create": ["pi", "create"],
    "pi send": ["pi", "send", "SESSION", "hello", "--wait"],
    "pi bash": ["pi", "bash", "SESSION", "echo ran >> effects; echo done"],
}
TOOLS = {
    "mcp pipe": ("pipe_run", {"pipe_name": "counted", "input_text": "a"}),
    "mcp tool": ("pipe_call_tool", {"server": "flaky", "tool": "append", "arguments": APPEND}),
    "mcp script": ("run", {"script": "counted", "stdin": "a"}),
    "mcp handoff": ("pipe_agent_handoff", {"output": "a", "to_agent": "inbox", "deliver": True}),
    "mcp put": ("fifo_put", {"name": "mcp mail", "text": "a"}),
    "mcp get": ("fifo_get", {"name": "mcp mail"}),
}
PYTHON = "import pipeyard; print(pipeyard.pipe('a', 'counted', request_id='python'))"


def run_command(yard, id, session):
    words = [session if word == "SESSION" else word for word in COMMANDS[id]]
    done = yard.run(*words, "--request-id", id, stdin="text")
    return done.code, done.stdout


def effects(pi):
    with RawBus(pi.yard) as bus:
        context = {"cwd": str(pi.yard.project), "env": pi.yard.env}
        fifos = bus.call("fifo", "list", {"context": context}).body
    return {
        "lines": lines_of(pi.yard.project / "effects"),
        "messages": {
            row["name"]: row["messages"] for row in fifos if row["name"].endswith(("mail", "inbox"))
        },
        "sessions": sorted(pi.root.glob("*/*.jsonl")),
        "prompts": len(pi.model.requests),
    }


def log_in(yard):
    login = yard.start("login", "vault", "--no-browser")
    address = re.search(r"http://\S+", login.stderr.readline().decode())[0]
    httpx.get(address, follow_redirects=True, trust_env=False, timeout=60)
    assert yard.finish(login).code == 0


@pytest.fixture(scope="module")
def before(node, tmp_path_factory):
    """What the released code stored and answered. By the time that a test has this, the code has been replaced."""
    with released_yard(tmp_path_factory) as yard, pi_in(yard) as pi, OAuthServer() as vault:
        yard.configure(
            trusted=False,
            servers={
                "flaky": flaky(),
                "fragile": flaky(),
                "off": flaky(),
                "vault": {"url": f"{vault.base}/mcp"},
            },
            pipes={"counted": COUNTED, "upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]},
            fifos={
                "answered": {"pipe": "upper"},
                "failing": {"server": "flaky", "tool": "fail", "input_key": "text"},
                "waiting": {"server": "off", "tool": "echo", "input_key": "text"},
            },
        )
        yard.ok("trust")
        yard.ok("servers", "disable", "off")
        yard.ok("servers", "disable", "flaky", "big")
        log_in(yard)
        for name, message in [
            ("box", b"first"),
            ("box", b"\xffsecond"),
            *((name, b"bound") for name in BOUND),
        ]:
            yard.ok("fifo", "put", name, stdin=message)
        ref = re.search(r"\b[0-9a-f]{12}\b", yard.ok("run", "standard-distill", stdin=LOG))[0]
        session, deleted = pi.create(), pi.create()
        token = yard.ok("pi", "delete", deleted).strip()

        old = SimpleNamespace(
            yard=yard, pi=pi, vault=vault, ref=ref, session=session, deleted=deleted, token=token
        )
        old.client, old.api = yard.mcp(), pi.api()
        old.commands = {id: run_command(yard, id, session) for id in COMMANDS}
        failures = {id: code for id, (code, _) in old.commands.items() if code}
        assert failures == {"failed tool": 1, "lost tool": 3, "failed pipe": 1}
        old.tools = {id: old.client.text(*call, id) for id, call in TOOLS.items()}
        old.python = yard.ok("-c", PYTHON, program=[yard.python])
        old.granted = old.api("send", session, text="granted", request_id="granted", wait_ms=60_000)
        old.receipt = yard.json("receipt", "tool")
        old.stats = yard.json("stats")
        old.effects, old.status = effects(pi), yard.json("status")

        yard.install.upgrade()
        old.stats_after = yard.json("stats")  # the first new command, before any test adds to the ledger
        old.new_client = yard.mcp()
        yield old


def test_the_first_new_command_replaces_the_supervisor_and_its_workers(before):
    old, new = before.status["supervisor"], before.yard.json("status")["supervisor"]
    assert gone(old["pid"], *(worker["pid"] for worker in before.status["workers"] if worker["pid"]))
    assert old["version"] != new["version"] == before.yard.ok("--version").split()[1]
    assert new["epoch"] == old["epoch"] + 1


@pytest.mark.parametrize("id", COMMANDS)
def test_a_commands_receipt_replays_without_running(before, id):
    assert run_command(before.yard, id, before.session) == before.commands[id]
    assert effects(before.pi) == before.effects


@pytest.mark.parametrize("client", ["client", "new_client"], ids=["old client", "new client"])
@pytest.mark.parametrize("id", TOOLS)
def test_an_mcp_tools_receipt_replays_without_running(before, client, id):
    assert getattr(before, client).text(*TOOLS[id], id) == before.tools[id]
    assert effects(before.pi) == before.effects


def test_a_python_calls_receipt_replays_without_running(before):
    assert before.yard.ok("-c", PYTHON, program=[before.yard.python]) == before.python == "A\n"
    assert effects(before.pi) == before.effects


def test_a_principals_receipt_replays_without_running(before):
    for api in (before.api, before.pi.api(before.yard.folder / "owner.json")):
        replayed = api("send", before.session, text="granted", request_id="granted", wait_ms=60_000)
        assert replayed["answer"] == before.granted["answer"] == "echo: granted"
    assert effects(before.pi) == before.effects


def test_a_stored_id_still_refuses_other_arguments(before):
    assert "REQUEST_ID_CONFLICT" in before.yard.fails(
        1, "run", "counted", "--request-id", "pipe", stdin="other"
    )


def test_a_receipt_reads_as_it_did(before):
    receipt = before.yard.json("receipt", "tool")
    assert receipt | before.receipt == receipt


def test_originals_are_kept(before):
    assert before.yard.ok("expand", before.ref) == LOG


def test_the_ledger_is_kept(before):
    for part in ("by_pipe", "by_tool", "by_agent"):
        for name, figures in before.stats[part].items():
            assert figures.items() <= before.stats_after[part][name].items()
    assert before.stats_after["total"]["runs"] == before.stats["total"]["runs"] > 0


def test_messages_are_kept_in_order(before):
    assert [before.yard.run("fifo", "get", "box").stdout for _ in range(3)] == [b"first", b"\xffsecond", b""]


@pytest.mark.parametrize(("name", "message"), [("answered.out", "BOUND"), ("failing.failed", "bound")])
def test_the_outcome_of_a_bound_message_is_kept(before, name, message):
    assert before.yard.ok("fifo", "get", name) == message


def test_a_server_stays_disabled_and_its_bound_message_moves_on_once_it_is_enabled(before):
    assert "DENIED" in before.yard.fails(1, "tool", "off", "where")
    before.yard.ok("servers", "enable", "off")
    assert before.yard.ok("fifo", "get", "waiting.out", "--wait", 60) == "bound"


def test_a_tool_stays_disabled(before):
    assert "DENIED" in before.yard.fails(1, "tool", "flaky", "big", "-a", "size=1")


def test_the_project_stays_trusted(before):
    assert before.new_client.text("pipe_run", {"pipe_name": "upper", "input_text": "a"}) == "A"


def test_the_login_works_and_is_refreshed(before):
    assert before.yard.ok("tool", "vault", "secret") == "let in\n"
    before.vault.access.clear()
    assert before.yard.ok("tool", "vault", "secret") == "let in\n"
    assert before.vault.refreshes == [True]


def test_a_session_keeps_its_id_and_its_conversation(before):
    assert "echo: hello" in before.yard.ok("pi", "read", before.session)


def test_the_trash_is_kept(before):
    assert before.yard.ok("pi", "restore", before.token).strip() == before.deleted
    before.yard.ok("pi", "delete", before.deleted)


def test_the_old_mcp_client_goes_on(before):
    call = {"server": "flaky", "tool": "echo", "arguments": {"text": "hi"}}
    assert before.client.text("pipe_call_tool", call) == "hi"
    assert "pipe_run" in before.client.tools()
    assert json.loads(before.client.text("fifo_put", {"name": "new", "text": "a"}))["fifo"] == "new"

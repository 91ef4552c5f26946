"""What each release stored is whole after an upgrade in place, under its running supervisor."""

import json
import re
from types import SimpleNamespace

import httpx2 as httpx
import pytest
from fixtures.oauth_server import OAuthServer

from support import flaky, gone, wait_for
from support.crew import Crew, make_repository
from support.history import history
from support.json_api import Api
from support.pi import pi_in
from support.releases import FIRST, SECOND, released_yard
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
# The digests of the others have changed, so their IDs conflict with any request until they expire.
REPLAYED = {FIRST: set(), SECOND: {"tool", "failed tool", "lost tool", "pi send"}}
PYTHON = "import pipeyard; print(pipeyard.pipe('a', 'counted', request_id='python'))"


def run_command(yard, id, session):
    words = [session if word == "SESSION" else word for word in COMMANDS[id]]
    done = yard.run(*words, "--request-id", id, stdin="text")
    return "conflict" if "REQUEST_ID_CONFLICT" in done.err else (done.code, done.stdout)


def effects(pi):
    fifos = pi.yard.json("fifo", "ls")
    return {
        "lines": lines_of(pi.yard.project / "effects"),
        "messages": {
            row["name"]: row["messages"] for row in fifos if row["name"].endswith(("mail", "inbox"))
        },
        "sessions": sorted(pi.root.glob("*/*.jsonl")),
        "prompts": len(pi.model.requests),
    }


def store_agents_and_history(old):
    old.crew = crew = Crew(old.yard, profiles={"nightly": {}})
    old.created = old.yard.ok(
        "agent", "create", "w", "--kind", "plain", "--token-budget", 1000, "--request-id", "create"
    )
    crew.ask("w", "[[run: true]] first", "--request-id", "turn")
    old.yard.ok("handoff", "--to", "w", "--wait", "--request-id", "to a session", stdin="second")
    old.token_of_nightly = old.yard.ok("tokens", "create", "nightly").strip()
    old.stories, old.agents = old.yard.json("agent", "read", "w"), old.yard.json("agent", "list")
    old.repository = old.yard.write(old.yard.folder / "repository/code.txt", "code\n").parent
    make_repository(old.repository)
    crew.hire("--worktree", "fix", name="fixer", cwd=old.repository)
    old.records, old.usage = history(old.yard), old.yard.json("usage")


def log_in(yard):
    login = yard.start("login", "vault", "--no-browser")
    address = re.search(r"http://\S+", login.stderr.readline().decode())[0]
    httpx.get(address, follow_redirects=True, trust_env=False, timeout=60)
    assert yard.finish(login).code == 0


@pytest.fixture(scope="module", params=[FIRST, SECOND])
def before(request, node, tmp_path_factory):
    """What the released code stored and answered. By the time that a test has this, the code has been replaced."""
    with released_yard(tmp_path_factory, request.param) as yard, pi_in(yard) as pi, OAuthServer() as vault:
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
        old.commit, client, api = request.param, yard.mcp(), pi.api()
        old.commands = {id: run_command(yard, id, session) for id in COMMANDS}
        failures = {id: code for id, (code, _) in old.commands.items() if code}
        assert failures == {"failed tool": 1, "lost tool": 3, "failed pipe": 1}
        old.tools = {id: client.text(*call, id) for id, call in TOOLS.items()}
        old.python = yard.ok("-c", PYTHON, program=[yard.python])
        old.granted = api("send", session, text="granted", request_id="granted", wait_ms=60_000)
        old.receipt = yard.json("receipt", "tool")
        if old.commit == SECOND:
            store_agents_and_history(old)
        old.stats = yard.json("stats")
        old.effects, old.status = effects(pi), yard.json("status")

        yard.install.upgrade()
        old.stats_after = yard.json("stats")  # the first new command, before any test adds to the ledger
        old.stale_client, old.client = client, yard.mcp()
        yield old


def test_the_first_new_command_replaces_the_supervisor_and_its_workers(before):
    old, new = before.status["supervisor"], before.yard.json("status")["supervisor"]
    assert gone(old["pid"], *(worker["pid"] for worker in before.status["workers"] if worker["pid"]))
    assert old["version"] != new["version"] == before.yard.ok("--version").split()[1]
    assert new["epoch"] == old["epoch"] + 1


@pytest.mark.parametrize("id", COMMANDS)
def test_a_commands_id_runs_nothing_again(before, id):
    outcome = run_command(before.yard, id, before.session)
    assert outcome == before.commands[id] or (outcome == "conflict" and id not in REPLAYED[before.commit])
    assert effects(before.pi) == before.effects


@pytest.mark.parametrize("id", TOOLS)
def test_an_mcp_tools_id_runs_nothing_again(before, id):
    text = before.client.call(*TOOLS[id], id)["content"][0]["text"]
    may_conflict = before.commit == FIRST or id in ("mcp put", "mcp get")
    assert text == before.tools[id] or (may_conflict and "REQUEST_ID_CONFLICT" in text)
    assert effects(before.pi) == before.effects


def test_a_python_calls_id_runs_nothing_again(before):
    assert "REQUEST_ID_CONFLICT" in before.yard.fails(1, "-c", PYTHON, program=[before.yard.python])
    assert effects(before.pi) == before.effects


def test_a_principals_id_runs_nothing_again(before):
    api = before.pi.api(before.yard.folder / "owner.json")
    again = api("send", before.session, text="granted", request_id="granted", wait_ms=60_000)
    assert again == "REQUEST_ID_CONFLICT" if before.commit == FIRST else again["answer"] == "echo: granted"
    assert effects(before.pi) == before.effects


def test_the_outcome_of_an_id_that_conflicts_can_still_be_read(before):
    assert [before.yard.json("receipt", id)["outcome"] for id in ("pipe", "get")] == ["TEXT", "text"]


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
    assert before.client.text("pipe_run", {"pipe_name": "upper", "input_text": "a"}) == "A"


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


def test_a_client_that_was_started_before_is_told_to_start_again(before):
    answer = before.stale_client.request(
        "tools/call", {"name": "fifo_put", "arguments": {"name": "new", "text": "a"}}
    )
    assert "start the program again" in json.dumps(answer)


second_only = pytest.mark.parametrize("before", [SECOND], indirect=True)


def known_to(old, new):
    """`new`, without the fields that have been added since `old`."""
    if isinstance(old, dict):
        return {name: known_to(value, new[name]) for name, value in old.items()}
    if isinstance(old, list):
        return [known_to(*pair) for pair in zip(old, new, strict=True)]
    return new


@second_only
def test_sessions_keep_their_turns_and_their_totals(before):
    assert known_to(before.stories, before.yard.json("agent", "read", "w")) == before.stories
    row = before.agents[0] | {"live": False, "base": None, "notices": []}
    assert known_to(row, before.crew.row("w")) == row


@second_only
def test_a_create_and_a_turn_replay(before):
    create = ("agent", "create", "w", "--kind", "plain", "--token-budget", 1000, "--request-id", "create")
    assert before.yard.ok(*create) == before.created
    assert (
        before.crew.ask("w", "[[run: true]] first", "--request-id", "turn")
        == before.stories[0]["turn"]["answer"]
    )
    assert before.crew.count("first") == 1


@second_only
def test_a_handoffs_receipt_leads_to_its_turn(before):
    turn = before.stories[1]["turn"]
    assert known_to(turn, before.yard.json("receipt", "to a session")["turn"]) == turn


@second_only
def test_the_history_is_kept_with_one_word_for_done(before):
    kept = [
        record | {"outcome": "done"} if record["outcome"] == "ok" else record for record in before.records
    ]
    assert history(before.yard)[: len(kept)] == kept
    assert before.yard.json("usage")["total"] == before.usage["total"]


@second_only
def test_a_session_goes_on_in_its_worktree_which_nothing_proves_to_be_ours(before):
    yard, there = before.yard, {"cwd": before.repository}
    before.crew.ask("fixer", "[[run: git mv code.txt moved.txt]]", **there)
    assert "code.txt => moved.txt" in yard.ok("agent", "diff", "fixer", "--stat", **there)
    assert "is kept" in yard.run("agent", "delete", "fixer", "--force", **there).err
    assert (yard.folder / "repository.worktrees/fix/moved.txt").exists()


@second_only
def test_a_token_still_stands_for_its_profile(before):
    assert Api(before.yard.http(), before.token_of_nightly)("fifos.list")


def test_an_agent_that_is_at_work_finishes_its_queue_under_the_old_supervisor(tmp_path_factory):
    with released_yard(tmp_path_factory, SECOND) as yard:
        crew = Crew(yard)
        gate = crew.occupy(name := crew.hire())
        crew.send(name, "queued", "--request-id", "A")
        yard.install.upgrade()
        assert "stays while its agents are at work" in yard.fails(1, "agent", "list")
        assert yard.json("approvals") == [] and yard.json("status")["supervisor"]["version"] == "0.2.0"
        gate.touch()
        wait_for(lambda: yard.run("agent", "list").code == 0, 60)
        assert crew.ask(name, "queued", "--request-id", "A") == "agent got: queued"
        assert (crew.states(name), crew.count("queued")) == (["done", "done"], 1)


def test_a_prompt_that_was_queued_at_a_shutdown_runs_once_after_the_upgrade(tmp_path_factory):
    with released_yard(tmp_path_factory, SECOND) as yard:
        crew = Crew(yard)
        crew.occupy(name := crew.hire())
        crew.send(name, "queued")
        yard.ok("down", "--timeout", 0.1)
        yard.install.upgrade()
        assert yard.run("agent", "wait", name).out == "agent got: queued\n"
        assert crew.states(name) == ["interrupted", "done", "done"]
        assert [text.split()[0] for text in crew.prompts()[1:]] == ["[Pipeyard]", "queued"]

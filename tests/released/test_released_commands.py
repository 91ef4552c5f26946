"""Every released command and flag. Each flag of a case is given in all its spellings, so one process tries them all."""

import json
import re
import shlex
import string
from pathlib import Path
from typing import NamedTuple

import httpx2 as httpx
import pytest
from fixtures.oauth_server import OAuthServer

from support import flaky, wait_for
from support.lines import LineClient
from support.released import RECORDING, SURFACE

pytestmark = pytest.mark.xdist_group("released commands")

LOG = "".join(f"INFO step {n} went well\n" for n in range(3000)) + "ERROR the disk is full\n"
HOOK = {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "make"}}
HOOK["tool_response"] = {"stdout": "ok", "stderr": "", "interrupted": False, "isImage": False}
ANY = "(?s).*"


class Run(NamedTuple):
    """`out` matches all of stdout, and `err` a part of stderr. The keys of `--json` are held to the record."""

    line: str
    out: str = ANY
    stdin: str = ""
    code: int = 0
    err: str = ""


def has(text):
    return f"(?s).*{text}.*"


COMMON = "--config pipes.json --timeout 60"
CASES = {
    "run": [
        Run(
            f"run --start-line 2 upper --end-line 3 --input-file abcd.txt --manifest m.json -v {COMMON}",
            "B\nC\n",
        ),
        Run("run greet --no-input --var WHO=you --request-id run-1", "hello you\n"),
        Run("run upper --file - --raw", "A", stdin="a"),
    ],
    "run-dynamic": [
        Run(
            """run-dynamic '[{"cmd": "sort", "args": ["-r"]}]' --allow-shell --file abcd.txt --start-line 2"""
            f" --end-line 3 --manifest auto --verbose {COMMON}",
            "c\nb\n",
        ),
        Run(
            """run-dynamic '[{"cmd": "printf", "args": ["x"]}]' --no-input --var A=b --raw --request-id dyn-1""",
            "x",
        ),
    ],
    "handoff": [
        Run(
            f"handoff --from a --to b --pipe upper --output - --no-input --raw {COMMON}",
            "-",
            stdin="not this",
        ),
        Run(
            "handoff --from-agent a --to-agent inbox --deliver --pipe-name upper --input-file abcd.txt --request-id h-1",
            has('"delivered"'),
        ),
        Run("fifo get inbox", has("from a.*A\nB\nC\nD")),
    ],
    "expand": [
        Run("expand $log --lines 2-2 --timeout 60", has("step 1 went")),
        Run("expand $log --search disk", has("disk is full")),
        Run("expand $rows --pointer /7/n", "7\n"),
    ],
    "list": [Run("list --config pipes.json --json", has("upper"))],
    "stats": [Run("stats --last-hours 1.5 --session mine --config pipes.json --json", has("[1-9]"))],
    "verify": [Run(f"verify --json {COMMON}", has("flaky")), Run("verify --schema", has('"properties"'))],
    "tool": [
        Run(f"tool flaky -a text=hi echo --no-input -v --request-id tool-1 {COMMON}", "hi\n", err="ms"),
        Run("tool flaky echo --input-key text --input-file abcd.txt", "a\nb\nc\nd\n"),
        Run("""tool flaky echo --args '{"text": "-"}' --json""", has('"-"')),
        Run("tool flaky echo --list-tools --json", has("append")),
        Run("tool flaky fail --arg text=no", "", code=1, err="TOOL_FAILED"),
    ],
    "servers": [
        Run("servers disable flaky big"),
        Run("servers list flaky --config pipes.json --json", has('"big": "hidden"')),
        Run("servers enable flaky big"),
        Run("servers allow-commands flaky"),
        Run("servers", has("flaky")),
    ],
    "trust": [Run("trust --remove", "", err="No longer"), Run("trust", "")],
    "sh": [
        Run(f"sh upper --input-file abcd.txt --request-id sh-1 {COMMON}", "A\nB\nC\nD\n"),
        Run("sh --no-input -- 'cat; flaky.echo text=-x'", "-x\n?", stdin="not this"),
    ],
    "fifo": [
        Run(f"fifo put box --input-file abcd.txt --request-id put-1 --json {COMMON}"),
        Run("fifo put box --no-input", "", stdin="not this", code=2, err="empty"),
        Run("fifo ls --config pipes.json --json", has("box")),
        Run(f"fifo get --wait 5 box --request-id get-1 {COMMON}", "a\nb\nc\nd\n"),
        Run("fifo get box --wait 0", "", code=1, err="EMPTY"),
    ],
    "onboard": [
        Run("onboard cursor --dry-run vscode --target-dir . --timeout 60", has(r"\.cursor.*\.vscode")),
        Run("onboard cursor --json --request-id onboard-1", has("created")),
        Run("onboard --remove --json", has("deleted")),
    ],
    "aliases": [
        Run("aliases install --shells bash zsh --dry-run --timeout 60", has(r"\.bashrc.*\.zshrc")),
        Run("aliases install --json --request-id alias-1 --shells bash", has("bashrc")),
        Run(
            "aliases remove --shells bash zsh --dry-run --json --request-id alias-2 --timeout 60",
            has("bashrc"),
        ),
    ],
    "hook": [Run("hook --timeout 60 claude-code --config=pipes.json", has('"OK"'), stdin=json.dumps(HOOK))],
    "monitoring": [
        Run("up --timeout 60", ""),
        Run("status --json", has('"pipe"')),
        Run("health --json --timeout 60", has('"ok"')),
        Run("metrics --timeout 60", has("# TYPE pipeyard_")),
        Run("top --interval 0.5", "", code=2, err="needs a terminal"),
    ],
    "one worker": [
        Run("tool flaky where"),
        Run("restart flaky --timeout 60", ""),
        Run("logs flaky -n 1", ".*\n"),
        Run("down flaky --timeout 5", ""),
    ],
    "receipt": [
        Run("run upper --request-id kept", "A\n", stdin="a"),
        Run("receipt kept --caller local --json", has('"done"')),
        Run("receipt kept --caller other", "", code=1, err="RECEIPT_NOT_FOUND"),
    ],
    "pi list": [
        Run("pi list --query $session --offset 0 --limit 1 --json --timeout 60", has("$session")),
        Run("pi list no-such-title", ""),
    ],
    "pi send": [
        Run(
            "pi send $session --wait - --mode queue --request-id send-1 --timeout 60",
            "echo: in\n",
            stdin="in",
        ),
        Run("pi send $session --mode=idle_only --wait --json words", has("echo: words")),
        Run("pi send $session --wait -- --dashes", "echo: --dashes\n"),
        Run("pi send $session --wait '- a list item'", "echo: - a list item\n"),
    ],
    "pi read": [
        Run("pi read $session --leaf-id $entry --query first --max-chars 9000 --timeout 60", has("first")),
        Run("pi read $session --view raw --entry-id $entry --json", has("$entry")),
        Run("pi read $session --view raw --since $entry"),
        Run("pi read $session --view raw --limit 1 --cursor $cursor"),
        Run("pi read $session --view status --wait-ms 10 --json"),
    ],
    "pi bash": [Run("pi bash $session 'echo hi' --json --request-id bash-1 --timeout 60", has("hi"))],
    "pi stop": [Run("pi stop $session --json --request-id stop-1 --timeout 60")],
    "pi create": [Run("pi create . --json --request-id create-1 --timeout 60", has("ps_"))],
    "pi delete": [
        Run("pi delete $spare --json --request-id delete-1 --timeout 60"),
        Run("pi restore --json", has("$spare")),
        Run("pi restore $spare --json --request-id restore-1 --timeout 60", has("$spare")),
    ],
    "pi release": [Run("pi release $spare --json --timeout 60"), Run("pi reset $spare --json --timeout 60")],
    "pi install": [
        Run("pi install --dry-run --timeout 60", "", err="Would create"),
        Run("pi install --remove", "", err="Nothing"),
    ],
}
# These go on running, so each has a test of its own.
LASTING = {
    "serve": "serve --config pipes.json --server flaky",
    "token": "serve --http 0 --token-file token --owner $owner",
    "no token": "serve --http 0 --no-auth",
    "pi serve": "pi serve $owner",
    "events": "events --backlog --json",
    "logs": "logs pipe --follow --lines 1",
    "login": "login vault --no-browser --config vault.json --timeout 60",
    "logout": "login vault --logout --config vault.json",
    "foreground": "up --foreground",
    "demo": "demo --help",  # tests/test_packaging.py runs it
}


def flags_of(words):
    """The command that these words run, and its flags: whether each takes a value, by its spellings."""
    commands = SURFACE.facts["commands"]
    name = words[0] if words[0] in commands else " ".join(words[:2])
    return name, {tuple(spellings.split()): takes for spellings, takes in commands[name].items()}


def in_every_spelling(words):
    """Each flag comes first in its other spellings. The last one wins, so the case's own takes effect."""
    flags, spelled = flags_of(words)[1], []
    for index, word in enumerate(words):
        for spellings in (spellings for spellings in flags if word in spellings):
            value = [words[index + 1]] if flags[spellings] else []
            underscored = [f"--{flag[2:].replace('-', '_')}" for flag in spellings if "-" in flag[2:]]
            for other in (flag for flag in (*spellings, *underscored) if flag != word):
                spelled += ["=".join([other, *value])] if other.startswith("--") else [other, *value]
        spelled.append(word)
    return spelled


class Shell:
    """Runs the cases' lines, in which `$name` is something that the fixture made."""

    def __init__(self, yard, **names):
        self.yard, self._names = yard, names

    def fill(self, text):
        return string.Template(text).safe_substitute(self._names)

    def start(self, line, **options):
        return self.yard.start(*in_every_spelling(shlex.split(self.fill(line))), **options)


@pytest.fixture(scope="module")
def shell(shared, shared_pi):
    if RECORDING:
        reader = Path(__file__).with_name("read_parsers.py")
        SURFACE.record("commands", json.loads(shared.ok(reader, program=[shared.python])))

    def ref_of(text):
        distilled = shared.ok("run", "standard-distill", stdin=text, env={"PIPE_SESSION_ID": "mine"})
        return re.search(r"\b[0-9a-f]{12}\b", distilled)[0]

    shared.write("abcd.txt", "a\nb\nc\nd\n")
    session, spare = shared_pi.create(), shared_pi.create()
    shared.ok("pi", "send", session, "first", "--wait")
    raw = ("pi", "read", session, "--view", "raw")
    return Shell(
        shared,
        log=ref_of(LOG),
        rows=ref_of(json.dumps([{"n": n, "text": "a row like the others"} for n in range(2000)])),
        session=session,
        spare=spare,
        entry=shared.json(*raw)["items"][-1]["entry"]["id"],
        cursor=shared.json(*raw, "--limit", 1)["next_cursor"],
        owner=shared_pi.owner(),
    )


def test_the_cases_use_every_released_command_and_flag(shell):
    commands = SURFACE.facts["commands"]
    unused = {(name, flag) for name, flags in commands.items() for flag in ("", *flags)}
    for line in (*(run.line for runs in CASES.values() for run in runs), *LASTING.values()):
        name, flags = flags_of(words := shlex.split(line))
        given = {word.partition("=")[0] for word in words}
        unused -= {(name, ""), *((name, " ".join(flag)) for flag in flags if set(flag) & given)}
    assert not unused


@pytest.mark.parametrize("case", CASES)
def test_a_released_command_line_does_what_it_did(shell, case):
    for run in CASES[case]:
        done = shell.yard.finish(shell.start(run.line), run.stdin)
        assert done.code == run.code, (run.line, done)
        assert re.fullmatch(shell.fill(run.out), done.out) and run.err in done.err, (run.line, done)
        if "--json" in run.line:
            SURFACE.keeps_keys(f"pipeyard {run.line}", json.loads(done.out))


def test_serve_presents_one_server(shell):
    assert LineClient(shell.start(LASTING["serve"])).initialize().text("echo", {"text": "hi"}) == "hi"


def test_pi_serve_takes_an_owner_file(shell):
    assert "send" in LineClient(shell.start(LASTING["pi serve"])).initialize().tools()


def address_from(process):
    lines = (line.decode() for line in process.stderr)
    return next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))


@pytest.mark.parametrize(("case", "status"), [("token", 401), ("no token", 200)])
def test_serve_listens_on_http(shell, case, status):
    health = httpx.URL(address_from(shell.start(LASTING[case]))).join("/health")
    assert httpx.get(health, trust_env=False, timeout=60).status_code == status
    if case == "token":
        bearer = {"authorization": f"Bearer {(shell.yard.project / 'token').read_text().strip()}"}
        assert httpx.get(health, headers=bearer, trust_env=False, timeout=60).status_code == 200


def test_events_begin_with_the_backlog(shell):
    SURFACE.keeps_keys("pipeyard events --json", json.loads(shell.start(LASTING["events"]).stdout.readline()))


def test_logs_follow(shell):
    follower = shell.start(LASTING["logs"])
    assert follower.stdout.readline()
    shell.yard.ok("restart", "pipe")
    assert b"generation" in follower.stdout.readline()


def test_login_and_logout(shell):
    with OAuthServer() as server:
        shell.yard.write(
            "vault.json", {"servers": {"vault": {"url": f"{server.base}/mcp"}, "flaky": flaky()}}
        )
        login = shell.start(LASTING["login"])
        httpx.get(address_from(login), follow_redirects=True, trust_env=False, timeout=60)
        assert shell.yard.finish(login).code == 0
        assert shell.yard.finish(shell.start(LASTING["logout"])).code == 0


@pytest.mark.parametrize("flag", ["-V", "--version"])
def test_the_version(shared, flag):
    assert re.fullmatch(r"pipeyard \d+\.\d+\S*\n", shared.ok(flag))


def test_python_runs_the_package_as_the_command(shared):
    assert shared.ok("-m", "pipeyard", "run", "upper", program=[shared.python], stdin="a") == "A\n"


@pytest.mark.parametrize("line", ["--help", "-h", "help", "pi -h", "help fifo", "aliases --help"])
def test_help_lists_the_commands(shell, line):
    group = [word for word in line.split() if word not in ("help", "-h", "--help")]
    names = (name.split() for name in SURFACE.facts["commands"])
    wanted = {name[len(group)] for name in names if name[: len(group)] == group}
    assert wanted <= set(re.findall(r"[\w-]+", shell.yard.ok(*line.split())))


@pytest.mark.parametrize("line", ["help run", "help pi send", "fifo get -h", "hook -h", "tool flaky --help"])
def test_help_lists_a_commands_flags(shell, line):
    flags = flags_of(line.removeprefix("help ").split())[1]
    shown = set(re.findall(r"[\w-]+", shell.yard.ok(*line.split())))
    assert all(shown & set(spellings) for spellings in flags)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "pi",
        "no-such-command",
        "fifo no-such-command",
        "run",
        "run upper extra",
        "run upper --no-such-flag",
        "run upper --time 5",
        "run upper --timeout 0",
        "run upper --start-line 0",
        "tool flaky echo -a novalue",
        "pi read ps_0 --view sideways",
        "serve --no-auth",
    ],
)
def test_bad_usage_exits_with_2_and_prints_no_data(shared, line):
    assert shared.fails(2, *line.split())


@pytest.mark.parametrize(
    "line",
    ["claude-code --no-such-flag", "claude-code --timeout soon", "--config pipes.json", "no-such-host"],
)
def test_a_hook_never_exits_with_2_which_would_block_the_hosts_tool(shared, line):
    assert shared.fails(1, "hook", *line.split(), stdin=json.dumps(HOOK))


def test_up_in_the_foreground_takes_over_and_down_ends_it(shell):
    yard, service = shell.yard, shell.start(LASTING["foreground"])
    wait_for(lambda: (yard.json("status")["supervisor"] or {}).get("pid") == service.pid, 60)
    yard.ok("down")
    assert yard.finish(service).code == 0
    assert yard.json("status")["supervisor"] is None
    assert yard.run("health").code == 2
    yard.ok("up")

"""A user cannot tell which way a command ran. Each case has one expectation for all three."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from support import flaky, wait_for
from support.launchers import WayYard
from support.servers import journal, odd

pytestmark = pytest.mark.xdist_group("either way")

HOOK = {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "make"}}
HOOK["tool_response"] = {"stdout": "ok", "stderr": "", "interrupted": False, "isImage": False}
PIPES = {
    "upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}],
    "count": [{"cmd": "wc", "args": ["-c"]}],
    "many": [{"cmd": "seq", "args": ["500000"]}],
    "where": [{"cmd": "sh", "args": ["-c", "pwd; printenv WHO LC_CTYPE; true"]}],
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, launchers):
    yard = WayYard(tmp_path_factory.mktemp("yard"), launchers, "front")
    yard.journal = yard.folder / "journal"
    servers = {"flaky": flaky(), "odd": odd("--journal", yard.journal)}
    yard.configure(servers=servers, pipes=PIPES, mappings=[{"trigger": "tool:Bash", "pipe": "upper"}])
    yard.write("sub/text", "a\nb\nc\n")
    yard.write("hook.json", HOOK)
    yield yard
    yard.close()


@pytest.fixture(params=["direct", "front", "portable"])
def yard(request, shared, launchers):
    shared.way, shared.launcher = (
        request.param,
        launchers / ("portable" if request.param == "portable" else "pipeyard"),
    )
    shared.env |= {"P": str(shared.launcher), "PIPEYARD_DIRECT": "1" if request.param == "direct" else ""}
    return shared


# A shell line, its output, and whether the front runs it.
LINES = {
    "input": ("echo hi | $P run upper", "HI\n", True),
    "bytes": (r"printf 'a\377\0' | $P run upper --raw | od -An -tx1", " 41 ff 00\n", True),
    "relative file": ("cd sub; $P run upper --file text --start-line 2", "B\nC\n", True),
    "endless input": ("yes | $P run upper --end-line 2", "Y\nY\n", True),
    "appending": ("echo a >out; echo b | $P run upper >>out; cat out", "a\nB\n", True),
    "shared offset": ("{ echo a; echo b | $P run upper; echo c; } >out; cat out", "a\nB\nc\n", True),
    "umask": ("rm -f out; umask 077; echo b | $P run upper >out; ls -l out | cut -c1-10", "-rw-------\n", True),
    "closed reader": ("$P run many --no-input | head -n 1; echo ${PIPESTATUS[0]}", "1\n0\n", True),
    "large output": ("$P run many --no-input | wc -l | tr -d ' '", "500000\n", True),
    "file too large": ("ulimit -f 1; $P run many --no-input 2>&1 >out | cut -d] -f2", " File too large\n", True),
    "folder and environment": ("cd sub; WHO=é $P run where --no-input | sed 's|.*/||'", "sub\né\n", True),
    "C locale": ("LANG=C $P run where --no-input | grep -c UTF-8", "1\n", True),
    "failure": ("echo no | $P tool flaky fail 2>err; echo $?; grep -c TOOL_FAILED err", "1\n1\n", True),
    "bad usage": ("$P run 2>/dev/null; echo $?", "2\n", True),
    "unread input": ("printf 'a\\nb\\n' | { $P tool flaky echo -a text=x 2>/dev/null; cat; }", "x\na\nb\n", True),
    "hook": ("$P hook claude-code <hook.json | grep -c '\"OK\"'", "1\n", True),
    "large input": ("head -c 3000000 /dev/zero | $P run count | tr -d ' '", "3000000\n", False),
    "process substitution": ("$P run upper --file <(echo hi)", "HI\n", False),
    "missing file": ("$P run upper --file nope 2>&1 | cut -d: -f2,3", " NOT_FOUND: Cannot read nope\n", False),
    "closed input": ("$P tool flaky echo -a text=x <&-", "x\n", False),
    "own limit": ("echo hello | PIPEYARD_MAX_STREAM_BYTES=3 $P run upper 2>&1 | grep -c LIMIT_EXCEEDED", "1\n", False),
}  # fmt: skip


@pytest.mark.parametrize("case", LINES)
def test_a_shell_line_gives_the_same(yard, case):
    line, wanted, is_resident = LINES[case]
    before = yard.own_pythons()
    done = yard.run("-c", line, program=["bash"])
    assert (done.out, done.err) == (wanted, "")
    assert yard.own_pythons() - before == (0 if is_resident and yard.way != "direct" else 1)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_cancels_the_request(yard, number, code):
    def count(method):
        return len(journal(yard.journal, method))

    calls, cancellations = count("tools/call"), count("notifications/cancelled")
    call = yard.start("tool", "odd", "wait", "-a", "gate=/never", "--no-input")
    wait_for(lambda: count("tools/call") > calls)
    call.send_signal(number)
    assert ((done := yard.finish(call)).code, done.err) == (code, "")
    wait_for(lambda: count("notifications/cancelled") > cancellations)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_ended_command_leaves_no_input_on_disk(yard, number):
    before = set((spool := yard.state / "spool").glob("*"))
    command = yard.start("handoff")
    command.stdin.write(b"x" * 5_000_000)
    command.stdin.flush()
    (kept,) = wait_for(lambda: set(spool.glob("*")) - before)
    command.send_signal(number)
    assert command.wait(60) == (130 if number == signal.SIGINT else -number) and not kept.exists()


def test_a_callers_non_blocking_descriptors_work_and_keep_their_mode(yard):
    (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
    os.set_blocking(their_in, False)
    os.set_blocking(their_out, False)
    process = yard.start("run", "upper", stdin=their_in, stdout=their_out)
    with open(our_in, "wb") as file:
        file.write(b"x" * 300_000)
    with open(our_out, "rb") as file:
        assert file.read(300_001) == b"X" * 300_000 + b"\n"
    assert process.wait(60) == 0 and not (os.get_blocking(their_in) or os.get_blocking(their_out))
    os.close(their_in)
    os.close(their_out)


def test_serve_leaves_the_mode_of_its_descriptors_alone(yard):
    (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
    process = yard.start("serve", stdin=their_in, stdout=their_out)
    with open(our_in, "wb", 0) as requests, open(our_out, "rb") as answers:
        requests.write(b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
        assert json.loads(answers.readline())["id"] == 1
        assert not any(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_NONBLOCK for fd in (their_in, their_out))
        assert ("python" in psutil.Process(process.pid).exe().lower()) == (yard.way != "front")
        process.terminate()
        assert process.wait(60) == 0
    os.close(their_in)
    os.close(their_out)


def test_a_terminal_shows_what_a_command_waits_for_and_is_left_clean(yard):
    ours, theirs = pty.openpty()
    gate = yard.folder / f"gate-{yard.way}"
    call = yard.start(
        "tool", "odd", "wait", "-a", f"gate={gate}", stdin=theirs, stderr=theirs, env={"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    while b"s: waiting for odd (" not in shown:
        shown += os.read(ours, 4096)
    gate.touch()
    assert call.stdout.read() == b"through\n"
    while not shown.endswith(b"\r\x1b[K"):
        shown += os.read(ours, 4096)
    os.close(ours)


def test_a_terminal_shows_a_tools_progress(shared):
    server = """
import json, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "slow", "inputSchema": {"type": "object"}}]},
    }
    if request["method"] == "tools/call":
        step = {"progress": 3, "total": 7, "message": "pages\\033]0;", **request["params"]["_meta"]}
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": step}), flush=True)
    elif "id" in request:
        found = results.get(request["method"])
        answer = {"result": found} if found else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
    shared.write("slow.json", {"servers": {"crawler": {"command": [sys.executable, "-S", "-c", server]}}})
    ours, theirs = pty.openpty()
    words = ("tool", "crawler", "slow", "--config", "slow.json")
    call = shared.start(*words, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    while b"crawler: 3 of 7 pages\\x1b]0;" not in shown:
        shown += os.read(ours, 4096)
    call.kill()
    os.close(ours)


@pytest.mark.parametrize(
    ("line", "offered"),
    [("ru", "run run-dynamic"), ("run upper --man", "--manifest"), ("run up", "upper"), ("tool fl", "flaky"),
     ("tool flaky ec", "echo"), ("fifo g", "get"), ("restart fla", "flaky")],
)  # fmt: skip
def test_bash_completes(shared, line, offered):
    shared.ok("tool", "flaky")
    script = f"""eval "$(pipeyard completion bash)"; COMP_WORDS=(pipeyard {line}); COMP_CWORD={len(line.split())}
        _pipeyard_completion pipeyard; echo "${{COMPREPLY[@]}}" """
    assert shared.ok("-c", script, program=["bash"]).split() == offered.split()

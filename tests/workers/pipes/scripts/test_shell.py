"""Where a script stops, what it sees, and the utilities that we add."""

import base64
import hmac
import json
import re
import socket
import uuid

import pytest
import zstandard


@pytest.mark.parametrize(
    ("broken", "said"),
    [
        ("false", "false exited with status 1"),
        ("echo '{' | jq .", "jq exited with status"),
        ("echo a | grep b", "grep found no match"),
        ("cat missing", "No such file"),
        ("head -1 missing", "No such file"),
        ("nonsense", "command not found"),
        ("flaky.fail text=oops", "oops"),
        ("broken", "In the pipe broken"),
        ("zstd -d <<< junk", "not zstd data"),
    ],
)
@pytest.mark.parametrize("form", ["{}; {}", "{} | cat | {}", 'echo "$({})" | {}', "f() {{ {}; }}; f | {}"])
def test_nothing_acts_after_the_first_error(run, tmp_path, form, broken, said):
    error = run.failure(form.format(broken, f"flaky.append path={tmp_path}/ran") + "; echo later")
    assert said in error and "later" not in error
    assert not (tmp_path / "ran").exists()


def test_a_handled_error_does_not_stop_it(run):
    script = """
        flaky.fail text=a || echo "handled $?"
        if echo a | grep -q b; then :; else echo else; fi
        { flaky.fail text=b 2>/dev/null || echo spare; } | shout
        x=$(false) || echo assigned
        set +e; false; echo "on $?"
    """
    result = run.client.call("run", {"script": script})
    assert result["content"][0]["text"] == "handled 1\nelse\nSPARE\nassigned\non 1\n"
    assert "flaky.fail: TOOL_FAILED" in result["content"][1]["text"]
    assert run("flaky.fail text=a | shout || flaky.echo text=fallback") == "fallback"


@pytest.mark.parametrize("stdin", ["", "some input"])
def test_an_error_names_its_line_and_keeps_the_output_before_it(run, stdin):
    error = run.failure("echo first\n\nflaky.fail text=oops\necho later", stdin)
    assert error.startswith("TOOL_FAILED: The script stopped at line 3, in flaky.fail.")
    assert error.endswith("Its output until then:\nfirst")
    assert "status 7" in run.failure("exit 7", stdin)


def test_a_writer_whose_reader_left_is_no_error(run):
    assert run("x=$(seq 100000 | head -1); flaky.big size=900000 | head -c 1; echo $x") == "x1\n"
    assert "later" not in run.failure("seq 100000 | head -1; false; echo later")


def test_a_syntax_error_runs_nothing_and_leaves_the_request_id_free(run, tmp_path):
    error = run.failure(f"flaky.append path={tmp_path}/ran\nif then", request_id="syntax")
    assert error.startswith("INVALID_ARGUMENT") and "line 2" in error
    assert not (tmp_path / "ran").exists()
    assert run("echo mended", request_id="syntax") == "mended\n"
    assert "without NUL" in run.failure("echo \0")


def test_it_sees_nothing_of_the_host(run, shared):
    secret = shared.write("secret.txt", "the host's file")
    for script in (
        f"cat {secret}",
        f"cat <{secret}",
        f"ls {shared.project}",
        f"markdown {secret}",
        "cat secret.txt",
    ):
        assert re.search("No such file|no file", run.failure(script))
    seen = run("env; set; jq -n env; awk 'BEGIN {for (k in ENVIRON) print ENVIRON[k]}'; grep -r . /proc /etc")
    assert "HOME=/home/user" in seen
    assert not any(word in seen for word in ("hunter2", "PIPEYARD_", str(shared.folder)))
    assert run("hostname; whoami") == "pipeyard\nuser\n"
    assert "command not found" in run.failure("python3 -c 1")
    run(f"mkdir -p {shared.project}; echo changed >{secret}")
    assert secret.read_text() == "the host's file"


def test_it_has_no_network(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        for script in (f"curl http://127.0.0.1:{port}/", f"wget http://127.0.0.1:{port}/"):
            assert "network" in run.failure(script).lower()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_nothing_stays_from_one_script_to_the_next(run):
    run("echo a >/tmp/left; export LEFT=1; f() { :; }")
    assert run('ls /tmp; echo "[$LEFT]"; type f 2>/dev/null || echo none') == "[]\nnone\n"


def test_hmac(run):
    assert run("hmac 'k é'", "text") == hmac.new("k é".encode(), b"text", "sha256").hexdigest() + "\n"
    assert base64.b64decode(run("cat >f; hmac -a sha1 --base64 k f", "text")) == hmac.digest(
        b"k", b"text", "sha1"
    )
    assert "Usage: hmac" in run.failure("hmac -a rot13 k")


def test_random_and_uuidgen(run):
    first, second, size, name = run("random; random; random 5 --raw | wc -c; uuidgen").split()
    assert re.fullmatch("[0-9a-f]{32}", first) and first != second and size == "5"
    assert uuid.UUID(name).version == 4
    assert set(run("for i in $(seq 60); do random --int -1 0; done").split()) == {"-1", "0"}
    assert "LOW is above HIGH" in run.failure("random --int 2 1")
    assert "BYTES must be" in run.failure("random 99999999999")


def test_zstd(run):
    def unpacking(data):
        return "base64 -d | zstd -d", base64.b64encode(data).decode()

    text = "é line\n" * 1000
    assert zstandard.decompress(base64.b64decode(run("zstd -19 | base64", text))).decode() == text
    packed = zstandard.compress(text.encode())
    assert run(*unpacking(packed + packed)) == text * 2
    assert "ends before" in run.failure(*unpacking(packed[:-2]))
    assert run.failure(*unpacking(zstandard.compress(bytes(30_000_000)))).startswith("LIMIT_EXCEEDED")


def test_markdown_keeps_html_as_text_unless_asked(run):
    assert run("markdown", "# A\n\n*b* <i>") == "<h1>A</h1>\n<p><em>b</em> &lt;i&gt;</p>\n"
    assert run("markdown --html", "<i>b</i>") == "<p><i>b</i></p>\n"
    assert "<td>1</td>" in run("markdown", "| a |\n|---|\n| 1 |\n")


def test_lsjson(run):
    def listed(arguments):
        entries = json.loads(run(f"mkdir d; printf abc >'d/a \"b'; lsjson {arguments}"))
        return [(entry["path"], entry["type"], entry["size"]) for entry in entries]

    assert listed("") == [("d", "directory", 0)]
    assert listed("-R") == [("d", "directory", 0), ('d/a "b', "file", 3)]
    assert listed("d") == listed("d/a*") == [('a "b', "file", 3)]
    assert "no file" in run.failure("lsjson nowhere")

"""One masker stands between every child's diagnostics and our logs, errors, stores and views."""

import json

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeyard.workers.runtime.secrets import MaskedTail, Redactor
from support import wait_for

pytestmark = pytest.mark.xdist_group("secrets")

ENV = {"DATABASE_URL": "postgres://app:hush-in-url@db/app", "GH_PAT": "hush-by-name"}
# The last line has a secret that the program got by itself, and no line end.
BLURT = 'echo "$DATABASE_URL $GH_PAT" >&2; printf "API_TOKEN=hush""-by-shape" >&2; exit 3'
MASKED = "postgres://app:[secret]@db/app [secret]\nAPI_TOKEN=[secret]"


@pytest.fixture(scope="module")
def blurting(module_yard):
    program = module_yard.write("blurt", f"#!/bin/sh\n{BLURT}\n")
    program.chmod(0o700)
    module_yard.configure(
        agents={"blurt": {"command": [str(program)]}},
        servers={"blurt": {"command": [str(program)], "inherit_env": list(ENV)}},
        pipes={"blurt": [{"cmd": str(program)}]},
    )
    return module_yard


def files_with_a_secret(yard):
    yard.ok("history")  # which stores what was on its way
    return [path for path in yard.state.rglob("*") if path.is_file() and b"hush-" in path.read_bytes()]


def test_an_agent_that_cannot_start_leaves_no_secret(blurting):
    blurting.ok("agent", "create", "talker", "--kind", "blurt", env=ENV)
    assert MASKED in blurting.run("agent", "send", "talker", "hi", "--wait", env=ENV).err
    assert MASKED in blurting.ok("logs", "talker")
    assert "hush-" not in blurting.ok("status", "--json") and not files_with_a_secret(blurting)


def test_a_server_that_cannot_start_leaves_no_secret(blurting):
    assert MASKED in blurting.fails(1, "tool", "blurt", env=ENV)
    assert not files_with_a_secret(blurting)


def test_a_pipes_program_that_fails_leaves_no_secret(blurting):
    assert MASKED in blurting.fails(1, "run", "blurt", "--request-id", "kept", stdin="x", env=ENV)
    assert not files_with_a_secret(blurting)


def test_a_program_that_prints_its_environment_leaves_no_secret(blurting):
    env = {
        "DATABASE_URL": "postgres://app:hush-with/slash@db/app",
        "REMOTE": "https://hush-as-the-user-name@git.example/app.git",
        "SLACK_WEBHOOK_URL": "https://hooks.example/hush-in-path",
        "DB_PW": "hush-by-short-name",
    }
    program = blurting.write("print-env", f"#!/bin/sh\nprintenv {' '.join(env)} >&2; exit 3\n")
    program.chmod(0o700)
    config = blurting.write("printing.json", {"pipes": [{"name": "env", "nodes": [{"cmd": str(program)}]}]})
    said = blurting.fails(1, "run", "env", "--config", str(config), stdin="x", env=env)
    assert "postgres://app:[secret]@db/app\nhttps://[secret]@git.example/app.git\n[secret]\n[secret]" in said
    assert not files_with_a_secret(blurting)


def test_pi_leaves_no_secret_in_its_log(pi):
    pi.extension(
        "blurt",
        "console.error(process.env.DATABASE_URL, process.env.GH_PAT);"
        'pi.on("agent_start", () => { throw new Error("refused " + process.env.GH_PAT); });',
    )
    pi.yard.ok("agent", "create", "talker", env=ENV)
    pi.yard.ok("agent", "send", "talker", "hi", "--wait", env=ENV)
    log = wait_for(lambda: "refused" in (log := pi.yard.ok("logs", "talker")) and log)
    assert "postgres://app:[secret]@db/app [secret]" in log and "refused [secret]" in log


def test_a_notify_command_that_fails_leaves_no_secret(yard):
    yard.configure(notify=BLURT, pipes={"p": [{"cmd": "cat"}]}, profiles={"careful": {"ask": ["pipe:p"]}})
    yard.start("run", "p", "--as", "careful", "--no-input")
    wait_for(lambda: "API_TOKEN=[secret]" in yard.run("logs").out)


def test_the_supervisor_keeps_its_first_callers_settings_and_none_of_its_secrets(yard):
    secrets = dict.fromkeys(("PIPEYARD_MY_TOKEN", "PIPEYARD_DB_PW"), "hush-kept")
    settings = {"PIPEYARD_KEEP_SECONDS": "900", "OTEL_EXPORTER_OTLP_CLIENT_KEY": "/dev/null"}
    yard.ok("up", env=secrets | settings)
    kept = psutil.Process(yard.status()["supervisor"]["pid"]).environ()
    assert {name: kept[name] for name in secrets | settings if name in kept} == settings


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("redis://:pw@cache", "redis://:[secret]@cache"),
        ("mysql://me:p@ss-word@db/x", "mysql://me:[secret]@db/x"),
        ("mysql://me:a/b+c@db/x?as=me@home", "mysql://me:[secret]@db/x?as=me@home"),
        ("https://0123456789abcdef:x-oauth-basic@git/x", "https://[secret]:[secret]@git/x"),
        ("DB_PW=letmein WEBHOOK_URL=https://hooks.example/a1", "DB_PW=[secret] WEBHOOK_URL=[secret]"),
        ("Authorization: Bearer abcdefghijklmnop1", "Authorization: Bearer [secret]"),
        ('{"db_pass": "letmein"}', '{"db_pass": "[secret]"}'),
        (
            "path=/a?Token=abcdefgh&task-number-0123456789-0123456789",
            "path=/a?Token=[secret]&task-number-0123456789-0123456789",
        ),
        (f"Incorrect key sk-{'a1' * 12}.", "Incorrect key [secret]."),
    ],
)
def test_a_secret_that_nobody_named_is_known_by_its_shape(said, shown):
    assert Redactor([]).text(said) == shown


@pytest.mark.parametrize(
    "said",
    [
        "KeyError: 'GITHUB_PERSONAL_ACCESS_TOKEN'",
        "Missing token: S3_UPLOAD_TOKEN is not set",
        "Not found: http://localhost:3000/@vite/client, http://[::1]:4873/@scope/name or ssh://git@host/x",
        "PWD=/some/folder PW_BROWSER=chromium",
        "To authenticate: https://login.example/device",
        "Cannot reach the agent at /dev/null, as Someone Else; limit 128000",
    ],
)
def test_what_an_error_needs_is_not_masked(said):
    env = {"SSH_AUTH_SOCK": "/dev/null", "GIT_AUTHOR_NAME": "Someone Else", "MAX_OUTPUT_TOKENS": "128000"}
    assert Redactor.of(env).text(said) == said


def test_the_value_of_a_secret_flag_is_masked():
    redactor = Redactor.of({}, ["agent", "--api-key", "first-one", "--token=second-one", "a-folder"])
    assert redactor.text("first-one second-one a-folder") == "[secret] [secret] a-folder"


@given(st.integers(1, 40))
def test_a_secret_is_masked_even_across_chunks(size):
    key, logged = "first line\nsecond line", []
    text = f"a hunter2 hunts\n{key}\n{json.dumps(key)} token=abcdefgh hun".encode()
    tail = MaskedTail(Redactor(["hunter2", key]), logged.append)
    for start in range(0, len(text), size):
        tail.feed(text[start : start + size])
    shown = str(tail).replace("[secret]\n[secret]", "[secret]")
    assert shown == 'a [secret] hunts\n[secret]\n"[secret]" token=[secret] hun'
    assert b"".join(logged).decode() == str(tail)


def test_a_line_without_end_is_logged_as_it_comes_and_still_masked():
    logged = []
    tail = MaskedTail(Redactor(["hunter2"]), logged.append)
    for chunk in [b"ter2" + b"." * 50_000 + b"hun"] * 5:
        tail.feed(chunk)
    assert logged and b"hunter2" not in b"".join(logged)

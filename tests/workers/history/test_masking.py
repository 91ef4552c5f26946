import json

import pytest

from pipeyard.bus import codec
from pipeyard.bus.context import Context
from pipeyard.bus.contracts.history_feed import CLIPPED_AT, Details
from pipeyard.workers.history.describing import describe
from pipeyard.workers.history.masking import Secrets
from support.history import record

SECRET = 's3cr"et-value-0123456789'


@pytest.fixture
def secrets(tmp_path):
    known, env = Secrets(), {"MY_TOKEN": SECRET, "PIN_KEY": "12345678", "GIT_AUTHOR_NAME": "Someone Else"}
    (tmp_path / ".env").write_text("DB_PASSWORD=from-dot-env\n")
    config = {
        "servers": {
            "s": {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer from-a-header"}}
        },
        "agents": {"k": {"command": ["true"], "env": {"API_KEY": "from-an-agent"}}},
    }
    (tmp_path / "pipes.json").write_text(json.dumps(config))
    known.learn_context(codec.dumps(Context(str(tmp_path), env)))
    return known


def kept(secrets, arguments, reason="", keep_arguments=True):
    params = codec.dumps({"name": "t", "arguments": arguments})[:CLIPPED_AT]
    details = Details("mcp", "tools/call:t", [params], reason.encode())
    describe(made := record(1), details, secrets, keep_arguments=keep_arguments)
    return made


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (f"a {SECRET} b", "a [secret] b"),
        (json.dumps({"inner": SECRET}), '{"inner": "[secret]"}'),
        ("from-dot-env from-a-header from-an-agent", "[secret] [secret] [secret]"),
        ({SECRET: 12345678}, {"[secret]": "[secret]"}),
        (
            {"password": "pw", "auth": {"user": ["me"]}},
            {"password": "[secret]", "auth": {"user": ["[secret]"]}},
        ),
        ("curl x?api_key=abcdefgh&q=kept-as-is", "curl x?api_key=[secret]&q=kept-as-is"),
        ("-H 'Authorization: Bearer abcdefghijklmnop1'", "-H 'Authorization: Bearer [secret]'"),
        ("Unauthorized: expired. Bad key: sk-abc123", "Unauthorized: expired. Bad key: [secret]"),
        ("pg://me:hunter22@db/x", "pg://me:[secret]@db/x"),
        ({"author": "Someone Else", "max_tokens": 5}, {"author": "Someone Else", "max_tokens": 5}),
        ("half \ud83d pair", "half \ufffd pair"),
    ],
)
def test_what_is_masked(secrets, given, expected):
    assert kept(secrets, {"value": given}).arguments == {"value": expected}


def test_an_error_that_quotes_a_secret_argument_is_masked(secrets):
    assert kept(secrets, {"token": "only-here"}, "bad only-here").reason == "bad [secret]"


def test_an_error_does_not_quote_arguments_that_are_left_out(secrets):
    made = kept(secrets, {"note": {"text": "a private matter"}}, "bad a private matter", keep_arguments=False)
    assert (made.arguments, made.reason) == (None, "bad [secret]")


@pytest.mark.parametrize("cut", [1000, CLIPPED_AT - 40])
def test_no_cut_leaves_the_start_of_a_secret(secrets, cut):
    for before in range(cut - 30, cut + 10, 3):
        padding = {"a": "x" * before} if cut > 1000 else {}
        arguments = kept(
            secrets, padding | {"b": "x" * (0 if padding else before) + SECRET + "y" * 50}
        ).arguments
        assert "s3" not in json.dumps(arguments) and "xxx" in json.dumps(arguments)


@pytest.mark.parametrize(
    "huge",
    [
        "x" * 10**6,
        list(range(10**5)),
        {f"k{n}": "v" * 900 for n in range(50)},
        json.loads("[" * 150 + "]" * 150),
    ],
    ids=["text", "list", "object", "depth"],
)
def test_arguments_are_bounded_and_say_so(secrets, huge):
    shown = json.dumps(kept(secrets, {"first": 1, "huge": huge}).arguments, ensure_ascii=False)
    assert shown.startswith('{"first": 1, "huge": ') and "…" in shown and len(shown) < 6500

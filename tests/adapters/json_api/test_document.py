"""Requests that are made from the OpenAPI document, and answers that are checked against it."""

import json
import random

import jsonschema
import pytest

from support import flaky
from support.crew import Crew
from support.json_api import Api

pytestmark = pytest.mark.xdist_group("openapi")

ROUNDS = 12  # for each endpoint
ODD_TEXTS = [
    "",
    " ",
    "x",
    "\0",
    "a\0b",
    "../..",
    "-x",
    "*",
    "[",
    "%s",
    "\n",
    "é💾",
    "\ud800",
    "1-2",
    "/",
    "x" * 5000,
]
ODD_NUMBERS = [0, 1, -1, 7, 2**31, 2**63, -(2**63) - 1, 10**30]
ODD_VALUES = [None, True, 0.5, 1e308, "x", [], [None], {}, {"": {}}, *ODD_NUMBERS]
# Names that exist, so that requests get past the first lookup.
KNOWN = {"server": "fx", "tool": "echo", "pipe": "upper", "name": "known", "names": "known", "worker": "fx"}
KNOWN |= {"to": "known", "sender": "known", "positions": "known", "kind": "plain", "nodes": "cmd"}
NO_WAITING = {"timeout": 0.5, "wait": 0, "grace": 0}


def value_for(schema, schemas, rng, key=""):
    """Mostly what the schema allows, with the oddest values that it does."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    if rng.random() < 0.04:
        return rng.choice(ODD_VALUES)
    if "anyOf" in schema:
        return value_for(rng.choice(schema["anyOf"]), schemas, rng, key)
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if "properties" in schema:
        keys = [key for key in schema["properties"] if key in schema["required"] or rng.random() < 0.5]
        return {key: value_for(schema["properties"][key], schemas, rng, key) for key in keys}
    text = KNOWN[key] if key in KNOWN and rng.random() < 0.7 else rng.choice(ODD_TEXTS)
    match schema.get("type"):
        case "object":
            return {text: value_for(schema.get("additionalProperties", {}), schemas, rng)}
        case "array" if "prefixItems" in schema:
            return [value_for(item, schemas, rng, key) for item in schema["prefixItems"]]
        case "array":
            return [value_for(schema["items"], schemas, rng, key) for _ in range(rng.randrange(3))]
        case "string":
            return text
        case "integer":
            return rng.choice(ODD_NUMBERS)
        case "number":
            return rng.choice([*ODD_NUMBERS, 1e308, -1e308, 1e-300])
        case "boolean":
            return rng.random() < 0.5
        case "null":
            return None
    return rng.choice([*ODD_VALUES, *ODD_TEXTS])


@pytest.fixture(scope="module")
def yard(module_yard):
    module_yard.configure(servers={"fx": flaky()}, pipes={"upper": [{"cmd": "tr", "args": ["a-z", "A-Z"]}]})
    Crew(module_yard).hire(name="known")
    return module_yard


@pytest.fixture(scope="module")
def api(yard):
    return Api.of_front(yard)


@pytest.fixture(scope="module")
def document(api):
    return api.http.get("openapi.json").json()


def requests_from(document, seed):
    schemas = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        if operation := methods.get("post"):
            rng = random.Random(f"{seed}{path}")  # so that a new endpoint changes no other's requests
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            fields = schemas[schema["$ref"].rpartition("/")[2]]["properties"]
            for _ in range(ROUNDS):
                body = value_for(schema, schemas, rng)
                if isinstance(body, dict):
                    body |= {key: value for key, value in NO_WAITING.items() if key in fields}
                yield path, operation, body


def test_no_request_gives_a_500_or_an_answer_outside_the_document(yard, document):
    owner, wrong, answered = Api.of_owner(yard), [], set()
    for path, operation, body in requests_from(document, seed=1):
        response = owner.http.post(owner.url + path, content=json.dumps(body))
        if response.status_code == 500:
            wrong.append((path, ascii(body)[:300], response.text[:300]))
            continue
        described = operation["responses"].get(str(response.status_code), operation["responses"]["default"])
        schema = described["content"]["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(response.json())
        if response.is_success:
            answered.add(path)
    assert not wrong, "\n".join(map(str, wrong))
    assert len(answered) > 25, "Too few requests got past the checks to show anything."


@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff", b"[" * 100_000, b'{"text": "\\ud800"}'], ids=range(5))
def test_a_body_that_is_no_json_object_is_the_clients_error(api, body):
    assert api.http.post("handoff", content=body).status_code in (400, 413)


@pytest.mark.parametrize("token", [None, "wrong", "pipeyard_wrong"])
def test_nothing_answers_without_a_token(api, document, token):
    stranger = Api(api.url, token)
    for path in (*document["paths"], "/api/v1/openapi.json", "/api/v1/", "/api/v1/nothing"):
        for method in ("GET", "POST", "OPTIONS"):
            response = stranger.http.request(method, api.url + path)
            assert (response.status_code, response.json()["code"]) == (401, "UNKNOWN_TOKEN"), path


def test_what_is_the_owners_is_refused_to_a_token(api, document):
    posts = (methods["post"] for methods in document["paths"].values() if "post" in methods)
    names = {post["operationId"] for post in posts if post["x-owners-only"]}
    assert names >= {"approvals.list", "approvals.approve", "history.query", "workers.log", "servers.toggle"}
    assert {api.refusal(name) for name in names} == {(403, "DENIED")}


def test_no_request_has_a_field_for_what_runs_or_where(document):
    schemas = document["components"]["schemas"]
    requests = [schemas[name]["properties"] for name in schemas if name.endswith("Request")]
    # A switch can name nothing.
    fields = {name for request in requests for name in request if request[name].get("type") != "boolean"}
    unsafe = {
        "context",
        "cwd",
        "env",
        "folder",
        "config",
        "config_path",
        "manifest",
        "command",
        "source",
        "mode",
    }
    assert "text" in fields and not fields & unsafe

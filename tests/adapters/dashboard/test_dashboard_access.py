"""Who may start the dashboard, and who gets in."""

import httpx2
import pytest

from support.dashboard import start_ui

pytestmark = pytest.mark.xdist_group("dashboard-access")


def bearing(secret, **headers):
    return {"authorization": f"Bearer {secret}", **headers}


@pytest.fixture(scope="module")
def ui(module_yard):
    module_yard.configure(profiles={"reviewer": {"allow": ["*"]}})
    _, base, code = start_ui(module_yard)
    with httpx2.Client(base_url=base, trust_env=False, timeout=60) as client:
        assert client.post("/login", headers=bearing("guess")).status_code == 401
        client.code, client.token = code, client.post("/login", headers=bearing(code)).json()["token"]
        yield client


def test_the_code_works_once_and_is_no_token(ui):
    assert ui.post("/login", headers=bearing(ui.code)).status_code == 401
    assert ui.post("/api/v1/status", headers=bearing(ui.code)).status_code == 401
    assert ui.post("/api/v1/status", headers=bearing(ui.token)).status_code == 200


def test_nothing_but_the_page_answers_without_the_token(ui):
    assert not ui.cookies
    for method, name in (("POST", "approvals.list"), ("GET", "events"), ("GET", "openapi.json")):
        assert ui.request(method, f"/api/v1/{name}").status_code == 401
    assert ui.get("/%2e%2e/server.py").status_code == 404


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [("origin", "http://127.0.0.1:1", 403), ("origin", "null", 403), ("host", "example.test", 421)],
)
def test_another_origin_or_host_is_refused_even_with_the_token(ui, header, value, status):
    for method, path in (("POST", "/api/v1/status"), ("OPTIONS", "/api/v1/status"), ("GET", "/")):
        answer = ui.request(method, path, headers=bearing(ui.token, **{header: value}))
        assert answer.status_code == status and "access-control-allow-origin" not in answer.headers


def test_the_page_may_not_be_framed_and_runs_only_its_own_scripts(ui):
    policy = ui.get("/").headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)


@pytest.mark.parametrize(
    ("variable", "why"), [("PIPEYARD_AS", "under a profile"), ("PIPEYARD_SESSION", "inside an agent session")]
)
def test_only_the_owner_starts_it(ui, module_yard, variable, why):
    assert why in module_yard.fails(1, "ui", "--no-browser", env={variable: "reviewer"})


def test_a_port_that_is_taken_is_named(ui, module_yard):
    port = ui.base_url.port
    assert f"Cannot listen on port {port}" in module_yard.fails(2, "ui", "--no-browser", "--port", port)


def test_a_view_that_polls_does_not_undo_down(ui, module_yard):
    module_yard.ok("down")
    assert ui.post("/api/v1/agents.list", headers=bearing(ui.token)).json()["code"] == "NOT_RUNNING"
    assert ui.post("/api/v1/up", headers=bearing(ui.token)).json()["supervisor"]

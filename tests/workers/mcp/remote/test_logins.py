"""Logins to remote servers: whose they are, what they ask for, and how they end."""

import hashlib
import re
from functools import partial

import httpx2 as httpx
import pytest
from fixtures.oauth_server import CLIENT, OAuthServer
from mcp.client import oauth as sdk

from pipeyard.bus.errors import Fault
from pipeyard.workers.config.logins import Login
from pipeyard.workers.mcp.login import oauth
from support.servers import free_port
from support.upstream import browse, call, connected, launch_of, log_in

pytestmark = pytest.mark.anyio


@pytest.fixture
def server(yard):
    with OAuthServer() as server, yard.entered():
        yard.configure(servers={name: {"url": server.url} for name in ("work", "personal")})
        yield server


def with_oauth(yard, server, **settings):
    yard.configure(servers={"work": {"url": server.url, "oauth": settings}})


def log_in_at_the_shell(yard, name):
    login = yard.start("login", name, "--no-browser")
    address = re.search(r"http://\S+", login.stderr.readline().decode())[0]
    assert httpx.get(address, follow_redirects=True, trust_env=False).status_code == 200
    assert yard.finish(login).code == 0


async def log_out(name):
    await oauth.log_out(Login(name, launch_of(name)))


async def refusal(work):
    with pytest.raises(Fault) as raised:
        await work
    assert raised.value.untouched or raised.value.code == "INVALID_CONFIG"
    return raised.value.message


async def test_two_entries_with_one_url_have_their_own_account_and_tools(yard, server):
    assert "pipeyard login work" in yard.fails(1, "tool", "work", "who")
    log_in_at_the_shell(yard, "work")
    server.user = "bob"
    await log_in("personal")
    assert [yard.ok("tool", name, "who") for name in ("work", "personal")] == ["ann read\n", "bob read\n"]
    assert "only_for_ann" in yard.ok("tool", "work") and "only_for_ann" not in yard.ok("tool", "personal")


async def test_a_running_client_follows_a_change_of_account_and_a_logout(yard, server):
    await log_in("work")
    client = yard.mcp("--server", "work")
    assert client.text("who") == "ann read"
    server.user = "bob"
    await log_in("work")
    assert client.text("who") == "bob read" and "only_for_bob" in client.tools()
    yard.ok("login", "work", "--logout")
    assert "pipeyard login work" in str(client.answer_to(client.begin("who")))


async def test_workers_that_share_a_login_use_a_refresh_token_once(yard, server):
    yard.configure(servers={"work": {"url": server.url, "share": "client"}})
    await log_in("work")
    clients = [yard.mcp("--server", "work") for _ in range(2)]
    assert [client.text("who") for client in clients] == ["ann read"] * 2
    server.access.clear()
    calls = [(client, client.begin("who")) for client in clients for _ in range(5)]
    assert {client.answer_to(id)["result"]["content"][0]["text"] for client, id in calls} == {"ann read"}
    assert server.refreshes == [True]


async def test_entries_of_one_name_in_two_projects_share_nothing(yard, server, monkeypatch):
    await log_in("work")
    here = launch_of("work")
    elsewhere = yard.write(yard.folder / "other/pipes.json", {"servers": {"work": {"url": server.url}}})
    monkeypatch.chdir(elsewhere.parent)
    assert launch_of("work").catalog_key != here.catalog_key
    assert "pipeyard login work" in await refusal(call("work", "who"))


async def test_a_logout_leaves_the_other_entry_logged_in(server):
    await log_in("work")
    await log_in("personal")
    await log_out("personal")
    assert await call("work", "who") == "ann read"
    assert "pipeyard login personal" in await refusal(call("personal", "who"))


async def test_a_declined_login_leaves_the_earlier_one(server):
    await log_in("work")
    server.objection = "access_denied"
    assert "access_denied" in await refusal(log_in("work"))
    assert await call("work", "who") == "ann read"


async def store_a_login_by_url(yard, server):
    """As the first release did."""
    folder = yard.state / "oauth"
    handler = partial(sdk.authorize_in_browser, open_url=browse)
    app = sdk.OAuthApp(
        "Pipeyard", store=sdk.FileOAuthStore(folder, encryption_key=None), authorization_handler=handler
    )
    await app.auth(server.url, user_id="local").authorize()
    (folder / f"{hashlib.sha256(server.url.encode()).hexdigest()[:24]}.login").write_bytes(b"")


async def test_a_login_stored_by_url_works_until_an_entry_has_its_own(yard, server):
    await store_a_login_by_url(yard, server)
    server.access.clear()  # so it has to be refreshed too
    assert [await call(name, "who") for name in ("work", "personal")] == ["ann read"] * 2
    server.user = "bob"
    await log_in("personal")
    assert [await call(name, "who") for name in ("work", "personal")] == ["ann read", "bob read"]
    await log_out("personal")
    assert "pipeyard login personal" in await refusal(call("personal", "who"))
    assert await call("work", "who") == "ann read"


async def test_a_new_entry_does_not_get_a_login_stored_by_url(yard, server):
    await store_a_login_by_url(yard, server)
    assert await call("work", "who") == "ann read"
    yard.configure(servers={name: {"url": server.url} for name in ("work", "new")})
    assert "pipeyard login new" in await refusal(call("new", "who"))


async def test_a_refusal_names_the_wider_scope_and_the_next_login_asks_for_it(yard, server):
    with_oauth(yard, server, scope="read")
    await log_in("work")
    assert re.search(r'"read write".*pipeyard login work', await refusal(call("work", "write")))
    await log_in("work")
    assert await call("work", "write") == "ann read write"


async def test_one_login_meets_the_demands_of_several_tools_and_keeps_earlier_scopes(yard, server):
    with_oauth(yard, server, scopes=["read", "mail"])
    await log_in("work")
    await refusal(call("work", "write"))
    await refusal(call("work", "admin"))
    await log_in("work")
    assert set((await call("work", "admin")).split()) == {"ann", "read", "mail", "write", "admin"}


async def test_a_scope_that_was_asked_for_in_vain_is_reported_so(server):
    server.withheld = ["write"]
    await log_in("work")
    assert "may lack the right" not in await refusal(call("work", "write"))
    await log_in("work")
    assert "may lack the right" in await refusal(call("work", "write"))


async def test_a_scope_that_does_not_exist_spoils_only_one_login(server):
    await log_in("work")
    await refusal(call("work", "write"))
    server.objection = "invalid_scope"
    await refusal(log_in("work"))
    server.objection = None
    await log_in("work")
    assert server.authorizations[-1]["scope"] == "read"


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"redirectUri": "http://127.0.0.1:PORT/callback"}, "http://127.0.0.1:PORT/callback"),
        ({"redirectUri": "http://127.0.0.1:PORT"}, "http://127.0.0.1:PORT"),
        ({"redirectUri": "http://localhost/back", "callbackPort": "PORT"}, "http://localhost:PORT/back"),
        ({"redirectUri": "http://127.0.0.1/back"}, r"http://127.0.0.1:\d+/back"),
        ({"callbackPort": "PORT"}, "http://localhost:PORT/callback"),
        ({}, r"http://127.0.0.1:\d+/callback"),
    ],
)
async def test_a_registered_client_needs_no_issuer_and_comes_back_where_it_says(yard, server, given, sent):
    port = str(free_port())
    with_oauth(yard, server, **CLIENT, **{key: text.replace("PORT", port) for key, text in given.items()})
    await log_in("work")
    (asked,) = server.authorizations
    assert asked["client_id"] == "registered" and re.fullmatch(
        sent.replace("PORT", port), asked["redirect_uri"]
    )
    server.access.clear()  # the refresh needs the client's secret
    assert await call("work", "who") == "ann read"


@pytest.mark.parametrize(
    ("more", "sent"),
    [
        ({}, "http://127.0.0.1:PORT/callback"),
        ({"callbackUrl": "http://localhost/back"}, "http://localhost:PORT/back"),
    ],
)
async def test_pis_entry_for_a_registered_client_works_as_written(yard, server, more, sent):
    port = free_port()
    entry = {"url": server.url, "oauth": CLIENT | {"callbackPort": port} | more}
    yard.write(".pi/mcp.json", {"mcpServers": {"hosted": entry}})
    await log_in("hosted")
    assert server.authorizations[0]["redirect_uri"] == sent.replace("PORT", str(port))
    assert await call("hosted", "who") == "ann read"


@pytest.mark.parametrize(
    ("path", "key", "entry", "redirect"),
    [
        (".vscode/mcp.json", "servers", {"oauth": {"clientId": "mine"}}, "http://127.0.0.1:33418/"),
        (".cursor/mcp.json", "mcpServers", {"auth": {"CLIENT_ID": "mine"}}, "http://localhost:8787/callback"),
    ],
)
async def test_an_editors_client_comes_back_to_that_editors_address(yard, server, path, key, entry, redirect):
    """With no login, since another program may have these ports."""
    yard.write(path, {key: {"hosted": {"url": server.url, **entry}}})
    settings = Login("hosted", launch_of("hosted")).settings
    assert (settings.client_id, settings.redirect()) == ("mine", redirect)


async def test_a_client_is_not_shown_to_another_issuer_until_a_logout(yard, server):
    with_oauth(yard, server, **CLIENT)
    await log_in("work")
    with OAuthServer() as other:
        server.named_issuer = other.base
        assert "log out and in again" in await refusal(log_in("work"))
        assert not other.authorizations
        await log_out("work")
        await log_in("work")
        assert len(other.authorizations) == 1


async def test_given_metadata_overrides_the_issuer_that_the_server_names(yard, server):
    server.named_issuer = f"{server.base}/wrong"
    assert "metadataUrl" in await refusal(log_in("work"))
    with_oauth(yard, server, **CLIENT, metadataUrl=f"{server.base}/.well-known/oauth-authorization-server")
    await log_in("work")
    assert (await call("work", "who")).startswith("ann")


async def test_a_given_resource_and_client_document_are_sent(yard, server):
    document = "https://example.test/client.json"
    with_oauth(yard, server, resource="urn:example:api", clientMetadataUrl=document)
    await log_in("work")
    (asked,) = server.authorizations
    assert (asked["client_id"], asked["resource"]) == (document, "urn:example:api")


async def test_client_credentials_need_no_login_and_outlive_their_token(yard, server):
    with_oauth(yard, server, **CLIENT, grant="client_credentials", scopes="read")
    assert await call("work", "who") == "robot read"
    server.access.clear()
    assert await call("work", "who") == "robot read"
    assert "`scopes`" in await refusal(call("work", "write"))
    await log_in("work")
    assert not server.authorizations


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {**CLIENT, "clientSecret": "wrong", "grant": "client_credentials"},
            "Check `clientId` and `clientSecret`",
        ),
        ({"grant": "client_credentials"}, "needs clientId and clientSecret"),
        ({"grant": "password"}, "grant"),
        ({"scopes": 3}, "scopes"),
        ({"redirectUri": "cursor://editor/callback"}, "cannot listen"),
        ({"redirectUri": "http://localhost:port/"}, "redirectUri"),
        ({"clientMetadataUrl": "http://example.test/client.json"}, "clientMetadataUrl"),
    ],
)
async def test_bad_settings_are_named(yard, server, settings, cause):
    with_oauth(yard, server, **settings)
    assert cause in await refusal(log_in("work"))


async def test_a_server_that_registers_no_clients_is_told_what_to_set(server):
    del server.metadata["registration_endpoint"]
    message = await refusal(log_in("work"))
    assert "`clientId`" in message and "ServerSettings" not in message


async def test_an_outage_of_the_issuer_does_not_ask_for_a_login(server):
    await log_in("work")
    server.access.clear()
    server.script["token"] = [lambda handler: handler.reply(503)]
    message = await refusal(call("work", "who"))
    assert "Try again later" in message and "pipeyard login" not in message


async def test_a_revoked_login_asks_for_a_new_one(server):
    await log_in("work")
    async with connected("work") as peer:
        server.access.clear()
        server.refresh.clear()
        assert "pipeyard login work" in await refusal(peer.ask("tools/list"))


async def test_a_login_also_serves_the_transport_of_2024(yard):
    with OAuthServer(sse=True) as server, yard.entered():
        yard.configure(servers={"work": {"url": server.url, "type": "sse"}})
        await log_in("work")
        assert await call("work", "who") == "ann read"

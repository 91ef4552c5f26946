"""OAuth through the SDK, whose store lets only one process at a time refresh a credential.

The SDK is slow to import, so it is loaded only for servers that the user has logged in to.
"""

import hashlib
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import httpx2 as httpx

from ...bus import errors
from ...bus.errors import Fault
from ...bus.system import paths
from .config.launch import Launch

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

OpenUrl = Callable[[str], Awaitable[object]]


def _marker(launch: Launch) -> str:
    return os.path.join(
        paths.state_dir("oauth"), f"{hashlib.sha256(launch.url.encode()).hexdigest()[:24]}.login"
    )


def _user_auth(launch: Launch, open_url: OpenUrl | None = None) -> "UserAuth":
    from mcp.client import oauth as sdk

    given = launch.oauth or {}
    client = None
    if client_id := given.get("clientId"):
        if not (issuer := given.get("issuer")):
            fix = "Add `issuer`, the address of the authorization server that the client is registered with."
            raise Fault(errors.INVALID_CONFIG, f"The server's `oauth` has a client ID but no issuer. {fix}")
        client = sdk.RegisteredClient(
            issuer=issuer, client_id=client_id, client_secret=given.get("clientSecret")
        )
    scopes = given.get("scopes") or given.get("scope")
    port = given.get("callbackPort")
    settings = sdk.ServerSettings(
        client=client,
        scopes=scopes.split() if isinstance(scopes, str) else scopes,
        redirect_uri=given.get("redirectUri") or (f"http://localhost:{port}/callback" if port else None),
        allow_fixed_redirect_uri=True,
    )
    app = sdk.OAuthApp(
        "Pipeyard",
        store=sdk.FileOAuthStore(paths.state_dir("oauth"), encryption_key=None),
        authorization_handler=open_url and partial(sdk.authorize_in_browser, open_url=open_url),
        server_settings={launch.url: settings},
    )
    return app.auth(launch.url, user_id="local")


class _Explained(httpx.Auth):
    def __init__(self, name: str, launch: Launch) -> None:
        self._name, self._inner = name, _user_auth(launch)

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        from mcp.client.oauth import OAuthError

        flow = self._inner.async_auth_flow(request)
        try:
            with suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    request = await flow.asend((yield request))
        except OAuthError as error:
            message = f"The login to {self._name} did not work ({error}). Run `pipeyard login {self._name}`."
            raise Fault(errors.DENIED, message, untouched=True) from None
        finally:
            await flow.aclose()


def stored_auth(name: str, launch: Launch) -> httpx.Auth | None:
    return _Explained(name, launch) if launch.oauth is not None and os.path.exists(_marker(launch)) else None


async def login(launch: Launch, open_url: OpenUrl) -> None:
    from mcp.client.oauth import OAuthError

    try:
        await _user_auth(launch, open_url).authorize()
    except (OAuthError, httpx.HTTPError, ValueError, OSError) as error:
        raise Fault(errors.DENIED, f"The login failed: {error}") from None
    paths.write_atomically(_marker(launch), b"")


async def logout(launch: Launch) -> None:
    await _user_auth(launch).delete_tokens()
    with suppress(FileNotFoundError):
        os.unlink(_marker(launch))

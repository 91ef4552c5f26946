"""OAuth through the SDK, whose store lets only one process at a time refresh a credential.

The SDK is slow to import, so import this module only for a server that has a login.
"""

import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import httpx2 as httpx
from mcp.client import oauth as sdk

from ....bus import errors
from ....bus.errors import Fault, Refused
from ....bus.system import paths
from ...config.logins import Demand, Login, Record
from .. import http_client

OpenUrl = Callable[[str], Awaitable[object]]

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_METADATA_SECONDS = 30
# The SDK ends some errors with advice for programmers. Ours takes its place.
_SDK_ADVICE = re.compile(r"\. [^.]*(?:ServerSettings|ClientCredentialsAuth).*")
_ADVICE = {
    "insecure_server_url": "Use an https:// address.",
    "issuer_not_listed": (
        "If the server has moved, log out and in again, with a client that is registered there."
        " If it names the wrong authorization server, set `metadataUrl` in its `oauth`."
    ),
    "metadata_not_found": "If it needs a login, set `metadataUrl` in its `oauth`.",
    "port_unavailable": "Another program, or another login, has that port.",
    "resource_mismatch": "If you trust it, set `resource` in its `oauth`.",
}


class _GivenMetadata(sdk.OAuthSteps):
    """For a server that names no authorization server, or the wrong one."""

    def __init__(self, url: str) -> None:
        self._url = url

    async def discover(self, ctx: sdk.StepContext, /) -> sdk.Discovery:
        server = await self._fetch()
        resource = ctx.settings.resource
        with suppress(sdk.OAuthError):  # the server may still say which resource and scopes it wants
            found = await super().discover(replace(ctx, settings=sdk.ServerSettings(resource=resource)))
            return sdk.Discovery(authorization_server=server, resource=found.resource, scopes=found.scopes)
        return sdk.Discovery(authorization_server=server, resource=resource or ctx.server_url)

    async def _fetch(self) -> sdk.AuthorizationServerMetadata:
        _require_https(self._url)
        try:
            async with http_client.new_client() as client:
                response = (await client.get(self._url, timeout=_METADATA_SECONDS)).raise_for_status()
            server = sdk.AuthorizationServerMetadata.model_validate_json(response.content)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            problem = f"`metadataUrl` gave no authorization server's metadata ({type(error).__name__})"
            raise sdk.OAuthError(problem) from None
        endpoints = (server.authorization_endpoint, server.token_endpoint, server.revocation_endpoint)
        for endpoint in filter(None, (*endpoints, server.registration_endpoint)):
            _require_https(endpoint)
        return server


def _require_https(url: str) -> None:
    address = urlsplit(url)
    if address.scheme != "https" and not (address.scheme == "http" and address.hostname in _LOOPBACK):
        raise sdk.OAuthError(f"Refusing to use {address.netloc!r} for OAuth", reason="insecure_server_url")


def _user_auth(
    login: Login, issuer: str | None, *, shared: bool = False, handler: sdk.AuthorizationHandler | None = None
) -> sdk.UserAuth:
    """Without an issuer it has no registered client, and serves to find the issuer."""
    given, client = login.settings, None
    if given.client_id and issuer:
        client = sdk.RegisteredClient(
            issuer=issuer, client_id=given.client_id, client_secret=given.client_secret or None
        )
    grant = sdk.client_credentials if client and given.needs_no_user else None
    try:
        settings = sdk.ServerSettings(
            client=client,
            issuer=None if client else issuer,
            grant=grant,
            scopes=given.scopes or ([] if grant else None),
            resource=given.resource,
            redirect_uri=given.redirect(),
            allow_fixed_redirect_uri=True,
        )
        app = sdk.OAuthApp(
            "Pipeyard",
            store=sdk.FileOAuthStore(paths.state_dir("oauth"), encryption_key=None),
            authorization_handler=handler,
            client_metadata_url=given.client_metadata_url,
            server_settings={login.url: settings},
            steps=_GivenMetadata(given.metadata_url) if given.metadata_url else None,
            http_client_factory=http_client.new_client,
        )
    except ValueError as error:
        problem = re.sub(r"_([a-z])", lambda match: match[1].upper(), str(error))  # as our keys are spelt
        raise Fault(errors.INVALID_CONFIG, f"In the `oauth` of {login.name}: {problem}.") from None
    return app.auth(login.url, user_id="local", account=None if shared else login.account)


def _known_issuer(login: Login) -> str | None:
    return login.settings.issuer or login.record().issuer


async def _issuer(login: Login) -> str | None:
    """Hosts' entries give a client ID with no issuer. It is then bound to the first that the server names."""
    issuer = _known_issuer(login)
    if login.settings.client_id and not issuer:
        return (await _user_auth(login, None).discover()).authorization_server.issuer
    return issuer


@contextmanager
def _explained(login: Login) -> Generator[None]:
    try:
        yield
    except sdk.OAuthError as error:
        code, advice = errors.DENIED, _ADVICE.get(error.reason, "")
        if isinstance(error, sdk.OAuthUnavailableError):
            code, advice = errors.UNAVAILABLE, "Try again later."
        elif isinstance(error, sdk.PreRegistrationRequiredError):
            advice = (
                f"Register a client with {error.issuer}, and set `clientId` and `redirectUri` in `oauth`."
            )
        elif isinstance(error, sdk.AuthorizationRequiredError):
            advice = f"Run `pipeyard login {login.name}`."
        elif error.error_code == "invalid_client":
            advice = "Check `clientId` and `clientSecret` in its `oauth`."
        message = f"The login to {login.name} did not work: {_SDK_ADVICE.sub('', str(error))}. {advice}"
        raise Refused(code, message.strip()) from None


class Bearer(httpx.Auth):
    """Sends an entry's access token, and replaces one that the server refuses."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._auth: sdk.UserAuth | None = None

    async def prepare(self) -> sdk.UserAuth:
        """Get the first token. It may take a while, which is no sign of the MCP server's."""
        login = self._login
        if not self._auth:
            with _explained(login):
                issuer = await _issuer(login)
                auth = _user_auth(login, issuer, shared=login.record().by_url)
                await auth.get_access_token()
            if issuer and not _known_issuer(login):
                record = login.record()
                record.issuer = issuer
                login.save(record)
            self._auth = auth
        return self._auth

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        auth = await self.prepare()
        with _explained(self._login):
            token = await auth.get_access_token()
        request.headers["authorization"] = f"Bearer {token}"
        response = yield request
        if response.status_code != 401:
            return
        challenge = sdk.Challenge.from_response(response, self._login.url)
        with _explained(self._login):
            try:
                token = await auth.get_access_token(rejected_token=token, challenge=challenge)
            except sdk.AuthorizationRequiredError:
                return  # the 401 goes to the caller, who keeps what it asks for
        request.headers["authorization"] = f"Bearer {token}"
        yield request


def _challenge(login: Login, demand: Demand | None) -> sdk.Challenge | None:
    if not demand:
        return None
    params = {
        "scope": " ".join(demand.scopes),
        "resource_metadata": demand.resource_metadata,
        "error": "insufficient_scope" if demand.widens else None,
    }
    return sdk.Challenge(server_url=login.url, params={key: text for key, text in params.items() if text})


async def log_in(login: Login, open_url: OpenUrl) -> None:
    """If it fails, the earlier login stays."""
    given = login.settings
    with _explained(login):
        issuer = await _issuer(login)
        handler = partial(sdk.authorize_in_browser, open_url=open_url)
        auth = _user_auth(login, issuer, handler=handler)
        if given.needs_no_user:
            tokens = await auth.refresh()
        else:
            _check_redirect(login)
            demand = login.demand()
            if demand and demand.widens and login.record().by_url:
                earlier = await _user_auth(login, issuer, shared=True).status()
                demand.scopes = earlier.scopes + demand.scopes
            try:
                await handler(auth, _challenge(login, demand))
            except sdk.OAuthError as error:
                if error.error_code == "invalid_scope":  # or no later login could succeed either
                    login.forget_demand()
                raise
            tokens = await auth.get_tokens()
    asked = tokens.requested_scopes if tokens else ()
    login.save(Record(_new_epoch(), logged_in=True, issuer=None if given.issuer else issuer, asked=asked))
    login.forget_demand()


def _check_redirect(login: Login) -> None:
    if redirect := login.settings.redirect():
        address = urlsplit(redirect)
        if address.scheme != "http" or address.hostname not in _LOOPBACK:
            fix = "Register an address such as http://127.0.0.1:8765/callback, and set it as `redirectUri`."
            problem = f"The login to {login.name} would end in {address.scheme}://{address.hostname}"
            raise Fault(errors.INVALID_CONFIG, f"{problem}, where Pipeyard cannot listen. {fix}")


async def log_out(login: Login) -> None:
    with _explained(login):
        await _user_auth(login, _known_issuer(login), shared=login.record().by_url).delete_tokens()
    login.save(Record(_new_epoch()))
    login.forget_demand()


def _new_epoch() -> str:
    return os.urandom(8).hex()

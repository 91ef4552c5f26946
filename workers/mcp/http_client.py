"""The HTTP client for remote servers and their authorization servers."""

from functools import cache

import httpx2 as httpx

from ...bus import errors
from ...bus.errors import Fault

# A proxy cannot reach this machine's servers, and over plain HTTP it would read their tokens.
_NEVER_PROXIED = ("localhost", "*.localhost", "127.0.0.0/8", "0.0.0.0", "[::1]")
_CONNECT_SECONDS = 15
# Shorter than most servers keep a connection, so that a request never meets a closing one.
_KEEP_CONNECTION_SECONDS = 3

_certificates = cache(httpx.create_ssl_context)  # OAuth takes a new client for each request


def timeouts(read: float | None = None) -> httpx.Timeout:
    return httpx.Timeout(None, connect=_CONNECT_SECONDS, read=read)


def new_client(headers: dict[str, str] | None = None) -> httpx.AsyncClient:
    """It takes proxies and certificates from this process's environment."""
    try:
        return httpx.AsyncClient(
            headers={name.encode(): value.encode() for name, value in (headers or {}).items()},
            timeout=timeouts(),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_CONNECTION_SECONDS),
            mounts={f"all://{host}": None for host in _NEVER_PROXIED},
            verify=_certificates(),
        )
    except (ValueError, OSError, httpx.InvalidURL) as error:
        fix = "Check the proxy and certificate variables, such as ALL_PROXY and SSL_CERT_FILE."
        raise Fault(errors.START_FAILED, f"Cannot set up HTTP ({type(error).__name__}). {fix}") from None

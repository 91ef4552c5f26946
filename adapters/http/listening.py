"""A loopback port, and the server behind it."""

import socket
from collections.abc import Awaitable, Callable

import uvicorn

from ...bus import errors
from ...bus.errors import Fault
from .connections import counting_protocol


def on_loopback(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except (OSError, OverflowError) as error:
        raise Fault(errors.INVALID_ARGUMENT, f"Cannot listen on port {port}: {error}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_of(application: Callable[..., Awaitable[None]]) -> uvicorn.Server:
    config = uvicorn.Config(
        application,
        interface="asgi3",
        http=counting_protocol(),
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)

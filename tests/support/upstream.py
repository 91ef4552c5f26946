"""Talks to a remote server with the workers' own code, but in this process, with no supervisor.

Use these inside `yard.entered()`.
"""

from contextlib import asynccontextmanager, suppress

import httpx2 as httpx

from pipeyard.bus import codec
from pipeyard.bus.context import Context
from pipeyard.bus.contracts import mcp
from pipeyard.workers.config import servers
from pipeyard.workers.config.launch import Launch
from pipeyard.workers.config.loader import Config
from pipeyard.workers.config.logins import Login
from pipeyard.workers.mcp import http_client
from pipeyard.workers.mcp.relay.handshake import Handshake
from pipeyard.workers.mcp.relay.peer import Peer


def launch_of(name):
    return codec.decode(servers.find(Config(Context.current("test")), name).reach().config, Launch)


@asynccontextmanager
async def connected(name):
    """The peer of a configured server, after the handshake."""
    handshake = Handshake(name, launch_of(name), lambda: Peer(print), print)
    try:
        peer, _ = await handshake.run(None)
        yield peer
    finally:
        await handshake.peer.transport.close()


async def call(name, tool, seconds=60):
    """The text of a tool's result, for a caller who has that much time."""
    async with connected(name) as peer:
        asker = mcp.Asker(meta={mcp.TIMEOUT_KEY: seconds * 1000})
        return mcp.text_of(await peer.ask("tools/call", {"name": tool, "arguments": {}}, asker))


async def log_in(name):
    from pipeyard.workers.mcp.login import oauth

    await oauth.log_in(Login(name, launch_of(name)), browse)


async def browse(url):
    """A browser for authorization servers that consent without a page. It stays on this machine."""
    async with http_client.new_client() as browser:
        request = browser.build_request("GET", url)
        with suppress(httpx.ReadError):  # the last page may close as soon as it has the code
            while request:
                assert request.url.host in ("localhost", "127.0.0.1"), request.url
                request = (await browser.send(request)).next_request

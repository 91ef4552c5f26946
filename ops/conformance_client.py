"""Plays the client in the conformance suite's client scenarios, with Pipeyard's side that faces servers.

The suite starts a command for each scenario, all at once. That command (conformance_relay.py) only
hands its scenario to this process, which plays them one at a time.
"""

import asyncio
import json
import os
import socketserver
import threading
from contextlib import contextmanager
from dataclasses import dataclass

from pipeyard.bus import errors
from pipeyard.bus.errors import Fault
from support import Yard
from support.upstream import connected, log_in

MAX_LOGINS = 3  # after that, a user gives up
SAMPLE_VALUES = {"string": "text", "integer": 2, "number": 2, "boolean": True}


@dataclass
class Scenario:
    name: str
    url: str
    context: dict
    server: str  # its entry's name


def play_through_the_gateway(yard: Yard, scenario: Scenario) -> None:
    """An MCP client of `pipeyard serve` uses all that the server offers."""
    # The suite waits until its mock server has no connection left.
    yard.configure(servers={scenario.server: {"url": scenario.url, "idle_timeout": 2}})
    client = yard.serve("--server", scenario.server).initialize(elicitation={}, sampling={}, roots={})
    try:
        tools = client.tools()
        for call in calls_for(scenario, tools):
            id = client.begin(call["name"], call["arguments"])
            while "method" in (message := client.expect(lambda message: "id" in message)):
                client.write({"jsonrpc": "2.0", "id": message["id"], "result": filled_in(message["params"])})
            assert message["id"] == id, message
        offered = client.hello["capabilities"]
        for resource in client.result("resources/list")["resources"] if "resources" in offered else ():
            client.result("resources/read", {"uri": resource["uri"]})
        for prompt in client.result("prompts/list")["prompts"] if "prompts" in offered else ():
            client.result("prompts/get", {"name": prompt["name"]})
    finally:
        client.process.stdin.close()
        client.process.wait()


def calls_for(scenario: Scenario, tools: dict) -> list[dict]:
    if "toolCalls" in scenario.context:
        return scenario.context["toolCalls"]
    if "json_schema_echo" in tools:  # the suite wants to see a schema as it reached the client
        schema = tools["json_schema_2020_12_tool"]["inputSchema"]
        return [{"name": "json_schema_echo", "arguments": {"schema": schema}}]
    calls = []
    for name, tool in tools.items():
        properties = tool["inputSchema"].get("properties", {})
        arguments = {key: SAMPLE_VALUES.get(member.get("type")) for key, member in properties.items()}
        calls.append({"name": name, "arguments": arguments})
    return calls


def filled_in(question: dict) -> dict:
    """A form is the host's to fill in. This one accepts each default, and ticks the other boxes."""
    fields = question.get("requestedSchema", {}).get("properties", {})
    return {"action": "accept", "content": {key: field.get("default", True) for key, field in fields.items()}}


async def play_with_logins(yard: Yard, scenario: Scenario) -> None:
    """Call a tool, and log in whenever Pipeyard says to.

    This runs the workers' code here, since each of their processes would spend a second importing the SDK.
    """
    yard.configure(servers={scenario.server: {"url": scenario.url, "oauth": oauth_settings(scenario)}})
    for _ in range(MAX_LOGINS):
        try:
            return await call_a_tool(scenario.server)
        except Fault as fault:
            if fault.code != errors.DENIED:
                raise
        await log_in(scenario.server)
    return await call_a_tool(scenario.server)


def oauth_settings(scenario: Scenario) -> dict:
    """What the scenario's user would have written."""
    if scenario.name == "auth/basic-cimd":
        return {"clientMetadataUrl": "https://conformance-test.local/client-metadata.json"}  # never fetched
    client = {
        "clientId": scenario.context.get("client_id"),
        "clientSecret": scenario.context.get("client_secret"),
    }
    if scenario.name == "auth/client-credentials-basic":
        return client | {"grant": "client_credentials"}
    return client if scenario.name == "auth/pre-registration" else {}


async def call_a_tool(server: str) -> None:
    async with connected(server) as peer:
        tools = (await peer.ask("tools/list"))["tools"]
        await peer.ask("tools/call", {"name": tools[0]["name"], "arguments": {}})


@contextmanager
def player(yard: Yard, skipped: set[str]):
    """Yields the port at which it takes scenarios, and the errors that they end in, by name."""
    failures = {}

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            name, url, context = json.loads(self.rfile.readline())
            scenario = Scenario(name, url, json.loads(context), f"mock-{os.urandom(4).hex()}")
            try:
                if name in skipped:
                    raise NotImplementedError(name)
                if name.startswith("auth/"):
                    with yard.entered():
                        asyncio.run(play_with_logins(yard, scenario))
                else:
                    play_through_the_gateway(yard, scenario)
            except Exception as error:
                failures[name] = error
                self.wfile.write(repr(error).encode())

    class Server(socketserver.TCPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1], failures
        finally:
            server.shutdown()

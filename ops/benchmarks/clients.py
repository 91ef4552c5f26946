"""The one client that every gateway is measured with: plain JSON, one call at a time."""

import http.client
import json
import subprocess
from urllib.parse import urlsplit

from support import flaky

from . import peers

_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
SERVER = {"command": flaky()["command"][0], "args": flaky()["command"][1:]}


class _Client:
    def __init__(self):
        self._id = 0
        self.request("initialize", _HELLO)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        # Each gateway has its own prefix.
        self._names = {
            tool["name"].rpartition("_")[2]: tool["name"] for tool in self.request("tools/list", {})["tools"]
        }

    def request(self, method, params):
        self._id += 1
        return self.send({"jsonrpc": "2.0", "id": self._id, "method": method, "params": params})["result"]

    def call(self, tool, **arguments):
        result = self.request("tools/call", {"name": self._names[tool], "arguments": arguments})
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def echo(self):
        assert self.call("echo", text="x" * 32) == "x" * 32


class StdioClient(_Client):
    def __init__(self, yard, *command):
        self.process = yard.start(program=list(map(str, command)), env=peers.QUIET, stderr=subprocess.DEVNULL)
        super().__init__()

    def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        while "id" in message:
            if (answer := json.loads(self.process.stdout.readline())).get("id") == message["id"]:
                return answer
        return None

    def close(self):
        self.process.terminate()
        self.process.wait()


class HttpClient(_Client):
    def __init__(self, url):
        self._url = urlsplit(url)
        self._connection = http.client.HTTPConnection(self._url.netloc)
        self._headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        super().__init__()

    def _post(self, message):
        self._connection.request("POST", self._url.path, json.dumps(message).encode(), self._headers)
        return self._connection.getresponse()

    def send(self, message):
        try:
            response = self._post(message)
        except ConnectionError:  # a server closes a connection that idles while the others have their turn
            self._connection.close()
            response = self._post(message)
        body = response.read()
        if session := response.getheader("mcp-session-id"):
            self._headers |= {"mcp-session-id": session, "mcp-protocol-version": _HELLO["protocolVersion"]}
        if "id" not in message:
            return None
        return json.loads(body if body.startswith(b"{") else body.rpartition(b"data:")[2])

"""An MCP client that is only JSON lines, for what a typed client would hide or refuse."""

import itertools
import json
import queue
import threading

MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class LineClient:
    def __init__(self, process):
        self.process = process
        self.seen = []  # messages that nobody has asked for yet
        self._inbox = queue.Queue()
        self._ids = itertools.count(1)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            if line.endswith(b"\n"):  # or its writer was killed in the middle of it
                self._inbox.put(json.loads(line))
        self._inbox.put(None)

    def write(self, message):
        data = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(data + b"\n")
        self.process.stdin.flush()

    def notify(self, method, params=None):
        self.write({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def send(self, method, params=None):
        id = next(self._ids)
        self.write({"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}})
        return id

    def expect(self, matches, timeout=60):
        found = next(filter(matches, self.seen), None)
        while not found:
            message = self._inbox.get(timeout=timeout)
            assert message is not None, "the server closed its output"
            self.seen.append(message)
            found = matches(message) and message
        self.seen.remove(found)
        return found

    def heard(self, method):
        return self.expect(lambda message: message.get("method") == method)

    def answer_to(self, id, timeout=60):
        return self.expect(lambda message: "method" not in message and message.get("id") == id, timeout)

    def request(self, method, params=None):
        return self.answer_to(self.send(method, params))

    def result(self, method, params=None):
        answer = self.request(method, params)
        assert "result" in answer, answer
        return answer["result"]

    def initialize(self, version="2025-11-25", **capabilities):
        info = {"name": "test", "version": "1"}
        params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}
        self.hello = self.result("initialize", params)
        self.notify("notifications/initialized")
        return self

    def begin(self, tool, arguments=None, request_id=None, **meta):
        meta |= {"pipeyard/request_id": request_id} if request_id else {}
        return self.send(
            "tools/call", {"name": tool, "arguments": arguments or {}} | ({"_meta": meta} if meta else {})
        )

    def call(self, tool, arguments=None, request_id=None, **meta):
        answer = self.answer_to(self.begin(tool, arguments, request_id, **meta))
        assert "result" in answer, answer
        return answer["result"]

    def text(self, tool, arguments=None, request_id=None):
        """The text of a call that must succeed."""
        result = self.call(tool, arguments, request_id)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def failure(self, tool, arguments=None, request_id=None):
        """The text of a call that must fail."""
        result = self.call(tool, arguments, request_id)
        assert result.get("isError"), result
        return result["content"][0]["text"]

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

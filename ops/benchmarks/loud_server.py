"""A stdio MCP server that says as much as it is asked to, as fast as it can."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(params):
    arguments = params["arguments"]
    padding = "x" * arguments["size"]
    for number in range(arguments.get("notes", 0)):
        progress = {"progressToken": params["_meta"]["progressToken"], "progress": number, "message": padding}
        send(method="notifications/progress", params=progress)
    return {"content": [{"type": "text", "text": padding}]}


METHODS = {
    "initialize": lambda _: {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "loud", "version": "1"},
    },
    "ping": lambda _: {},
    "tools/list": lambda _: {
        "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("chatter", "large")]
    },
    "tools/call": call,
}

for request in map(json.loads, sys.stdin):
    if request.get("method") in METHODS:
        send(id=request["id"], result=METHODS[request["method"]](request.get("params")))
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "No such method."})

"""The tutorial's MCP server. Its notes are only in memory, so callers who see the same ones share a process."""

import json
import sys

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [
    {"name": "add", "description": "Add a note.", "inputSchema": TEXT},
    {"name": "read", "description": "Read all notes.", "inputSchema": {"type": "object"}},
]
notes: list[str] = []

for line in sys.stdin:
    match request := json.loads(line):
        case {"method": "initialize"}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
            reply = {"result": {"protocolVersion": "2025-11-25", **about}}
        case {"method": "ping"}:
            reply = {"result": {}}
        case {"method": "tools/list"}:
            reply = {"result": {"tools": TOOLS}}
        case {"method": "tools/call", "params": {"name": "add", "arguments": {"text": str(text)}}}:
            notes.append(text)
            reply = {"result": {"content": [{"type": "text", "text": f"Added note {len(notes)}."}]}}
        case {"method": "tools/call", "params": {"name": "read"}}:
            reply = {"result": {"content": [{"type": "text", "text": "\n".join(notes)}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "No such method or tool, or wrong arguments"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

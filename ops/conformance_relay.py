"""The command that the conformance suite starts for a client scenario. See conformance_client.py."""

import json
import os
import socket
import sys

port, url = sys.argv[1:]
scenario = [os.environ["MCP_CONFORMANCE_SCENARIO"], url, os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")]
with socket.create_connection(("127.0.0.1", int(port))) as player:
    player.sendall(json.dumps(scenario).encode() + b"\n")
    sys.exit(player.makefile().read() or None)

import json
import signal
import socket
import subprocess

import httpx2

from support import wait_for
from support.lines import MODERN_META


def test_an_empty_list_says_so(pi):
    assert "No sessions" in pi.yard.run("pi", "list").err


def test_the_combined_endpoint_gains_the_tools_with_an_owner_file(pi):
    client = pi.yard.mcp()
    assert "pi_list" not in client.tools()
    pi.owner(name="yard/owner.json")
    assert json.loads(client.text("pi_list"))["folders"] == [{"folder_id": "project"}]
    assert len([name for name in client.tools() if name.startswith("pi_")]) == 8
    assert client.failure("pi_send", {"session_id": "x", "request_id": "no spaces"}) == "INVALID_ARGUMENT"
    assert "no owner file" in pi.yard.fails(2, "serve", "--owner", "absent.json")
    assert "absent.json" in pi.yard.fails(2, "pi", "serve", env={"PI_MCP_OWNER_CONFIG": "absent.json"})


def test_http(pi):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token_file, log = pi.yard.folder / "token", pi.yard.folder / "log"
    owner = pi.owner(http={"port": port, "tokenFile": str(token_file)})
    with log.open("wb") as file:
        front = pi.yard.start("pi", "serve", owner, stdin=subprocess.DEVNULL, stderr=file)
    wait_for(lambda: "listening" in log.read_text())
    token = token_file.read_text().strip()
    mine = {"X-Pi-Bridge-Token": token}

    def post(headers, query=""):
        params = {"name": "list", "arguments": {"query": query}, "_meta": MODERN_META}
        modern = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "list"}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        url = f"http://127.0.0.1:{port}/mcp"
        return httpx2.post(url, json=body, headers=modern | headers, timeout=60, trust_env=False)

    assert post(mine).json()["result"]["structuredContent"]["sessions"] == []
    assert post({"Authorization": f"Bearer {token}"}).status_code == 200
    assert post({}).status_code == post({"X-Pi-Bridge-Token": "wrong"}).status_code == 401
    assert post(mine | {"Host": f"localhost:{port}"}).status_code == 403
    assert post(mine | {"Origin": f"http://127.0.0.1:{port}"}).status_code == 403
    assert post(mine, "x" * (8 << 20)).status_code == 413

    second = pi.api(owner)  # the port is taken, which must not cost it its stdio
    assert second("list")["sessions"] == []
    second.client.process.stdin.close()
    assert second.client.process.wait(30) == 0
    front.send_signal(signal.SIGTERM)
    front.wait(30)
    assert "Traceback" not in log.read_text()

    both = pi.api(owner)
    wait_for(lambda: b"listening" in both.client.process.stderr.readline())
    assert post(mine).status_code == 200 and both("list")["sessions"] == []
    both.client.process.stdin.close()
    assert both.client.process.wait(30) == 0 and both.client.process.stderr.read() == b""

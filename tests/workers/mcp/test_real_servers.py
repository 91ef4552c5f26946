"""Real servers give the same results through Pipeyard as directly. Run ops/real-servers/install first."""

import http.server
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial

import pytest

from support import ROOT
from support.lines import LineClient

pytestmark = pytest.mark.skipif(not os.environ.get("REAL_SERVERS"), reason="set REAL_SERVERS=1")
INSTALLED = ROOT / "ops/real-servers/.tools"


def python_server(name, *args):
    return [str(INSTALLED / name / "bin" / name), *args]


def compare(yard, command, calls, env=None, reset=lambda: None, steady=lambda text: text):
    """Makes the same calls directly and in each of three ways through Pipeyard. Returns the direct results."""
    yard.configure(servers={"real": {"command": command, "env": env or {}, "share": "client"}})

    def comparable(results):
        return json.loads(steady(json.dumps(results)))

    def leave(client):
        client.process.stdin.close()
        client.process.wait(60)
        yard.ok("down")
        reset()

    direct = LineClient(yard.start(program=command, env=env, stderr=subprocess.DEVNULL)).initialize()
    tools, wanted = direct.tools(), comparable([direct.call(*call) for call in calls])
    leave(direct)

    single = yard.mcp("--server", "real")
    assert single.tools() == tools
    assert single.hello.get("instructions") == direct.hello.get("instructions")
    assert comparable([single.call(*call) for call in calls]) == wanted
    leave(single)

    combined = yard.mcp()
    wrapped = ({"server": "real", "tool": tool, "arguments": arguments} for tool, arguments in calls)
    assert comparable([combined.call("pipe_call_tool", call) for call in wrapped]) == wanted
    leave(combined)

    def at_the_shell(tool, arguments):
        words = (f"--arg={k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in arguments.items())
        result = json.loads(yard.run("tool", "real", tool, *words, "--client", "me", "--json").out)
        if result.pop("resultType", None):  # the shell speaks the server's newest era
            result["_meta"].pop("io.modelcontextprotocol/serverInfo", None)
            result = {key: value for key, value in result.items() if value != {}}
        return result

    assert comparable([at_the_shell(*call) for call in calls]) == wanted
    return wanted


def test_git(yard):
    repo = yard.write("repo/é.txt", "one\n").parent
    git = ["git", "-C", repo, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First ✓"]):
        subprocess.run([*git, *words], check=True, env=yard.env)
    yard.write("repo/é.txt", "two\n")
    here = {"repo_path": str(repo)}
    calls = [
        ("git_status", here),
        ("git_diff_unstaged", here | {"context_lines": 0}),
        ("git_log", here | {"max_count": 1}),
        ("git_show", here | {"revision": "no-such"}),
    ]
    results = compare(yard, python_server("mcp-server-git"), calls)
    assert "+two" in results[1]["content"][0]["text"] and results[3]["isError"]


def test_memory(node, yard):
    graph = yard.folder / "graph.jsonl"
    entity = {"name": "Zoë", "entityType": "person", "observations": ["likes 🍵", "007"]}
    calls = [
        ("create_entities", {"entities": [entity]}),
        ("search_nodes", {"query": "007"}),
        ("read_graph", {}),
    ]
    command = [str(INSTALLED / "node_modules/.bin/mcp-server-memory")]
    results = compare(yard, command, calls, {"MEMORY_FILE_PATH": str(graph)}, graph.unlink)
    assert results[2]["structuredContent"]["entities"] == [entity]


def test_duckdb(yard):
    queries = [
        "create table t as select 170141183460469231731687303715884105727::hugeint as n, 0.1::decimal(9,3) as d",
        "select n, d, 'é' as s, null as z, [1, 2] as l from t",
        "select * from missing",
    ]
    command = python_server("mcp-server-motherduck", "--db-path", ":memory:", "--read-write")
    calls = [("execute_query", {"sql": query}) for query in queries]
    results = compare(yard, command, calls, {"FASTMCP_CHECK_FOR_UPDATES": "off"})
    assert "170141183460469231731687303715884105727" in results[1]["content"][0]["text"]
    assert results[2]["isError"]


def test_two_clients_of_playwright_drive_a_tab_each(node, yard):
    offline = "--host-resolver-rules='MAP * ~NOTFOUND' --no-proxy-server"
    browser = yard.write("browser", f'#!/bin/sh\nexec chromium {offline} "$@"\n')
    browser.chmod(0o755)
    flags = ["--headless", "--no-sandbox", "--executable-path", str(browser)]
    yard.configure(
        servers={"web": {"command": str(INSTALLED / "node_modules/.bin/playwright-mcp"), "args": flags}}
    )
    clients = {name: yard.mcp("--server", "web") for name in ("Ada", "Bob")}
    for name, client in clients.items():
        client.text("browser_evaluate", {"function": f"() => {{ document.title = '{name}' }}"})
    for name, client in clients.items():
        assert f'"{name}"' in client.text("browser_evaluate", {"function": "() => document.title"})


def test_playwright(node, yard):
    page = '<meta charset="utf-8"><link rel="icon" href="data:,"><title>Café</title><h1>Menu</h1>'
    handler = partial(
        http.server.SimpleHTTPRequestHandler, directory=yard.write("site/index.html", page).parent
    )
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        # The browser can resolve no name, so it reaches only the page.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        config = yard.write("playwright.json", {"browser": {"launchOptions": {"args": offline}}})
        command = [str(INSTALLED / "node_modules/.bin/playwright-mcp"), "--config", str(config)]
        command += ["--headless", "--isolated", "--no-sandbox", "--executable-path", shutil.which("chromium")]
        calls = [
            ("browser_navigate", {"url": f"http://127.0.0.1:{site.server_port}/"}),
            ("browser_evaluate", {"function": "() => { document.querySelector('h1').textContent = 'Kept' }"}),
            ("browser_snapshot", {}),
            ("browser_take_screenshot", {"type": "png"}),
        ]
        without_times = partial(re.sub, r"\d{4}-\d\d-\d\dT[\d-]+Z", "TIME")  # in the names of its files
        results = compare(yard, command, calls, steady=without_times)
        site.shutdown()
    assert "Kept" in results[2]["content"][0]["text"]
    assert any(block["type"] == "image" for block in results[3]["content"])
    yard.ok("tool", "real", "browser_take_screenshot", "--client", "me", "--save", "shots")
    assert (yard.project / "shots/browser_take_screenshot-1.png").read_bytes().startswith(b"\x89PNG")

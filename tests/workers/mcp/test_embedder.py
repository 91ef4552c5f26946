"""Tool search with the real model, which these tests download once."""

import json
import os
import shutil
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from support import wait_for
from support.servers import odd

pytestmark = pytest.mark.xdist_group("model")
NETWORK = ("HF_HUB_", "SSL_CERT_", "HTTPS_PROXY", "NO_PROXY")
TOOLS = [
    {"name": name, "description": description, "inputSchema": {"type": "object"}}
    for name, description in {
        "precipitation": "Gives the chance of rain and storms.",
        "ledger": "Books an invoice to an account.",
        "compile": "Builds a program from its source.",
    }.items()
]
QUERY = "is an umbrella advisable?"


@pytest.fixture(scope="module")
def folder(module_yard):
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="it gets its wheels for a new Python late")
    folder = module_yard.folder / "model"
    module_yard.configure(servers={"misc": odd("--tools", json.dumps(TOOLS))})
    network = {name: value for name, value in os.environ.items() if name.upper().startswith(NETWORK)}
    done = module_yard.run("model", "fetch", env=network | {"PIPEYARD_MODEL": str(folder)})
    assert (done.code, done.err.splitlines()[-1]) == (0, f"Tool search uses the model in {folder}.")
    return folder


def search(yard, model):
    client = yard.mcp(env={"PIPEYARD_MODEL": str(model)})
    found = json.loads(client.text("pipe_list_shadow_tools", {"query": QUERY}))
    return [match["name"] for match in found["matches"]], found.get("notices", [])


def test_the_model_finds_a_tool_that_shares_no_word_with_the_query(module_yard, folder):
    assert search(module_yard, "off") == ([], [])
    assert search(module_yard, folder) == (["precipitation"], [])


def test_one_worker_loads_the_model_for_every_client(module_yard, folder):
    def may_hold_the_model(process):
        with suppress(psutil.Error):
            libraries = [part.path for part in getattr(process, "memory_maps", list)()]
            return process.cmdline()[-1:] == ["embedder"] or any("onnxruntime" in path for path in libraries)

    search(module_yard, folder)
    search(module_yard, folder)
    embedder = module_yard.worker("embedder")["pid"]
    # The worker of a download is of the same kind, and ends a moment after its command.
    wait_for(lambda: [p.pid for p in module_yard.processes() if may_hold_the_model(p)] == [embedder])


def test_a_damaged_model_costs_a_notice_and_works_again_once_mended(module_yard, folder, tmp_path):
    shutil.copy(folder / "tokenizer.json", tmp_path)
    (tmp_path / "model.onnx").write_bytes((folder / "onnx/model_quantized.onnx").read_bytes()[:100_000])
    _, (notice,) = search(module_yard, tmp_path)
    assert f"words alone. The model in {tmp_path} cannot be used" in notice
    shutil.copy(folder / "onnx/model_quantized.onnx", tmp_path / "model.onnx")
    assert search(module_yard, tmp_path) == (["precipitation"], [])


def test_a_search_downloads_nothing_into_an_empty_folder(module_yard, folder, tmp_path):
    _, (notice,) = search(module_yard, tmp_path)
    assert "Run `pipeyard model fetch`" in notice
    assert not list(tmp_path.iterdir())


def test_a_failed_download_says_why_and_leaves_no_model(module_yard, tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(404)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"PIPEYARD_MODEL": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        failed = module_yard.run("model", "fetch", env=env)
        hub.shutdown()
    assert failed.code
    assert f"Cannot fetch Xenova/all-MiniLM-L6-v2 into {tmp_path}" in failed.err
    assert "does not hold" in module_yard.run("model", "status", env=env).err


def test_without_the_extra_a_download_says_how_to_install_it(yard, tmp_path):
    yard.hide_module("huggingface_hub")
    failed = yard.run("model", "fetch", env={"PIPEYARD_MODEL": str(tmp_path / "model")})
    assert failed.code and "pipx install --force '.[semantic]'" in failed.err

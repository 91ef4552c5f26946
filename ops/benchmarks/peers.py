"""The tools that Pipeyard is measured against, each in an environment of its own under .tools/peers."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from support import ROOT, Yard
from support.launchers import start_front
from support.releases import YardOf

FOLDER = ROOT / ".tools/peers"
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "NO_UPDATE_NOTIFIER": "1", "CPP_TELEMETRY_DISABLED": "true"}
_PYTHON = {
    "fastmcp": ["fastmcp==4.2.10"],
    "mcp-proxy": ["mcp-proxy==0.13.0"],
    "context-pipe": ["mcp-context-pipe==0.5.10", "mcp<2"],
}
_PROXY = """
import json, sys
from fastmcp.server import create_proxy
proxy = create_proxy(json.loads(sys.argv[1]), mode="legacy")
options = {"transport": "http", "host": "127.0.0.1", "port": int(sys.argv[2])} if sys.argv[2:] else {}
proxy.run(show_banner=False, log_level="WARNING", **options)
"""


def python_peer(name: str) -> Path:
    """Its folder of programs. pip compiles the bytecode."""
    folder = FOLDER / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/pip", "install", "--quiet", *_PYTHON[name]], check=True, stdout=sys.stderr
        )
        (folder / "ready").touch()
    return folder / "bin"


@contextmanager
def mux(yard: Yard):
    """The command that puts mcp-mux before the server's command that follows, or None if it is not on PATH."""
    if not (program := shutil.which("mcp-mux")):
        yield None
        return
    (sockets := yard.folder / "mux").mkdir(exist_ok=True)
    own = ["env", f"TMPDIR={sockets}", program]  # so that it has a daemon of its own
    try:
        yield own
    finally:
        yard.run("stop", "--force", program=own)


@cache
def _installed() -> Path:
    folder = FOLDER / "pipeyard"
    with tempfile.TemporaryDirectory() as source:
        tree = _git("stash", "create").decode().strip() or "HEAD"
        subprocess.run(["tar", "-x", "-C", source], input=_git("archive", tree), check=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/pip", "install", "--quiet", "-c", ROOT / "ops/constraints.txt", source]
        subprocess.run(install, check=True, stdout=sys.stderr)
    return folder / "bin/pipeyard"


def _git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


@contextmanager
def as_installed(yard: Yard, **config):
    """A yard for the checkout, installed as a user would have it. An editable install starts more slowly."""
    install = SimpleNamespace(command=_installed(), python=_installed().with_name("python"))
    with closing(YardOf(yard.folder / "installed", install)) as installed:
        installed.configure(**config)
        start_front(installed)
        yield installed


def fastmcp() -> list[str]:
    """Takes the config as JSON, and then a port for HTTP."""
    return [str(python_peer("fastmcp") / "python"), "-c", _PROXY]


def mcporter(yard: Yard, servers: dict) -> list[str]:
    program = FOLDER / "mcporter/node_modules/.bin/mcporter"
    if not program.exists():
        install = [
            "npm",
            "install",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
            "--prefix",
            FOLDER / "mcporter",
        ]
        subprocess.run([*install, "mcporter@0.12.3"], check=True, stdout=sys.stderr)
    kept = {name: entry | {"lifecycle": "keep-alive"} for name, entry in servers.items()}
    config = yard.write(yard.folder / "mcporter.json", {"imports": [], "mcpServers": kept})
    return [str(program), "--config", str(config)]

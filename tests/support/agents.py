"""The five real agents on a scripted model, and the stand-in that takes their place in the default tests.

A real agent runs only when PIPEYARD_TEST_AGENTS names it or is `all`, and only where loopback is the
one network. `ops/agents/test` arranges both.
"""

import json
import os
import socket
import sys
from contextlib import contextmanager

import pytest
from fixtures.listed_model import ListedModel

from .yard import ROOT

AGENTS_BIN = ROOT / ".tools/agents/node_modules/.bin"
STAND_IN = [sys.executable, "-m", "pipeyard.workers.servers.stand_in"]
_WANTED = os.environ.get("PIPEYARD_TEST_AGENTS", "").replace(",", " ").split()
_QUIET = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
}


def stand_in(*flags, **env):
    """An entry for a config's `agents`."""
    return {"command": [*STAND_IN, *map(str, flags)], "env": env}


def _claude(yard, url, asks):
    permissions = {"defaultMode": "default", "allow": [] if asks else ["Bash"]}
    yard.write(yard.home / ".claude/settings.json", {"permissions": permissions})
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "unused",
        "ENABLE_TOOL_SEARCH": "false",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def _codex(yard, url, asks):
    settings = f"""
        sandbox_mode = "{"read-only" if asks else "danger-full-access"}"
        approval_policy = "{"on-request" if asks else "never"}"
        model = "m"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        model_providers.scripted = {{name = "scripted", base_url = "{url}/v1", stream_max_retries = 0}}
        """
    yard.write(yard.home / ".codex/config.toml", settings)
    return {}


def _gemini(yard, url, asks):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},
        "tools": {} if asks else {"allowed": ["run_shell_command"]},
    }
    yard.write(yard.home / ".gemini/settings.json", _QUIET | settings)
    yard.write(yard.home / ".gemini/trustedFolders.json", {str(yard.folder): "TRUST_FOLDER"})
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "unused"}


def _opencode(yard, url, asks):
    options = {"baseURL": f"{url}/v1"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}, "other": {}}}
    settings = {
        "model": "scripted/m",
        "provider": {"scripted": provider},
        "permission": {"bash": "ask" if asks else "allow"},
    }
    yard.write(yard.home / ".config/opencode/opencode.json", settings)
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches} | {"npm_config_offline": "true"}


def _qwen(yard, url, asks):
    settings = {
        "tools": {"approvalMode": "default" if asks else "yolo", "toolSearch": {"enabled": False}},
        "memory": {"enableManagedAutoMemory": False},
    }
    yard.write(yard.home / ".qwen/settings.json", _QUIET | settings)
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused", "OPENAI_MODEL": "m"}


_SET_UP = {"claude": _claude, "codex": _codex, "gemini": _gemini, "opencode": _opencode, "qwen": _qwen}
_SHELLS = {
    "claude": "^Bash$",
    "gemini": "^run_shell_command$",
    "opencode": "^bash$",
    "qwen": "^run_shell_command$",
}
assert set(_WANTED) <= {"all", *_SET_UP}, (
    f"PIPEYARD_TEST_AGENTS takes `all`, or some of {', '.join(_SET_UP)}."
)


def needs(kind):
    """The mark of a test that runs this real agent."""
    return pytest.mark.skipif(not {"all", kind} & {*_WANTED}, reason="real agents run with ops/agents/test")


REAL_KINDS = [pytest.param(kind, marks=needs(kind)) for kind in _SET_UP]
every_kind = pytest.mark.parametrize("kind", REAL_KINDS)


def only(*kinds):
    return pytest.mark.parametrize("kind", [pytest.param(kind, marks=needs(kind)) for kind in kinds])


@contextmanager
def scripted(yard, kind, *, asks=True):
    """Sets up the yard's home and `env` so that this kind runs on a `ListedModel`, and gives that model.

    With `asks`, the agent asks permission for a command that writes. Ask for the `node` fixture before `yard`.
    """
    networks = [name for _, name in socket.if_nameindex()]
    assert networks == ["lo"], "Run real agents with no network but loopback, as ops/agents/test does."
    assert AGENTS_BIN.exists(), "Run ops/setup --tests to install the agents."

    def shell(command):
        if kind != "codex":
            return _SHELLS[kind], {"command": command, "description": "Run it"}
        # Codex asks only when its model wants to leave the sandbox.
        escalation = {"sandbox_permissions": "require_escalated", "justification": "Run it"}
        return "^exec_command$", {"cmd": command, "yield_time_ms": 30_000} | (escalation if asks else {})

    with ListedModel(shell) as model:
        yard.env |= _SET_UP[kind](yard, model.url, asks)
        yard.env["PATH"] = os.pathsep.join([str(AGENTS_BIN), yard.env["PATH"]])
        yield model


def on_a_plan(yard):
    """Only with a subscription's token does Claude know of usage limits that reset."""
    if yard.env.pop("ANTHROPIC_API_KEY", None):
        yard.env["CLAUDE_CODE_OAUTH_TOKEN"] = "unused"


def prompts_in(folder):
    """Every prompt that the stand-ins with this `--folder` have received, in order."""
    log = folder / "prompts.jsonl"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

"""Finds what a process node runs."""

import os
import sys
from dataclasses import dataclass

from ...bus import errors
from ...bus.errors import Fault
from ..runtime import child
from .loader import Config
from .model import Node
from .sandbox_names import FILTERS

_SIFT = ' Pipeyard has a distiller of its own: {"type": "builtin", "cmd": "distill"}.'


@dataclass
class Mandate:
    """Instructions that go in front of the text."""

    path: str


def is_process(node: Node) -> bool:
    return node.type not in ("mcp", "builtin", "pipe")


def check_builtin(node: Node) -> None:
    if node.cmd != "distill" and node.cmd not in FILTERS:
        raise errors.unknown("built-in node", node.cmd, ["distill", *FILTERS])


def locate(config: Config, node: Node, command: str, env: dict[str, str]) -> list[str] | Mandate:
    """The start of the node's argument list. Raises Fault."""
    context = config.context
    if node.type in ("script", "mandate"):
        folder = env.get("PIPE_SCRIPT_DIR") or ".gemini/scripts"
        if config.trusted or os.path.isabs(folder):
            bases = [context.path(folder, base) for base in _bases(config)]
            for stem in (os.path.join(base, command) for base in bases):
                if found := _script(stem, env, mandate=node.type == "mandate"):
                    return found
        if node.type == "mandate":
            raise Fault(errors.NOT_FOUND, f"There is no {command}.md in {folder} of a trusted project.")
    for base in _bases(config):
        if program := child.find_program(command, base, env):
            return ([] if os.access(program, os.X_OK) else _interpreter(program, env)) + [program]
    hint = _SIFT if "sift" in os.path.basename(command) or command == "distill" else ""
    raise Fault(errors.NOT_FOUND, node.help_msg or child.not_found(command, _bases(config)[0], env) + hint)


def _bases(config: Config) -> list[str]:
    named = config.context.named_config
    here = (
        [config.workplace(config.context.cwd, {})[0]]
        if config.is_foreign
        else [config.context.cwd, config.project]
    )
    return [*here, *([os.path.dirname(named)] if named else [])]


def _script(stem: str, env: dict[str, str], *, mandate: bool) -> list[str] | Mandate | None:
    for suffix in (".md",) if mandate else (".py", ".sh", ".md"):
        path = stem if stem.endswith(suffix) else stem + suffix
        if os.path.isfile(path):
            return Mandate(path) if suffix == ".md" else [*_interpreter(path, env), path]
    return None


def _interpreter(path: str, env: dict[str, str]) -> list[str]:
    if path.endswith(".sh"):
        return [child.find_program("bash", "/", env) or "/bin/sh"]
    return [sys.executable] if path.endswith(".py") else []

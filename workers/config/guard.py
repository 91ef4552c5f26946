"""What a model may ask for. Its arguments never widen what may run or be read."""

import os
import re
from collections.abc import Collection

import msgspec

from ...bus import codec, errors
from ...bus.codec import as_object
from ...bus.context import Context
from ...bus.contracts.pipe_files import user_pipe_files
from ...bus.errors import Fault, Refused
from ...bus.system.repositories import is_within
from . import choices, placeholders
from .loader import Config
from .model import Node, Pipe
from .pipefile import CONDITION
from .sandbox_names import FILTERS

# Declaring one of these is not taken as an invitation to choose which program runs.
_LOADER_VARIABLES = ("PATH", "HOME", "BASH_ENV", "ENV", "NODE_OPTIONS", "IFS", "SHELL")
_LOADER_PREFIXES = ("LD_", "DYLD_", "PYTHON", "PIPE_", "PIPEYARD_", "PIPX_")


def _denied(message: str) -> Fault:
    return Refused(errors.DENIED, message)


def within_roots(config: Config, path: str) -> str:
    """The resolved path. Raises Fault unless it lies in a root."""
    if "\0" in path:
        raise Refused(errors.INVALID_ARGUMENT, "A path cannot hold a NUL character.")
    resolved = os.path.realpath(config.context.path(path))
    if not any(is_within(resolved, root) for root in config.roots):
        allowed = ", ".join(config.roots) or "none"
        raise _denied(
            f"{path} is outside the allowed folders ({allowed}). See `authorized_roots` in pipes.json."
        )
    return resolved


def with_config(context: Context, named: str | None) -> Context:
    """The context for a tool's `config_path`, which may name only a config that the user has vouched for."""
    if not named:
        return context
    path = os.path.realpath(context.path(named.replace("\0", "")))
    vouched = [os.path.realpath(file) for file in (context.named_config, *user_pipe_files(context)) if file]
    project_file = os.path.basename(path) == "pipes.json" and choices.load().trusts(os.path.dirname(path))
    if path not in vouched and not project_file:
        fix = "It may be the pipes.json of a folder in which `pipeyard trust` has been run."
        raise _denied(f"config_path {named} is not trusted. {fix}")
    return msgspec.structs.replace(context, extra_config=path)


def manifest_path(config: Config, path: str) -> None:
    if path != "auto" and (os.path.lexists(within_roots(config, path)) or not path.endswith(".json")):
        raise _denied("manifest_path must be `auto`, or a new .json file.")
    if os.path.basename(path).lower() in (
        "pipes.json",
        "mcp.json",
        ".mcp.json",
        "package.json",
        "settings.json",
    ):
        raise _denied("manifest_path may not be the name of a config file.")


def variables(config: Config, pipe: Pipe, given: dict[str, str]) -> None:
    """A model may set the variables that a pipe declares or uses as arguments, and no others."""
    usable, fixed = set[str](), set[str]()
    for part in config.reach_of(pipe):
        usable |= set(part.vars)
        for node in part.all_nodes:
            usable |= placeholders.variables_in(codec.to_json(node.args))
            fixed |= placeholders.variables_in(node.cmd)
            if declared := config.servers.get(node.server) if node.type == "mcp" else None:
                # Each dialect spells a variable differently, but always as a word of its own.
                fixed |= set(given) if as_object(declared.raw).get("inherit_env") is True else set[str]()
                fixed |= set(re.findall(r"\w+", str(declared.raw)))
    for name in given:
        if name in fixed or name in _LOADER_VARIABLES or name.startswith(_LOADER_PREFIXES):
            raise _denied(f"The variable {name} decides what runs, so only the user may set it.")
        if name not in usable:
            known = ", ".join(sorted(usable)) or "none"
            raise _denied(f"The pipe {pipe.name} has no variable {name}. It has: {known}.")


def programs(config: Config) -> Collection[str]:
    """Those that a model's dynamic pipe may name."""
    return () if config.context.no_programs else config.allow_commands


def dynamic_node(config: Config, node: Node) -> None:
    if node.tee:
        raise _denied("A dynamic pipe from a model may not use `tee`.")
    if (condition := CONDITION.fullmatch((node.condition or "").strip())) and condition["path"]:
        within_roots(config, condition["path"].strip().strip("'\""))
    if node.type not in ("mcp", "builtin", "pipe") and node.cmd not in programs(config):
        allowed = ", ".join(sorted(config.allow_commands)) or "none"
        why = f"is not in `allow_commands` of pipes.json (allowed: {allowed})"
        if config.context.no_programs:
            why = "is no pipe, and the JSON API runs a program only as part of a named pipe"
        raise _denied(f"{node.cmd!r} {why}. These filters need no permission: {', '.join(sorted(FILTERS))}.")

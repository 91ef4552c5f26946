"""Reads one pipes.json. A bad pipe or server spoils only itself."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from ...bus.codec import as_list, as_object, is_list, is_object
from .document import Document, Keys, Problem, refusal
from .model import NODE_TYPES, File, Mapping, Node, Pipe
from .sandbox_names import FILTERS

TRIGGER = re.compile(r"default|tool:(?P<tool>.*)|size:\s*>\s*(?P<size>\d{1,18})\s*", re.DOTALL)
CONDITION = re.compile(
    r"is_json|size:\s*(?P<sign>[<>])\s*(?P<size>\d{1,18})|contains:(?P<text>.*)"
    r"|artifact:(?P<state>exists|missing):(?P<path>.+)",
    re.DOTALL,
)


@dataclass
class PipeEntry:
    name: str
    pipe: Pipe | None
    document: Document | None = None  # None for a built-in pipe
    keys: Keys = ()
    problems: list[Problem] = field(default_factory=list[Problem])

    def usable(self) -> Pipe:
        if not self.pipe:
            raise refusal(self.problems)
        return self.pipe


@dataclass
class PipeFile:
    document: Document
    settings: File  # all but the pipes, servers, profiles and agents
    pipes: dict[str, PipeEntry]
    problems: list[Problem]
    passed_over: list[Problem]  # those of them by which a pipe is left out


@lru_cache(maxsize=64)
def parse(document: Document) -> PipeFile:
    problems: list[Problem] = []
    if not is_object(document.value):
        problems.append(document.problem((), "Expected an object with pipes, servers or mappings."))
    top = dict(as_object(document.value))
    top.pop("mcpServers", None)  # read with the hosts' files
    pipes: object = top.pop("pipes") if is_list(top.get("pipes")) else []
    for table in ("servers", "profiles", "agents"):
        if is_object(top.get(table)):
            del top[table]  # each entry is read when it is needed
    settings = document.build(File, top, (), problems) or File()
    for index, mapping in enumerate(settings.mappings):
        problems.extend(_check_trigger(document, ("mappings", index, "trigger"), mapping))

    entries: dict[str, PipeEntry] = {}
    passed_over: list[Problem] = []
    for index, raw in enumerate(as_list(pipes)):
        entry = read_pipe(document, raw, ("pipes", index))
        if not entry.name:
            # Nobody can ask for it, so it stops nothing.
            message = "This pipe has no name, so it is left out. Give it the key 'name'."
            passed_over.append(document.problem(entry.keys, message, fatal=False))
        elif entries.setdefault(entry.name, entry) is not entry:
            message = f"There is already a pipe named {entry.name!r}, which is the one that runs."
            passed_over.append(document.problem((*entry.keys, "name"), message, fatal=False))
    return PipeFile(document, settings, entries, problems + passed_over, passed_over)


def read_pipe(document: Document, raw: object, keys: Keys) -> PipeEntry:
    problems: list[Problem] = []
    pipe = document.build(Pipe, raw, keys, problems)
    for node_keys, node in raw_nodes(raw, keys):
        problems.extend(_check_node(document, node_keys, node))
    name = as_object(raw).get("name")
    usable = not any(problem.fatal for problem in problems)
    return PipeEntry(
        name if isinstance(name, str) else "", pipe if usable else None, document, keys, problems
    )


def raw_nodes(raw: object, keys: Keys) -> list[tuple[Keys, Node]]:
    """Each node of a pipe that may be broken, as far as it can be understood."""
    pipe = as_object(raw)
    lists: dict[Keys, Any] = {(*keys, "nodes"): pipe.get("nodes")}
    lists |= {(*keys, "branch_sequences", k): v for k, v in as_object(pipe.get("branch_sequences")).items()}
    found: list[tuple[Keys, Node]] = []
    for list_keys, nodes in lists.items():
        for index, node in enumerate(as_list(nodes)):
            if is_object(node):
                known = {
                    k: v for k, v in as_object(node).items() if k in Node.__struct_fields__ and _fits(k, v)
                }
                found.append(((*list_keys, index), msgspec.convert(known, Node, strict=False)))
    return found


def _fits(key: str, value: object) -> bool:
    try:
        msgspec.convert({key: value}, Node, strict=False)
    except ValueError:
        return False
    return True


def _check_node(document: Document, keys: Keys, node: Node) -> list[Problem]:
    found: list[Problem] = []
    for key in ("server", "tool") if node.type == "mcp" else ("cmd",):
        if not getattr(node, key):
            found.append(document.problem(keys, f"The key {key!r} is missing."))
    takes_object = node.type == "mcp" or (node.type == "builtin" and node.cmd not in FILTERS)
    if node.args and isinstance(node.args, dict) != takes_object:
        wanted = "a list" if isinstance(node.args, dict) else "an object"
        found.append(document.problem((*keys, "args"), f"Expected {wanted} for a {node.type} node."))
    if node.type not in NODE_TYPES:
        message = f"Unknown type, taken as binary. There are: {', '.join(NODE_TYPES)}."
        found.append(document.problem((*keys, "type"), message, fatal=False))
    if node.condition and not CONDITION.fullmatch(node.condition.strip()):
        found.append(document.problem((*keys, "condition"), "Unknown condition, taken as true.", fatal=False))
    return found


def _check_trigger(document: Document, keys: Keys, mapping: Mapping) -> list[Problem]:
    match = TRIGGER.fullmatch(mapping.trigger)
    if not match:
        return [document.problem(keys, "Never matches. Use tool:REGEX, size:>N or default.", fatal=False)]
    try:
        re.compile(match["tool"] or "")
    except (re.error, RecursionError, OverflowError) as error:
        return [document.problem(keys, f"Not a regular expression: {error}.")]
    return []

"""What in a host's hooks, subagents and policies singles out a tool by the host's name for it.

Such a guard no longer holds once the tool is called through Pipeyard.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ....bus.codec import as_list, as_object, is_object
from ....bus.contracts.tool_bans import fits
from ....bus.errors import Fault
from ....bus.system.files import read_text
from ...runtime import patterns
from ..discovery import stores
from ..discovery.reading import names_in


@dataclass(frozen=True)
class Guard:
    text: str
    is_matcher: bool = False  # known to be a regular expression

    def covers(self, tool: str) -> bool:
        """As a name, as a server's name for all its tools, as wildcards, or as a regular expression."""
        text = self.text
        if fits(tool, text) or (text.startswith("mcp_") and fits(tool, f"{text.rstrip('_')}_*")):
            return True
        if self.is_matcher or re.search(r"\.[*+]|[|^$]|^mcp_", text):
            with suppress(re.error, Fault):
                # Case counts, or the usual `Edit|Write` would be taken to guard a server's `write_file`.
                return patterns.occurs(f"(?-i:{text})", tool)
        return False


Reader = Callable[[str], Iterator[Guard]]  # of a file; raises Fault


def hooks(path: str) -> Iterator[Guard]:
    for event, groups in as_object(_member(path, "hooks")).items():
        for group in map(as_object, as_list(groups)):
            if (matcher := group.get("matcher")) and re.search("Tool|Permission", event):
                yield Guard(str(matcher), is_matcher=True)
            yield from _words_in(group | {"matcher": None})


def words_under(key: str) -> Reader:
    return lambda path: _words_in(_member(path, key))


def front_matter(path: str) -> Iterator[Guard]:
    if found := re.match(r"---[ \t]*\n(.*?)\n---", read_text(path), re.DOTALL):
        yield from _words_in([found[1], re.sub(r"[\[\]]", " ", found[1])])


def policies_for_other_modes(path: str) -> Iterator[Guard]:
    """Gemini's. Discovery applies those for the default mode."""
    for rule in map(as_object, as_list(_member(path, "rule"))):
        if rule.get("decision") != "allow" and "default" not in (as_list(rule.get("modes")) or ["default"]):
            start = f"mcp_{rule['mcpName']}_" if "mcpName" in rule else ""
            yield from (Guard(start + tool) for tool in names_in(rule.get("toolName", "*")) or ())


def _member(path: str, key: str) -> Any:
    return as_object(stores.read(path).value).get(key)


def _words_in(value: object) -> Iterator[Guard]:
    if isinstance(value, str):
        yield from map(Guard, re.findall(r"""(?:\?:|[^\s,"':])+""", value))
    for member in [*value, *value.values()] if is_object(value) else as_list(value):
        yield from _words_in(member)

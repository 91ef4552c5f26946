"""A host's rule against some of a server's tools."""

import re
from fnmatch import fnmatchcase

from msgspec import Struct


class ToolBan(Struct):
    pattern: str
    unless: list[str]  # patterns of the tools that are spared
    prefix: str  # what the host puts before a tool's name, and the patterns therefore hold
    where: str  # the key and the file
    locked: bool  # an administrator's, which `servers enable` does not lift

    def covers(self, tool: str) -> bool:
        names = {self.prefix + tool, self.prefix + plain_name(tool)} if self.prefix else {tool}
        spared = any(fits(name, pattern) for name in names for pattern in self.unless)
        return not spared and any(fits(name, self.pattern) for name in names)


def fits(name: str, pattern: str) -> bool:
    """Hosts know the wildcards * and ?, but no sets."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def plain_name(name: str) -> str:
    """As hosts spell a server's or a tool's name for a model."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)

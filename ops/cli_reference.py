"""Writes doc/reference/cli.md from the commands' declarations. Run it with .venv/bin/python."""

import re
from collections import Counter
from pathlib import Path
from typing import Literal, get_args, get_origin

from typer.core import TyperOption

from pipeyard.adapters.cli.derived import Group
from pipeyard.adapters.cli.main import areas, load

PAGE = Path(__file__).parents[1] / "doc/reference/cli.md"
INTRODUCTION = """\
# Commands

This page lists every command of `pipeyard` with its arguments and flags. `pipeyard COMMAND --help` explains each of
them and gives examples, and [Operation](operation.md#errors) has the exit codes. `ops/cli_reference.py` writes this
page from the code.

Many commands share these flags:
"""
COMMON_FROM = 3  # a flag that this many commands declare alike is explained once


def leaves(name, command, summary):
    """The commands under this name, each as its full name and Typer's view of it."""
    if isinstance(command, Group):
        for word, (member, about) in command.members(f"pipeyard {name}").items():
            yield from leaves(f"{name} {word}", member, about)
    else:
        yield name, command.typed(summary)


def prose(text):
    """Help is plain text, in which Markdown would take <NAME> for a tag."""
    parts = " ".join((text or "").split()).split("`")
    return "`".join(part if n % 2 else part.replace("<", r"\<") for n, part in enumerate(parts))


def spelling(param):
    kind = param.type_descriptor.annotation
    choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else ""
    value = param.metavar or choices or param.name.upper()
    if isinstance(param, TyperOption):
        flags = "|".join([*param.opts, *param.secondary_opts])
        return flags if param.is_flag else f"{flags} {value}"
    return value if param.required or value.startswith("[") else f"[{value}]"


def explained(flag):
    return f"- `{spelling(flag)}`: {prose(flag.help)}" if flag.help else ""


def entry(name, command, common):
    """The synopsis, with the command's own flags before the common ones, and the first sentence of its help."""
    params = [param for param in command.params if not param.hidden]
    arguments = [spelling(param) for param in params if not isinstance(param, TyperOption)]
    flags = [param for param in params if isinstance(param, TyperOption)]
    own = [f"[{spelling(flag)}]" for flag in flags if explained(flag) not in common]
    shared = sorted(f"[{flag.opts[0]}]" for flag in flags if explained(flag) in common)
    synopsis = f"**`{' '.join([name, *arguments])}`**" + (f" `{' '.join(own + shared)}`" if flags else "")
    summary = re.split(r"(?<=\.) ", prose(command.help))[0]
    return f"{synopsis}\\\n{summary}"


def page():
    by_area = {
        area: [leaf for name in names for leaf in leaves(name, *load(name))]
        for area, names in areas().items()
    }
    params = [param for commands in by_area.values() for _, command in commands for param in command.params]
    uses = Counter(explained(param) for param in params if isinstance(param, TyperOption))
    common = sorted(line for line, count in uses.items() if line and count >= COMMON_FROM)
    parts = [INTRODUCTION.strip(), "\n".join(common)]
    for area, commands in by_area.items():
        parts += [f"## {area}", *(entry(name, command, common) for name, command in commands)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

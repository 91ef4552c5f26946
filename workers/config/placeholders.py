"""Placeholders, in each host's own spelling."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ...bus.context import Context
from ...bus.errors import INVALID_CONFIG, Fault, Refused
from ...bus.system.files import read_text

_NAME = r"[A-Za-z0-9_]+"
_SHELL = rf"\$\{{(?P<name>{_NAME})(?::-(?P<default>[^}}]*))?\}}"


@dataclass
class Scope:
    context: Context
    env: dict[str, str]
    workspace: str
    folder: str = ""  # of the file that holds the text
    used: dict[str, str] = field(default_factory=dict[str, str])  # what was put in, by its source

    def variable(self, name: str, default: str | None = None) -> str:
        value = self.env.get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise Refused(INVALID_CONFIG, f"The variable {name} is not set.")
        self.used[name] = value
        return value

    def file(self, path: str) -> str:
        self.used[f"secret file {path}"] = text = read_text(self.context.path(path, self.folder)).strip()
        return text


Expand = Callable[[str, Scope], str]


def literal(text: str, _: Scope) -> str:
    return text


def shell(text: str, scope: Scope) -> str:
    """`${NAME}` and `${NAME:-default}`."""
    return re.sub(_SHELL, lambda match: scope.variable(match["name"], match["default"]), text)


def node(text: str, scope: Scope) -> str:
    """As `shell`, but an unset lower-case name is left for the node's own shell."""

    def fill(match: re.Match[str]) -> str:
        name = match["name"]
        foreign = name not in scope.env and (name != name.upper() or name.isdecimal())
        return match[0] if foreign else scope.variable(name, match["default"])

    return re.sub(_SHELL, fill, text)


def variables_in(text: str) -> set[str]:
    return {match["name"] for match in re.finditer(_SHELL, text)}


def gemini(text: str, scope: Scope) -> str:
    """As `shell`, and `$NAME` too."""
    pattern = rf"{_SHELL}|\$(?P<bare>[A-Za-z_]\w*)"
    return re.sub(pattern, lambda m: scope.variable(m["name"] or m["bare"], m["default"]), text)


def editor(text: str, scope: Scope) -> str:
    """`${env:NAME}`, `${file:PATH}` and the editor's own variables."""
    known = {
        "userHome": scope.context.home,
        "workspaceFolder": scope.workspace,
        "workspaceRoot": scope.workspace,
        "workspaceFolderBasename": os.path.basename(scope.workspace),
        "cwd": scope.context.cwd,
        "pathSeparator": os.sep,
        "/": os.sep,
    }

    def fill(match: re.Match[str]) -> str:
        kind, _, name = match[1].partition(":")
        if match[1] in known:
            return known[match[1]]
        if kind == "env":
            return scope.variable(name)
        if kind == "file":
            return scope.file(name)
        if kind == "input":
            variable = "PIPEYARD_INPUT_" + re.sub(r"\W", "_", name).upper()
            if variable not in scope.env:
                raise Fault(INVALID_CONFIG, f"{match[0]} is asked for by the editor. Set {variable} instead.")
            return scope.variable(variable)
        if re.fullmatch(_SHELL, match[0]):
            return shell(match[0], scope)
        raise Fault(INVALID_CONFIG, f"{match[0]} has a value only inside the editor.")

    return re.sub(r"\$\{([^}]+)\}", fill, text)


def opencode(text: str, scope: Scope) -> str:
    """`{env:NAME}` and `{file:PATH}`."""
    return re.sub(
        r"\{(env|file):([^}]+)\}", lambda m: (scope.variable if m[1] == "env" else scope.file)(m[2]), text
    )

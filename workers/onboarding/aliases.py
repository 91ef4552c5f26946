"""Context-Pipe's command names, as aliases in the user's shells."""

import os
import shlex
from collections.abc import Callable

from ...bus import errors
from ...bus.context import Context
from ...bus.contracts.onboard import Aliases, Report
from ...bus.errors import Refused
from ..config.hosts.parts import Block, Setting
from .plan import Plan

_NAMES = ("mcp-pipe", "cpipe")


def _posix(name: str, program: list[str]) -> str:
    return f"alias {name}={shlex.quote(shlex.join(program))}\n"


def _fish(name: str, program: list[str]) -> str:
    words = " ".join("'" + word.replace("\\", "\\\\").replace("'", "\\'") + "'" for word in program)
    return f"function {name}; {words} $argv; end\n"


def _pwsh(name: str, program: list[str]) -> str:
    call = "& " + " ".join("'" + word.replace("'", "''") + "'" for word in program) + " @args"
    return (
        f"function {name} {{ if ($MyInvocation.ExpectingInput) {{ $input | {call} }} else {{ {call} }} }}\n"
    )


def _block(define: Callable[[str, list[str]], str], *places: str) -> Block:
    return Block("aliases", places, lambda s: "".join(define(name, s.program) for name in _NAMES), "# {}")


def _in_config(path: str) -> tuple[str, str]:
    return f"$XDG_CONFIG_HOME/{path}", f"~/.config/{path}"


_SHELLS = {
    "bash": _block(_posix, "~/.bashrc"),
    "zsh": _block(_posix, "$ZDOTDIR/.zshrc", "~/.zshrc"),
    "sh": _block(_posix, "~/.profile"),
    "fish": _block(_fish, *_in_config("fish/config.fish")),
    "pwsh": _block(_pwsh, *_in_config("powershell/Microsoft.PowerShell_profile.ps1")),
}


def change(wanted: Aliases, context: Context) -> Report:
    plan = Plan(Setting(context), os.path.realpath(context.home), remove=wanted.remove)
    shells = " ".join(wanted.shells or []).replace(",", " ").lower().split()
    for shell in shells:
        if shell not in _SHELLS:
            raise Refused(errors.INVALID_ARGUMENT, errors.unknown("shell", shell, _SHELLS).message)
    for shell in shells or (_SHELLS if wanted.remove else _in_use(plan)):
        plan.take(shell, [_SHELLS[shell]])
    plan.carry_out(dry_run=wanted.dry_run)
    if plan.report.files and not (wanted.remove or wanted.dry_run):
        plan.report.lines.append("In new shells, mcp-pipe and cpipe run Pipeyard.")
    return plan.report


def _in_use(plan: Plan) -> list[str]:
    """The login shell, and others that have a start-up file. Everybody has a .profile, so that shows nothing."""
    login = os.path.basename(plan.setting.context.env.get("SHELL", ""))
    return [
        shell
        for shell, block in _SHELLS.items()
        if shell == login or (shell != "sh" and any(map(os.path.isfile, plan.places(block))))
    ] or ["bash"]

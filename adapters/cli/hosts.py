"""Commands that install Pipeyard in hosts and shells."""

from typing import Annotated

from typer import Argument, Option

from ...bus import codec
from ...bus.contracts import onboard
from ...bus.system.text import printable
from .command import Group, command
from .options import Actor, Output, RequestId, Timeout


class _Change(Output):
    dry_run: Annotated[bool, Option("--dry-run", help="print a diff, and change nothing")] = False
    request_id: RequestId = None
    timeout: Timeout = None

    def conclude(self, done: onboard.Report) -> int:
        if self.json:
            self.report(done, str)
        else:
            self.cli.write([codec.to_bytes(printable(done.diff) if 1 in self.cli.terminals else done.diff)])
            for line in (*done.lines, *(f"pipeyard: {problem}" for problem in done.problems)):
                self.cli.tell(line)
        return 2 if done.problems else 0


@command("pipeyard onboard claude-code cursor --dry-run", "pipeyard onboard --remove", resident=True)
def onboard_command(
    actor: Actor,
    change: _Change,
    hosts: Annotated[
        list[str] | None, Argument(help="such as claude-code, cursor or vscode; default: detect it")
    ] = None,
    target_dir: Annotated[
        str | None,
        Option(
            "--target-dir", metavar="FOLDER", help="the project, if not the one around the working directory"
        ),
    ] = None,
    remove: Annotated[
        bool, Option("--remove", help="take out what was installed; with no host, from every host")
    ] = False,
) -> int:
    """Installs the MCP server entry, the hook, four slash commands and a few lines of instructions, and
    trusts the project as `pipeyard trust` does. A file that cannot be parsed is left alone, with exit code 2."""
    bus, context = actor.connect()
    wish = onboard.Onboard(context, hosts or [], target_dir, remove, change.dry_run)
    order = onboard.ONBOARD(wish, request_id=change.request_id, timeout=change.timeout)
    return change.conclude(bus.ask(order).value)


Shells = Annotated[
    list[str] | None,
    Option("--shells", metavar="SHELL...", help="bash, zsh, sh, fish or pwsh; default: those in use"),
]


def _aliases(actor: Actor, change: _Change, shells: list[str] | None, *, remove: bool) -> int:
    bus, context = actor.connect()
    wish = onboard.Aliases(context, list(dict.fromkeys(shells or [])), remove, change.dry_run)
    order = onboard.ALIASES(wish, request_id=change.request_id, timeout=change.timeout)
    return change.conclude(bus.ask(order).value)


@command("pipeyard aliases install --shells bash zsh", resident=True)
def _install(actor: Actor, change: _Change, shells: Shells = None) -> int:
    return _aliases(actor, change, shells, remove=False)


@command("pipeyard aliases remove --dry-run", resident=True)
def _remove(actor: Actor, change: _Change, shells: Shells = None) -> int:
    return _aliases(actor, change, shells, remove=True)


aliases_command = Group(
    install=(_install, "Make mcp-pipe and cpipe run Pipeyard in new shells"),
    remove=(_remove, "Take the aliases out again"),
)

"""Commands that install Pipeyard in hosts and shells."""

from typing import Annotated

from typer import Option

from ...bus import codec
from ...bus.contracts import onboard
from ...bus.system.text import printable
from .command import Command, command
from .derived import Group, renders
from .options import Actor, Output, RequestId, Timeout


def _conclude(output: Output, done: onboard.Report) -> int:
    if not output.json:
        output.cli.write([codec.to_bytes(printable(done.diff) if 1 in output.cli.terminals else done.diff)])
    output.remark("\n".join([*done.lines, *(f"pipeyard: {problem}" for problem in done.problems)]))
    return 2 if done.problems else 0


@renders(onboard.ONBOARD, "pipeyard onboard claude-code cursor --dry-run", "pipeyard onboard --remove")
def onboard_command(output: Output, _: onboard.Onboard, done: onboard.Report) -> int:
    """The exit code is then 2."""
    return _conclude(output, done)


def _aliases(example: str, *, remove: bool) -> Command:
    @command(example, resident=True)
    def change(
        actor: Actor,
        output: Output,
        shells: Annotated[
            list[str] | None,
            Option("--shells", metavar="SHELL...", help="bash, zsh, sh, fish or pwsh; default: those in use"),
        ] = None,
        dry_run: Annotated[
            bool, Option("--dry-run", help="show what would change, and change nothing")
        ] = False,
        request_id: RequestId = None,
        timeout: Timeout = None,
    ) -> int:
        bus, context = actor.connect()
        wanted = onboard.Aliases(list(dict.fromkeys(shells or [])) or None, remove, dry_run)
        done = bus.ask(onboard.ALIASES(wanted, context, request_id=request_id, timeout=timeout)).value
        if output.json:
            output.as_json(done)
        return _conclude(output, done)

    return change


aliases_command = Group(
    install=(
        _aliases("pipeyard aliases install --shells bash zsh", remove=False),
        "Make mcp-pipe and cpipe run Pipeyard in new shells",
    ),
    remove=(_aliases("pipeyard aliases remove --dry-run", remove=True), "Take the aliases out again"),
)

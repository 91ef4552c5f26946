"""Commands that install Pipeyard in hosts and shells."""

import sys
from argparse import Namespace

from ...bus import codec
from ...bus.client import Client
from ...bus.contracts import onboard
from ...bus.system.text import printable
from . import command as cli
from .command import ACTING, JSON, command, group, option

_COMMON = (option("--dry-run", action="store_true", help="print a diff, and change nothing"), JSON, *ACTING)


def _report(args: Namespace, done: onboard.Report) -> int:
    if args.json:
        cli.report(args, done, str)
    else:
        cli.write([codec.to_bytes(printable(done.diff) if sys.stdout.isatty() else done.diff)])
        for line in (*done.lines, *(f"pipeyard: {problem}" for problem in done.problems)):
            cli.tell(line)
    return 2 if done.problems else 0


@command(
    option(
        "hosts", nargs="*", metavar="HOST", help="such as claude-code, cursor or vscode; default: detect it"
    ),
    option("--target-dir", metavar="FOLDER", help="the project, if not the one around the working directory"),
    option(
        "--remove", action="store_true", help="take out what was installed; with no HOST, from every host"
    ),
    *_COMMON,
)
def onboard_command(args: Namespace, bus: Client) -> int:
    """Installs the MCP server entry, the hook, four slash commands and a few lines of instructions, and
    trusts the project as `pipeyard trust` does. A file that cannot be parsed is left alone, with exit code 2."""
    wish = onboard.Onboard(cli.context_of(args, bus), args.hosts, args.target_dir, args.remove, args.dry_run)
    return _report(
        args, bus.ask(onboard.ONBOARD(wish, request_id=args.request_id, timeout=args.timeout)).value
    )


def _aliases(args: Namespace, bus: Client, *, remove: bool) -> int:
    wish = onboard.Aliases(cli.context_of(args, bus), args.shells, remove, args.dry_run)
    return _report(
        args, bus.ask(onboard.ALIASES(wish, request_id=args.request_id, timeout=args.timeout)).value
    )


_SHELLS = option(
    "--shells",
    nargs="+",
    default=[],
    metavar="SHELL",
    help="bash, zsh, sh, fish or pwsh; default: those in use",
)


@command(_SHELLS, *_COMMON)
def _install(args: Namespace, bus: Client) -> int:
    return _aliases(args, bus, remove=False)


@command(_SHELLS, *_COMMON)
def _remove(args: Namespace, bus: Client) -> int:
    return _aliases(args, bus, remove=True)


aliases_command = group(
    install=(_install, "Make mcp-pipe and cpipe run Pipeyard in new shells"),
    remove=(_remove, "Take the aliases out again"),
)

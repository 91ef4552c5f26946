"""The entry point, and the table of commands. Only the command that was asked for is loaded."""

import gc
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from ...bus import VERSION, errors
from ..launcher.protocol import Handover

if TYPE_CHECKING:
    from .derived import Member
    from .invocation import Invocation

# Each command's module, in which it is NAME_command, and its line in the help.
COMMANDS = {
    "Pipes": {
        "run": ("pipes", "Run a named pipe on standard input"),
        "run-dynamic": ("pipes", "Run a pipe that is given as JSON"),
        "handoff": ("handoff", "Shorten one agent's output for the next"),
        "expand": ("pipes", "Print the original of distilled text"),
        "list": ("pipes", "List the pipes, mappings and servers"),
        "stats": ("pipes", "Show what the pipes have saved"),
        "verify": ("pipes", "Check the config, and start each server"),
    },
    "Servers": {
        "tool": ("servers", "Call a server's tool, or list its tools"),
        "servers": ("servers", "Show the servers; enable or disable one, or one of its tools"),
        "login": ("servers", "Log in to a remote server with OAuth"),
        "trust": ("servers", "Let agents use this project's config"),
        "model": ("model", "Fetch the optional model that lets tool search go by meaning"),
        "serve": ("serve", "Serve MCP on stdio or HTTP"),
    },
    "Agents": {
        "job": ("job", "Turn a plan into checked commits, with nobody watching"),
        "machine": ("machine", "Let many machines share the work of jobs, through Temporal"),
        "agent": ("agent", "Create coding agents, send them work, and wait for their answers"),
        "pi": ("pi", "Drive Pi sessions, serve them over MCP, or install the Pi bridge"),
        "sh": ("scripts", "Run a sandboxed script over pipes, tools and sessions"),
        "fifo": ("fifo", "Put and get messages in named mailboxes"),
    },
    "Permissions": {
        "approvals": ("approvals", "List what waits for your approval"),
        "approve": ("approvals", "Let a waiting request go ahead"),
        "deny": ("approvals", "Refuse a waiting request"),
        "tokens": ("approvals", "Make, list and revoke HTTP tokens that stand for a profile"),
    },
    "History": {
        "report": ("report", "Show what needs you, and what each job and session has done"),
        "history": ("history", "Show who asked for what, and what came of it"),
        "usage": ("history", "Total the tokens and cost that agents report"),
    },
    "Hosts": {
        "onboard": ("hosts", "Install Pipeyard in a host, for this project"),
        "hook": ("hook", "Answer one of a host's tool hooks"),
        "aliases": ("hosts", "Install or remove the shell aliases mcp-pipe and cpipe"),
        "completion": ("completion", "Print the script that gives a shell Tab completion"),
    },
    "Operation": {
        "up": ("operation", "Start the supervisor, as any other command would"),
        "down": ("operation", "Let the work in hand finish, then stop everything"),
        "service": ("service", "Install or remove a systemd or launchd service for the supervisor"),
        "status": ("operation", "Show the supervisor and its workers"),
        "health": ("watching", "Say in one line, and by exit code, whether all is well"),
        "metrics": ("watching", "Print the metrics in Prometheus's text format"),
        "ui": ("ui", "Open the dashboard in a browser"),
        "top": ("watching", "Watch the workers live"),
        "events": ("watching", "Print changes of state as they happen"),
        "logs": ("operation", "Print a worker's log"),
        "restart": ("operation", "Restart a worker"),
        "receipt": ("operation", "Show what became of a request ID"),
        "demo": ("demo", "See a server and a job survive kills, and read the report"),
    },
}
_KNOWN = {name: entry for commands in COMMANDS.values() for name, entry in commands.items()}


def _declared() -> "dict[str, Member]":
    """The commands of operations that have no row in the table."""
    from .derived import from_catalog

    return {name: member for name, member in from_catalog("pipeyard").items() if name not in _KNOWN}


def areas() -> dict[str, dict[str, str]]:
    """Each command's line in the help, by its area."""
    tables = (COMMANDS | {"More": _declared()}).items()
    return {area: {name: entry[1] for name, entry in table.items()} for area, table in tables if table}


def _usage() -> str:
    lines = [
        "Usage: pipeyard COMMAND [ARGUMENTS]",
        "",
        "One supervisor for the MCP servers, pipes and sessions of all your agents.",
    ]
    for area, commands in areas().items():
        lines += ["", area, *(f"  {name:<13}{summary}" for name, summary in commands.items())]
    return "\n".join([*lines, "", "`pipeyard COMMAND --help` tells more, with examples."])


def load(name: str) -> "Member":
    if name in _KNOWN:
        module, summary = _KNOWN[name]
        return getattr(import_module(f".{module}", __package__), f"{name.replace('-', '_')}_command"), summary
    if name not in (declared := _declared()):
        hint = errors.suggestion(name, [*_KNOWN, *declared]) or " `pipeyard --help` lists them."
        raise errors.Fault(errors.INVALID_ARGUMENT, f"There is no command {name!r}.{hint}")
    return declared[name]


def _complete(cli: "Invocation") -> int:
    import typer

    from .completion import answer_shell

    cli.need_own_process()
    app = typer.Typer(rich_markup_mode=None)
    for name in (*_KNOWN, *_declared()):
        chosen, summary = load(name)
        chosen.add_to(app, name, summary)
    return answer_shell(app)


def _dispatch(cli: "Invocation") -> int:
    words = cli.words
    if cli.env.get("_PIPEYARD_COMPLETE") and not words:
        return _complete(cli)
    if words[:1] == ["help"] and len(words) > 1:
        words = [*words[1:], "--help"]
    if not words or words[0] in ("-h", "--help", "help"):
        from .command import show_usage

        return show_usage(cli, _usage(), asked=bool(words))
    if words[0] in ("-V", "--version"):
        cli.write([f"pipeyard {VERSION}".encode()])
        return 0
    chosen, summary = load(words[0])
    return chosen.run(cli, f"pipeyard {words[0]}", summary, words[1:])


def run(cli: "Invocation") -> int:
    """Run an invocation's command to its exit code."""
    try:
        with cli.closing:
            cli.begin()
            return _dispatch(cli)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has all that it wanted
        return 0
    except (errors.Fault, OSError) as error:
        with suppress(OSError):
            cli.tell(f"pipeyard: {error}")
        return error.exit_code if isinstance(error, errors.Fault) else 1


def main(handover: Handover | None = None) -> int:
    """Run the command in this process. `handover` is what a launcher has already done about it."""
    try:
        gc.disable()  # importing makes many objects and no garbage
        from . import command  # noqa: F401  # pyright: ignore[reportUnusedImport]
        from .direct import Direct

        gc.freeze()
        gc.enable()
        cli = Direct(sys.argv[1:], handover or Handover.take())
        status = run(cli)
        cli.ask_for_front()
        return status
    except KeyboardInterrupt:
        return 130

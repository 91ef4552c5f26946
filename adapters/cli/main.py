"""The entry point. It loads only the command that was asked for, since scripts call it in loops."""

import os
import sys

# Each command's module, and its line in the help.
COMMANDS = {
    "Pipes": {
        "run": ("pipes", "Run a named pipe on standard input"),
        "run-dynamic": ("pipes", "Run a pipe that is given as JSON"),
        "handoff": ("pipes", "Shorten one agent's output for the next"),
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
        "serve": ("serve", "Serve MCP on stdio or HTTP"),
    },
    "Agents": {
        "pi": ("pi", "Drive Pi sessions, serve them over MCP, or install the Pi bridge"),
        "sh": ("scripts", "Run a sandboxed script over pipes, tools and sessions"),
        "fifo": ("fifo", "Put and get messages in named mailboxes"),
    },
    "Hosts": {
        "onboard": ("hosts", "Install Pipeyard in a host, for this project"),
        "hook": ("hook", "Answer one of a host's tool hooks"),
        "aliases": ("hosts", "Install or remove the shell aliases mcp-pipe and cpipe"),
    },
    "Operation": {
        "up": ("operation", "Start the supervisor, as any other command would"),
        "down": ("operation", "Let the work in hand finish, then stop everything"),
        "status": ("operation", "Show the supervisor and its workers"),
        "health": ("watching", "Say in one line, and by exit code, whether all is well"),
        "metrics": ("watching", "Print the metrics in Prometheus's text format"),
        "top": ("watching", "Watch the workers live"),
        "events": ("watching", "Print changes of state as they happen"),
        "logs": ("operation", "Print a worker's log"),
        "restart": ("operation", "Restart a worker"),
        "receipt": ("operation", "Show what became of a request ID"),
        "demo": ("demo", "Pipe text through a server, kill it, and watch it recover"),
    },
}


def _usage() -> str:
    lines = [
        "usage: pipeyard COMMAND [ARGUMENTS]",
        "",
        "One supervisor for the MCP servers, pipes and Pi sessions of all your agents.",
    ]
    for area, commands in COMMANDS.items():
        lines += ["", area, *(f"  {name:<13}{summary}" for name, (_, summary) in commands.items())]
    return "\n".join([*lines, "", "`pipeyard COMMAND --help` tells more."])


def _dispatch(words: list[str]) -> int:
    from importlib import import_module

    from ...bus import VERSION, errors

    if words[:1] == ["help"] and len(words) > 1:
        words = [*words[1:], "--help"]
    if not words or words[0] in ("-h", "--help", "help"):
        print(_usage(), file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    if words[0] in ("-V", "--version"):
        print(f"pipeyard {VERSION}")
        return 0
    name, known = (
        words[0],
        {name: entry for commands in COMMANDS.values() for name, entry in commands.items()},
    )
    try:
        if name not in known:
            hint = errors.suggestion(name, known) or " `pipeyard --help` lists them."
            raise errors.Fault(errors.INVALID_ARGUMENT, f"There is no command {name!r}.{hint}")
        module, summary = known[name]
        command = getattr(import_module(f".{module}", __package__), f"{name.replace('-', '_')}_command")
        return command(f"pipeyard {name}", summary, words[1:])
    except errors.Fault as fault:
        from ...bus.system.text import printable

        print(f"pipeyard: {printable(str(fault))}", file=sys.stderr)
        return fault.exit_code


def main() -> int:
    try:
        status = _dispatch(sys.argv[1:])
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has all that it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0
    except OSError as error:
        print(f"pipeyard: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the exit would try to flush it again
        return 1

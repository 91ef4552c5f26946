"""Shell completion. Typer's scripts run `pipeyard` with the line so far in the environment."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal

import typer

from ...bus.client import Client
from ...bus.context import Context
from ...bus.contracts import agents, directory, procedures, profiles
from ...bus.errors import Fault
from ...bus.operation import Empty
from ...bus.wire import OWNER
from .command import command
from .invocation import Invocation, encoded

VARIABLE = "_PIPEYARD_COMPLETE"
_PATIENCE = 3


def _names(find: Callable[[Client, Context, str], list[str]]) -> Callable[[typer.Context], list[str]]:
    def complete(ctx: typer.Context) -> list[str]:
        with suppress(Fault), Client(OWNER) as bus:
            # As if served: pressing Tab in a stranger's checkout must not act on its config.
            context = Context.current(bus.name, ctx.params.get("config"), served=True)
            bus.caller = bus.run(profiles.identify, OWNER, context)
            names = find(bus, context, ctx.params.get("server") or "")
            # Typer hands a name to the shell as it is, so only plain ones are offered.
            return [name for name in names if all(c.isalnum() or c in "_-.:/@+" for c in name)]
        return []

    return complete


@_names
def pipes(bus: Client, context: Context, _server: str) -> list[str]:
    return [
        pipe.name for pipe in bus.ask(directory.INVENTORY(Empty(), context, timeout=_PATIENCE)).value.pipes
    ]


def _server_rows(bus: Client, context: Context) -> list[directory.ServerRow]:
    return bus.ask(directory.SERVERS(directory.Lookup(), context, timeout=_PATIENCE)).value.servers


@_names
def servers(bus: Client, context: Context, _server: str) -> list[str]:
    return [row.name for row in _server_rows(bus, context)]


@_names
def tools(bus: Client, context: Context, server: str) -> list[str]:
    """Those that the server had when it last ran, since Tab starts no server."""
    return [tool for row in _server_rows(bus, context) if row.name == server for tool in row.tools or ()]


@_names
def workers(bus: Client, _context: Context, _server: str) -> list[str]:
    return sorted({worker.name for worker in bus.run(procedures.status, timeout=_PATIENCE).workers})


@_names
def sessions(bus: Client, context: Context, _server: str) -> list[str]:
    context.served = False  # a session's name is not the checkout's to choose
    listed = bus.ask(agents.LIST(agents.AgentsQuery(), context, timeout=_PATIENCE)).value
    return [agent.name for agent in listed if agent.name]


def answer_shell(app: typer.Typer) -> int:
    """Typer reads the shell's question from the environment, and prints the answer."""
    try:
        app(prog_name="pipeyard", args=[])
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 0
    return 0


@command(
    'eval "$(pipeyard completion bash)"    # in ~/.bashrc, and likewise for zsh',
    "pipeyard completion fish > ~/.config/fish/completions/pipeyard.fish",
)
def completion_command(
    cli: Invocation, shell: Annotated[Literal["bash", "zsh", "fish", "pwsh"], typer.Argument()]
) -> None:
    """Commands, flags, and the names of pipes, servers, tools and workers are completed. A project's own
    names are offered once it is trusted."""
    from typer.completion import get_completion_script  # pyright: ignore[reportPrivateImportUsage]

    cli.write([encoded(get_completion_script(prog_name="pipeyard", complete_var=VARIABLE, shell=shell))])

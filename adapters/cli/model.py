"""`pipeyard model`."""

from ...bus import errors
from ...bus.client import Client
from ...bus.contracts import embedder
from ...bus.errors import Fault
from ...bus.operation import Empty
from .command import command
from .derived import Group
from .invocation import Invocation
from .options import Actor, Timeout


@command("pipeyard model fetch", f"{embedder.VARIABLE}=~/models/minilm pipeyard model fetch")
def _fetch(cli: Invocation, actor: Actor, timeout: Timeout = None) -> None:
    """It is all-MiniLM-L6-v2, 23 MB from Hugging Face, and needs the extra `semantic`. Nothing else downloads it."""
    bus, context = actor.connect()
    order = embedder.FETCH(Empty(), context, to=embedder.fetcher_for(bus.name), timeout=timeout)
    _check(cli, bus, bus.ask(order).value)


@command("pipeyard model status")
def _status(cli: Invocation, actor: Actor) -> None:
    """Loads the model, to see that it works. Fails if there is none."""
    bus, context = actor.connect()
    folder = embedder.folder_of(context)
    if folder is None:
        raise Fault(errors.NOT_FOUND, f"{embedder.VARIABLE} is off, so tool search goes by words alone.")
    _check(cli, bus, folder)


def _check(cli: Invocation, bus: Client, folder: str) -> None:
    bus.ask(embedder.COMPARE(embedder.Comparison(folder, "a query", [])))
    cli.tell(f"Tool search uses the model in {folder}.")


model_command = Group(
    fetch=(_fetch, "Download the model that lets tool search go by meaning"),
    status=(_status, "Say whether tool search has a model, and where"),
)

"""Asks the embedder how near each tool is to a query, if the caller has a model."""

from ....bus import errors
from ....bus.codec import Json
from ....bus.context import Context
from ....bus.contracts import embedder
from ....bus.errors import Fault
from ....bus.operation import Bus
from . import search

_PATIENCE = 30  # Seconds.


async def similarities(
    bus: Bus, context: Context, query: str, entries: list[Json], seconds: float, notices: list[str]
) -> list[float]:
    """Empty without a model. One that fails costs a notice, and never the search."""
    folder = embedder.folder_of(context)
    if folder is None or not (embedder.weights_in(folder) or context.env.get(embedder.VARIABLE)):
        return []
    asked = embedder.Comparison(folder, query[:2000], list(map(search.gist, entries)))
    try:
        return (await bus.ask(embedder.COMPARE(asked, timeout=min(_PATIENCE, seconds / 2)))).value
    except Fault as fault:
        cause = "The model is still reading the tools." if fault.code == errors.DEADLINE else fault.message
        notices.append(f"These matches are ranked by their words alone. {cause}")
        return []

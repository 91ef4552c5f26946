"""The embedder, which holds the optional model that tool search uses."""

import os
import sys

from msgspec import Struct

from ..context import Context, service
from ..operation import PER_INSTANCE, Empty, Operation
from ..wire import Route

SERVICE = service("embedder")
VARIABLE = "PIPEYARD_MODEL"
TOKENIZER = "tokenizer.json"
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")


def folder_of(context: Context) -> str | None:
    """Where a caller's model is or would be, or None if it is switched off.

    By default that is in the installation, beside the libraries without which it is of no use.
    """
    named = context.env.get(VARIABLE)
    if named == "off":
        return None
    return context.path(named) if named else os.path.join(sys.prefix, "share", "pipeyard", "model")


def weights_in(folder: str) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in WEIGHTS)), None)


class Comparison(Struct):
    folder: str
    query: str
    texts: list[str]


def fetcher_for(client: str) -> Route:
    """A download has a worker of its own, because it takes on its caller's proxy and hub settings."""
    return Route(f"embedder:{client}", "embedder", "model-fetch", client=client)


# The reply has, for each text, the cosine of its meaning and the query's.
COMPARE = Operation(SERVICE, "compare", Comparison, list[float], repeat=1)
# The reply is the folder.
FETCH = Operation(PER_INSTANCE, "model.fetch", Empty, str, changes="command", timeout=900)

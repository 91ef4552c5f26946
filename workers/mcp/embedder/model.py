"""Downloads and runs a sentence-embedding model. Only this file uses the libraries of the `semantic` extra."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ....bus import errors
from ....bus.context import stamp
from ....bus.contracts import embedder
from ....bus.errors import Fault

NAME = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MAX_TOKENS = 128


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        fix = "Install it from your clone of Pipeyard, as in `pipx install --force '.[semantic]'`."
        raise Fault(errors.UNAVAILABLE, f"The model needs the extra `semantic` ({error}). {fix}") from None


def download(folder: str) -> None:
    """Each file appears whole or not at all. The weights come last, as they are what marks a model as there."""
    hub = _library("huggingface_hub")
    try:
        os.makedirs(folder, exist_ok=True)
        for name in (embedder.TOKENIZER, embedder.WEIGHTS[0]):
            hub.hf_hub_download(NAME, name, revision=_REVISION, local_dir=folder)
    except Exception as error:  # The hub's client lets its transport's errors through.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        fix = f"Try again, or point {embedder.VARIABLE} at a folder that you can write or that has the model."
        raise Fault(errors.UNAVAILABLE, f"Cannot fetch {NAME} into {folder}: {cause}. {fix}") from None


def version_in(folder: str) -> str:
    """Changes when the model does."""
    weights, tokenizer = embedder.weights_in(folder), os.path.join(folder, embedder.TOKENIZER)
    if weights is None or not os.path.isfile(tokenizer):
        needed = f"{embedder.TOKENIZER} and a model.onnx"
        raise Fault(errors.NOT_FOUND, f"{folder} does not hold {needed}. Run `pipeyard model fetch`.")
    return repr((weights, stamp(weights), stamp(tokenizer)))


class Model:
    def __init__(self, folder: str) -> None:
        self.version = version_in(folder)
        self._numpy, runtime, tokenizers = map(_library, ("numpy", "onnxruntime", "tokenizers"))
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # Texts are short, and agents need the other cores.
        try:
            tokenizer = tokenizers.Tokenizer.from_file(os.path.join(folder, embedder.TOKENIZER))
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = runtime.InferenceSession(
                embedder.weights_in(folder), options, ["CPUExecutionProvider"]
            )
            self.embed("A model of another kind fails here.")
        except Exception as error:  # The errors of these libraries share no other base.
            fix = "Delete that folder, and run `pipeyard model fetch`."
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise Fault(
                errors.INVALID_CONFIG, f"The model in {folder} cannot be used: {cause}. {fix}"
            ) from None

    def embed(self, text: str) -> bytes:
        """The mean of the tokens' vectors, at length 1. Texts go singly: padding costs more than batches save."""
        numpy = self._numpy
        ids = numpy.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], dtype="int64")
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        tokens = self._session.run(
            None, {wanted.name: inputs[wanted.name] for wanted in self._session.get_inputs()}
        )[0][0]
        mean = tokens.mean(axis=0)
        return (mean / numpy.linalg.norm(mean)).astype("float32").tobytes()

    def cosines(self, query: bytes, vectors: Sequence[bytes]) -> list[float]:
        wanted = self._numpy.frombuffer(query, "float32")
        return (
            self._numpy.frombuffer(b"".join(vectors), "float32").reshape(-1, len(wanted)) @ wanted
        ).tolist()

"""Compares texts by meaning. Vectors are kept on disk, since a few hundred tools take seconds to read."""

import asyncio
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

from ....bus import errors
from ....bus.contracts import embedder
from ....bus.contracts.embedder import Comparison
from ....bus.errors import Fault
from ....bus.operation import Empty
from ....bus.system.database import Database
from ....bus.wire import Route
from ...runtime.worker import Job, Worker
from . import model
from .model import Model

_MIGRATIONS = ["CREATE TABLE vectors (key BLOB NOT NULL UNIQUE, vector BLOB NOT NULL)"]
_KEPT_VECTORS = 20_000  # About 30 MB.
_TURN = 32  # Texts that one caller may have read before the next has a turn.


class EmbedderWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.bind(embedder.COMPARE, self._compare)
        self.bind(embedder.FETCH, self._fetch)
        self._thread = ThreadPoolExecutor(1)  # It alone uses the model and the store.
        self._model: Model | None = None
        self._store: Database | None = None

    async def _compare(self, asked: Comparison, _: Job) -> list[float]:
        """What was read before a deadline is kept, so asking again gets further."""
        loop = asyncio.get_running_loop()
        loaded = await loop.run_in_executor(self._thread, self._load, asked.folder)
        query = await loop.run_in_executor(self._thread, loaded.embed, asked.query)
        vectors: list[bytes] = []
        for start in range(0, len(asked.texts), _TURN):
            vectors += await loop.run_in_executor(
                self._thread, self._vectors, loaded, asked.texts[start : start + _TURN]
            )
        return loaded.cosines(query, vectors)

    def _load(self, folder: str) -> Model:
        if self._model is None or self._model.version != model.version_in(folder):
            self._model = Model(folder)
        return self._model

    def _vectors(self, loaded: Model, texts: list[str]) -> list[bytes]:
        self._store = self._store or Database("embeddings.db", _MIGRATIONS)
        keys = [hashlib.sha256(repr((loaded.version, text)).encode()).digest() for text in texts]
        with self._store.reading() as db:
            marks = ",".join("?" * len(keys))
            known: dict[bytes, bytes] = dict(
                db.execute(f"SELECT key, vector FROM vectors WHERE key IN ({marks})", keys)
            )
        new = {key: loaded.embed(text) for key, text in zip(keys, texts, strict=True) if key not in known}
        if new:
            with self._store.writing(durable=False) as db:
                db.executemany("INSERT INTO vectors VALUES (?, ?)", new.items())
                db.execute(
                    "DELETE FROM vectors WHERE rowid <= (SELECT MAX(rowid) FROM vectors) - ?", [_KEPT_VECTORS]
                )
        return [known.get(key) or new[key] for key in keys]

    async def _fetch(self, _: Empty, job: Job) -> str:
        if job.caller.role != "owner":
            raise Fault(errors.DENIED, "Only the owner can fetch the model, with `pipeyard model fetch`.")
        folder = embedder.folder_of(job.context)
        if folder is None:
            raise Fault(
                errors.INVALID_ARGUMENT, f"{embedder.VARIABLE} is off. Unset it, or name a folder with it."
            )
        os.environ.update(job.context.env)
        await asyncio.to_thread(model.download, folder)
        return folder

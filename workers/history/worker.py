"""The one owner of the history. It writes from one thread, and answers queries from others."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TYPE_CHECKING, TypeVar

from ...bus.contracts import history, history_feed
from ...bus.contracts.history import Follow, Page, Query, Record, Tree, TreeQuery, UsageQuery, UsageReport
from ...bus.contracts.history_feed import Fed, Feed
from ...bus.errors import Fault
from ...bus.system.durations import clock
from ...bus.system.tasks import News, within
from ...bus.wire import Route
from ..runtime.worker import Job, Worker
from . import queries, settings, store
from .intake import Intake

if TYPE_CHECKING:
    from .spans import Spans

T = TypeVar("T")
Q = TypeVar("Q")
_PRUNE_SECONDS = 60
_PRUNE_BYTES = 256 << 10  # of batches, after which the size is looked at sooner
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class HistoryWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.bind(history_feed.FEED, self._feed)
        self.bind(history.QUERY, self._query)
        self.bind(history.FOLLOW, self._follow)
        self.bind(history.TREE, self._tree)
        self.bind(history.USAGE, self._usage)
        self._writer = ThreadPoolExecutor(1, "history")
        self._news, self._has_grown = News(), asyncio.Event()
        self._growth = 0
        self._trouble: str | None = None  # why the last batch was not stored
        self._spans: Spans | None = None
        self._export_trouble: list[str] = []

    async def start(self) -> None:
        self._database = store.open_database()
        self._intake = Intake(self._database)
        if any(map(os.environ.get, _ENDPOINTS)):
            try:
                from .spans import Spans

                self._spans = Spans()
            except (ImportError, ValueError) as error:
                fix = (
                    "Install the extra from your clone of Pipeyard, as in `pipx install --force '.[otel]'`."
                    if isinstance(error, ImportError)
                    else "See the OTEL_ variables."
                )
                self._export_trouble = [f"No spans are exported: {error}. {fix}"]
                self.log.say(self._export_trouble[0])
        self.spawn(self._keep_within_limits())

    async def stop(self) -> None:
        await self._write(lambda: self._spans and self._spans.flush())

    def _write(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """In order, and to its end even if nobody waits any longer."""
        return asyncio.shield(asyncio.wrap_future(self._writer.submit(work)))

    async def _feed(self, feed: Feed, job: Job) -> Fed:
        fed = await self._write(lambda: self._take(feed, job.blob))
        self._news.tell()
        self._growth += len(job.blob)
        if self._growth > _PRUNE_BYTES:
            self._has_grown.set()
        return fed

    def _take(self, feed: Feed, blob: bytes) -> Fed:
        try:
            fed, ended = self._intake.take(feed, blob)
        except Exception as error:
            self._trouble = error.message if isinstance(error, Fault) else "See `pipeyard logs history`."
            raise
        self._trouble = None
        if self._spans:
            with self._database.reading() as db:
                for record in ended:
                    root: Record = [record, *queries.causes_of(db, record)][-1]
                    self._spans.send(record, root.parent or root.id)
        return fed

    async def _keep_within_limits(self) -> None:
        while True:
            self._growth = 0
            self._has_grown.clear()
            with suppress(Fault):  # the next batch reports it
                # Batches and queries get their turn between the steps.
                while await self._write(lambda: store.prune(self._database, settings.load()[0])):
                    pass
            await within(_PRUNE_SECONDS, self._has_grown.wait())

    async def _read(self, read: Callable[[sqlite3.Connection, Q], T], query: Q) -> tuple[T, list[str]]:
        """Also what the reader should know of the history. The supervisor has sent a batch just ahead."""

        def in_transaction() -> tuple[T, list[str]]:
            with closing(store.open_database()) as database, database.reading() as db:
                db.execute("BEGIN")
                return read(db, query), self._notices(db)

        await self._write(lambda: None)
        return await asyncio.to_thread(in_transaction)

    def _notices(self, db: sqlite3.Connection) -> list[str]:
        if self._trouble:
            return [f"The latest records are missing, as they cannot be stored yet. {self._trouble}"]
        if off_since := store.mark(db, store.OFF_SINCE):
            where = ""
            with suppress(Fault):
                where = f" in {settings.load()[1]}"
            return [f"History is turned off{where}. Nothing has been recorded since {clock(off_since)}."]
        return []

    async def _query(self, query: Query, _: Job) -> Page:
        page, notices = await self._read(queries.latest, query)
        page.notices += notices + self._export_trouble
        return page

    async def _follow(self, query: Follow, job: Job) -> Page:
        until = time.monotonic() + min(query.wait, job.remaining * 0.9)
        while True:
            with closing(self._news.wait()) as news:
                page, page.notices = await self._read(queries.following, query)
                if page.records:
                    return page
                query.after = page.newer
                if not await within(until - time.monotonic(), news):
                    return page

    async def _tree(self, query: TreeQuery, _: Job) -> Tree:
        return (await self._read(queries.tree, query.id))[0]

    async def _usage(self, query: UsageQuery, _: Job) -> UsageReport:
        report, notices = await self._read(queries.usage, query)
        report.notices += notices
        return report

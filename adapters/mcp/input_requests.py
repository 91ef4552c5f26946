"""A modern client cannot be asked anything during a call. So the call is held open, the client gets
`input_required`, and its retry picks the call up again."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any

from ...bus import codec
from ...bus.codec import Json, as_object
from ...bus.contracts import mcp
from ...bus.contracts.mcp import RpcError
from .exchange import Exchange, Outcome

METHODS = ("tools/call", "prompts/get", "resources/read")
_PATIENCE_SECONDS = 600  # the client may never come back


class _Pause:
    def __init__(self, exchange: Exchange, work: Coroutine[Any, Any, Outcome]) -> None:
        self.exchange = exchange
        self.questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self.news = asyncio.Event()
        self.expiry: asyncio.TimerHandle | None = None
        self._asked = 0
        exchange.ask = self._ask
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(lambda _: self.news.set())

    async def _ask(self, method: str, params: object) -> Json:
        self._asked += 1
        key, answer = f"q{self._asked}", asyncio.Future[Json]()
        self.questions[key] = ({"method": method} | ({} if params is None else {"params": params}), answer)
        self.news.set()
        try:
            return await answer
        finally:
            self.questions.pop(key, None)

    def abandon(self) -> None:
        if self.expiry:
            self.expiry.cancel()
        self.task.cancel()
        self.exchange.close()


def _discard(_: bytes) -> None:
    pass


class Pauses:
    def __init__(self) -> None:
        self._prefix = f"pipeyard.{os.urandom(4).hex()}."  # any other state is a server's own
        self._paused: dict[str, _Pause] = {}

    def __len__(self) -> int:
        return len(self._paused)

    def owns(self, exchange: Exchange) -> bool:
        return "requestState" in exchange.params and str(exchange.param("requestState")).startswith(
            self._prefix
        )

    async def begin(self, exchange: Exchange, work: Coroutine[Any, Any, Outcome]) -> Outcome:
        return await self._follow(_Pause(exchange, work))

    async def resume(self, retry: Exchange) -> Outcome:
        pause = self._paused.get(state := retry.text("requestState"))
        if not pause or pause.exchange.method != retry.method:
            raise RpcError(mcp.INVALID_PARAMS, "The requestState is unknown or has expired.")
        del self._paused[state]
        if pause.expiry:
            pause.expiry.cancel()
        pause.exchange.send, pause.exchange.progress_token = retry.send, retry.progress_token
        pause.exchange.backlog = retry.backlog
        for key, response in as_object(retry.param("inputResponses")).items():
            if (question := pause.questions.pop(key, None)) and not question[1].done():
                question[1].set_result({"result": response})
        return await self._follow(pause)

    def close(self) -> None:
        while self._paused:
            self._paused.popitem()[1].abandon()

    async def _follow(self, pause: _Pause) -> Outcome:
        try:
            while not (pause.task.done() or pause.questions):
                pause.news.clear()
                await pause.news.wait()
        except asyncio.CancelledError:
            pause.abandon()
            raise
        if pause.task.done():
            pause.exchange.close()
            return pause.task.result()
        state = self._prefix + os.urandom(24).hex()
        self._paused[state] = pause
        pause.exchange.send = _discard  # this request is over, and the next has not begun
        loop = asyncio.get_running_loop()
        pause.expiry = loop.call_later(_PATIENCE_SECONDS, lambda: self._paused.pop(state).abandon())
        requests = {key: request for key, (request, _) in pause.questions.items()}
        result = {"resultType": "input_required", "inputRequests": requests, "requestState": state}
        return Outcome(codec.dumps(result), modern=True)

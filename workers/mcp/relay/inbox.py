"""What a server says unasked: progress, logs, changes and questions. Each goes to whom it concerns."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from ....bus import codec
from ....bus.codec import Json, as_object
from ....bus.contracts import mcp
from ....bus.contracts.mcp import RpcError
from ....bus.system.tasks import within
from ...runtime.jsonrpc import Message
from .lists import Changes
from .message_routing import Audience
from .peer import Peer

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Inbox:
    def __init__(self, audience: Audience, say: Callable[[str], None], spawn: Spawn) -> None:
        self._audience, self._say, self._spawn = audience, say, spawn
        self._questions: dict[str, asyncio.Task[None]] = {}
        self.changes = Changes()
        self.on_acknowledged: Callable[[object], None] = lambda _: None

    def receive(self, peer: Peer, method: str, message: Message, related: int | None) -> None:
        params = mcp.member(message, "params")
        fields = as_object(params)
        if "id" in message:
            id = mcp.member(message, "id")
            self._questions[repr(id)] = self._spawn(self._answer(peer, id, method, params, related))
        elif method == "notifications/progress":
            token = str(fields.get("progressToken"))
            if token.isdecimal() and (party := self._audience.calls.get(int(token[:20]))):
                party.progressed(method, params)
        elif method == "notifications/cancelled":
            if question := self._questions.get(repr(fields.get("requestId"))):
                question.cancel()
        elif method == "notifications/subscriptions/acknowledged":
            self.on_acknowledged(as_object(fields.get("_meta")).get(mcp.SUBSCRIPTION_KEY, related))
        elif method.endswith("/list_changed"):
            self.changes.add(method.split("/")[-2])
        elif method == "notifications/resources/updated":
            self._updated(method, fields)
        else:
            try:
                self._audience.cause_of(related).tell(method, params)
            except RpcError:
                self._say(f"for no one client: {method} {codec.dumps(params).decode(errors='replace')}")

    def _updated(self, method: str, params: Json) -> None:
        uri = str(params.get("uri"))
        as_object(params.get("_meta")).pop(mcp.SUBSCRIPTION_KEY, None)
        for watcher in self._audience.watchers:
            # An update may name a part of what was subscribed to.
            if any(uri == mine or uri.startswith(f"{mine.rstrip('/')}/") for mine in watcher.uris):
                watcher.tell(method, params)

    async def _answer(self, peer: Peer, id: object, method: str, params: object, related: int | None) -> None:
        try:
            reply: Json = {"result": {}} if method == "ping" else await self._ask(method, params, related)
        except RpcError as error:
            reply = {"error": error.error}
        finally:
            self._questions.pop(repr(id), None)
        peer.tell({"jsonrpc": "2.0", "id": id, **reply})

    async def _ask(self, method: str, params: object, related: int | None) -> Json:
        audience = self._audience
        if audience.private and not audience.calls:
            await within(2, audience.watched.wait())  # its one client attaches just after the start
        party = audience.cause_of(related)
        answer = await party.ask(method, params)
        if method == "roots/list" and as_object(answer.get("result")).get("roots"):
            audience.give_roots(party)
        return {key: answer[key] for key in ("result", "error") if key in answer}

"""Carrying a client's session on in another process, after the one that had it has ended or was killed.

A session is written down as a memo: the client's own lines, each behind a mark that says what to do with it.
Between the two stand a request's deadline, by the machine's monotonic clock, and its tickets, if it has them.
A memo outlives upgrades, so marks are only ever added.
"""

import math
import time
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from ...bus import codec, errors
from ...bus.codec import Json, as_object
from ...bus.contracts import mcp
from ...bus.contracts.mcp import RpcError
from ...bus.errors import Fault
from ...bus.pending import SentRequests
from ...bus.wire import Ticket
from . import protocol_versions
from . import session as protocol
from .exchange import Exchange, Outcome
from .view import View

_TITLE = b"#session"
_LONGEST_ENTRY = 4096  # the memo travels with every answer
_HARMLESS_ENDINGS = ("/list", "/get", "/read", "/complete", "subscribe", "/setLevel", "/listen", "/discover")
LATE = Fault(
    errors.DEADLINE, "The time was up while Pipeyard's workers were starting. The request may have run."
)
UNKNOWN = Fault(
    errors.OUTCOME_UNKNOWN,
    "Pipeyard's front ended while the request was in flight, so it may or may not have run. "
    "It was not sent again: check its effect before you repeat it.",
)


class Mark(Enum):
    SETTING = b"="  # it was answered, and its effect on the session lasts
    UNTOUCHED = b"+"  # it has not run, or may run again
    DOUBTED = b"?"  # it may have run
    LOST = b"!"  # it may have run, and only its id and method are left


class Entry(NamedTuple):
    line: bytes
    mark: Mark
    time_left: float = math.inf
    tickets: dict[str, Ticket] | None = None


class Open:
    """A request, or a batch, that has no answer yet."""

    __slots__ = ("deadline", "entry", "exchange", "is_endless", "line", "sent")

    def __init__(self, entry: Entry, exchange: Exchange | None) -> None:
        self.line, self.exchange = entry.line, exchange
        self.is_endless = exchange is not None and exchange.method == "subscriptions/listen"
        # What a tool call has put on the bus so far. One that continues an earlier call has a past as well.
        is_new_call = exchange and exchange.method == "tools/call" and "requestState" not in exchange.params
        self.sent = SentRequests(entry.tickets) if is_new_call else None
        self.deadline = time.monotonic() + exchange.timeout if exchange else math.inf
        self.entry = self.marked(Mark.DOUBTED)
        if exchange and len(self.line) > _LONGEST_ENTRY and not is_harmless(exchange):
            stub: Json = {"jsonrpc": "2.0", "id": codec.loads(exchange.id), "method": exchange.method}
            if exchange.modern:
                stub["params"] = {"_meta": {mcp.VERSION_KEY: exchange.version}}
            self.entry = b"%s %s" % (Mark.LOST.value, codec.dumps(stub))

    def marked(self, mark: Mark, tickets: dict[str, Ticket] | None = None) -> bytes:
        deadline = b"" if self.deadline == math.inf else b"%.3f" % self.deadline
        held = b"/" + codec.dumps(tickets).hex().encode() if tickets else b""
        return b"%s%s%s %s" % (mark.value, deadline, held, self.line)


class Ledger:
    def __init__(self, client: str) -> None:
        self._title = b"%s %s" % (_TITLE, codec.dumps(client))
        self.open: dict[Open, None] = {}  # in the order of their coming
        self.has_new_deadline = False  # one that no memo holds yet
        self._settings: dict[str, bytes] = {}

    @property
    def is_idle(self) -> bool:
        return all(request.is_endless for request in self.open)

    def begin(self, entry: Entry, exchange: Exchange | None) -> Open:
        self.open[request := Open(entry, exchange)] = None
        self.has_new_deadline |= request.deadline != math.inf
        return request

    def note_setting(self, line: bytes, exchange: Exchange) -> None:
        if exchange.method in ("initialize", "logging/setLevel"):
            self._settings[exchange.method] = b"%s %s" % (Mark.SETTING.value, line)
        elif exchange.method == "resources/subscribe":
            self._settings[f"uri {exchange.param('uri')}"] = b"%s %s" % (Mark.SETTING.value, line)
        elif exchange.method == "resources/unsubscribe":
            self._settings.pop(f"uri {exchange.param('uri')}", None)

    def memo(self) -> bytes:
        self.has_new_deadline = False
        return b"\n".join([self._title, *self._settings.values(), *[request.entry for request in self.open]])


def client_of(memo: bytes) -> str | None:
    """The name under which servers have known this client, so that it hears when one has lost its state."""
    title, _, name = memo.partition(b"\n")[0].partition(b" ")
    return codec.loads(name) if title == _TITLE and name else None


def entries(memo: bytes) -> Iterator[Entry]:
    for text in memo.split(b"\n")[1:]:
        notes, _, line = text[1:].partition(b" ")
        deadline, _, held = notes.partition(b"/")
        tickets = codec.decode(bytes.fromhex(held.decode()), dict[str, Ticket]) if held else None
        yield Entry(line, Mark(text[:1]), max(0, float(deadline or "inf") - time.monotonic()), tickets)


def is_harmless(exchange: Exchange) -> bool:
    """Whether to run it twice is the same as to run it once."""
    if exchange.method == "tools/call":
        return exchange.request_id is not None
    return exchange.method in ("initialize", "ping") or exchange.method.endswith(_HARMLESS_ENDINGS)


def _error(fault: Fault, id: bytes) -> bytes:
    return protocol.error_response(RpcError(mcp.INTERNAL_ERROR, str(fault), {"code": fault.code}), id)


def failure(fault: Fault, exchange: Exchange, view: View) -> bytes:
    """The answer to a request that the session does not serve."""
    if exchange.method != "tools/call":
        return _error(fault, exchange.id)
    outcome = Outcome.of(mcp.text_result(str(fault), error=True) | {"_meta": {"pipeyard/error": fault.code}})
    result = protocol_versions.restate(
        outcome, exchange.method, modern=exchange.modern, server_info=view.info
    )
    return b'{"jsonrpc":"2.0","id":%s,"result":%s}' % (exchange.id, result)


def unknown_batch(members: list[bytes]) -> bytes | None:
    requests = [
        fields for fields in map(as_object, map(codec.loads, members)) if {"id", "method"} <= set(fields)
    ]
    answers = [_error(UNKNOWN, codec.dumps(request["id"])) for request in requests]
    return b"[%s]" % b",".join(answers) if answers else None


def missed(setting: Exchange, answer: bytes) -> Iterator[Json]:
    """The notifications that may have been due while no process had the session."""
    if setting.method == "resources/subscribe":
        yield mcp.notification("notifications/resources/updated", {"uri": setting.param("uri")})
    capabilities = as_object(as_object(as_object(codec.loads(answer)).get("result")).get("capabilities"))
    for kind in ("tools", "prompts", "resources"):
        if as_object(capabilities.get(kind)).get("listChanged"):
            yield mcp.notification(f"notifications/{kind}/list_changed")

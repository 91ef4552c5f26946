"""Where each agent keeps a conversation, and what that tells of its requests to the model.

These formats are the agents' private ones. So we only read, and pass over whatever is not as expected.
A confined agent can write what it likes there, so no link below its folder is followed.
"""

import glob
import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, BinaryIO
from urllib.parse import quote

from ....bus import codec
from ....bus.codec import Json
from ....bus.system import paths
from ...runtime.sandbox.folders import Folder
from ..sandbox import homes

_UNEXPECTED = (LookupError, TypeError, ValueError, AttributeError)
_QUERY_SECONDS = 2
_BLOCK_BYTES = 64 << 10


@dataclass
class Request:
    id: str = ""
    read: int = 0  # tokens, with the cached ones
    written: int = 0  # with thoughts
    cost: float = 0  # in US dollars
    error: str = ""
    retried: bool = False  # the agent tries again, and tells its client nothing
    cut: bool = False  # the reply ended at the token limit
    own: bool = True  # and not a subagent's


class OwnRecord(ABC):
    """One conversation, with its subagents. It keeps the requests since it was made, or last told to `forget`."""

    def __init__(self, conversation: str, env: Mapping[str, str]) -> None:
        self._conversation = conversation
        self._env = {**env, "HOME": env.get("HOME") or os.path.expanduser("~")}
        self._requests: dict[str, Request] = {}
        self.forget()

    def forget(self) -> None:
        self._since = int(time.time() * 1000) / 1000  # the records have milliseconds
        self._requests.clear()

    def requests(self) -> list[Request]:
        with suppress(OSError, sqlite3.Error):
            self._read()
        return list(self._requests.values())

    def answer(self, streamed: str, by_id: Mapping[object, str]) -> str:
        """The answer, given the messages that the agent sent and the one that seemed to be it. After `requests`."""
        return streamed

    @abstractmethod
    def prompted_at(self) -> float | None:
        """When anyone last prompted it, in whatever program. None if the record does not tell.

        A record's size would not do: agents add to theirs after a turn, and whenever one is only opened.
        """

    @abstractmethod
    def _read(self) -> None: ...

    def _open(self, path: str) -> AbstractContextManager[BinaryIO]:
        is_confined = paths.SOCKET_VARIABLE in self._env
        return Folder("/").open(path.lstrip("/")) if is_confined else open(path, "rb")


class _Lines(OwnRecord):
    """JSON lines that are only appended to: one file for the conversation, and one for each subagent."""

    def __init__(self, conversation: str, env: Mapping[str, str]) -> None:
        super().__init__(conversation, env)
        self._main = ""
        self._offsets: dict[str, int] = {}
        with suppress(OSError):
            self._offsets = {path: os.path.getsize(path) for path in self._files()}

    @abstractmethod
    def _place(self) -> tuple[str, str]:
        """A folder, and a pattern for the conversation's file in it."""

    @abstractmethod
    def _request(self, entry: Json) -> Request | None: ...

    @abstractmethod
    def _is_prompt(self, entry: Json) -> bool:
        """And not a tool's result, or what the agent has told itself."""

    def _of_subagents(self) -> list[str]:
        return []

    def _files(self) -> list[str]:
        if not os.path.exists(self._main):
            self._main = max(_matches(*self._place()), key=os.path.getmtime, default="")
        return [self._main, *self._of_subagents()] if self._main else []

    def prompted_at(self) -> float | None:
        with suppress(OSError):
            if not self._files():
                return None
            with self._open(self._main) as file:
                for line in _lines_backwards(file):
                    with suppress(*_UNEXPECTED):
                        if self._is_prompt(entry := codec.loads(line)):
                            return datetime.fromisoformat(entry["timestamp"]).timestamp()
        return None

    def _read(self) -> None:
        for path in self._files():
            for line in self._new_lines(path):
                with suppress(*_UNEXPECTED):
                    entry = codec.loads(line)
                    is_new = datetime.fromisoformat(entry["timestamp"]).timestamp() >= self._since
                    if is_new and (request := self._request(entry)):
                        request.own = request.own and path == self._main
                        self._requests[request.id] = request

    def _new_lines(self, path: str) -> Iterator[bytes]:
        size, offset = os.path.getsize(path), self._offsets.get(path, 0)
        if size == offset:
            return
        with self._open(path) as file:
            file.seek(offset if offset < size else 0)
            while (line := file.readline()).endswith(b"\n"):
                self._offsets[path] = file.tell()
                yield line


def _lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    end, rest = file.seek(0, os.SEEK_END), b""
    while end:
        size = min(end, max(_BLOCK_BYTES, len(rest)))
        end = file.seek(end - size)
        rest, *lines = (file.read(size) + rest).split(b"\n")
        yield from reversed(lines)
    yield rest


def _matches(folder: str, pattern: str) -> list[str]:
    return [os.path.join(folder, name) for name in glob.glob(pattern, root_dir=folder)]


def _sum(counts: Json, *names: str) -> int:
    return sum(int(counts.get(name) or 0) for name in names)


class _Claude(_Lines):
    def _place(self) -> tuple[str, str]:
        return homes.CLAUDE.folder(self._env), f"projects/*/{self._conversation}.jsonl"

    def _of_subagents(self) -> list[str]:
        folder = self._main.removesuffix(".jsonl")
        return [path for depth in range(4) for path in _matches(folder, f"subagents/{'*/' * depth}*.jsonl")]

    def _is_prompt(self, entry: Json) -> bool:
        if entry["type"] != "user" or entry.get("isMeta"):
            return False
        if "origin" in entry:
            return entry["origin"]["kind"] == "human"
        text = entry["message"]["content"]  # a command such as /exit is recorded in tags
        return isinstance(text, str) and not text.startswith("<")

    def _request(self, entry: Json) -> Request:
        message = entry["message"]
        usage = message["usage"]
        read = _sum(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return Request(message["id"], read, _sum(usage, "output_tokens"))


class _Codex(_Lines):
    def __init__(self, conversation: str, env: Mapping[str, str]) -> None:
        self._is_ours: dict[str, bool] = {}
        super().__init__(conversation, env)

    def _place(self) -> tuple[str, str]:
        return homes.CODEX.folder(self._env), f"sessions/*/*/*/rollout-*-{self._conversation}.jsonl"

    def _of_subagents(self) -> list[str]:
        """They lie among all conversations of their day, which in Codex's time zone may not be ours."""
        days = [date.today() + timedelta(days) for days in (-1, 0, 1)]
        paths = {
            path for day in days for path in _matches(self._place()[0], f"sessions/{day:%Y/%m/%d}/*.jsonl")
        }
        for path in paths - self._is_ours.keys():
            with self._open(path) as file, suppress(*_UNEXPECTED):
                self._is_ours[path] = (
                    codec.loads(file.readline())["payload"].get("session_id") == self._conversation
                )
        return [path for path, is_ours in self._is_ours.items() if is_ours and path != self._main]

    def _is_prompt(self, entry: Json) -> bool:
        payload = entry["payload"]
        return payload["type"] == "user_message" or payload["item"]["type"] == "UserMessage"

    def _request(self, entry: Json) -> Request:
        payload = entry["payload"]
        if entry["type"] == "token_usage_record":
            usage = payload["usage"]
            return Request(payload["response_id"], _sum(usage, "input_tokens"), _sum(usage, "output_tokens"))
        windows = filter(None, map(payload["rate_limits"].get, ("primary", "secondary")))
        reset = max(window["resets_at"] for window in windows if window["used_percent"] >= 100)
        return Request(entry["timestamp"], error=f'"resets_at":{reset}')


class _Gemini(_Lines):
    # It records no reason for a reply's end. Its models write at most 65,536 tokens, or stop just short of that.
    _AT_LIMIT = 65_500

    def _place(self) -> tuple[str, str]:
        pattern = f".gemini/tmp/*/chats/session-*-{self._conversation[:8]}.jsonl"
        return homes.GEMINI.folder(self._env), pattern

    def _of_subagents(self) -> list[str]:
        return _matches(os.path.dirname(self._main), f"{self._conversation}/*.jsonl")

    def _is_prompt(self, entry: Json) -> bool:
        return entry["type"] == "user" and not entry["content"][0]["text"].startswith("<session_context>")

    def _request(self, entry: Json) -> Request:
        written = _sum(entry["tokens"], "output", "thoughts")
        return Request(
            entry["id"], _sum(entry["tokens"], "input", "tool"), written, cut=written >= self._AT_LIMIT
        )


class _Qwen(_Lines):
    # It records no reason for a reply's end either, but asks three times for the rest of one that was cut.
    _TRIES = 4

    def __init__(self, conversation: str, env: Mapping[str, str]) -> None:
        super().__init__(conversation, env)
        self._lengths: list[int] = []  # of the replies since the last prompt or tool result
        self._texts: list[str] = []  # of those of them that it kept

    def answer(self, streamed: str, by_id: Mapping[object, str]) -> str:
        """When a stream breaks it asks again, and sends the new reply as if it were the rest of the old."""
        kept = ("".join(self._texts[first:]).strip() for first in range(len(self._texts)))
        whole = next((text for text in kept if text and streamed.rstrip().endswith(text)), streamed)
        return streamed if whole == streamed.strip() else whole

    def _place(self) -> tuple[str, str]:
        home = self._env.get("QWEN_RUNTIME_DIR") or homes.QWEN.folder(self._env)
        return home, f"projects/*/chats/{self._conversation}.jsonl"

    def _is_prompt(self, entry: Json) -> bool:
        return entry["type"] == "user" and entry.get("provenance", "real_user") == "real_user"

    def _request(self, entry: Json) -> Request | None:
        if entry["type"] in ("user", "tool_result"):
            self._lengths, self._texts = [], []
        if entry["type"] == "assistant":
            parts = entry["message"]["parts"]
            self._texts.append("".join(part.get("text", "") for part in parts if not part.get("thought")))
        event = entry["systemPayload"]["uiEvent"]
        own = "subagent_name" not in event
        if event["event.name"] == "qwen-code.api_error":
            retried = event.get("status_code") in (429, 503, 529)
            return Request(entry["uuid"], error=str(event["error_message"]), retried=retried, own=own)
        if event["event.name"] != "qwen-code.api_response":
            return None
        read = _sum(event, "input_token_count")
        written = max(_sum(event, "total_token_count") - read, _sum(event, "output_token_count"))
        self._lengths += [written] * own
        # It asks as often after a reply with no text, but keeps nothing of those.
        cut = any(self._texts) and len(self._lengths) >= self._TRIES and 0 < written == self._lengths[-2]
        return Request(entry["uuid"], read, written, cut=cut, own=own)


class _OpenCode(OwnRecord):
    _MESSAGES = """
        WITH RECURSIVE family(id) AS (VALUES (?) UNION SELECT s.id FROM session s, family WHERE s.parent_id = family.id)
        SELECT id, session_id, data,
            EXISTS (SELECT 1 FROM part WHERE message_id = message.id AND part.data LIKE '{"type":"tool"%')
        FROM message WHERE session_id IN family AND time_updated >= ? ORDER BY time_created
    """
    _LAST_PROMPT = """
        SELECT time_created FROM message WHERE session_id = ? AND json_extract(data, '$.role') = 'user'
        ORDER BY time_created DESC LIMIT 1
    """
    _has_compacted = False

    def answer(self, streamed: str, by_id: Mapping[object, str]) -> str:
        """It sends the summary of a compaction as a message, and then prompts itself, even if it had answered."""
        own = [request.id for request in self._requests.values() if request.own]
        return by_id.get(own[-1], "") if self._has_compacted and own else streamed

    def _rows(self, query: str, *values: object) -> list[Any]:
        folder = os.path.join(homes.OPENCODE_DATA.folder(self._env), "opencode")
        path = os.path.join(folder, self._env.get("OPENCODE_DB") or "opencode.db")
        for file in filter(os.path.lexists, (path + ending for ending in ("", "-wal", "-shm", "-journal"))):
            with self._open(file):  # SQLite would follow a link, and wait for a named pipe
                pass
        deadline = time.monotonic() + _QUERY_SECONDS
        with closing(sqlite3.connect(f"file:{quote(path)}?mode=ro", timeout=0.2, uri=True)) as database:
            database.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            return database.execute(query, (self._conversation, *values)).fetchall()

    def prompted_at(self) -> float | None:
        with suppress(OSError, sqlite3.Error, *_UNEXPECTED):
            return self._rows(self._LAST_PROMPT)[0][0] / 1000
        return None

    def _read(self) -> None:
        has_answered = is_past_answer = self._has_compacted = False
        for id, session, data, has_calls in self._rows(self._MESSAGES, self._since * 1000):
            with suppress(*_UNEXPECTED):
                message = codec.loads(data)
                tokens = message["tokens"]
                if max(message["time"].values()) >= self._since * 1000:
                    is_own = session == self._conversation
                    if is_own and message.get("summary"):
                        is_own = False
                        is_past_answer = is_past_answer or has_answered
                        self._has_compacted = True
                    elif is_own:
                        has_answered = message.get("finish") in ("stop", "length") and not has_calls
                    self._requests[id] = Request(
                        id,
                        _sum(tokens, "input") + _sum(tokens["cache"], "read", "write"),
                        _sum(tokens, "output", "reasoning"),
                        float(message["cost"]),
                        self._refusal(message.get("error", {}).get("data", {})),
                        cut=message.get("finish") == "length",
                        own=is_own and (not is_past_answer or "error" in message),
                    )

    @staticmethod
    def _refusal(error: Json) -> str:
        """OpenCode tells its client neither the status nor the time."""
        if "statusCode" not in error:
            return ""
        delay = error.get("responseHeaders", {}).get("retry-after")
        return f"status {error['statusCode']}" + (f", retry after {delay}s" if delay else "")


class _StandIn(_Lines):
    def _place(self) -> tuple[str, str]:
        state = self._env.get("XDG_STATE_HOME") or os.path.join(self._env["HOME"], ".local/state")
        usual = os.path.join(state, "pipeyard/stand-in")
        return self._env.get("STAND_IN_FOLDER") or usual, f"conversation-{self._conversation}.jsonl"

    def _is_prompt(self, entry: Json) -> bool:
        return True

    def _request(self, entry: Json) -> None:
        return None


_FORMATS: dict[str, Callable[[str, Mapping[str, str]], OwnRecord]] = {
    "claude": _Claude,
    "codex": _Codex,
    "gemini": _Gemini,
    "opencode": _OpenCode,
    "qwen": _Qwen,
    "stand-in": _StandIn,
}


def own_record(format: str, conversation: str, env: Mapping[str, str]) -> OwnRecord | None:
    """`format` is from the agent's row, and `env` is the agent's."""
    return _FORMATS[format](conversation, env) if format else None


def prompted_at(format: str, conversation: str | None, env: Mapping[str, str]) -> float | None:
    record = own_record(format, conversation, env) if conversation else None
    return record and record.prompted_at()

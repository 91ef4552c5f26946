"""One call of an agent's own tools, put together from its updates."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal

from ....bus import codec
from ....bus.codec import Json, as_list, as_object
from ....bus.contracts.transcript import OUTPUT_KEPT
from ....bus.system.text import both_ends


@dataclass
class Tool:
    """An agent sends a tool call in pieces, each with only the fields that changed."""

    id: str
    fields: Json = field(default_factory=dict[str, object])
    terminal_output: str = ""
    state: Literal["unannounced", "running", "ended"] = "unannounced"
    held: bool = False  # it was asked about, and has not been allowed
    running_input: Json = field(default_factory=dict[str, object])  # as of the report that it is in progress
    reported_running: asyncio.Event = field(default_factory=asyncio.Event)

    def merge(self, update: Json) -> None:
        meta = as_object(update.get("_meta"))
        more = str(as_object(meta.get("terminal_output_delta")).get("data", ""))
        self.terminal_output = both_ends(self.terminal_output + more, OUTPUT_KEPT)
        # A request for permission may repeat a call with its input left empty.
        self.fields |= {key: value for key, value in update.items() if value not in (None, {}, [])} | {
            "_meta": as_object(self.fields.get("_meta")) | meta
        }

        if update.get("status") == "in_progress":
            self.running_input = self.input
            self.reported_running.set()

    def drop_output(self) -> None:
        """Once it is recorded. A turn may last all night, and an output may be a whole file or an image."""
        self.fields.pop("content", None)
        self.fields.pop("rawOutput", None)
        as_object(as_object(self.fields.get("_meta")).get("claudeCode")).pop("toolResponse", None)

    @property
    def title(self) -> str:
        return str(self.fields.get("title") or self.name)

    @property
    def input(self) -> Json:
        return as_object(self.fields.get("rawInput"))

    @property
    def name(self) -> str:
        """`mcp__SERVER__TOOL`, or else a class such as `execute`. It never comes from text that a model wrote."""
        meta = as_object(self.fields.get("_meta"))
        if gemini := as_object(as_object(meta.get("gemini-cli")).get("mcp")):
            return f"mcp__{gemini.get('server_name')}__{gemini.get('tool_name')}"
        if meta.get("is_mcp_tool_call"):  # Codex
            return f"mcp__{self.input.get('server')}__{self.input.get('tool')}"
        name = str(as_object(meta.get("claudeCode")).get("toolName") or meta.get("toolName"))
        return name if name.startswith("mcp__") else str(self.fields.get("kind") or "other")

    @property
    def output(self) -> str:
        raw = self.fields.get("rawOutput")
        if isinstance(raw, str):
            return both_ends(raw, OUTPUT_KEPT)
        blocks = [as_object(block).get("content") for block in as_list(self.fields.get("content"))]
        blocks += as_list(as_object(as_object(raw).get("result")).get("content"))
        text = "\n".join(filter(None, map(text_of, blocks))) or self.terminal_output
        return both_ends(text or (codec.to_json(raw) if raw else ""), OUTPUT_KEPT)


def text_of(content: object) -> str:
    block = as_object(content)
    return str(block.get("text") or block.get("uri") or "")

"""Where the text is in a tool's result, and which results are not ours to change."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

from ....bus import codec
from ....bus.codec import Json, as_list, as_object, is_list, is_object
from ....bus.contracts.pipe_files import forbids_fallback
from ...runtime.patterns import SlowPattern
from ..loader import Config

_TEXT_FIELDS = ("stdout", "llmContent", "output", "content", "result", "text")

# Tools that read or write files, or through which a host steers its model.
_EXACT_TOOLS = re.compile(
    r"(?:notebook_?)?(?:read|view|write|(?:multi)?edit)|replace|(?:apply_)?patch|(?:activate_)?skill|tool_?search"
    r"|todo_?\w+|write_todos|manage_todo_list|ask_?user\w*|question"
    r"|(?:enter|exit|update)?_?plan(?:_?mode|_enter|_exit)?"
    r"|(?:.*[_:.])?(?:(?:read|view|open|get)_?(?:text_|media_|many_|multiple_)?files?(?:_contents?)?)",
    re.IGNORECASE,
)
_OWN_SERVER = re.compile(r"(?:mcp[_:]+)?pipeyard[_:.]", re.IGNORECASE)
_OWN_PROGRAMS = ("pipeyard", "mcp-pipe", "cpipe")
_OWN_COMMANDS = ("run", "run-dynamic", "handoff", "stats", "list")
_READERS = ("cat", "bat", "head", "tail", "sed", "nl")
_NEUTRAL = ("cd", "echo", "printf", "pwd", "wc")


class Care(Enum):
    FREE = "any mapping applies, and a long result is distilled"
    EXACT = 'only a pipe with "on_error": "fail" applies, since the user does not want that one skipped'
    UNTOUCHED = "nothing applies"


def care_for(tool: str, arguments: object, own_tools: tuple[str, ...]) -> Care:
    # Our server may have been renamed. But one plain word, as in `get_workflow_run`, does not make a tool ours.
    telling = "|".join(name for name in own_tools if "_" in name)
    own = _OWN_SERVER.match(tool) or re.search(rf"(?:^|[_:.])(?:{telling})$", tool)
    if own or _EXACT_TOOLS.fullmatch(tool):
        return Care.UNTOUCHED
    commands = _commands(as_object(arguments).get("command") or as_object(arguments).get("cmd"))
    ours = [
        words[index + 1]
        for words in commands
        for index, word in enumerate(words[:-1][:5])  # after `uvx`, `python -m` or a few variables
        if os.path.basename(word) in _OWN_PROGRAMS
    ]
    if "expand" in ours:
        return Care.UNTOUCHED
    programs = {os.path.basename(words[0]) for words in commands} - set(_NEUTRAL)
    logs = any(re.search(r"\.log(?:\.\d+)?$", word) for words in commands for word in words)
    reads_files = programs and programs <= set(_READERS) and not logs
    return Care.EXACT if reads_files or set(ours) & set(_OWN_COMMANDS) else Care.FREE


def is_mapped(config: Config, tool: str, characters: int, care: Care) -> bool:
    """Whether a mapping sends this result through a pipe."""
    try:
        name = config.mapped_pipe(tool, characters)
    except SlowPattern:  # the pipe worker has more patience, and reports it
        return care is Care.FREE or (care is Care.EXACT and forbids_fallback(config.context))
    if care is Care.EXACT:
        entry = config.pipes.get(name or "")
        return bool(entry and (not entry.pipe or config.is_strict(entry.pipe)))
    return care is Care.FREE and bool(name)


def _commands(line: object) -> list[list[str]]:
    """The simple commands in a shell's command line, near enough."""
    if is_list(line):
        line = line[-1] if line[1:2] in (["-c"], ["-lc"]) else shlex.join(map(str, line))
    if not isinstance(line, str):
        return []
    lexer = shlex.shlex(re.sub(r"\d?>&\d", "", line[:4000]), posix=True, punctuation_chars="();|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    with suppress(ValueError):  # an open quote
        for word in lexer:
            if word.strip("();|&\n"):
                commands[-1].append(word)
            else:
                commands.append([])
    return list(filter(None, commands))


@dataclass
class Slot:
    """A string somewhere in a result."""

    holder: Json
    key: str


def slots(holder: Json, key: str) -> list[Slot]:
    """The texts in `holder[key]`. On the way, text blocks are joined, and a structured copy of them is dropped."""
    value: object = holder[key]
    if isinstance(value, str):
        return [Slot(holder, key)]
    if is_list(value) and all(map(is_object, value)):
        blocks: list[Json] = value
        texts = [block for block in blocks if isinstance(block.get("text"), str)]
        joined = [texts[0] | {"text": "\n".join(block["text"] for block in texts)}] if texts else []
        holder[key] = joined + [block for block in blocks if not isinstance(block.get("text"), str)]
        resources = [as_object(block.get("resource")) for block in blocks]
        holders: list[Json] = [*joined, *resources]
        return [Slot(block, "text") for block in holders if isinstance(block.get("text"), str)]
    value = as_object(holder[key])
    structured = value.pop("structuredContent", None)  # hosts would show it instead of the new text
    if structured is not None and not value.get("content") and "stdout" not in value:
        value["content"] = [{"type": "text", "text": codec.to_json(structured)}]
    field = next((field for field in _TEXT_FIELDS if field in value), None)
    return slots(value, field) if field else []


def has_media(result: object) -> bool:
    holder = as_object(result)
    blocks = as_list(holder.get("content") or holder.get("llmContent") or result)
    return any(is_object(block) and "text" not in as_object(block.get("resource", block)) for block in blocks)

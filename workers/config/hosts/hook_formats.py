"""What each host sends to a hook, and what it takes for an answer."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ....bus import codec
from ....bus.codec import Json, as_object, is_object

_TRANSCRIPT_TAIL = 4 << 20


@dataclass(frozen=True)
class After:
    """A hook after a tool call, which can replace the result."""

    event: str
    reply: Callable[[Any, Json], Json]  # from the new result and the payload
    result: Callable[[Json], object] = lambda payload: payload.get(
        "tool_response"
    )  # None if it cannot be replaced
    text_only: bool = False  # the reply is one string, which has no room for images
    frame: re.Pattern[str] | None = None  # the host's own lines around the output, as two groups, which stay
    tells_user: bool = False  # the host shows a reply's `systemMessage`
    saving_tools: tuple[str, ...] = ()  # whose long output the host keeps in a file


@dataclass(frozen=True)
class Before:
    """A hook before a file is read, which can only refuse."""

    reads: Callable[[Json], list[Json]]  # each with a `path`, and with more if it is for part of the file
    allow: Json | None
    refuse: Callable[[str], Json] | None = None  # None: by exit code 2 and stderr


def _parsed(value: object) -> object:
    with suppress(ValueError):
        if isinstance(value, str):
            return codec.loads(codec.to_bytes(value))
    return value


def _claude_result(payload: Json) -> object:
    # VS Code runs the hooks in Claude Code's settings too, but ignores a replacement. Only it sends a timestamp.
    result = payload.get("tool_response")
    return None if "timestamp" in payload or as_object(result).get("isImage") else result


CLAUDE = After(
    "PostToolUse",
    lambda result, _: {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": result}},
    _claude_result,
    tells_user=True,
    saving_tools=("Bash", "PowerShell"),
)


def _cursor_result(payload: Json) -> object:
    output = payload.get("tool_output")
    if output is None or not re.match(r"(?i)mcp[:_]", str(payload.get("tool_name"))):
        return None
    result = _parsed(output)
    if is_object(result) and "content" in result:
        return result
    text = result if isinstance(result, str) else output if isinstance(output, str) else codec.to_json(output)
    return {"content": [{"type": "text", "text": text}]}


CURSOR = After("postToolUse", lambda result, _: {"updated_mcp_tool_output": result}, _cursor_result)


def _gemini_reply(text: str, payload: Json) -> Json:
    # Gemini CLI puts "Tool result blocked:" before this, which a model would take for a failure.
    error = as_object(as_object(payload.get("tool_response")).get("error")).get("message")
    outcome = f"failed ({str(error)[:300]})" if error else "ran"
    return {
        "decision": "deny",
        "reason": f"[pipeyard] The tool {outcome}. This stands in for its output:\n{text}",
    }


GEMINI = After(
    "AfterTool",
    _gemini_reply,
    text_only=True,
    frame=re.compile(
        r"((?:<untrusted_context>\n)?(?:Output: )?).*?"
        r"((?:\n(?:Error|Exit Code|Signal|Background PIDs|Process Group PGID): [^\n]*){0,5}"
        r"(?:\n</untrusted_context>)?)",
        re.DOTALL,
    ),
    tells_user=True,
)


def _codex_exit_code(payload: Json) -> object:
    """A replacement hides the exit code, and the payload lacks it. The transcript has it by now."""
    path, call = payload.get("transcript_path"), payload.get("tool_use_id")
    with suppress(OSError, ValueError):
        if isinstance(path, str) and isinstance(call, str) and os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(max(0, os.path.getsize(path) - _TRANSCRIPT_TAIL))
                lines = [line for line in file if b'"exit_code"' in line and codec.to_bytes(call) in line]
            for line in reversed(lines):
                item = as_object(as_object(as_object(codec.loads(line)).get("payload")).get("item"))
                if item.get("id") == call:
                    return item.get("exit_code")
    return None


def _codex_reply(text: str, payload: Json) -> Json:
    result, status = as_object(payload.get("tool_response")), ""
    if payload.get("tool_name") == "Bash":
        code = result.get("exit_code", _codex_exit_code(payload))
        status = (
            "[pipeyard] The exit code is unknown.\n" if code is None else f"Process exited with code {code}\n"
        )
    elif result.get("isError"):
        status = "[pipeyard] The tool failed.\n"
    stderr = f"\nstderr:\n{result['stderr']}" if result.get("stderr") else ""
    reason = status + text + stderr
    return {
        "decision": "block",
        "reason": reason if reason.strip() else "(no output)",
    }  # it ignores an empty one


CODEX = After("PostToolUse", _codex_reply, text_only=True, tells_user=True)

# Between our own plugins and the hook.
PLUGIN = After(
    "PostToolUse",
    lambda result, _: {"tool_response": result},
    frame=re.compile(
        r"((?:\.\.\.output truncated\.\.\.\n\n[^\n]*\n\n)?).*?"
        r"((?:\n\n<\w+_metadata>\n[^<]{0,2000}</\w+_metadata>|\n\n\(Command exited with code \d+\)"
        r"|\n+Exited with code \d+\n?)?)",
        re.DOTALL,
    ),
)


def _windsurf_reads(payload: Json) -> list[Json]:
    reading = payload.get("agent_action_name", "pre_read_code") == "pre_read_code"
    return [{"path": as_object(payload.get("tool_info")).get("file_path")}] if reading else []


WINDSURF = Before(_windsurf_reads, None)


def _cline_reads(payload: Json) -> list[Json]:
    call = as_object(payload.get("preToolUse"))
    given = as_object(call.get("parameters"))
    if call.get("toolName") not in ("read_file", "read_files"):
        return []
    files = _parsed(given.get("files"))  # every parameter arrives as a string
    return [file if is_object(file) else {"path": file} for file in codec.as_list(files)] or [given]


CLINE = Before(_cline_reads, {"cancel": False}, lambda message: {"cancel": True, "errorMessage": message})

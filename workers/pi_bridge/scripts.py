"""Hook scripts in Claude Code's format, from the `hooks` block of the config."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Meta, Struct

from ...bus import codec, errors
from ...bus.codec import Json, as_list, as_object
from ...bus.errors import Fault
from ...bus.system import processes
from ...bus.system.files import read_text
from ...bus.system.lines import Tail
from ..config.document import is_comment
from ..config.loader import Config
from ..runtime.child import Child, find_program
from ..runtime.secrets import MaskedTail, Redactor
from .consulting import Consulting
from .link import Hello, Screen

_CLAUDE_NAMES = {"find": "Glob", "ls": "LS"} | {
    n: n.title() for n in ("bash", "read", "write", "edit", "grep")
}
_SOURCES = {"new": "clear", "resume": "resume", "fork": "resume", "reload": "resume"}
_EVENTS = ("SessionStart", "PreToolUse")
_MAX_OUTPUT_BYTES = 1 << 20
_URL_BLANKS = bytes(range(0x21)).decode()


class _Hook(Struct):
    command: Annotated[str, Meta(min_length=1)]
    type: Literal["command"] = "command"
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 5


class _Group(Struct):
    hooks: list[_Hook]
    matcher: str | None = None


@dataclass
class _Ran:
    status: int
    stdout: str
    stderr: str


def _groups(config: Config, event: str) -> list[object]:
    """Read leniently, since a guard that is passed over in silence guards nothing."""
    blocks = (block for file in config.files for block in file.settings.hooks.items())
    found = (groups for name, groups in blocks if name.lower() == event.lower() and groups)
    return [group for groups in found for group in as_list(groups) or [groups]]


def notices(config: Config) -> list[str]:
    known = [event.lower() for event in _EVENTS]
    ignored = (name for name in config.hooks if name.lower() not in known and not is_comment(name))
    moved = [config.kept_outside] if config.hooks and config.is_foreign else []
    return [*moved, *(f"Pi runs no {name!r} hooks, only {' and '.join(_EVENTS)}." for name in ignored)]


def guards_tools(config: Config) -> bool:
    """A config that cannot be read may still be meant to."""
    if _groups(config, "PreToolUse"):
        return True
    for path in config.stamps if config.failures else ():
        with suppress(Fault):
            if any(path in fault.message for fault in config.failures) and "PreToolUse" in read_text(path):
                return True
    return False


def start_seconds(config: Config) -> float:
    """How long the SessionStart hooks may take."""
    with suppress(Fault):
        hooks = _matching(config, "SessionStart", "startup", *_SOURCES.values())
        return max((hook.timeout for hook in hooks), default=0)
    return 0


class Scripts:
    def __init__(self, hello: Hello, screen: Screen, consulting: Consulting) -> None:
        self._hello, self._screen, self._consulting = hello, screen, consulting

    async def session_start(self, config: Config) -> str:
        source = _SOURCES.get(self._hello.reason, "startup")

        async def context_from(hook: _Hook) -> str:
            try:
                ran = await self._run(config, hook, "SessionStart", {"source": source})
                answer = _answer_of(hook, ran)
            except Fault as fault:
                self._screen.say(f"SessionStart: {fault.message}", "warning")
                return ""
            text = (answer | as_object(answer.get("hookSpecificOutput"))).get("additionalContext")
            return str(text or "") if ran.stdout.startswith("{") else ran.stdout

        try:
            hooks = list(_matching(config, "SessionStart", source))
        except Fault as fault:
            self._screen.say(fault.message, "warning")
            return ""
        return "\n\n".join(filter(None, await asyncio.gather(*map(context_from, hooks))))

    async def refusal(self, config: Config, tool: str, call_id: str, given: Json) -> str | None:
        """Why a tool may not be called. A guard that does not work is such a reason."""
        name = _CLAUDE_NAMES.get(tool, tool)
        if name in ("Read", "Write", "Edit") and isinstance(given.get("path"), str):
            given = given | {"file_path": config.context.path(_as_pi_reads(given["path"]))}
        fields = {"tool_name": name, "tool_input": given, "tool_use_id": call_id}

        async def verdict(hook: _Hook) -> str | None:
            try:
                ran = await self._run(config, hook, "PreToolUse", fields)
                return await self._verdict(config, hook, name, given, ran)
            except Fault as fault:
                return f"Blocked, since a PreToolUse hook did not work. {fault.message}"

        try:
            if config.failures and guards_tools(config):
                raise config.failures[0]
            hooks = list(_matching(config, "PreToolUse", name, tool))
        except Fault as fault:
            return f"Blocked, since the PreToolUse hooks cannot be read. {fault.message}"
        return "\n".join(filter(None, await asyncio.gather(*map(verdict, hooks)))) or None

    async def _verdict(self, config: Config, hook: _Hook, tool: str, given: Json, ran: _Ran) -> str | None:
        plain = f"Blocked by the hook `{hook.command}`."
        if ran.status == 2:
            return ran.stderr or ran.stdout or plain
        answer = _answer_of(hook, ran)
        specific = as_object(answer.get("hookSpecificOutput"))
        decision = specific.get("permissionDecision") or answer.get("decision")
        reason = specific.get("permissionDecisionReason") or answer.get("reason") or answer.get("stopReason")
        if decision == "ask":
            objection = await self._consulting.objection(tool, given, str(reason or ""), config.project)
            if objection is None:
                return None
            if objection:
                return f"The owner denied this: {objection}"
        elif decision not in ("deny", "block") and answer.get("continue") is not False:
            return None
        return str(reason or plain)

    async def _run(self, config: Config, hook: _Hook, event: str, fields: Json) -> _Ran:
        hello, context = self._hello, config.context
        payload = {
            "session_id": hello.id,
            "transcript_path": hello.file,
            "cwd": hello.cwd,
            "hook_event_name": event,
        }
        folder, env = config.workplace(hello.cwd, context.env | {"CLAUDE_PROJECT_DIR": config.project})
        shell = find_program("bash", "/", env) or "/bin/sh"
        try:
            child = Child([shell, "-c", hook.command], folder, env)
        except (OSError, ValueError) as error:
            raise _failure(hook, f"could not be started: {error}") from None
        out, err = Tail(_MAX_OUTPUT_BYTES), MaskedTail(Redactor.of(context.env), size=10_000)
        line = codec.dumps(payload | fields) + b"\n"
        try:
            status = await child.run(line, stdout=out.feed, stderr=err.feed, seconds=hook.timeout)
        except TimeoutError:
            raise _failure(hook, f"gave no answer within {hook.timeout:g} s.") from None
        if out.is_full:
            raise _failure(hook, f"printed over {_MAX_OUTPUT_BYTES:,} bytes.")
        return _Ran(status, str(out), str(err))


def _as_pi_reads(path: str) -> str:
    """Pi takes several spellings of a path, and a guard must not be passed by choosing another."""
    path = re.sub("[\u00a0\u2000-\u200a\u202f\u205f\u3000]", " ", path).removeprefix("@")
    if path.startswith("file://"):  # by the URL standard, as in Node
        return unquote(urlsplit(path.rstrip(_URL_BLANKS).replace("\\", "/")).path)
    return path


def _failure(hook: _Hook, what: str) -> Fault:
    return Fault(errors.SCRIPT_FAILED, f"`{hook.command}` {what}".strip())


def _answer_of(hook: _Hook, ran: _Ran) -> Json:
    """Raises Fault if the hook did not work."""
    if ran.status:
        raise _failure(hook, f"{processes.describe_exit(ran.status)}. {ran.stderr}")
    try:
        return as_object(codec.loads(ran.stdout.encode())) if ran.stdout.startswith("{") else {}
    except ValueError:
        raise _failure(hook, "printed something that begins like JSON, but is not.") from None


def _matching(config: Config, event: str, *names: str) -> Iterator[_Hook]:
    for position, raw in enumerate(_groups(config, event)):
        try:
            group = msgspec.convert(raw, _Group, strict=False)
            pattern = re.compile(".*" if group.matcher in (None, "", "*") else group.matcher, re.IGNORECASE)
        except (ValueError, re.error) as error:
            raise Fault(errors.INVALID_CONFIG, f"hooks.{event}[{position}] in pipes.json: {error}.") from None
        if any(map(pattern.fullmatch, names)):
            yield from group.hooks

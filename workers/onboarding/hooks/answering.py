"""Answers one call of a host's hook."""

import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from ....bus import codec, errors
from ....bus.codec import Json, as_list, as_object, is_object
from ....bus.context import Context
from ....bus.contracts.catalog import tool_names
from ....bus.contracts.hooks import Hook, HookExit
from ....bus.contracts.pipe import PREVIEW_OVER, Run
from ....bus.contracts.pipe_files import forbids_fallback, project_pipe_files
from ....bus.errors import Fault
from ....bus.system import paths
from ....bus.system.limits import limit
from ....bus.system.text import printable
from ...config.hosts import results, table
from ...config.hosts.hook_formats import After, Before
from ...config.hosts.results import Care, Slot
from ...config.loader import Config
from ...runtime.worker import for_model

GATE_BYTES = 51_200
_OWN_TOOLS = tuple(tool_names())

# Gives the output, or None for no change, and the error on which the input was passed through.
RunPipe = Callable[[Run, Context, bytes], Awaitable[tuple[bytes | None, str | None]]]


@dataclass
class HookResponse:
    reply: Json | None = field(default_factory=Json)
    status: int = 0
    notices: list[str] = field(default_factory=list[str])

    def frames(self) -> tuple[HookExit, bytes]:
        """For the hook's process: its exit code and stderr, and then its stdout."""
        stderr = "".join(f"pipeyard: {printable(notice)}\n" for notice in self.notices)
        return HookExit(self.status, stderr), b"" if self.reply is None else codec.dumps(self.reply) + b"\n"


class Hooks:
    def __init__(self) -> None:
        self.told: dict[tuple[str, str], None] = {}

    async def answer(self, hook: Hook, context: Context, data: bytes, run: RunPipe) -> HookResponse:
        host = table.named(hook.host)
        if not host.contract:
            return HookResponse(notices=[table.limitation(host)])
        try:
            codec.check_depth(data, "the payload")
            payload = codec.loads(data.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, Fault):
            payload = None
        if not is_object(payload):
            reply = host.contract.allow if isinstance(host.contract, Before) else {}
            return HookResponse(
                reply,
                notices=["The hook's input is not a JSON object that can be read, so nothing is changed."],
            )
        context = _where(context, payload)
        if isinstance(host.contract, Before):
            return _gate(host.contract, payload, context)

        answer = await _Call(host.name, host.contract, payload, context, run).answer()
        if host.contract.tells_user and (news := self._news(context.session or context.cwd, answer.notices)):
            answer.reply = as_object(answer.reply) | {"systemMessage": "Pipeyard: " + " ".join(news)}
        return answer

    def _news(self, session: str, notices: list[str]) -> list[str]:
        """Those that this session has not been shown. A warning after every tool call would be a plague."""
        news = [notice for notice in notices if (session, notice) not in self.told]
        if len(self.told) > 4096:
            self.told.clear()
        self.told |= {(session, notice): None for notice in news}
        return list(map(printable, news))


def _where(context: Context, payload: Json) -> Context:
    """Some hosts start a hook outside the project, so the payload's folder counts first."""
    if context.confined:
        return context
    named = [payload.get("cwd"), *as_list(payload.get("workspace_roots") or payload.get("workspaceRoots"))]
    folders = (folder for folder in named if isinstance(folder, str) and os.path.isabs(folder))
    cwd = os.path.realpath(next(filter(os.path.isdir, folders), context.cwd))
    # An agent that has changed to a folder outside the project is still under the project's mappings.
    if project := context.env.get("CLAUDE_PROJECT_DIR"):
        there = msgspec.structs.replace(context, cwd=cwd)
        if os.path.isdir(project) and not any(map(os.path.isfile, project_pipe_files(there))):
            cwd = os.path.realpath(project)
    session = str(payload.get("session_id") or payload.get("conversation_id") or "")
    return msgspec.structs.replace(context, cwd=cwd, session=session[:200], served=True)


def _gate(contract: Before, payload: Json, context: Context) -> HookResponse:
    for read in () if context.confined else contract.reads(payload):
        path = read.get("path")
        if not isinstance(path, str) or read.get("start_line") or read.get("end_line"):
            continue
        with suppress(OSError, ValueError):
            if (
                not os.path.isfile(path := context.path(path))
                or (size := os.path.getsize(path)) <= GATE_BYTES
            ):
                continue
            with open(path, "rb") as file:
                if b"\0" in (head := file.read(4096)) or head.startswith(b"%PDF"):
                    continue  # the host reads images and documents in its own way
            message = (
                f"{path} has {size:,} bytes, too many to read whole (the limit is {GATE_BYTES:,}). Search it, read "
                "some lines of it in a shell (sed -n '1,200p' FILE), or get it shortened with pipe_read_file."
            )
            return (
                HookResponse(contract.refuse(message))
                if contract.refuse
                else HookResponse(None, 2, [message])
            )
    return HookResponse(contract.allow)


@dataclass
class _Call:
    host: str
    contract: After
    payload: Json
    context: Context
    run: RunPipe
    notices: list[str] = field(default_factory=list[str])

    @property
    def tool(self) -> str:
        return str(self.payload.get("tool_name") or "")[:1000]

    @cached_property
    def config(self) -> Config | None:
        """None if it is broken. The pipe worker then knows what to do."""
        try:
            config = Config(self.context)
        except Fault:
            return None
        self.notices += config.notices
        return config

    async def answer(self) -> HookResponse:
        contract, payload = self.contract, self.payload
        care = results.care_for(self.tool, payload.get("tool_input"), _OWN_TOOLS)
        if care is Care.UNTOUCHED or payload.get("hook_event_name", contract.event) != contract.event:
            return HookResponse()
        box: Json = {"result": contract.result(payload)}
        if contract.text_only and results.has_media(box["result"]):
            care = Care.EXACT
        slots, changed = results.slots(box, "result"), False
        for slot in slots:
            changed |= await self._change(slot, care)
        if not changed:
            return HookResponse(notices=self.notices)
        result = "\n".join(slot.holder[slot.key] for slot in slots) if contract.text_only else box["result"]
        return HookResponse(contract.reply(result, payload), notices=self.notices)

    async def _change(self, slot: Slot, care: Care) -> bool:
        text: str = slot.holder[slot.key]
        framed = self.contract.frame and self.contract.frame.fullmatch(text[:1000] + text[1000:][-3000:])
        head, tail = framed.groups() if framed else ("", "")
        text = text[len(head) : len(text) - len(tail)]
        # Only the host's own shell tool may name a file. In any other result, a server could have.
        may_name_file = self.tool in self.contract.saving_tools and not self.context.confined
        saved = _saved_output(slot.holder) if may_name_file else None
        # Of output that it has saved, Claude Code shows less than a preview of ours would.
        preview = care is Care.FREE and saved is None
        data = saved or codec.to_bytes(text)
        if not data or not self._is_wanted(data, care, preview):
            return False
        request = Run(tool=self.tool, agent=self.host, lenient=True)
        request.preview_over = PREVIEW_OVER if preview or saved else None
        try:
            output, fallback = await self.run(request, self.context, data)
        except Fault as fault:
            if not forbids_fallback(self.context):
                self.notices.append(f"The result is left as it is. {fault}")
                return False
            # A failed node's message quotes its stderr, which may quote what the pipe was to hide.
            why = (
                str(fault) if fault.code == errors.INVALID_CONFIG else f"{fault.code}; see `pipeyard verify`"
            )
            self.notices.append(
                f"The result of {self.tool} is withheld, as its pipe may not be skipped ({why})."
            )
            output, fallback = (
                f"[pipeyard] Output withheld: a required filter failed ({fault.code}).".encode(),
                None,
            )
        if fallback:
            self.notices.append(f"The pipe failed, so the result is left as it is. {fallback}")
        if output is None or output == data:
            return False
        slot.holder[slot.key] = head + self._with_route(for_model(output)) + tail
        for key in ("persistedOutputPath", "persistedOutputSize"):
            slot.holder.pop(key, None)
        return True

    def _is_wanted(self, data: bytes, care: Care, preview: bool) -> bool:
        """Whether the pipe worker has anything to do. Most results are spared the trip."""
        if not self.config:
            return True
        characters = len(data if data.isascii() else codec.to_text(data))
        return results.is_mapped(self.config, self.tool, characters, care) or (
            preview and len(data) > PREVIEW_OVER
        )

    def _with_route(self, text: str) -> str:
        """A subagent may have neither a shell nor our tools, but any can read a file."""
        found = (
            self.payload.get("agent_id")
            and not self.context.confined
            and re.search(r"`pipeyard expand ([0-9a-f]{12})`", text)
        )
        return (
            f"{text}\n[The original is the file {paths.state_dir('originals')}/{found[1]}]" if found else text
        )


def _saved_output(result: Json) -> bytes | None:
    """Claude Code gives a hook only the start of a long output, and keeps the whole in a file."""
    path = result.get("persistedOutputPath")
    if not isinstance(path, str):
        return None
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) < limit("MAX_MESSAGE_BYTES") // 2:
            with open(path, "rb") as file:
                return file.read()
    return b""

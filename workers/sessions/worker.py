"""The sessions worker: every request about a session passes its grants here."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from ...bus import codec, errors
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import mcp, session_tools, sessions, toolspec
from ...bus.contracts.session_tools import (
    TOOLS,
    BashArgs,
    BatchArgs,
    CreateArgs,
    DeleteArgs,
    ListArgs,
    ReadArgs,
    SendArgs,
    SessionTool,
    StopArgs,
)
from ...bus.contracts.sessions import Filed, Prompt, Sent, SessionsQuery, Target
from ...bus.errors import Fault
from ...bus.wire import Route
from ..lib.runtime import Job, Worker, as_json
from . import batch, released
from .access import Access, Archive
from .actions import Actions
from .reading import Reader

_UNLIMITED = 1 << 40  # the tools' bounds are there for a model's sake, and not for the operations


class SessionsWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._archive = Archive()
        self._reader = reader = Reader(self.bus)
        self._actions = actions = Actions(self, reader)
        self._tools: dict[type[SessionTool], Callable[[Access, Any], Awaitable[object]]] = {
            ListArgs: reader.list,
            ReadArgs: reader.read,
            SendArgs: actions.send,
            StopArgs: actions.stop,
            BashArgs: actions.bash,
            CreateArgs: actions.create,
            DeleteArgs: actions.delete,
        }
        self.bind(toolspec.CALL, self._tool)
        self.bind(sessions.FRONT, self._front)
        self.bind(sessions.LIST, self._list)
        self.bind(sessions.READ, self._read)
        self.bind(sessions.PROMPT, self._prompt)
        self.bind(sessions.SEND, self._send)
        self.bind(sessions.STOP, self._stop)
        self.bind(sessions.BASH, self._bash)
        self.bind(sessions.CREATE, self._create)
        self.bind(sessions.DELETE, self._delete)
        self.bind(sessions.RESTORE, self._restore)
        self.bind(sessions.TRASH, self._trash)
        self.bind(sessions.LOCATE, self._locate)
        self.bind(sessions.RELEASE, self._release)
        self.bind(sessions.RESET, self._reset)
        self.bind(sessions.LAST_ANSWER, self._last_answer)
        self.bind(sessions.COMMAND, partial(released.perform, self.bus))
        self.bind(sessions.COMMIT_CREATE, partial(self._commit, actions.do_create))
        self.bind(sessions.COMMIT_DELETE, partial(self._commit, actions.do_delete))
        self.bind(sessions.COMMIT_RESTORE, partial(self._commit, actions.do_restore))
        self.bind(sessions.COMMIT_SKIPPED_STOP, partial(self._commit, actions.do_skip_stop))

    def _access(self, context: Context, job: Job) -> Access:
        return Access(self._archive, context, job.deadline)

    async def _commit(
        self, work: Callable[[Access, str], Awaitable[Filed]], change: sessions.Change, job: Job
    ) -> Filed:
        try:
            return await work(self._access(change.context, job), change.target)
        except Fault as fault:  # each of these changes things in one last step
            raise Fault(fault.code, fault.message, untouched=True) from None

    async def _tool(self, call: toolspec.ToolCall, job: Job) -> bytes:
        access = self._access(call.context, job)
        kind = next((kind for kind in TOOLS if kind.tool == call.name), None)
        if not kind:
            raise errors.unknown("tool", call.name, (kind.tool for kind in TOOLS))

        def perform(args: SessionTool) -> Awaitable[object]:
            return self._tools[type(args)](access, args)

        try:
            if kind is BatchArgs:
                await access.use(lambda _library, _owner: None)  # an invalid owner file fails it as a whole
                result = await batch.run(call.arguments, perform)
            else:
                ticketed = "request_id" in kind.__struct_fields__
                given = call.arguments | ({"request_id": call.request_id} if ticketed else {})
                result = await perform(session_tools.parse(kind, given))
        except Fault as fault:
            # Clients of the session API compare the first block with the bare code.
            blocks = [{"type": "text", "text": text} for text in (fault.code, fault.message)]
            return codec.dumps({"content": blocks, "isError": True, "_meta": {"pipeyard/error": fault.code}})
        return codec.dumps(mcp.text_result(as_json(result)) | {"structuredContent": result})

    async def _front(self, query: SessionsQuery, job: Job) -> sessions.PiFront:
        http = await self._access(query.context, job).use(lambda _, owner: owner.settings.http)
        tools = [toolspec.describe(kind) for kind in TOOLS]
        for tool, kind in zip(tools, TOOLS, strict=True):
            tool.definition["name"] = kind.operation()
        return sessions.PiFront(tools, http.port, http.token_file) if http else sessions.PiFront(tools)

    async def _list(self, query: SessionsQuery, job: Job) -> sessions.SessionPage:
        given = {"query": query.query, "offset": query.offset, "limit": query.limit}
        return await self._reader.list(
            self._access(query.context, job), session_tools.convert(given, ListArgs)
        )

    async def _read(self, read: sessions.Read, job: Job) -> Json:
        return await self._reader.read(
            self._access(read.context, job), session_tools.read_args(read.arguments)
        )

    async def _prompt(self, prompt: Prompt, job: Job) -> Sent:
        args = SendArgs(
            **_unbounded(prompt),
            text=_not_empty(prompt.text),
            mode=prompt.mode,
            wait_ms=_UNLIMITED if prompt.wait else 0,
        )
        return await self._actions.send(self._access(prompt.context, job), args)

    async def _send(self, prompt: Prompt, job: Job) -> tuple[Sent, bytes]:
        if prompt.wait:
            try:
                await self._access(prompt.context, job).find(prompt.session_id, "read")
            except Fault as fault:
                raise Fault(fault.code, fault.message, untouched=True) from None
        sent = await self._prompt(prompt, job)
        if failure := sent.failure():
            raise failure
        answer, sent.answer = sent.answer or "", msgspec.UNSET
        return sent, codec.well_formed(answer)[0].encode()

    async def _stop(self, target: Target, job: Job) -> sessions.Stopped:
        return await self._actions.stop(self._access(target.context, job), StopArgs(**_unbounded(target)))

    async def _bash(self, shell: sessions.ShellCommand, job: Job) -> sessions.ShellRun:
        args = BashArgs(**_unbounded(shell), command=_not_empty(shell.command))
        return await self._actions.bash(self._access(shell.context, job), args)

    async def _create(self, folder: Target, job: Job) -> Filed:
        args = CreateArgs(folder_id=folder.session_id, request_id=folder.request_id or "")
        return await self._actions.create(self._access(folder.context, job), args)

    async def _delete(self, target: Target, job: Job) -> Filed:
        args = DeleteArgs(session_id=target.session_id, request_id=target.request_id or "")
        return await self._actions.delete(self._access(target.context, job), args)

    async def _restore(self, target: Target, job: Job) -> Filed:
        access = self._access(target.context, job)
        return await self._actions.restore(access, target.session_id, target.request_id or "")

    async def _trash(self, query: SessionsQuery, job: Job) -> sessions.Trash:
        rows = await self._access(query.context, job).use(lambda library, owner: library.list_trash(owner))
        return sessions.Trash(msgspec.convert(rows, list[sessions.TrashRow]))

    async def _locate(self, target: Target, job: Job) -> sessions.Location:
        _, session = await self._access(target.context, job).find(target.session_id, "read")
        return sessions.Location(session.path)

    async def _release(self, target: Target, job: Job) -> sessions.Resumable:
        return await self._actions.release(self._access(target.context, job), target.session_id)

    async def _reset(self, target: Target, job: Job) -> sessions.Resumable:
        return await self._actions.reset(self._access(target.context, job), target.session_id)

    async def _last_answer(self, target: Target, job: Job) -> tuple[None, bytes]:
        text = await self._reader.last_answer(self._access(target.context, job), target.session_id)
        return None, codec.well_formed(text)[0].encode()


def _unbounded(request: Target | Prompt | sessions.ShellCommand) -> Json:
    """What the paged tools' arguments share, for a caller that takes whole texts and may have no request ID."""
    return {
        "session_id": request.session_id,
        "request_id": request.request_id or "",
        "max_chars": _UNLIMITED,
        "timeout_ms": _UNLIMITED,
    }


def _not_empty(text: str) -> str:
    if not text:
        raise Fault(errors.INVALID_ARGUMENT, "There is no text to send.", untouched=True)
    codec.require_unicode(text, "The text")
    return text

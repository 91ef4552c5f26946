"""The session API for Pi, as operations and as MCP tools."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from ...bus import codec, errors
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import agent, mcp, session_tools, sessions, toolspec
from ...bus.contracts.session_tools import (
    TOOLS,
    BashArgs,
    BatchArgs,
    CreateArgs,
    DeleteArgs,
    ListArgs,
    PagedArgs,
    ReadArgs,
    SendArgs,
    SessionTool,
    StopArgs,
)
from ...bus.contracts.sessions import Filed, Prompt, Sent, SessionsQuery, Target
from ...bus.errors import Fault, Refused
from ..lib.runtime import Job, Worker, as_json
from . import batch
from .access import Access, Archive
from .actions import Actions
from .finding import Finder
from .pi_sending import PiSender
from .reading import Reader

_UNLIMITED = 1 << 40  # the tools' bounds are there for a model's sake, and not for the operations


class PiApi:
    def __init__(
        self, archive: Archive, finder: Finder, reader: Reader, actions: Actions, sender: PiSender
    ) -> None:
        self._archive, self._finder, self._reader, self._actions, self._sender = (
            archive,
            finder,
            reader,
            actions,
            sender,
        )
        self._tools: dict[type[SessionTool], Callable[[Access, Any], Awaitable[object]]] = {
            ListArgs: reader.list,
            ReadArgs: reader.read,
            SendArgs: sender.send,
            StopArgs: actions.stop,
            BashArgs: actions.bash,
            CreateArgs: actions.create,
            DeleteArgs: actions.delete,
        }

    def bind_to(self, worker: Worker) -> None:
        actions = self._actions
        worker.bind(sessions.FRONT, self._front)
        worker.bind(sessions.LIST, self._list)
        worker.bind(sessions.READ, self._read)
        worker.bind(sessions.PROMPT, self._prompt)
        worker.bind(sessions.SEND, self._send)
        worker.bind(sessions.STOP, self._stop)
        worker.bind(sessions.BASH, self._bash)
        worker.bind(sessions.CREATE, self._create)
        worker.bind(sessions.DELETE, self._delete)
        worker.bind(sessions.RESTORE, self._restore)
        worker.bind(sessions.TRASH, self._trash)
        worker.bind(sessions.LOCATE, self._locate)
        worker.bind(sessions.RELEASE, self._release)
        worker.bind(sessions.RESET, self._reset)
        worker.bind(sessions.COMMIT_CREATE, partial(self._commit, actions.do_create))
        worker.bind(sessions.COMMIT_DELETE, partial(self._commit, actions.do_delete))
        worker.bind(sessions.COMMIT_RESTORE, partial(self._commit, actions.do_restore))
        worker.bind(sessions.COMMIT_SKIPPED_STOP, partial(self._commit, actions.do_skip_stop))

    def _access(self, context: Context, job: Job) -> Access:
        return Access(self._archive, context, job.deadline)

    async def _id_of(self, access: Access, word: str, *, any_kind: bool = False) -> str:
        """A name, or the beginning of an ID, works wherever an ID does. What is neither is refused later."""
        try:
            word = await self._finder.id_of(access, word) or word
        except Fault as fault:
            if fault.code not in (errors.NOT_FOUND, errors.NOT_FOUND_OR_DENIED):
                raise
        await self._finder.gate.require_visible(access, word)
        if word.startswith(agent.ACP_IDS) and not any_kind:
            session = (await self._finder.reach(access, word, "read")).session
            message = f"{session.title} is a {session.kind} session, and this works only on Pi's."
            fix = "`pipeyard agent read`, `stop` and `delete` work on every kind."
            raise Refused(errors.INVALID_ARGUMENT, f"{message} {fix}")
        return word

    async def _opened(self, request: Target | Prompt | sessions.ShellCommand, job: Job) -> Access:
        access = self._access(request.context, job)
        request.session_id = await self._id_of(
            access, request.session_id, any_kind=isinstance(request, Prompt)
        )
        return access

    async def _commit(
        self, work: Callable[[Access, str], Awaitable[Filed]], change: sessions.Change, job: Job
    ) -> Filed:
        try:
            return await work(self._access(change.context, job), change.target)
        except Fault as fault:  # each of these changes things in one last step
            raise Refused(fault.code, fault.message) from None

    async def call_tool(self, call: toolspec.ToolCall, job: Job) -> bytes:
        access = self._access(call.context, job)
        kind = next((kind for kind in TOOLS if kind.tool == call.name), None)
        if not kind:
            raise errors.unknown("tool", call.name, (kind.tool for kind in TOOLS))

        async def perform(args: SessionTool) -> object:
            if isinstance(args, ReadArgs | PagedArgs | DeleteArgs):
                args.session_id = await self._id_of(
                    access, args.session_id, any_kind=isinstance(args, SendArgs)
                )
            return await self._tools[type(args)](access, args)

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
        access, args = self._access(read.context, job), session_tools.read_args(read.arguments)
        args.session_id = await self._id_of(access, args.session_id)
        return await self._reader.read(access, args)

    async def _prompt(self, prompt: Prompt, job: Job) -> Sent:
        access = await self._opened(prompt, job)
        args = SendArgs(
            **_unbounded(prompt),
            text=_not_empty(prompt.text),
            mode=prompt.mode,
            wait_ms=_UNLIMITED if prompt.wait else 0,
        )
        return await self._sender.send(access, args)

    async def _send(self, prompt: Prompt, job: Job) -> tuple[Sent, bytes]:
        if prompt.wait:
            await self._finder.reach(self._access(prompt.context, job), prompt.session_id, "read")
        sent = await self._prompt(prompt, job)
        if failure := sent.failure():
            raise failure
        answer, sent.answer = sent.answer or "", msgspec.UNSET
        return sent, codec.well_formed(answer)[0].encode()

    async def _stop(self, target: Target, job: Job) -> sessions.Stopped:
        return await self._actions.stop(await self._opened(target, job), StopArgs(**_unbounded(target)))

    async def _bash(self, shell: sessions.ShellCommand, job: Job) -> sessions.ShellRun:
        access = await self._opened(shell, job)
        args = BashArgs(**_unbounded(shell), command=_not_empty(shell.command))
        return await self._actions.bash(access, args)

    async def _create(self, folder: Target, job: Job) -> Filed:
        args = CreateArgs(folder_id=folder.session_id, request_id=folder.request_id or "")
        return await self._actions.create(self._access(folder.context, job), args)

    async def _delete(self, target: Target, job: Job) -> Filed:
        access = await self._opened(target, job)
        args = DeleteArgs(session_id=target.session_id, request_id=target.request_id or "")
        return await self._actions.delete(access, args)

    async def _restore(self, target: Target, job: Job) -> Filed:
        access = self._access(target.context, job)
        return await self._actions.restore(access, target.session_id, target.request_id or "")

    async def _trash(self, query: SessionsQuery, job: Job) -> sessions.Trash:
        rows = await self._access(query.context, job).use(lambda library, owner: library.list_trash(owner))
        return sessions.Trash(msgspec.convert(rows, list[sessions.TrashRow]))

    async def _locate(self, target: Target, job: Job) -> sessions.Location:
        _, session = await (await self._opened(target, job)).find(target.session_id, "read")
        return sessions.Location(session.path)

    async def _release(self, target: Target, job: Job) -> sessions.Resumable:
        return await self._actions.release(await self._opened(target, job), target.session_id)

    async def _reset(self, target: Target, job: Job) -> sessions.Resumable:
        return await self._actions.reset(await self._opened(target, job), target.session_id)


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
        raise Refused(errors.INVALID_ARGUMENT, "There is no text to send.")
    codec.require_unicode(text, "The text")
    return text

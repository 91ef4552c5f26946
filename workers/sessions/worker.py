"""The front desk for Pi sessions: every request passes its grants here."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from ...bus import errors
from ...bus.codec import Json
from ...bus.context import Context
from ...bus.contracts import mcp, pi
from ...bus.contracts.mcp import ToolCall
from ...bus.contracts.pi import PiCommand, PiFront
from ...bus.contracts.requests import Lookup, PiAnswer, PiSend
from ...bus.contracts.toolspec import describe
from ...bus.errors import Fault
from ...bus.wire import Route
from ..lib.pi_extension.install import install
from ..lib.runtime import Job, Worker, as_json
from . import arguments, batch
from .access import Access, Archive
from .actions import Actions, Commit
from .arguments import BashArgs, BatchArgs, CreateArgs, DeleteArgs, ListArgs, ReadArgs, SendArgs, StopArgs
from .reading import Reader
from .tools import TOOLS

_UNLIMITED = 1 << 40


class SessionsWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._archive = Archive()
        self._reader = reader = Reader(self.bus)
        self._actions = actions = Actions(self, reader)
        self._operations: dict[type[arguments.SessionTool], Callable[[Access, Any], Awaitable[Json]]] = {
            ListArgs: reader.list,
            ReadArgs: reader.read,
            SendArgs: actions.send,
            StopArgs: actions.stop,
            BashArgs: actions.bash,
            CreateArgs: actions.create,
            DeleteArgs: actions.delete,
        }
        self.ops = {
            "tool": self._tool,
            "command": self._command,
            "front": self._front,
            "send": self._send,
            "last_answer": self._last_answer,
            "create": partial(self._commit, actions.do_create),
            "delete": partial(self._commit, actions.do_delete),
            "restore": partial(self._commit, actions.do_restore),
            "skip_stop": partial(self._commit, actions.do_skip_stop),
        }

    def _access(self, context: Context, job: Job) -> Access:
        return Access(self._archive, context, job.deadline)

    def _perform(self, access: Access, args: arguments.SessionTool) -> Awaitable[Json]:
        return self._operations[type(args)](access, args)

    async def _commit(self, work: Callable[[Access, str], Awaitable[Json]], job: Job) -> Json:
        commit = job.body(Commit)
        try:
            return await work(self._access(commit.context, job), commit.target)
        except Fault as fault:  # each of these changes things in one last step
            raise Fault(fault.code, fault.message, untouched=True) from None

    async def _tool(self, job: Job) -> Json:
        call = job.body(ToolCall)
        access = self._access(call.context, job)
        kind = next((kind for kind in TOOLS if kind.tool == call.name), None)
        if not kind:
            raise errors.unknown("tool", call.name, (kind.tool for kind in TOOLS))
        try:
            if kind is BatchArgs:
                await access.use(lambda _library, _owner: None)  # an invalid owner file fails it as a whole
                result = await batch.run(call.arguments, partial(self._perform, access))
            else:
                ticketed = "request_id" in kind.__struct_fields__
                given = call.arguments | ({"request_id": call.request_id} if ticketed else {})
                result = await self._perform(access, arguments.parse(kind, given))
        except Fault as fault:
            # Clients of the session API compare the first block with the bare code.
            blocks = [{"type": "text", "text": text} for text in (fault.code, fault.message)]
            return {"content": blocks, "isError": True, "_meta": {"pipeyard/error": fault.code}}
        return mcp.text_result(as_json(result)) | {"structuredContent": result}

    async def _front(self, job: Job) -> PiFront:
        http = await self._access(job.body(Lookup).context, job).use(lambda _, owner: owner.settings.http)
        tools = [describe(kind) for kind in TOOLS]
        for tool, kind in zip(tools, TOOLS, strict=True):
            tool.definition["name"] = kind.operation()
        return PiFront(tools, http.port, http.token_file) if http else PiFront(tools)

    async def _command(self, job: Job) -> Json:
        command = job.body(PiCommand)
        access, given, request_id = (
            self._access(command.context, job),
            command.arguments,
            command.request_id or "",
        )
        match command.name:
            case "trash":
                return {"sessions": await access.use(lambda library, owner: library.list_trash(owner))}
            case "restore":
                return await self._actions.restore(access, given["target"], request_id)
            case "install":
                return {"changes": install(command.context, remove=given["remove"], dry_run=given["dry_run"])}
            case "locate":
                return {"path": (await access.find(given["session_id"], "read"))[1].path}
            case "release":
                return await self._actions.release(access, given["session_id"])
            case "reset":
                return await self._actions.reset(access, given["session_id"])
            case name:
                kinds = {kind.operation(): kind for kind in self._operations}
                if name not in kinds:
                    raise errors.unknown("operation", name, kinds)
                return await self._perform(access, _unbounded(kinds[name], given, request_id, command.wait))

    async def _send(self, job: Job) -> tuple[Json, bytes]:
        send = job.body(PiSend)
        access = self._access(send.context, job)
        if send.wait:
            try:
                await access.find(send.session_id, "read")
            except Fault as fault:
                raise Fault(fault.code, fault.message, untouched=True) from None
        given = {"session_id": send.session_id, "text": send.text, "mode": "queue"}
        receipt = await self._perform(access, _unbounded(SendArgs, given, send.request_id or "", send.wait))
        if failure := pi.failure_of(receipt):
            raise failure
        return receipt, receipt.pop("answer", "").encode(errors="replace")

    async def _last_answer(self, job: Job) -> tuple[None, bytes]:
        asked = job.body(PiAnswer)
        text = await self._reader.last_answer(self._access(asked.context, job), asked.session_id)
        return None, text.encode(errors="replace")


def _unbounded(
    kind: type[arguments.SessionTool], given: Json, request_id: str, wait: bool
) -> arguments.SessionTool:
    """Arguments without the bounds that are there for a model's sake. The request ID may be empty."""
    if "request_id" not in kind.__struct_fields__:
        return arguments.parse(kind, given)
    if "" in (given.get("text"), given.get("command")):
        raise Fault(errors.INVALID_ARGUMENT, "There is no text to send.", untouched=True)
    free = {
        "request_id": request_id,
        "max_chars": _UNLIMITED,
        "timeout_ms": _UNLIMITED,
        "wait_ms": _UNLIMITED * wait,
    }
    free |= {key: given[key] for key in ("text", "command") if key in given}
    args = arguments.parse(
        kind, {key: value for key, value in given.items() if key not in free} | {"request_id": "-"}
    )
    return replace(args, **{key: value for key, value in free.items() if key in kind.__struct_fields__})

"""Runs pipes for every adapter, and keeps the originals and the balance sheet."""

import asyncio
import os
from contextlib import suppress
from functools import partial

from ...bus import codec, errors
from ...bus.codec import Json
from ...bus.contracts import flows, journal, mcp, pipe
from ...bus.contracts.pipe import Expand, Ran, Run, Shape, Stats
from ...bus.contracts.toolspec import ToolCall
from ...bus.errors import Fault, Refused
from ...bus.system.spool import Spool, copy_lines, spool_path
from ...bus.wire import Route
from ..lib import offload
from ..lib.config import guard
from ..lib.config.loader import DEFAULT_PIPE, Config
from ..lib.runtime import Job, Worker, as_json
from . import distilling, originals, shaping
from .ledger import Ledger
from .runner import Runner

_PRUNE_SECONDS = 60
_LONG_FILE_BYTES = 10_000


class PipeWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._offload = offload.Offload(distilling.__name__)
        self._ledger = Ledger(self._offload, self.log)
        self._runner = Runner(self.bus, self._offload, self._ledger)
        self.bind(pipe.RUN, self._run_pipe)
        self.bind(pipe.SHAPE, self._shape)
        self.bind(pipe.EXPAND, self._expand)
        self.bind(pipe.STATS, self._stats)
        self.bind(journal.SAVINGS, lambda wanted, _: self._ledger.savings(wanted))
        self.tools = {
            pipe.PipeRun: self._pipe_run,
            pipe.PipeRunDynamic: self._pipe_run_dynamic,
            pipe.PipeReadFile: self._pipe_read_file,
            pipe.PipeAnalyzeFile: self._pipe_analyze_file,
            pipe.PipeAgentHandoff: self._pipe_agent_handoff,
            pipe.PipeExpand: self._pipe_expand,
            pipe.GetPipeStats: self._get_pipe_stats,
            pipe.PipeAuditLast: self._pipe_audit_last,
        }

    async def start(self) -> None:
        self.spawn(self._prune())

    async def stop(self) -> None:
        self._offload.close()
        await self._ledger.written()

    async def _prune(self) -> None:
        while True:
            self._ledger.prune()
            with suppress(Fault):  # the next request reports it
                await asyncio.to_thread(originals.prune)
            await asyncio.sleep(_PRUNE_SECONDS)

    async def _run_pipe(self, request: Run, job: Job) -> tuple[Ran, bytes]:
        with _input_of(request, job) as data:
            outcome = await self._runner.run(request, data, job, job.note)
            with outcome.output as output:
                ran = Ran(
                    outcome.pipe, changed=output is not data, fallback=outcome.fallback, ref=outcome.ref
                )
                if not ran.changed:
                    return ran, b""
                if not output.name:
                    return ran, output.read("the reply")
                ran.path, ran.disposable = (
                    (originals.adopt(output), False) if request.keep else (output.give_away(), True)
                )
                return ran, b""

    async def _text(self, request: Run, data: Spool, job: Job) -> tuple[bytes, list[str]]:
        """For a model: the output, and what else it should be told."""
        remarks: list[str] = []
        with data:
            outcome = await self._runner.run(request, data, job, remarks.append)
            with outcome.output as output:
                return output.read("the reply"), remarks + shaping.fallback_remarks(outcome.fallback)

    async def _result(self, request: Run, data: Spool, job: Job) -> Json:
        output, remarks = await self._text(request, data, job)
        text, exact = codec.to_unicode(output)
        result = mcp.text_result(text)
        remarks += [] if exact else ["The output is not UTF-8 text, so some bytes show as U+FFFD."]
        result["content"] += shaping.remark_blocks(remarks)
        return result

    async def _shape(self, shape: Shape, job: Job) -> bytes:
        if len(job.blob) > offload.LARGE_JSON:
            return await self._offload.run_on_bus(shaping.shaped_apart, shape, Spool(job.blob), job.remaining)
        return await shaping.shaped_result(shape, job.blob, partial(self._text, job=job))

    async def _expand(self, wanted: Expand, _: Job) -> tuple[None, bytes]:
        return None, await self._original(wanted)

    async def _original(self, wanted: Expand) -> bytes:
        found, characters = await distilling.expand(self._offload, wanted)
        if wanted.counts:
            self._ledger.expanded(wanted.ref.strip(), characters)
        return found

    async def _stats(self, wanted: Stats, _: Job) -> pipe.BalanceSheet:
        return await self._ledger.sheet(wanted)

    async def _pipe_run(self, given: pipe.PipeRun, call: ToolCall, job: Job) -> Json:
        variables = {name: str(value) for name, value in (given.vars or {}).items()}
        context = guard.with_config(call.context, given.config_path)
        request = Run(context, given.pipe_name, tool=call.name, vars=variables, manifest=given.manifest_path)
        request.no_input = True
        return await self._result(request, Spool(codec.to_bytes(given.input_text)), job)

    async def _pipe_run_dynamic(self, given: pipe.PipeRunDynamic, call: ToolCall, job: Job) -> Json:
        context = guard.with_config(call.context, given.config_path)
        request = Run(context, nodes=given.nodes_json, tool=call.name, no_input=True)
        return await self._result(request, Spool(codec.to_bytes(given.input_text)), job)

    async def _pipe_read_file(self, given: pipe.PipeReadFile, call: ToolCall, job: Job) -> Json:
        context = guard.with_config(call.context, given.config_path)
        path = _readable_file(Config(context), given.path)
        with Spool() as data:
            try:
                with open(path, "rb") as file:
                    await asyncio.to_thread(copy_lines, file, data, given.start_line, given.end_line)
            except OSError as error:
                raise Refused(errors.NOT_FOUND, f"Cannot read {given.path}: {error.strerror}.") from None
            return await self._result(Run(context, given.pipe_name, tool=call.name), data, job)

    async def _pipe_analyze_file(self, given: pipe.PipeAnalyzeFile, call: ToolCall, _: Job) -> str:
        size = os.path.getsize(
            _readable_file(Config(guard.with_config(call.context, given.config_path)), given.path)
        )
        name = "semantic-refinery" if size > _LONG_FILE_BYTES else DEFAULT_PIPE
        return f"{given.path}: {size} bytes, roughly {size // 4} tokens. Read it with pipe_read_file and the pipe {name}."

    async def _pipe_agent_handoff(self, given: pipe.PipeAgentHandoff, call: ToolCall, job: Job) -> Json:
        request = Run.for_handoff(
            call.context,
            given.pipe_name,
            given.from_agent,
            lenient=True,
            deliver_to=given.to_agent if given.deliver else None,
        )
        request.task, request.focus, request.budget = given.task, given.focus, given.budget
        request.verbatim, request.no_text = given.verbatim, given.output is None
        request.request_id, request.awaited = call.request_id if given.deliver else None, given.wait
        if given.wait and not given.deliver:
            raise Refused(errors.INVALID_ARGUMENT, "wait goes with deliver.")
        if given.output is None and not given.from_agent:
            raise Refused(errors.INVALID_ARGUMENT, "Give output, or a session as from_agent.")
        result = await self._result(request, Spool(codec.to_bytes(given.output or "")), job)
        return await self._with_answer(result, call, job) if given.wait else result

    async def _with_answer(self, result: Json, call: ToolCall, job: Job) -> Json:
        """Adds the receiver's answer to the receipt of a handoff."""
        delivered = codec.decode(result["content"][0]["text"].encode(), pipe.Delivered)
        turn = await flows.await_receiver(
            self.bus,
            call.context,
            delivered,
            timeout=job.remaining * 0.98,
            progress=mcp.progress_through(job.note),
        )
        failure = turn.failure()
        if failure and turn.is_open:  # no outcome is stored, so the same request ID waits again
            raise Refused(failure.code, f"The handoff was delivered. {failure.message}")
        texts = filter(None, [failure and str(failure), turn.answer])
        blocks = [{"type": "text", "text": text} for text in texts]
        return {"content": result["content"] + blocks, "isError": failure is not None}

    async def _pipe_expand(self, given: pipe.PipeExpand, _call: ToolCall, _job: Job) -> Json:
        found = await self._original(Expand(given.ref, str(given.lines), given.search, given.pointer))
        return mcp.bytes_result(found, f"pipeyard://originals/{given.ref}")

    async def _get_pipe_stats(self, given: pipe.GetPipeStats, _call: ToolCall, _job: Job) -> str:
        return (await self._ledger.sheet(Stats(given.session_id, given.last_hours))).text()

    async def _pipe_audit_last(self, given: pipe.PipeAuditLast, _call: ToolCall, _job: Job) -> str:
        return "\n".join(map(as_json, await self._ledger.last(given.limit))) or "No pipe has run yet."


def _input_of(request: Run, job: Job) -> Spool:
    if not request.spooled:
        return Spool(job.blob)
    try:
        data = Spool.of_file(spool_path(request.spooled))
    except OSError as error:
        raise Refused(errors.STORE_FAILED, f"The input is gone: {error.strerror}.") from None
    if request.request_id is None:  # or it may be needed again, after a crash
        with suppress(OSError):
            os.unlink(spool_path(request.spooled))  # now no crash can leave it behind
    return data


def _readable_file(config: Config, path: str) -> str:
    resolved = guard.within_roots(config, path)
    if not os.path.isfile(resolved):
        raise Refused(errors.NOT_FOUND, f"There is no regular file {path}.")
    return resolved

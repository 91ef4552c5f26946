"""Runs pipes for every adapter, and keeps the originals and the balance sheet."""

import asyncio
import os
from contextlib import suppress
from functools import partial

from ...bus import codec, errors
from ...bus.codec import Json, to_json
from ...bus.contracts import history, mcp, pipe, procedures
from ...bus.contracts.pipe import Expand, Handoff, Ran, Run, Shape, Stats
from ...bus.errors import Refused
from ...bus.system.spool import Spool, copy_lines, spool_path
from ...bus.wire import Route
from ..config import guard
from ..config.loader import DEFAULT_PIPE, Config
from ..runtime import offload
from ..runtime.worker import Job, Worker
from . import distilling, originals, shaping
from .handoff import Handing
from .ledger import Ledger
from .runner import Outcome, Passage, Runner

_PRUNE_SECONDS = 60
_LONG_FILE_BYTES = 10_000


class PipeWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._offload = offload.Offload(distilling.__name__)
        self._ledger = Ledger(self._offload, self.log)
        self._runner = Runner(self.bus, self._offload, self._ledger)
        self.bind(pipe.RUN, self._run_pipe)
        self.bind(pipe.SHORTEN, self._shorten)
        self.bind(pipe.DELIVER, self._deliver)
        self.bind(pipe.SHAPE, self._shape)
        self.bind(pipe.EXPAND, self._expand)
        self.bind(pipe.STATS, self._stats)
        self.bind(history.SAVINGS, lambda wanted, _: self._ledger.savings(wanted))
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
        self.every(_PRUNE_SECONDS, self._ledger.prune)

    async def stop(self) -> None:
        self._offload.close()
        await self._ledger.written()

    async def _run_pipe(self, request: Run, job: Job) -> tuple[Ran, bytes]:
        with _input_of(request, job) as data:
            with Passage(self._runner, request, job.context, data, job, job.note) as passage:
                outcome = await passage.outcome()
            return _reply(outcome, data, job)

    async def _shorten(self, handoff: Handoff, job: Job) -> tuple[Ran, bytes]:
        with _input_of(handoff, job) as data:
            return _reply(await Handing(self._runner, handoff, job, job.note).shorten(data), data, job)

    async def _deliver(self, handoff: Handoff, job: Job) -> pipe.Delivered:
        with _input_of(handoff, job) as data:
            return await Handing(self._runner, handoff, job, job.note).deliver(data)

    async def _text(
        self, request: Run, data: Spool, job: Job, config_path: str | None = None
    ) -> tuple[bytes, list[str]]:
        """For a model: the output, and what else it should be told."""
        remarks, context = list[str](), guard.with_config(job.context, config_path)
        with data:
            with Passage(self._runner, request, context, data, job, remarks.append) as passage:
                outcome = await passage.outcome()
            return _with_remarks(outcome, remarks)

    async def _shape(self, shape: Shape, job: Job) -> bytes:
        if len(job.blob) > offload.LARGE_JSON:
            return await self._offload.run_on_bus(
                shaping.shaped_apart, shape, job.context, Spool(job.blob), job.remaining
            )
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

    async def _pipe_run(self, given: pipe.PipeRun, job: Job) -> Json:
        variables = {name: str(value) for name, value in (given.vars or {}).items()}
        request = Run(
            given.pipe_name, tool=given.tool, vars=variables, manifest=given.manifest_path, no_input=True
        )
        return _result(
            *await self._text(request, Spool(codec.to_bytes(given.input_text)), job, given.config_path)
        )

    async def _pipe_run_dynamic(self, given: pipe.PipeRunDynamic, job: Job) -> Json:
        request = Run(nodes=given.nodes_json, tool=given.tool, no_input=True)
        return _result(
            *await self._text(request, Spool(codec.to_bytes(given.input_text)), job, given.config_path)
        )

    async def _pipe_read_file(self, given: pipe.PipeReadFile, job: Job) -> Json:
        path = _readable_file(given, job)
        with Spool() as data:
            try:
                with open(path, "rb") as file:
                    await asyncio.to_thread(copy_lines, file, data, given.start_line, given.end_line)
            except OSError as error:
                raise Refused(errors.NOT_FOUND, f"Cannot read {given.path}: {error.strerror}.") from None
            return _result(
                *await self._text(Run(given.pipe_name, tool=given.tool), data, job, given.config_path)
            )

    async def _pipe_analyze_file(self, given: pipe.PipeAnalyzeFile, job: Job) -> str:
        size = os.path.getsize(_readable_file(given, job))
        name = "semantic-refinery" if size > _LONG_FILE_BYTES else DEFAULT_PIPE
        return f"{given.path}: {size} bytes, roughly {size // 4} tokens. Read it with pipe_read_file and the pipe {name}."

    async def _pipe_agent_handoff(self, given: pipe.PipeAgentHandoff, job: Job) -> Json:
        if given.wait and not given.deliver:
            raise Refused(errors.INVALID_ARGUMENT, "wait goes with deliver.")
        if given.output is None and not given.from_agent:
            raise Refused(errors.INVALID_ARGUMENT, "Give output, or a session as from_agent.")
        handoff = Handoff(
            given.from_agent, given.to_agent, given.task, given.focus, given.budget, given.verbatim
        )
        handoff.pipe, handoff.lenient = given.pipe_name, True
        handoff.brief = given.brief
        handoff.no_text, handoff.awaited = given.output is None, given.wait
        remarks: list[str] = []
        handing, data = (
            Handing(self._runner, handoff, job, remarks.append),
            Spool(codec.to_bytes(given.output or "")),
        )
        with data:
            if not given.deliver:
                return _result(*_with_remarks(await handing.shorten(data), remarks))
            delivered = await handing.deliver(data)
        result = _result(codec.dumps(delivered), remarks)
        return await self._with_answer(result, delivered, job) if given.wait else result

    async def _with_answer(self, result: Json, delivered: pipe.Delivered, job: Job) -> Json:
        """Adds the receiver's answer to the receipt of a handoff."""
        turn = await procedures.await_receiver(
            self.bus,
            job.context,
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

    async def _pipe_expand(self, given: pipe.PipeExpand, _job: Job) -> Json:
        found = await self._original(Expand(given.ref, str(given.lines), given.search, given.pointer))
        return mcp.bytes_result(found, f"pipeyard://originals/{given.ref}")

    async def _get_pipe_stats(self, given: pipe.GetPipeStats, _job: Job) -> str:
        return (await self._ledger.sheet(Stats(given.session_id, given.last_hours))).text()

    async def _pipe_audit_last(self, given: pipe.PipeAuditLast, _job: Job) -> str:
        return "\n".join(map(to_json, await self._ledger.last(given.limit))) or "No pipe has run yet."


def _reply(outcome: Outcome, data: Spool, job: Job) -> tuple[Ran, bytes]:
    with outcome.output as output:
        ran = Ran(outcome.pipe, changed=output is not data, fallback=outcome.fallback, ref=outcome.ref)
        if ran.changed and not output.name:
            return ran, output.read("the reply")
        if ran.changed:  # a receipt refers to the file, and must find it again
            ran.disposable = job.request_id is None
            ran.path = output.give_away() if ran.disposable else originals.adopt(output)
        return ran, b""


def _with_remarks(outcome: Outcome, remarks: list[str]) -> tuple[bytes, list[str]]:
    with outcome.output as output:
        return output.read("the reply"), remarks + shaping.fallback_remarks(outcome.fallback)


def _result(output: bytes, remarks: list[str]) -> Json:
    text, exact = codec.to_unicode(output)
    result = mcp.text_result(text)
    remarks += [] if exact else ["The output is not UTF-8 text, so some bytes show as U+FFFD."]
    result["content"] += shaping.remark_blocks(remarks)
    return result


def _input_of(request: Run | Handoff, job: Job) -> Spool:
    if not request.spooled:
        return Spool(job.blob)
    try:
        data = Spool.of_file(spool_path(request.spooled))
    except OSError as error:
        raise Refused(errors.STORE_FAILED, f"The input is gone: {error.strerror}.") from None
    if job.request_id is None or job.op != pipe.DELIVER.name:  # or it may be needed again, after a crash
        with suppress(OSError):
            os.unlink(spool_path(request.spooled))  # now no crash can leave it behind
    return data


def _readable_file(given: pipe.PipeReadFile | pipe.PipeAnalyzeFile, job: Job) -> str:
    resolved = guard.within_roots(Config(guard.with_config(job.context, given.config_path)), given.path)
    if not os.path.isfile(resolved):
        raise Refused(errors.NOT_FOUND, f"There is no regular file {given.path}.")
    return resolved

"""Runs scripts for every adapter, and filters for pipes."""

from contextlib import suppress

from ....bus import codec, errors
from ....bus.codec import Json
from ....bus.contracts import mcp, procedures, script
from ....bus.contracts.pipe import PREVIEW_OVER, Run
from ....bus.contracts.script import Filter, RunScript, Script
from ....bus.errors import Fault, Refused
from ....bus.system.limits import limit
from ....bus.wire import Route
from ...config.loader import Config
from ...config.sandbox_names import FILTERS
from ...runtime.worker import Job, Worker, for_model
from .commands import Commands
from .protocol import MAX_VALUE_BYTES, Finish, Start
from .sandboxes import Sandboxes

_DISTILL = '[{"type": "builtin", "cmd": "distill"}]'
_NOT_FOUND_STATUS = 127


class ScriptWorker(Worker):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._sandboxes = Sandboxes()
        self.bind(script.RUN, self._sh)
        self.bind(script.FILTER, self._filter)
        self.tools = {RunScript: self._run_tool}

    async def stop(self) -> None:
        self._sandboxes.close()

    async def _sh(self, request: Script, job: Job) -> tuple[str, bytes]:
        finish = await self._script(request.script, job.blob, job)
        return finish.stderr, finish.stdout

    async def _run_tool(self, given: RunScript, job: Job) -> Json:
        finish = await self._script(given.script, codec.to_bytes(given.stdin), job)
        result = mcp.text_result(await self._fitted(finish.stdout, job))
        remarks: list[str] = []
        if for_model(finish.stdout).encode() != finish.stdout:
            remarks.append("The output is not all UTF-8. For its exact bytes, pipe it through base64.")
        if finish.stderr.strip():
            remarks.append(f"stderr:\n{await self._fitted(finish.stderr.encode(), job)}")
        result["content"] += ({"type": "text", "text": f"[pipeyard] {remark}"} for remark in remarks)
        return result

    async def _script(self, text: str, stdin: bytes, job: Job) -> Finish:
        """Raises Fault unless the script succeeds."""
        _check_text(text, "A script")
        config = Config(job.context)
        commands = Commands(self.bus, config, job)
        most = min(limit("SCRIPT_OUTPUT_BYTES"), MAX_VALUE_BYTES)
        start = Start(text, stdin, limit("SCRIPT_COMMANDS"), most, await commands.names(text))
        finish = await self._sandboxes.run(start, commands.serve)
        if not (error := finish.error):
            return finish
        parts = [await self._fitted(error.message.encode(), job)]
        if finish.status == _NOT_FOUND_STATUS:
            parts += [f"Pipes: {', '.join(config.pipes)}. Servers: {', '.join(config.servers) or 'none'}."]
            parts += config.notices
        if finish.stdout:  # it may hold what cannot be had again, such as a FIFO's message
            parts.append(f"Its output until then:\n{(await self._fitted(finish.stdout, job)).rstrip()}")
        raise (Refused if error.untouched else Fault)(error.code, "\n".join(parts))

    async def _fitted(self, data: bytes, job: Job) -> str:
        """Text to be read, not piped: what is long is distilled, with a reference."""
        if len(data) > PREVIEW_OVER:
            with suppress(Fault):  # the script has run, so its whole output is better than none
                data = await procedures.pipe_bytes(
                    self.bus, Run(nodes=_DISTILL, tool="run"), job.context, data, job.remaining
                )
        return for_model(data)

    async def _filter(self, request: Filter, job: Job) -> tuple[None, bytes]:
        for word in request.argv:
            _check_text(word, "An argument")
        if (name := "".join(request.argv[:1])) not in FILTERS:
            raise errors.unknown("filter", name, FILTERS)
        # The arguments travel as variables, so the shell never reads them as script.
        words = {f"__{index}": word for index, word in enumerate(request.argv)}
        line = "set +e; " + " ".join(f'"${variable}"' for variable in words)
        finish = await self._sandboxes.run(
            Start(line, job.blob, limit("SCRIPT_COMMANDS"), MAX_VALUE_BYTES, env=words)
        )
        if finish.status in request.ok_exit_codes:
            return None, finish.stdout
        if finish.error and finish.status is None:
            raise finish.error.fault()
        said = f" Its stderr:\n{finish.stderr[-2000:].strip()}" if finish.stderr.strip() else ""
        raise Fault(errors.NODE_FAILED, f"It exited with status {finish.status}.{said}")


def _check_text(text: str, what: str) -> None:
    if "\0" in text or not codec.well_formed(text)[1]:
        raise Refused(errors.INVALID_ARGUMENT, f"{what} must be UTF-8 text without NUL.")

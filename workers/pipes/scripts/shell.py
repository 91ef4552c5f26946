"""One script in bashkit, held to our rules: it stops at its first unhandled error, and no limit is silent."""

import asyncio
import itertools
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from bashkit import Bash, BashError, CommandContext, ExecutionProfile, ScriptAnalysis

from ....bus import errors
from ....bus.errors import Fault
from ....bus.wire import Error
from ...config.sandbox_names import FILTERS, SHELL_WORDS, is_plain
from . import extras
from .protocol import MAX_VALUE_BYTES, Call, Finish, Return, Start

_HOME = "/home/user"
_BROKEN_PIPE = 141
_LAST_WORDS_SECONDS = 2
_OUTPUT_LAG_SECONDS = 0.02
_STDERR_TAIL = 2000
_RUNNERS = ("", "xargs", "sh", "bash", "timeout", "env", "retry", "parallel")
_CUT_SHORT = re.compile(rb"^\w+: [^\n]*limit \(\d[^\n]*output (?:may be )?truncated$", re.MULTILINE)
_OVER_A_LIMIT = re.compile(r"^(?:bash|jq|awk): .*(?:limit .*exceeded|exceeds .*limit)", re.MULTILINE)

# The stages of a pipeline run at once, and pipefail speaks only after all have ended: too late to keep
# `broken | ask` from asking. Inside a function, though, the ERR trap fires before the pipe closes, and
# only if nothing handles the error. So commands are aliased to go through one. (A function that has the
# command's own name would lose its input.) A writer whose reader has left is no error: errexit is lifted
# until the next command.
# `sh -c` inherits aliases but no functions, so there is a program of the same name.
_WATCH = """shopt -s expand_aliases; export PATH HOME
__watch() { local __command=$1; "$@"; }
mkdir -p /usr/local/bin; echo '"$@"' >/usr/local/bin/__watch; chmod +x /usr/local/bin/__watch"""
# One line, so that the script's lines keep their numbers.
_STRICT = (
    "set -Eeo pipefail; shopt -s inherit_errexit; "
    """trap '__failed $? "$-" $LINENO "${__command-}" ${PIPESTATUS[@]} </dev/null || """
    """{ set +e; trap "set -e; trap - DEBUG" DEBUG; }' ERR"""
)

_call_ids = itertools.count()


@dataclass
class _Failure:
    status: int
    command: str = ""
    line: str = ""
    written: int | None = None  # bytes of output until then


class Shell:
    def __init__(self, start: Start, call: Callable[[Call], Awaitable[Return]]) -> None:
        self._start, self._call = start, call
        self._stdout, self._stderr = bytearray(), bytearray()
        self._stopped = asyncio.Event()
        self._failure: _Failure | None = None
        self._limit: Fault | None = None
        self._faults: list[tuple[str, Fault]] = []  # of the worker's commands, handled or not
        self._reads_lines = False
        self._bash = Bash(
            username="user",
            hostname="pipeyard",
            cwd=_HOME,
            env=start.env,
            max_commands=start.max_commands,
            max_loop_iterations=start.max_commands,
            timeout_seconds=1e8,  # the worker keeps the time
            profile=ExecutionProfile.Interactive,
        )
        for name in extras.COMMANDS:
            self._bash.add_command(name, self._extra)
        for name in start.commands:
            self._bash.add_command(name, self._outside)
        self._bash.add_command("__input", self._input)
        self._bash.add_command("__failed", self._failed)

    async def run(self) -> Finish:
        try:
            program = await self._program()
        except BashError as error:
            message = f"The script cannot be read, so nothing ran: {str(error).rstrip('.')}."
            return Finish(error=Error(errors.INVALID_ARGUMENT, message, untouched=True))
        running = asyncio.ensure_future(
            self._bash.execute(program, capture=0, stdout=self._on_stdout, stderr=self._on_stderr)
        )
        stopped = asyncio.create_task(self._stopped.wait())
        await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        if not self._limit:
            # A failed stage's stderr comes only when its pipeline has ended.
            await asyncio.wait([running], timeout=_LAST_WORDS_SECONDS)
        if running.done() and not self._stopped.is_set():
            result = running.result()
            if result.error:
                self._halt(self._refusal(result.error))
            elif result.exit_code not in (0, _BROKEN_PIPE):
                self._failure = _Failure(result.exit_code)
        if self._failure and not (running.done() and running.result().exit_code):
            # After `echo "$(broken)"` the shell goes on, though none of our commands runs any more.
            self._stdout = self._stdout[: self._failure.written]
        self._stopped.set()
        stderr = self._stderr.decode(errors="replace")
        fault = self._limit or (self._failure and self._explain(self._failure, stderr))
        status = None if self._limit else self._failure.status if self._failure else 0
        stdout = b"" if len(self._stdout) > self._start.max_output else bytes(self._stdout)
        return Finish(stdout, stderr, fault and Error.of(self._in_doubt(fault)), status, running.done())

    async def _program(self) -> str:
        start = self._start
        analysis = self._bash.analyze(start.script)
        self._reads_lines = "read" in analysis.command_names
        watched = sorted(filter(is_plain, _to_watch(start, analysis)))
        aliases = "".join(f"alias {name}='__watch {name}'\n" for name in watched)
        await self._bash.execute_or_throw(f"{_WATCH}\n{aliases}")
        # Standard input comes through a pipe, as `exec <FILE` would not keep binary data whole.
        body = f"__input | {{ :; {start.script}\n\n}}" if start.stdin else start.script
        return f"{_STRICT}; {body}"

    # Output

    async def _on_stdout(self, data: bytes) -> None:
        if not self._limit:
            self._stdout += data
            self._check_size(self._stdout, "output")

    async def _on_stderr(self, data: bytes) -> None:
        if not self._limit:
            self._stderr += data
            self._check_size(self._stderr, "stderr")
            if cut := _CUT_SHORT.search(data):
                said = cut[0].decode(errors="replace")
                self._halt(Fault(errors.LIMIT_EXCEEDED, f"The script was stopped at a limit. {said}."))

    def _check_size(self, stream: bytearray, name: str) -> None:
        if len(stream) > (most := self._start.max_output):
            setting = "" if most == MAX_VALUE_BYTES else " set by PIPEYARD_SCRIPT_OUTPUT_BYTES"
            fix = "Filter it, or end the pipeline with `| standard-distill`."
            message = f"The script's {name} is over the limit of {most:,} bytes{setting}. {fix}"
            self._halt(Fault(errors.LIMIT_EXCEEDED, message))

    # Commands

    async def _input(self, command: CommandContext) -> int:
        await _write(command, self._start.stdin)
        return 0

    async def _extra(self, command: CommandContext) -> int:
        try:
            await _write(command, await extras.run(command, lambda: self._read(command)))
        except Fault as fault:
            return await self._report(command, fault)
        return 0

    async def _outside(self, command: CommandContext) -> int:
        call = Call(next(_call_ids), [command.name, *command.argv])
        try:
            if self._stopped.is_set():
                return 1
            returned = await self._call(call)
            if returned.wants_stdin:
                call.stdin = await self._read(command)
                call.stray = self._reads_lines or call.stdin == self._start.stdin
                if self._stopped.is_set():
                    return 1
                returned = await self._call(call)
            if returned.stderr:
                await command.stderr.write(returned.stderr.encode())
            if returned.error:
                raise returned.error.fault()
            await _write(command, returned.stdout)
        except Fault as fault:
            return await self._report(command, fault)
        return 0

    async def _read(self, command: CommandContext) -> bytes:
        return b"".join([chunk async for chunk in command.stdin])

    async def _report(self, command: CommandContext, fault: Fault) -> int:
        self._faults.append((command.name, fault))
        await command.stderr.write(f"{command.name}: {fault}\n".encode())
        return fault.exit_code

    async def _failed(self, trap: CommandContext) -> int:
        """The ERR trap. It answers 1 if the error is to be forgiven."""
        status, flags, line, command, *stages = trap.argv
        if "e" not in flags:
            return 0
        if int(status) == _BROKEN_PIPE:
            status = next((stage for stage in stages if int(stage) not in (0, _BROKEN_PIPE)), None)
            if status is None:
                return 1
        if not self._stopped.is_set():
            self._failure = _Failure(int(status), command)
            self._stopped.set()
            await asyncio.sleep(_OUTPUT_LAG_SECONDS)
            self._failure.written = len(self._stdout)
        if self._failure and not (self._failure.line or command):
            self._failure.line = line
        return 0

    # Errors

    def _halt(self, fault: Fault) -> None:
        self._limit = self._limit or fault
        self._stopped.set()

    def _refusal(self, error: str) -> Fault:
        """What bashkit itself ended the script for."""
        if re.search("maximum (command count|(total )?loop iterations)", error):
            most = f"{self._start.max_commands:,} set by PIPEYARD_SCRIPT_COMMANDS"
            message = (
                f"The script's number of commands is over the limit of {most}. Is there an endless loop?"
            )
            return Fault(errors.LIMIT_EXCEEDED, message)
        if "aggregate input bytes" in error:
            error += (
                ". Each command counts the input that it inherits: begin with `cat >FILE`, and pipe that on"
            )
        code = errors.LIMIT_EXCEEDED if re.search("limit|budget", error) else errors.SCRIPT_FAILED
        return Fault(code, f"The script was stopped: {error.rstrip('.')}.")

    def _explain(self, failure: _Failure, stderr: str) -> Fault:
        place = f"The script stopped at line {failure.line}" if failure.line else "The script stopped"
        for name, fault in reversed(self._faults):
            indirect = failure.command in _RUNNERS and stderr.endswith(f"{name}: {fault}\n")
            if name == failure.command or indirect:
                return Fault(fault.code, f"{place}, in {name}. {fault.message}")
        stderr = re.sub(r"(?m)^bash: line \d+: ", "bash: ", stderr)  # it may be a line of the prelude
        said = ("…" if len(stderr) > _STDERR_TAIL else "") + stderr[-_STDERR_TAIL:].strip()
        if (failure.command, failure.status) == ("grep", 1):
            cause = "grep found no match. If that is no error, write `{ grep ... || true; }`."
        else:
            cause = f"{failure.command or 'a command'} exited with status {failure.status}."
        code = errors.LIMIT_EXCEEDED if _OVER_A_LIMIT.search(said) else errors.SCRIPT_FAILED
        return Fault(code, f"{place}: {cause}" + (f" Its stderr:\n{said}" if said else ""))

    def _in_doubt(self, fault: Fault) -> Fault:
        """A failed script must not look safe to repeat while one of its calls may have run."""
        doubts = [f"{name}: {f.message}" for name, f in self._faults if f.code == errors.OUTCOME_UNKNOWN]
        if fault.code == errors.OUTCOME_UNKNOWN or not doubts:
            return fault
        return Fault(errors.OUTCOME_UNKNOWN, f"{doubts[0]} Later: {fault}")


def _to_watch(start: Start, analysis: ScriptAnalysis) -> set[str]:
    """A watched command gets its input whole, not as a stream, so only a script with effects watches all."""
    watched = {"grep"}  # so that an error can say that it found nothing
    if start.commands and (analysis.is_opaque or any(name in start.script for name in start.commands)):
        watched |= {*analysis.command_names, *FILTERS, *start.commands, "false"} - {"yes"}
    words = (word for head in analysis.commands_named("head") for word in head.args)
    if all(word and re.fullmatch(r"-[\w=-]+|\d\w*", word) for word in words):
        watched.discard("head")  # it reads no file, and may have to end an endless writer
    return watched - {*SHELL_WORDS, *analysis.functions}


async def _write(command: CommandContext, data: bytes) -> None:
    with suppress(BrokenPipeError):  # the reader has all that it wanted
        if data:
            await command.stdout.write(data)

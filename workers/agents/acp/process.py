"""An agent's process, and the JSON-RPC on its standard streams."""

import asyncio
import secrets
import traceback
from collections.abc import Callable, Generator
from contextlib import contextmanager

from ....bus import codec, errors
from ....bus.codec import Json
from ....bus.errors import Refused
from ....bus.system import processes
from ....bus.system.lines import LineSplitter, PipeReader, PipeWriter
from ....bus.system.spool import unread
from ...runtime.child import Child
from ...runtime.jsonrpc import JsonRpcPeer, Message, request_bytes, result_of
from ...runtime.secrets import MaskedTail, Redactor
from ..kinds import AcpLaunch, StdioServer

_AGENT_METHODS = ("session/update", "session/request_permission", "$/cancel_request")


class AgentProcess(JsonRpcPeer):
    """When it is reported lost, all that it started has been ended too."""

    def __init__(self, launch: AcpLaunch, log: Callable[[bytes], None]) -> None:
        super().__init__()
        self._launch, self._log = launch, log
        env = dict(launch.env)
        if (variable := launch.kind.password_variable) and not env.get(variable):
            env[variable] = secrets.token_urlsafe()
        self.redactor = Redactor.of(env, launch.argv)
        try:
            policy = launch.confinement and launch.confinement.policy
            self._child = child = Child(launch.argv, launch.cwd, env, policy=policy)
        except (OSError, ValueError) as error:
            raise Refused(errors.START_FAILED, f"Cannot run {launch.argv[0]}: {error}.") from None
        self.pid = child.pid
        self.bytes_sent = 0
        self.bytes_read: int | None = None  # the most that it can have read, known once it has ended
        self._tail = MaskedTail(self.redactor, log)
        self._stdin = PipeWriter(child.stdin)
        self._lines = LineSplitter(self._on_line, self.too_long)
        self._stdout = PipeReader(child.stdout, self._lines.feed)
        self._stderr = PipeReader(child.stderr, self._tail.feed)
        # Why we end it, or None if it has stopped reading of its own accord.
        self._dismissed = asyncio.Future[str | None]()
        self._life = asyncio.create_task(self._live())

    @property
    def name(self) -> str:
        return self._launch.kind.name

    @property
    def usable(self) -> bool:
        return not (self._dismissed.done() or self._child.exit.done() or self._stdout.ended.is_set())

    @property
    def dismissed(self) -> bool:
        return self._dismissed.done() and self._dismissed.result() is not None

    def _may_send(self, method: str, *, behind_junk: bool) -> bool:
        return method in _AGENT_METHODS or not behind_junk

    def _skipped(self, data: bytes) -> None:
        self._tail.add(data + b"\n")  # it may say why it cannot start on either stream

    def _on_line(self, line: bytes) -> None:
        try:
            self.receive(line)
        except Exception as error:
            # Such as a full disk. A turn must not go on, or pass for done, with a gap in its transcript.
            self.dismiss(f"was ended, as what it sent could not be recorded: {error}")
            self._log(self.redactor.text(traceback.format_exc()).encode(errors="replace"))

    def _write(self, line: bytes) -> None:
        self._stdin.write(line, b"\n")
        if not self._stdin.broken:
            self.bytes_sent += len(line) + 1
        elif not self._dismissed.done():
            self._dismissed.set_result(None)

    def tell(self, **message: object) -> None:
        """Send a notification or an answer."""
        self._write(codec.dumps({"jsonrpc": "2.0", **message}))

    @contextmanager
    def request(self, method: str, params: Json) -> Generator[asyncio.Future[Message]]:
        """Send a request now, and give its coming answer."""
        answer = self._expect(id := self.next_id())
        try:
            self._write(request_bytes(id, method, codec.dumps(params)))
            yield answer
        finally:
            self._forget(id)

    async def ask(self, method: str, params: Json) -> Json:
        """Raises RpcError if the agent answers with one, or ServerLost."""
        with self.request(method, params) as answer:
            return result_of(await answer)

    def last_words(self) -> str:
        return f" The end of its output:\n{self._tail}" if str(self._tail) else ""

    def not_running(self, servers: list[StdioServer]) -> list[StdioServer]:
        """Those of which no process is found below the agent. This blocks."""
        commands = [processes.command_line(pid) for pid in processes.family(self.pid)[1:]]

        def is_running(server: StdioServer) -> bool:
            # A script or a launcher puts an interpreter in front, but the arguments stay.
            ending = server.argv[1:] or server.argv
            return any(command[-len(ending) :] == ending for command in commands)

        # A process whose arguments cannot be read may be any of them.
        return [server for server in servers if all(commands) and not is_running(server)]

    def dismiss(self, why: str) -> None:
        """Begin to end it. `why` follows "The agent NAME", unless it has ended by itself."""
        if self.usable:
            self._dismissed.set_result(why)

    async def end(self, why: str) -> None:
        self.dismiss(why)
        await asyncio.shield(self._life)

    async def _live(self) -> None:
        child = self._child
        closed = asyncio.create_task(self._stdout.ended.wait())
        how = "was ended"
        try:
            await asyncio.wait([child.exit, closed, self._dismissed], return_when=asyncio.FIRST_COMPLETED)
            if self._dismissed.done() and (why := self._dismissed.result()):
                how = why
                self._stdin.close()
                await child.stop()
            else:
                how = await self._clear_up_after_death()
            await asyncio.gather(self._stdout.finish(0.1), self._stderr.finish(0.1))
            self._lines.flush()
        finally:
            closed.cancel()
            for stream in (self._stdin, self._stdout, self._stderr):
                stream.close()
            child.close()
            self.lost(f"The agent {self.name} {how}.{self.last_words()}")

    async def _clear_up_after_death(self) -> str:
        child = self._child
        await asyncio.wait([child.exit], timeout=0.3)
        how = processes.describe_exit(child.exit.result()) if child.exit.done() else "closed its streams"
        # What outlives the top process may be the agent proper, which would go on calling its model.
        await child.sweep()
        child.kill()
        self.bytes_read = self.bytes_sent - self._stdin.waiting - unread(child.stdin)
        return how

"""The owner of one MCP server. One generation is one process of it, or one connection to it."""

import asyncio
import hashlib
import os
import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import msgspec
from msgspec import structs

from ....bus import codec, errors
from ....bus.codec import Json, as_object
from ....bus.contracts import mcp, servers
from ....bus.contracts.mcp import Asker, Catalog, RpcError, Verdict, Watch
from ....bus.errors import Fault, Refused
from ....bus.system import paths, processes
from ....bus.system.alarms import time_limit
from ....bus.system.launch import take_lock
from ....bus.system.tasks import within
from ....bus.wire import Frames, Route
from ...config.launch import Launch
from ...runtime.jsonrpc import Message, ServerLost
from ...runtime.secrets import Redactor
from ...runtime.worker import Job, Worker, is_error_result
from .. import catalog_cache
from . import answers, handshake
from .commands import run_commands
from .inbox import Inbox
from .lists import KINDS, Lists, program_stamps
from .message_routing import Audience, Party
from .peer import Peer
from .restart_notices import Visitors
from .subscriptions import Subscriptions
from .transport import SessionExpired, Unsent

_MAX_INPUT_ROUNDS = 32
_LAST_CALLS_SECONDS = 5  # for calls in a folder that has been replaced
_PING_SECONDS = 10


class McpWorker(Worker):
    _peer: Peer
    _lists: Lists
    _subscriptions: Subscriptions

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._launch = codec.decode(route.config, Launch)
        self._redactor = Redactor(self._launch.secrets)
        self._audience = Audience(self._launch.private, self._launch.roots_file)
        self._inbox = Inbox(self._audience, self._say, self.spawn)
        self._handshake = handshake.Handshake(route.name, self._launch, self._new_peer, self.log.write)
        self._renewal: asyncio.Task[None] | None = None
        self._changed_while_down: set[str] = set()
        self._ready_at = 0.0
        self._cached = b""
        self._visitors = Visitors(route)
        self._folder = _identity_of(self._launch.cwd)
        self._answers_pings = False
        self._logging = False
        self.ops.clear()  # every other name is an MCP method
        self.bind(servers.WATCH, self._watch)
        self.bind(servers.CATALOG, self._current_catalog)
        self.bind(servers.NOTIFY, self._notify)

    @classmethod
    def warm_up(cls) -> None:
        for kind in (Launch, Catalog, Asker, Verdict, Watch):
            msgspec.json.Decoder(kind)  # which stays with the type

    def _say(self, text: str) -> None:
        self.log.say(self._redactor.text(text)[:2000])

    def _new_peer(self) -> Peer:
        peer = Peer(self._say)
        peer.on_message = partial(self._inbox.receive, peer)
        peer.on_late_answer = self._audience.answered_late
        return peer

    async def start(self) -> None:
        known, timeout = catalog_cache.load(self._launch.catalog_key), self._launch.connect_timeout
        try:
            async with time_limit(timeout):
                await self._connect(known and known.version)
        except TimeoutError:
            said = self._handshake.peer.transport.last_words() if self._handshake.peer else ""
            late = f"The server {self.route.name} was not ready after {timeout:g} s.{said}"
            raise Fault(errors.START_FAILED, late) from None
        except Fault as fault:
            cause = (self._handshake.peer and self._handshake.peer.cause) or fault.message
            raise Fault(errors.START_FAILED, self._redactor.text(cause)) from None
        self._peer.on_lost, self._peer.transport.on_session_expired = self._give_up, self._renew_unasked
        self.child_pid, self._ready_at = self._peer.transport.pid, time.monotonic()
        self._changed_while_down = self._lists.differences(known) if known else set()
        self._publish(frozenset())
        if failed := {mcp.LISTS[method][1] for method in self._lists.catalog.failed} - {"tools"}:
            self._inbox.changes.add(*failed, quietly=True)  # they may only have been slow
        self.spawn(self._lists.follow(self._inbox.changes, self._publish))
        self._answers_pings = self._peer.transport.answers_everything
        if not self._answers_pings:
            self.spawn(self._ping())

    async def _connect(self, remembered: str | None) -> None:
        if self._launch.further_copy_env and not _is_first_copy(self._launch.cwd):
            self._launch.env |= self._launch.further_copy_env
        await run_commands(self._launch)
        self._redactor = Redactor(self._launch.secrets)
        program = program_stamps(self._launch.argv, self._launch.cwd)
        self._peer, catalog = await self._handshake.run(remembered)
        catalog.program = program
        self._lists, self._subscriptions = Lists(self._peer, catalog), Subscriptions(self._peer, self.spawn)
        self._peer.transport.schema_of = self._lists.schema_of
        self._inbox.on_acknowledged = self._subscriptions.acknowledged
        if any(as_object(offered).get("listChanged") for offered in catalog.capabilities.values()):
            await self._subscriptions.follow_lists()
        self._inbox.changes.clear()
        await self._lists.fetch(KINDS)
        if self._peer.cause:
            raise Fault(errors.START_FAILED, self._peer.cause)

    def _publish(self, changed: frozenset[str]) -> None:
        self.offer(self._lists.repeatable)
        catalog = self._lists.catalog
        if "tools/list" in catalog.failed:
            catalog_cache.discard(self._launch.catalog_key)
            self._cached = b""
        else:
            # Of another list that failed, the cache knows only that the server must be asked.
            data = self._redactor.catalog(structs.replace(catalog, failed=dict.fromkeys(catalog.failed, "")))
            if data != self._cached:
                catalog_cache.save(self._launch.catalog_key, data)
                self._cached = data
        for watcher in self._audience.watchers:
            watcher.tell_changes(changed)

    async def stop(self) -> None:
        if self._handshake.peer:
            await self._handshake.peer.transport.close()

    def _give_up(self, cause: str) -> None:
        self.leave(Fault(errors.UNAVAILABLE, self._redactor.text(cause)))

    def review(self, job: Job, reply: Frames) -> None:
        if len(reply) > 1 and (codec.decode(reply[0], Verdict).error or is_error_result(reply[1])):
            job.tell_of_failure(errors.TOOL_FAILED)

    async def check(self) -> None:
        if self._peer.transport.remote:
            return await self._check_remote()
        if self._answers_pings:
            return await self._ping()
        return await processes.until_not_stopped(self.child_pid, with_descendants=True)

    async def _check_remote(self) -> None:
        """Pings count against rate limits, so a remote server gets one only after a silence."""
        if not (self._answers_pings and self._peer.transport.is_suspect()):
            return
        earlier = set(self._audience.calls)
        ping = self.spawn(self._ping())
        # A call may keep a server from answering. Calls that came after the ping are no excuse.
        while not ping.done():
            await asyncio.wait([ping], timeout=_PING_SECONDS)
            if not ping.done() and earlier.isdisjoint(self._audience.calls):
                self._give_up(f"The server {self.route.name} stopped answering.")

    async def _ping(self) -> None:
        with suppress(RpcError, Fault):  # any answer will do
            await self._peer.ask("server/discover" if self._peer.modern else "ping")
        self._answers_pings = True

    # Requests from clients

    def handle(self, job: Job) -> Awaitable[object]:
        if job.op != servers.WATCH.name and _identity_of(self._launch.cwd) != self._folder:
            return self._move(job)
        return self.ops.get(job.op, self._relay)(job)

    async def _move(self, job: Job) -> None:
        """Another folder has taken the path of the server's own. The next generation runs there, and gets the job."""
        job.began = False
        await within(_LAST_CALLS_SECONDS, self._audience.until_no_calls())
        self._say(f"{self._launch.cwd} was moved or replaced, so the server starts again")
        self.leave_after_replies()
        await asyncio.Event().wait()

    async def _current_catalog(self, _request: None, job: Job) -> Catalog:
        before = self._lists.snapshot()
        try:
            await self._lists.refresh()
        except SessionExpired:
            await asyncio.shield(self._renew_once(self._renewal))
            await self._lists.refresh()
        except (Unsent, ServerLost) as fault:
            await self._pass_on(job, fault)
        self._publish(frozenset(self._lists.differences(before)))
        failed = {method: self._redactor.text(why) for method, why in self._lists.catalog.failed.items()}
        return structs.replace(self._lists.catalog, failed=failed)

    async def _pass_on(self, job: Job, fault: Fault) -> NoReturn:
        """The supervisor decides what becomes of the calls of a lost server."""
        job.began = not fault.untouched
        self._give_up(self._peer.cause or fault.message)
        await asyncio.Event().wait()
        raise fault

    async def _notify(self, notification: Json, _: Job) -> None:
        """A client's notification concerns only a server that is its own."""
        if self._launch.private and not self._peer.modern:
            await self._peer.deliver(notification)

    async def _relay(self, job: Job) -> tuple[Verdict, bytes]:
        party, params = Party(job, job.body(Asker)), job.blob or b"{}"
        asker, is_call = party.asker, job.op.startswith("tools/call:")
        from_model = job.caller.role == "model" and (asker.by_model or not mcp.shows_apps(asker.capabilities))
        if from_model and job.op in self._lists.app_ops:
            cause = f"The server offers {job.op.partition(':')[2]} only to its own app, not to models."
            raise Refused(errors.DENIED, cause)
        has_state = not (self._peer.modern and self._peer.transport.remote)  # that protocol has no sessions
        if is_call and has_state:
            self._visitors.arrive(asker.client)
        try:
            if party.asker.log_level and not self._logging:
                self._logging = True
                await self._enable_logging()
            answer = await party.await_patiently(self._exchange(party, params))
            if is_call and answers.is_header_mismatch(answer):  # nothing ran: our schema of the tool is old
                await self._lists.fetch(frozenset({"tools"}))
                self._publish(frozenset({"tools"}))
                answer = await party.await_patiently(self._exchange(party, params))
            for _ in range(_MAX_INPUT_ROUNDS):
                if (
                    party.asker.retries
                    or not self._peer.modern
                    or not (retry := await answers.with_input(party, params, answer))
                ):
                    break
                answer = await party.await_patiently(self._exchange(party, retry))
            else:
                raise Fault(errors.TOOL_FAILED, f"The server asked for input {_MAX_INPUT_ROUNDS} times over.")
        except RpcError as error:
            return Verdict(error=True, modern=True), codec.dumps((party.shortcoming or error).error)
        except (Unsent, ServerLost) as fault:
            await self._pass_on(job, fault)
        except Fault as fault:
            raise (Refused if fault.untouched else Fault)(
                fault.code, self._redactor.text(fault.message)
            ) from None
        finally:
            party.leave()
        unlisted = is_call and job.op not in self._lists.tool_ops
        if unlisted or (job.op in mcp.LISTS and self._lists.is_expired):
            self._inbox.changes.add(*KINDS, quietly=True)
        unknown = unlisted and "tools/list" not in self._lists.catalog.failed
        verdict, data = answers.judge(party, answer, modern=self._peer.modern, unlisted=unknown)
        if is_call and not verdict.error and not (verdict.modern and answers.is_unfinished(data)):
            verdict.restarted = self._visitors.take_news(asker.client)
        return verdict, data

    async def _enable_logging(self) -> None:
        """The server sends everything, and each adapter keeps what its client asked for."""
        if "logging" in self._lists.catalog.capabilities and not self._peer.modern:
            with suppress(RpcError, SessionExpired):
                await within(2, self._peer.ask("logging/setLevel", {"level": "debug"}))

    async def _exchange(self, party: Party, params: bytes, *, again: bool = False) -> Message:
        job, peer = party.job, self._peer
        while renewal := self._renewal:
            await asyncio.shield(renewal)
            if renewal is self._renewal:
                break
        self._audience.admit(party)
        id = peer.next_id()
        self._audience.calls[id] = party
        # Another Pipeyard keeps our deadline; any other server ignores it.
        deadline = {mcp.TIMEOUT_KEY: round(job.remaining * 1000)} if peer.transport.remote else None
        try:
            return await peer.request(id, job.op.partition(":")[0], params, party.asker, deadline)
        except asyncio.CancelledError:
            self._audience.abandon(id, party)
            raise
        except SessionExpired:
            if again:
                raise
            self._renew_once(renewal)
        except Fault as fault:
            broken_stream = fault.code == errors.OUTCOME_UNKNOWN and not peer.cause
            if again or not broken_stream or job.op not in self.repeatable:
                raise
        finally:
            del self._audience.calls[id]
        return await self._exchange(party, params, again=True)

    def _renew_once(self, last_seen: asyncio.Task[None] | None) -> asyncio.Task[None]:
        if not self._renewal or self._renewal is last_seen:
            self._renewal = self.spawn(self._renew())
        return self._renewal

    def _renew_unasked(self) -> None:
        """So that the server's news goes on arriving, even if nobody calls."""
        if not self._renewal or self._renewal.done():
            self._renew_once(self._renewal)

    async def _renew(self) -> None:
        """One task does it for all, so that no caller's cancellation leaves it half done."""
        try:
            async with time_limit(self._launch.connect_timeout):
                await handshake.initialize(self._peer, self._lists.catalog.version)
        except (Fault, RpcError, TimeoutError) as error:
            raise Unsent(errors.UNAVAILABLE, f"The session could not be renewed. {error}") from None
        self._logging = False
        self._visitors.start_afresh()
        await self._subscriptions.renew()
        self._inbox.changes.add(*KINDS & set(self._lists.catalog.capabilities))

    async def _watch(self, watch: Watch, job: Job) -> tuple[Verdict, bytes]:
        party, added = Party(job, watch.asker, watch.uris), list[str]()
        self._audience.watchers.append(party)
        self._audience.watched.set()
        try:
            for uri in watch.uris:
                added.append(uri)
                await self._subscriptions.add(uri)
            party.tell(mcp.WATCHING)
            # Those who were already waiting for this start may have listed from the cache.
            if watch.since < self._ready_at:
                party.tell_changes(self._changed_while_down)
            return await asyncio.Future[tuple[Verdict, bytes]]()
        except RpcError as error:
            return Verdict(True, self._peer.modern), codec.dumps(error.error)
        finally:
            self._audience.watchers.remove(party)
            party.leave()
            for uri in added:
                self._subscriptions.remove(uri)


def _is_first_copy(folder: str) -> bool:
    """It stays so until this process ends."""
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    return take_lock(os.path.join(paths.state_dir("first-copies"), name)) is not None


def _identity_of(folder: str) -> tuple[int, int] | None:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino

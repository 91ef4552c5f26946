"""Temporal, as one repository's machines and commands use it: the connection, the names, and who is there."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from typing import Any, TypeVar

from msgspec import structs
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    DescribeTaskQueueRequest,
    ListTaskQueuePartitionsRequest,
)
from temporalio.client import Client, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.service import KeepAliveConfig, RetryConfig, RPCError, RPCStatusCode

from ....bus import codec, errors
from ....bus.context import Context
from ....bus.contracts.machines import Machine
from ....bus.errors import Refused
from ....bus.system.text import one_line
from ..rules.machines import UNCONFINED

T = TypeVar("T")
OfTrouble = Callable[[str], None]  # hears why the engine or the remote is away, and "" once it is back
JOB_ID = "job"  # in a workflow's memo, since a name may be used again
POLL = timedelta(seconds=12)  # a machine asks for work this often, and so shows that it is there
_ABSENT_SECONDS = 2.5 * POLL.total_seconds()
_CALL_SECONDS, _PAUSE_SECONDS = 15, 1
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.INTERNAL,
)


async def _answer_of(address: str, call: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(_CALL_SECONDS):
            return await call
    except RPCError as error:
        if error.status not in _PASSING:
            code = errors.NOT_FOUND if error.status == RPCStatusCode.NOT_FOUND else errors.INVALID_CONFIG
            raise Refused(code, f"Temporal at {address} refuses: {one_line(error.message, 300)}") from None
        cause = error.message
    except RuntimeError as error:  # which is all that the SDK says of a connection
        cause = _plainly(str(error))
    except TimeoutError:
        cause = f"It did not answer within {_CALL_SECONDS} s."
    raise Refused(
        errors.UNAVAILABLE, f"Temporal at {address} cannot be reached: {one_line(cause, 300).rstrip('.')}."
    )


def _plainly(error: str) -> str:
    """The SDK prints the structs of its transport, with the cause in the innermost."""
    if "InvalidContentType" in error:
        return "It does not speak TLS, which an API key turns on. TEMPORAL_TLS=false turns that off"
    return [error, *re.findall(r'(?:message|error): "([^"]+)"', error)][-1]


async def patiently(call: Callable[[], Awaitable[T]], tell: OfTrouble, seconds: float) -> T:
    """Waits for an engine or a remote that cannot be reached."""
    until = time.monotonic() + seconds
    while True:
        try:
            result = await call()
        except Refused as refusal:
            if refusal.code != errors.UNAVAILABLE or time.monotonic() + _PAUSE_SECONDS > until:
                raise
            tell(refusal.message)
            await asyncio.sleep(_PAUSE_SECONDS)
        else:
            tell("")
            return result


async def connect(address: str, context: Context, identity: str | None = None) -> Client:
    """TLS, the API key and the namespace are as the SDK reads them. Raises Refused."""
    env = {
        name: context.path(value)
        if value and name.startswith("TEMPORAL_") and name.endswith(("_PATH", "_FILE"))
        else value
        for name, value in context.env.items()
    }
    try:
        settings = ClientConfig.load_client_connect_config(override_env_vars=env)
    except (OSError, RuntimeError, ValueError) as error:
        raise Refused(errors.INVALID_CONFIG, f"Temporal's settings cannot be read: {error}") from None
    settings["target_host"] = address
    connecting = Client.connect(
        **settings,
        identity=identity,
        retry_config=RetryConfig(max_interval_millis=1000, max_elapsed_time_millis=3000),
        keep_alive_config=KeepAliveConfig(interval_millis=15_000, timeout_millis=10_000),
    )
    try:
        client = await _answer_of(address, connecting)
    except ValueError as error:
        raise Refused(errors.INVALID_CONFIG, f"Temporal's settings are wrong: {error}") from None
    asking = client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    try:
        await _answer_of(address, asking)
    except Refused as refusal:
        raise (
            Refused(errors.INVALID_CONFIG, refusal.message) if refusal.code == errors.NOT_FOUND else refusal
        ) from None
    return client


class Engine:
    def __init__(self, client: Client, address: str, repository: str) -> None:
        self.client, self.address = client, address
        # For the workflows, and for offers of a job's own steps, which take no slot. Its pollers are the machines.
        self.queue = f"pipeyard/{repository}"

    async def answer(self, call: Awaitable[T]) -> T:
        """Of a call of the SDK's. Raises Refused: UNAVAILABLE for what may pass, NOT_FOUND, or else INVALID_CONFIG."""
        return await _answer_of(self.address, call)

    def workflow_id(self, name: str) -> str:
        return f"{self.queue}/{name}"

    def workflow(self, name: str, run_id: str | None = None) -> WorkflowHandle[Any, Any]:
        """Of the job with that name."""
        return self.client.get_workflow_handle(self.workflow_id(name), run_id=run_id)

    def queue_for(self, on: str) -> str:
        """For offers of tasks. Only a machine with a free slot polls these."""
        return f"{self.queue}/on/{on}"

    def queue_of(self, machine: str) -> str:
        return f"{self.queue}/machine/{machine}"

    async def machines(self) -> list[Machine]:
        """Temporal remembers who has polled in the last five minutes, and a machine polls under its description."""
        each = await asyncio.gather(*map(self._pollers, await self._partitions()))
        found: dict[str, Machine] = {}
        for poller in sorted(chain(*each), key=lambda poller: poller.last_access_time.ToNanoseconds()):
            with suppress(ValueError):
                machine = codec.decode(poller.identity.encode(), Machine)
                seen_at = poller.last_access_time.seconds
                is_present = time.time() - seen_at < _ABSENT_SECONDS
                found[machine.id] = structs.replace(machine, seen_at=seen_at, is_present=is_present)
        return sorted(found.values(), key=lambda machine: machine.id)

    async def _partitions(self) -> list[str]:
        """A poll goes to one of them at random. A service that does not list them shows it at the first in time."""
        request = ListTaskQueuePartitionsRequest(
            namespace=self.client.namespace, task_queue=TaskQueue(name=self.queue)
        )
        with errors.unless(errors.INVALID_CONFIG):
            listed = await self.answer(self.client.workflow_service.list_task_queue_partitions(request))
            return [partition.key for partition in listed.activity_task_queue_partitions]
        return [self.queue]

    async def _pollers(self, partition: str) -> list[PollerInfo]:
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=TaskQueue(name=partition),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        described = await self.answer(self.client.workflow_service.describe_task_queue(request))
        return list(described.pollers)


def fits(machine: Machine, on: str) -> bool:
    return machine.allow_unconfined if on == UNCONFINED else on in ("", machine.name, *machine.labels)


def wanted(on: str) -> str:
    """In words."""
    if on == UNCONFINED:
        return f"a machine that is joined with {UNCONFINED}, as `after` is never confined"
    return f"a machine with the name or label {on}" if on else "a machine"

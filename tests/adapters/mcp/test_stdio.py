"""The stdio endpoint by itself, for what no client can see."""

import asyncio
import gc
import weakref
from unittest import mock

import pytest

from pipeyard.adapters.mcp.stdio import StdioEndpoint
from pipeyard.bus.context import Context


@pytest.mark.anyio
async def test_a_request_that_is_cancelled_on_the_next_line_is_not_kept():
    endpoint = StdioEndpoint(mock.Mock(context=Context("/", {})), mock.Mock())
    others = asyncio.all_tasks()
    endpoint.feed(
        b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n'
        b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}\n'
    )
    (task,) = map(weakref.ref, asyncio.all_tasks() - others)
    await asyncio.wait([task()])
    gc.collect()
    assert task() is None

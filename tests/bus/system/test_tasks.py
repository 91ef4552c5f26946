"""Waiting with a limit of time."""

import asyncio

from pipeyard.bus.system.tasks import within


async def test_a_wait_is_cancelled_even_if_its_result_comes_at_the_same_moment():
    result = asyncio.Future()
    waiting = asyncio.create_task(within(60, result))
    await asyncio.sleep(0)
    result.set_result(None)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()


async def test_what_does_not_come_in_time_is_given_up():
    result = asyncio.Future()
    assert not await within(0, result) and result.cancelled()

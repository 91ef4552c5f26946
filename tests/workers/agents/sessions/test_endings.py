"""Why a turn ended, when the supervisor is slow to say."""

import asyncio
from types import SimpleNamespace

import pytest

from pipeyard.bus import errors
from pipeyard.bus.contracts import driver
from pipeyard.bus.contracts.supervisor import Status, SupervisorStatus
from pipeyard.bus.errors import Fault
from pipeyard.workers.agents.endings import explained


@pytest.mark.parametrize("code", [errors.DEADLINE, errors.OUTCOME_UNKNOWN])
async def test_a_turn_still_ends_when_the_supervisor_fails_to_give_its_status_once(code):
    failures = [Fault(code, "No status.")]

    async def ask(order):
        if failures:
            raise failures.pop()
        return SimpleNamespace(value=Status(SupervisorStatus(1, 1, 1.0, "0", False, 1, None), [], []))

    lost = Fault(errors.OUTCOME_UNKNOWN, "The worker died.")
    explaining = explained(SimpleNamespace(ask=ask), driver.route_to("ps_1"), lost)
    async with asyncio.timeout(30):
        assert (await explaining).code == errors.RUNTIME_DISCONNECTED

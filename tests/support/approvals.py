"""Looking at what waits for approval, without the cost of a command."""

import os
from unittest import mock

from pipeyard.bus.client import Client
from pipeyard.bus.contracts import approvals
from pipeyard.bus.errors import NOT_RUNNING, Fault
from pipeyard.bus.wire import OWNER

from .waiting import wait_for


def waiting(yard):
    with mock.patch.dict(os.environ, PIPEYARD_HOME=yard.env["PIPEYARD_HOME"]), Client(OWNER) as bus:
        try:
            return bus.ask(approvals.LIST(approvals.ApprovalsQuery())).json()
        except Fault as fault:
            assert fault.code == NOT_RUNNING
            return []


def waiting_one(yard, timeout=120):
    (approval,) = wait_for(lambda: waiting(yard), timeout, "a request that waits for approval")
    return approval

"""Runs a driver as a worker would, and keeps what it tells."""

import asyncio
from contextlib import asynccontextmanager

from pipeyard.bus.contracts.approvals import Consent
from pipeyard.bus.contracts.transcript import Notice, Text, ToolUse
from pipeyard.bus.errors import DENIED, Refused
from pipeyard.workers.agents.acp.conversation import AcpDriver
from pipeyard.workers.agents.acp.interface import Observer
from pipeyard.workers.agents.kinds import acp_launch


class Recorder(Observer):
    """`decision` is the answer to every request for permission. With None, nobody ever answers."""

    def __init__(self):
        self.activities, self.requests, self.losses, self.log = [], [], [], bytearray()
        self.decision, self.withdrawn, self.usages = "refuse", 0, []

    def record(self, activity):
        self.activities.append(activity)

    def spent(self, usage):
        self.usages.append(usage)

    async def permit(self, title, question):
        self.requests.append(question)
        if self.decision == "refuse":
            raise Refused(DENIED, "The owner denied it.")
        try:
            return Consent() if self.decision else await asyncio.Future()
        except asyncio.CancelledError:
            self.withdrawn += 1
            raise

    def changed(self):
        pass

    def lost(self, cause):
        self.losses.append(cause)

    def _all(self, kind):
        return [activity for activity in self.activities if isinstance(activity, kind)]

    @property
    def text(self):
        return "".join(piece.text for piece in self._all(Text) if not piece.thought)

    @property
    def tools(self):
        return self._all(ToolUse)

    @property
    def statuses(self):
        return [tool.status for tool in self.tools]

    @property
    def notices(self):
        return "\n".join(notice.text for notice in self._all(Notice))


@asynccontextmanager
async def driving(yard, kind, **options):
    """An open driver in the yard's project, and its recorder."""
    seen = Recorder()
    driver = AcpDriver(acp_launch(kind, str(yard.project), yard.env, **options), seen, seen.log.extend)
    try:
        await driver.open()
        yield driver, seen
    finally:
        await driver.close()


async def until(condition, timeout=90):
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def long_command(yard):
    """A command that runs until it is killed, and a function that gives its pid once it runs."""
    file = yard.project / "command.pid"
    yard.write("long.sh", f"echo $$ >{file}; exec sleep 600")
    return "sh long.sh", lambda: file.exists() and int(file.read_text() or 0)

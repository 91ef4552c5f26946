import asyncio

import pytest

from pipeyard.bus import wire
from pipeyard.workers.runtime.worker import Worker


class Leaver(Worker):
    def __init__(self):
        super().__init__(wire.Route("key", "test", "test"))
        self.ops = {"act": self.act}
        self.ready, self.effects, self.sent = asyncio.Event(), [], []

    def send(self, message, frames=()):
        self.sent.append(message)

    async def act(self, job):
        job.began = False
        await self.ready.wait()
        job.began = True
        self.effects.append(job.id)


@pytest.mark.parametrize("turns", [0, 1], ids=["just received", "waiting"])
def test_a_job_that_had_not_begun_goes_to_the_next_generation_only(turns):
    async def scenario():
        worker = Leaver()
        worker._receive([wire.pack(wire.Request(7, "act", timeout=60))])
        for _ in range(turns):
            await asyncio.sleep(0)
        worker.ready.set()
        worker.leave()
        await asyncio.sleep(0)
        return worker

    worker = asyncio.run(scenario())
    assert worker.sent == [wire.Leave("key", frozenset(), None)]
    assert worker.effects == []


async def test_a_task_that_fails_fails_its_worker():
    async def broken():
        raise OSError("unreadable")

    worker, sent = Worker(wire.Route("key", "test", "test")), []
    worker.send = sent.append
    await asyncio.wait([worker.spawn(broken())])
    assert worker.is_over and "unreadable" in sent[0].error.message

"""Which failures of a writer its reader's leaving excuses."""

import os

import pytest

from pipeyard.bus.system.spool import Spool
from pipeyard.workers.pipes.chain import Chain, Stage, StageFailed
from pipeyard.workers.runtime.secrets import MaskedTail, Redactor

pytestmark = pytest.mark.anyio
# A writer can wait until its reader has gone.
READER = "echo $$ > reader; exec {}"
AWAIT_READER = (
    "until [ -s reader ]; do sleep .01; done; while kill -0 $(cat reader); do sleep .01; done 2>&-; sleep .2"
)


async def run(folder, *scripts):
    with Spool() as output:
        stages = [Stage(["sh", "-c", script], 30, [0], MaskedTail(Redactor([]))) for script in scripts]
        await Chain(stages, str(folder), {"PATH": os.environ["PATH"]}).run(Spool(), output)
        return output.read("the test")


@pytest.mark.parametrize(
    "ending", ["echo 'send disconnect: Broken pipe' >&2; exit 255", "exit 141", "kill -PIPE $$"]
)
async def test_a_writer_fails_if_its_reader_read_to_the_end(tmp_path, ending):
    with pytest.raises(StageFailed) as failure:
        await run(tmp_path, f"echo part; exec >&-; {AWAIT_READER}; {ending}", READER.format("cat"))
    assert failure.value.position == 0


@pytest.mark.parametrize("writer", ["exec yes", "trap '' PIPE; yes", f"echo y; {AWAIT_READER}; echo more"])
async def test_a_writer_is_forgiven_if_its_reader_left_before_the_end(tmp_path, writer):
    assert await run(tmp_path, writer, "cat", READER.format("head -n 1")) == b"y\n"


async def test_another_failure_is_not_forgiven_though_the_reader_left(tmp_path):
    with pytest.raises(StageFailed, match="status 3"):
        await run(tmp_path, f"echo y; {AWAIT_READER}; exit 3", READER.format("head -n 1"))
